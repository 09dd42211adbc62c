package httpserver

import (
	"net/http"
	"sync"
	"time"
)

// http2Conn is a connection that net/http serves. It times out a client that does not accept the small responses
// that net/http sends after their handlers have returned, which is cheaper than a write deadline for each.
type http2Conn struct {
	*connection

	mu           sync.Mutex
	handlerCount int
	hasStreams   bool
	lastActivity time.Time   // when the first stream opened or the last handler returned
	stallTimer   *time.Timer // nil unless it is running
}

func (c *http2Conn) setState(state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch c.hasStreams = state == http.StateActive; {
	case c.hasStreams:
		c.recordActivity() // net/http responds to some streams without a handler
		c.markServing()
	case state == http.StateIdle:
		c.markWaiting()
	case c.stallTimer != nil:
		c.stallTimer.Stop()
	}
}

func (c *http2Conn) startHandler() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handlerCount++
}

func (c *http2Conn) finishHandler() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.handlerCount--; c.handlerCount == 0 && c.hasStreams {
		c.recordActivity()
	}
}

func (c *http2Conn) recordActivity() {
	if c.lastActivity = time.Now(); c.stallTimer == nil {
		c.stallTimer = time.AfterFunc(c.settings.ClientTimeout, c.abortIfStalled)
	}
}

func (c *http2Conn) abortIfStalled() {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch remaining := c.settings.ClientTimeout - time.Since(c.lastActivity); {
	case c.handlerCount > 0 || !c.hasStreams:
		c.stallTimer = nil
	case remaining > 0:
		c.stallTimer.Reset(remaining)
	default:
		c.socket.Abort()
	}
}
