package httpserver

import (
	"sync"
	"sync/atomic"
)

// connTracker counts the open connections and lists the idle HTTP/1 connections, for Drain.
// It is safe for concurrent use.
type connTracker struct {
	openCount atomic.Int64

	mu   sync.Mutex
	idle map[*connection]struct{}
}

// markIdle allows evictIdle to close c until markActive is called.
func (t *connTracker) markIdle(c *connection) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.idle == nil {
		t.idle = make(map[*connection]struct{})
	}
	t.idle[c] = struct{}{}
}

func (t *connTracker) markActive(c *connection) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.idle, c)
}

// evictIdle interrupts the read of every idle connection, whose goroutine then closes it.
func (t *connTracker) evictIdle() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for c := range t.idle {
		c.socket.InterruptRead()
	}
	t.idle = nil
}
