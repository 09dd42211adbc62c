package upstream

import (
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"time"

	"gateway/internal/backend/protocol"
	"gateway/internal/transport/spool"
)

// A response without a reader is discarded until it ends, so that its slot is held
// while the worker is busy. Past either bound it may be endless, and is aborted.
const (
	maxDiscardDuration = 5 * time.Second
	maxDiscardBytes    = 8 << 20
)

// bodyDrain is a goroutine that reads a response as fast as it arrives, so that
// a slow client occupies no worker. It releases the lease when it exits.
type bodyDrain struct {
	lease    *workerLease
	pipe     *spool.Pipe // nil if no body bytes remain
	isStream bool
	done     chan struct{}
}

func startBodyDrain(lease *workerLease, pipe *spool.Pipe) *bodyDrain {
	d := &bodyDrain{lease: lease, pipe: pipe, isStream: lease.roundTrip.Response.IsStream, done: make(chan struct{})}
	lease.copyURL() // the goroutine may outlive the request
	go d.readResponse()
	return d
}

func (d *bodyDrain) readResponse() {
	defer close(d.done)
	bufferSize := spool.MaxBlock / 2
	if d.isStream {
		bufferSize = protocol.InitialBufferSize // there may be thousands of streams, mostly idle
	}
	block := spool.NewBlock(bufferSize)
	defer block.Free()

	var err error
	defer func() {
		if cause := recover(); cause != nil { // the handler's recovery does not cover this goroutine
			err = fmt.Errorf("panic while reading a response: %v", cause)
			d.lease.upstream.log.Error(err.Error(), "stack", string(debug.Stack()))
		}
		d.lease.releaseAll() // first, so that the slot is free when the client reads EOF
		d.closePipe(err)
	}()
	switch err = d.copyToPipe(block.Bytes); {
	case errors.Is(err, io.EOF) && !d.lease.roundTrip.Response.IsComplete:
		d.closePipe(err)
		d.discardRemainder(block.Bytes)
	case errors.Is(err, io.ErrClosedPipe) && !d.isStream:
		d.discardRemainder(block.Bytes)
	}
}

// copyToPipe returns io.EOF after the last body byte, io.ErrClosedPipe if the
// reader has closed the pipe, or the read failure.
func (d *bodyDrain) copyToPipe(buffer []byte) error {
	roundTrip := &d.lease.roundTrip
	for !roundTrip.Response.IsComplete && roundTrip.Response.RemainingBytes != 0 {
		n, readErr := d.readPart(buffer)
		_, writeErr := d.pipe.Write(buffer[:n])
		switch {
		case readErr != nil && writeErr != nil:
			return readErr // possibly caused by detachReader, so it does not count against the server
		case readErr != nil:
			return d.lease.reportFailure(readErr)
		case writeErr != nil:
			return writeErr
		}
	}
	return io.EOF
}

func (d *bodyDrain) readPart(buffer []byte) (int, error) {
	lease := d.lease
	n, err := lease.roundTrip.ReadBody(buffer)
	if err == nil {
		lease.progressCount = lease.server.progressCount.Add(1)
	}
	return n, err
}

// waitForWorker blocks until the goroutine has exited and the worker is free.
func (d *bodyDrain) waitForWorker() {
	if <-d.done; d.lease.workerFreed != nil {
		<-d.lease.workerFreed
	}
}

func (d *bodyDrain) closePipe(err error) {
	if d.pipe != nil {
		d.pipe.CloseWithError(err)
	}
}

func (d *bodyDrain) discardRemainder(buffer []byte) {
	roundTrip := &d.lease.roundTrip
	startedAt, byteLimit := time.Now(), roundTrip.ReceivedBytes()+maxDiscardBytes
	for !roundTrip.Response.IsComplete && roundTrip.ReceivedBytes() < byteLimit && time.Since(startedAt) < maxDiscardDuration {
		if _, err := d.readPart(buffer); err != nil {
			return
		}
	}
}

// detachReader is called after the pipe is closed, and reports whether the goroutine has
// exited. It waits for that, unless allowBackground is set and the request body is not in use.
func (d *bodyDrain) detachReader(allowBackground bool) (hasExited bool) {
	// An HTTP server detects a closed connection at once. PHP detects it only at its next write.
	isAborted := d.isStream && !d.lease.upstream.config.PHP && d.lease.roundTrip.Abort()
	if !isAborted && allowBackground && !d.lease.roundTrip.UsesUploadGoroutine() {
		select {
		case <-d.done:
			return true
		default:
			return false
		}
	}
	<-d.done
	return true
}
