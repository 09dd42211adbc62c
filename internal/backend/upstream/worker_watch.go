package upstream

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"gateway/internal/backend/fastcgi"
	"gateway/internal/backend/protocol"
	"gateway/internal/transport/httpmsg"
)

const (
	// maxWatchDuration bounds how long a slot is held after its request has ended.
	maxWatchDuration = 5 * time.Minute
	// maxWatchCount bounds the watches of one server. Past it, a slot is released with its request.
	maxWatchCount = 1024
)

// workerWatch holds the slot of an ended request whose worker may still be running: after
// a timeout, or after fastcgi_finish_request. The worker is free once it closes the connection.
type workerWatch struct {
	server *server
	slot   queueSlot
	socket *protocol.Socket
	// hasTimedOut is false for a complete response.
	hasTimedOut bool
	isKeptConn  bool // by FCGI_KEEP_CONN
	done        chan struct{}
}

// startWorkerWatch moves the connection, the server and the slot of lease to a goroutine.
// The returned channel is closed when they have been released.
func startWorkerWatch(lease *workerLease) <-chan struct{} {
	w := &workerWatch{
		server: lease.server, slot: lease.slot, hasTimedOut: lease.roundTrip.HasTimedOut(),
		isKeptConn: lease.roundTrip.Request.SetsKeepConnFlag(),
		socket:     lease.roundTrip.DetachSocket(), done: make(chan struct{}),
	}
	lease.server, lease.slot = nil, queueSlot{}
	w.server.watchCount.Add(1)
	if w.hasTimedOut {
		w.server.overdueCount.Add(1)
	}
	go w.waitForWorker()
	return w.done
}

func (w *workerWatch) waitForWorker() {
	s, startedAt := w.server, time.Now()
	stopAbort := context.AfterFunc(s.lifetime, w.socket.Abort)
	receivedBytes, err := w.discardUntilClosed(startedAt.Add(maxWatchDuration))
	stopAbort()
	w.socket.Abort()
	if protocol.IsTimeout(err) {
		s.group.getOwner().logServerWarning("slot released although its worker may still be busy", s, "after", maxWatchDuration.String())
	} else if receivedBytes > 0 || !w.hasTimedOut {
		s.progressCount.Add(1)
	}
	now := time.Now()
	if w.hasTimedOut {
		s.overdueCount.Add(-1)
	} else {
		s.exitSampler.recordRunTime(now.Sub(startedAt))
	}
	s.watchCount.Add(-1)
	s.inFlightCount.Add(-1)
	w.slot.release(now)
	close(w.done)
}

// discardUntilClosed returns nil if the output may be endless. Only a failed write stops such a script.
func (w *workerWatch) discardUntilClosed(deadline time.Time) (receivedBytes int64, err error) {
	if w.isKeptConn { // a child process of the script may keep the connection open after PHP-FPM has closed it
		_, _ = w.socket.Raw.Write(httpmsg.ViewBytes(fastcgi.ExitProbe)) // after a failure, the read ends too
	}
	// On end of input, PHP-FPM closes a kept connection, and an HTTP server may cancel the request.
	_ = w.socket.Raw.CloseWrite() // on a closed socket, the read fails too
	_ = w.socket.Raw.SetReadDeadline(deadline)
	var firstOutputAt time.Time
	for buffer := make([]byte, 4<<10); receivedBytes < maxDiscardBytes; {
		n, err := w.socket.Raw.Read(buffer)
		if receivedBytes += int64(n); err != nil || w.isKeptConn && bytes.HasSuffix(buffer[:n], httpmsg.ViewBytes(fastcgi.ExitProbeReply)) {
			return receivedBytes, err
		}
		if firstOutputAt.IsZero() {
			firstOutputAt = time.Now()
		} else if time.Since(firstOutputAt) > maxDiscardDuration {
			break
		}
	}
	return receivedBytes, nil
}

const (
	// exitSampleInterval is the average number of queued requests per sample.
	exitSampleInterval = 16
	// minBackgroundTime exceeds PHP's own cleanup after a response.
	minBackgroundTime = 10 * time.Millisecond
	maxExitCredit     = 10_000
)

// exitSampler selects the PHP requests whose script exit is awaited. That costs an additional
// wakeup, so it is done for a sample, and for all requests while scripts are seen to run after their response.
type exitSampler struct {
	credit atomic.Int64 // requests to await regardless of sampling
}

// shouldAwaitExit samples only queued requests, since an early release harms nobody while slots are free.
func (s *exitSampler) shouldAwaitExit(wasQueued bool) bool {
	if s.credit.Load() > 0 {
		s.credit.Add(-1)
		return true
	}
	return wasQueued && rand.N(exitSampleInterval) == 0 //nolint:gosec // sampling needs no cryptographic randomness
}

// recordRunTime grants one request of credit per millisecond that a script ran after its response.
func (s *exitSampler) recordRunTime(runTime time.Duration) {
	if runTime >= minBackgroundTime {
		s.credit.Store(min(maxExitCredit, s.credit.Load()+runTime.Milliseconds()))
	}
}
