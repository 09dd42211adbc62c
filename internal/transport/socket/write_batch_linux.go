//go:build linux && (amd64 || arm64) && !portable

package socket

import (
	"bytes"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// minBatchEventCount is the number of simultaneous events from which writes are batched. With fewer, the process is not busy.
	minBatchEventCount = 4
	// maxBatchSize bounds how many other sockets a write waits for.
	maxBatchSize = 32
)

// writeBatcher collects the writes of the goroutines that one poll has woken, so that they are
// made consecutively. A receiver that sleeps between writes costs the sender a wakeup for each.
type writeBatcher struct {
	isOpen atomic.Bool // changes under mu
	mu     sync.Mutex
	batch  writeBatch
}

type writeBatch struct {
	writes [maxBatchSize]deferredWrite
	length int
}

// deferredWrite holds its socket's writeMu until it is flushed.
type deferredWrite struct {
	socket *netFD
	data   []byte
	buffer Buffer // backs data; may be nil
}

func (b *writeBatcher) open() {
	b.mu.Lock()
	b.isOpen.Store(true)
	b.mu.Unlock()
}

func (b *writeBatcher) closeAndFlush() {
	b.mu.Lock()
	b.isOpen.Store(false)
	b.unlockAndFlush()
}

// tryAdd returns false if no batch is open.
func (b *writeBatcher) tryAdd(write deferredWrite) bool {
	b.mu.Lock()
	if !b.isOpen.Load() {
		b.mu.Unlock()
		return false
	}
	b.batch.writes[b.batch.length] = write
	if b.batch.length++; b.batch.length == maxBatchSize {
		b.unlockAndFlush()
	} else {
		b.mu.Unlock()
	}
	return true
}

func (b *writeBatcher) unlockAndFlush() {
	batch := b.batch
	b.batch = writeBatch{}
	b.mu.Unlock()
	for i := range batch.length {
		batch.writes[i].flush()
	}
}

// flush never blocks. It leaves an error, or whatever the socket does not accept, to the socket's own goroutine.
func (w *deferredWrite) flush() {
	f := w.socket
	if n, _ := f.sendOnce(w.data, unix.MSG_NOSIGNAL); n < len(w.data) {
		f.unsent = bytes.Clone(w.data[n:])
		f.pollDesc.Load().readWaiter.notifier.Notify()
	}
	f.writeMu.Unlock()
	releaseBuffer(w.buffer)
}

// WriteBeforeRead is Write for a caller that does nothing until the next Read. In a busy process it
// joins a batch, and returns only when that Read would. It releases buffer once p is not needed.
func (f *netFD) WriteBeforeRead(p []byte, buffer Buffer) error {
	if !f.tryDeferWrite(p, buffer) {
		defer releaseBuffer(buffer)
		_, err := f.Write(p)
		return err
	}
	f.readMu.Lock()
	_ = f.waitReadable() // an error recurs in Read
	f.drained = false
	f.readMu.Unlock()

	f.writeMu.Lock()
	unsent := f.unsent
	f.unsent = nil
	f.writeMu.Unlock()
	if unsent == nil {
		return nil
	}
	_, err := f.Write(unsent)
	return err
}

func (f *netFD) tryDeferWrite(p []byte, buffer Buffer) bool {
	desc := f.pollDesc.Load()
	// Unless the socket is drained and open, input may be pending with no event to come.
	if desc == nil || !sharedBatcher.isOpen.Load() || !f.drained || desc.peerClosed.Load() || len(p) == 0 {
		return false
	}
	f.writeMu.Lock()
	if f.closed.Load() || !sharedBatcher.tryAdd(deferredWrite{socket: f, data: p, buffer: buffer}) {
		f.writeMu.Unlock()
		return false
	}
	return true
}

// sharedBatcher is opened and flushed by the shared poller.
var sharedBatcher writeBatcher
