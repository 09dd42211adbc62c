package httpserver

import (
	"net"
	"runtime"
	"sync"
	"time"

	"gateway/internal/syncutil"
)

// closeFlushTimeout bounds how long Close waits for a client to accept the last frames.
const closeFlushTimeout = time.Second

// coalesceBuffer holds several small responses, or two full TLS records.
type coalesceBuffer [33 << 10]byte

var coalesceBufferPool syncutil.Pool[coalesceBuffer]

// coalescingConn combines writes that follow each other closely into one system call. net/http flushes
// whenever its frame queue is empty, which is once or twice for each response, whatever the other streams do.
// An error is returned by a later Write.
type coalescingConn struct {
	net.Conn

	mu      sync.Mutex
	buffer  *coalesceBuffer // nil unless a flush is scheduled
	pending []byte
	err     error
}

func (c *coalescingConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.pending)+len(p) > len(coalesceBuffer{}) {
		c.flushLocked()
	}
	switch {
	case c.err != nil:
		return 0, c.err
	case len(p) > len(coalesceBuffer{}):
		return c.Conn.Write(p)
	case c.buffer == nil:
		c.buffer = coalesceBufferPool.Get()
		c.pending = c.buffer[:0]
		go c.flushAfterYield()
	}
	c.pending = append(c.pending, p...)
	return len(p), nil
}

// flushAfterYield first lets the runnable handlers add their responses.
func (c *coalescingConn) flushAfterYield() {
	runtime.Gosched()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flushLocked()
	coalesceBufferPool.Put(c.buffer)
	c.buffer, c.pending = nil, nil
	if c.err != nil {
		_ = c.Conn.Close() // ends the reader too, since no further Write may come to report the error
	}
}

func (c *coalescingConn) flushLocked() {
	if len(c.pending) > 0 && c.err == nil {
		_, c.err = c.Conn.Write(c.pending)
	}
	c.pending = c.pending[:0]
}

// Close sends what is pending, such as GOAWAY.
func (c *coalescingConn) Close() error {
	defer time.AfterFunc(closeFlushTimeout, func() { _ = c.Conn.Close() }).Stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flushLocked()
	return c.Conn.Close()
}
