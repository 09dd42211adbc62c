package spool

import (
	"io"
	"os"
	"sync"
	"time"

	"gateway/internal/syncutil"
)

const (
	pageSize       = 64 << 10
	maxMemoryPages = 4
	// spillDelay is the total time that a writer waits for the reader before it spills to disk, so that a
	// fast reader never causes a file.
	spillDelay = 50 * time.Millisecond
)

// Pipe passes one response body from a writer to a possibly slower reader. Unread data is buffered in
// memory, then in a file. When the budget or the disk is exhausted, the writer blocks.
type Pipe struct {
	// Workers, if set before the first Write, allows evicting a response whose blocked writer occupies a worker.
	Workers WorkerPool

	throttle           throttleState
	readable, writable syncutil.Notifier

	mu                  sync.Mutex
	pages               []page // unread, oldest first
	memoryPageCount     int    // the first is not claimed from the budget, which guarantees progress
	reservation         Reservation
	spillDelayRemaining time.Duration
	finalErr            error // returned to the reader after the last page
	closed              bool  // by the reader, or by an eviction

	file        *os.File
	fileSize    int64
	freeOffsets []int64 // offsets of reusable pages in the file
	diskFailed  bool
}

// page is up to pageSize bytes, in block or else at offset in the file.
type page struct {
	block                 *Block
	offset                int64
	readIndex, writeIndex int
}

// NewPipe returns a pipe that attributes its buffered data to client.
func NewPipe(budget *Budget, client [16]byte) *Pipe {
	p := &Pipe{
		readable:            syncutil.NewNotifier(),
		writable:            syncutil.NewNotifier(),
		reservation:         budget.NewReservation(client),
		spillDelayRemaining: spillDelay,
	}
	p.reservation.owner = p
	return p
}

// Write stores data. Its only error is io.ErrClosedPipe, once the reader has closed or the pipe is evicted.
func (p *Pipe) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for written := 0; ; {
		switch {
		case p.closed:
			return written, io.ErrClosedPipe
		case written == len(data):
			return written, nil
		case p.ensureWritablePage():
			written += p.appendToLastPage(data[written:])
			p.readable.Notify()
		case p.spillDelayRemaining > 0:
			p.spillDelayRemaining -= p.waitForReader(p.spillDelayRemaining)
		default:
			p.waitWhileThrottled()
		}
	}
}

// ensureWritablePage reports whether the last page has free space, after appending a page if necessary
// and possible.
func (p *Pipe) ensureWritablePage() bool {
	if n := len(p.pages); n > 0 && p.pages[n-1].writeIndex < pageSize && (p.pages[n-1].block != nil || !p.diskFailed) {
		return true
	}
	if p.memoryPageCount == 0 || p.memoryPageCount < maxMemoryPages && p.reservation.ReserveLowPriority(pageSize) {
		p.memoryPageCount++
		p.pages = append(p.pages, page{block: NewBlock(pageSize)})
		return true
	}
	if p.spillDelayRemaining > 0 || p.diskFailed || len(p.freeOffsets) == 0 && !p.growFile() {
		return false
	}
	last := len(p.freeOffsets) - 1
	p.pages, p.freeOffsets = append(p.pages, page{offset: p.freeOffsets[last]}), p.freeOffsets[:last]
	return true
}

func (p *Pipe) growFile() bool {
	if p.file == nil {
		var err error
		p.file, err = createTempFile()
		p.diskFailed = err != nil
	}
	if p.diskFailed || !p.reservation.ReserveLowPriority(pageSize) {
		return false
	}
	p.freeOffsets = append(p.freeOffsets, p.fileSize)
	p.fileSize += pageSize
	p.setThrottled(false)
	return true
}

func (p *Pipe) appendToLastPage(data []byte) int {
	last := &p.pages[len(p.pages)-1]
	data = data[:min(len(data), pageSize-last.writeIndex)]
	if last.block != nil {
		copy(last.block.Bytes[last.writeIndex:], data)
	} else if _, err := p.file.WriteAt(data, last.offset+int64(last.writeIndex)); err != nil {
		p.diskFailed = true
		return 0
	}
	last.writeIndex += len(data)
	return len(data)
}

// waitForReader releases mu and waits until the reader frees a page or timeout elapses.
func (p *Pipe) waitForReader(timeout time.Duration) (elapsed time.Duration) {
	startTime := time.Now()
	p.mu.Unlock()
	select {
	case <-p.writable:
	case <-time.After(timeout):
	}
	p.mu.Lock()
	return time.Since(startTime)
}

// CloseWithError makes reads return err after the buffered data. Pass io.EOF for a complete body.
func (p *Pipe) CloseWithError(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.finalErr = err
	}
	p.setThrottled(false)
	p.readable.Notify()
}

// ReadWithTimeout reads into dst. It returns 0 and a nil error if no data arrives within timeout.
func (p *Pipe) ReadWithTimeout(dst []byte, timeout time.Duration) (int, error) {
	for {
		if n, err := p.readPages(dst); n > 0 || err != nil {
			return n, err
		}
		select {
		case <-p.readable:
		case <-time.After(timeout):
			return 0, nil
		}
	}
}

func (p *Pipe) readPages(dst []byte) (readCount int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.pages) == 0 {
		return 0, p.finalErr
	}
	for len(p.pages) > 0 && readCount < len(dst) {
		first := &p.pages[0]
		part := dst[readCount:min(len(dst), readCount+first.writeIndex-first.readIndex)]
		if first.block != nil {
			copy(part, first.block.Bytes[first.readIndex:])
		} else if _, err := p.file.ReadAt(part, first.offset+int64(first.readIndex)); err != nil {
			return readCount, wrapDiskError(err)
		}
		readCount += len(part)
		if first.readIndex += len(part); first.readIndex == first.writeIndex {
			p.dropFirstPage()
		}
	}
	return readCount, nil
}

func (p *Pipe) dropFirstPage() {
	first := p.pages[0]
	p.pages[0], p.pages = page{}, p.pages[1:]
	p.writable.Notify()
	if first.block == nil {
		p.freeOffsets = append(p.freeOffsets, first.offset)
		return
	}
	first.block.Free()
	if p.memoryPageCount--; p.memoryPageCount > 0 {
		p.reservation.ReleaseBytes(pageSize)
	}
}

// Close is called by the reader. It frees the pages, the file and the reservation, and makes writes
// fail.
func (p *Pipe) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.discardContent()
}

func (p *Pipe) discardContent() {
	p.setThrottled(false)
	for len(p.pages) > 0 {
		p.dropFirstPage()
	}
	p.reservation.Release()
	if p.file != nil {
		_ = p.file.Close() // the content is discarded
	}
	p.closed, p.file = true, nil
	p.writable.Notify()
}
