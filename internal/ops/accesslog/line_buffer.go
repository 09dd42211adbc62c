package accesslog

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"

	"gateway/internal/syncutil"
)

const (
	// maxPendingBytes bounds the lines that wait for an output. The write in progress may hold as many bytes again.
	maxPendingBytes = 8 << 20
	// flushInterval batches lines, so that a busy gateway makes at most 100 writes per second.
	flushInterval = 10 * time.Millisecond
)

// A lineBuffer decouples requests from one output: requests append lines, and runFlushLoop writes them.
type lineBuffer struct {
	output       *output
	droppedCount *atomic.Uint64
	notifier     syncutil.Notifier

	mu              sync.Mutex
	pending         []byte
	reopenRequested bool
	closed          bool
}

func newLineBuffer(out *output, droppedCount *atomic.Uint64) *lineBuffer {
	return &lineBuffer{output: out, droppedCount: droppedCount, notifier: syncutil.NewNotifier()}
}

// appendLine copies line into the buffer. It returns false if the buffer is full or closed.
func (b *lineBuffer) appendLine(line []byte) bool {
	b.mu.Lock()
	wasEmpty := len(b.pending) == 0
	accepted := !b.closed && len(b.pending)+len(line) <= maxPendingBytes
	if accepted {
		b.pending = append(b.pending, line...)
	}
	b.mu.Unlock()
	if accepted && wasEmpty {
		b.notifier.Notify()
	}
	return accepted
}

func (b *lineBuffer) requestReopen() {
	b.mu.Lock()
	b.reopenRequested = true
	b.mu.Unlock()
	b.notifier.Notify()
}

// close makes runFlushLoop write the pending lines, close the output and return.
func (b *lineBuffer) close() {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.notifier.Notify()
}

func (b *lineBuffer) runFlushLoop() {
	defer b.output.close()
	var lines []byte
	for range b.notifier {
		b.mu.Lock()
		lines, b.pending = b.pending, lines[:0]
		reopenRequested, closed := b.reopenRequested, b.closed
		b.reopenRequested = false
		b.mu.Unlock()

		if reopenRequested {
			b.output.reopenFile()
		}
		if len(lines) > 0 {
			unwritten := b.output.writeLines(lines)
			b.droppedCount.Add(uint64(bytes.Count(unwritten, []byte{'\n'})))
		}
		if closed {
			return
		}
		time.Sleep(flushInterval)
	}
}
