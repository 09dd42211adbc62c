package upstream

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"gateway/internal/backend/fairqueue"
	"gateway/internal/routing/docroot"
	"gateway/internal/syncutil"
	"gateway/internal/transport/httpmsg"
	"gateway/internal/transport/spool"
)

// disconnectCheckInterval is how often a blocked Read checks the client's connection.
const disconnectCheckInterval = 500 * time.Millisecond

// Call is one request to an upstream, and its response. It is not safe for
// concurrent use. The zero value is ready, and it is reusable after Close.
// The values that it references must not change before Close.
type Call struct {
	Request *httpmsg.Request
	Body    *spool.Buffer // nil if there is none
	// Client is the client address, and Key is that address masked as for the ip key.
	Client netip.Addr
	Key    [16]byte
	// HTTPS reports that the client used TLS, to the gateway or to a trusted proxy.
	HTTPS       bool
	TrustedPeer bool
	// Script, which must be resolved, Query and ScriptParams are for PHP only.
	Script       *docroot.Target
	Query        []byte
	ScriptParams httpmsg.Header
	// Timeout is the idle timeout; zero selects the upstream's.
	Timeout time.Duration
	// AwaitsScriptExit makes WaitForWorker also cover a PHP script that runs after its complete response.
	AwaitsScriptExit bool
	// Upgrade forwards the request's Upgrade header to an HTTP server, and allows a 101.
	Upgrade    bool
	Downstream DisconnectChecker // nil disables the check
	Classifier Classifier        // nil queues the request by its address

	// Do sets the remaining fields, which are valid until Close.

	// WasQueued reports that the request was assigned QueueClass, and then waited for QueueTime.
	WasQueued  bool
	QueueClass fairqueue.Class
	QueueTime  time.Duration

	Status int
	// Header has no Content-Length, Status or hop-by-hop field, except that a 101 keeps Upgrade.
	Header httpmsg.Header
	// Length is the body length, or -1 if it is not known yet. For HEAD it is the declared length.
	Length int64
	// Stream reports that each part of the body should be forwarded unbuffered.
	Stream bool

	// WaitForWorker is set by Close if the response is incomplete and its worker may still be running.
	// It blocks until the slot is released, and may be called from any goroutine. Otherwise it is nil.
	WaitForWorker func()

	state      *callState
	hasReadEOF bool
	readBytes  int64 // body bytes returned by Read
}

// DisconnectChecker is the client connection of a call.
type DisconnectChecker interface {
	// IsDisconnected reports, without blocking, whether the client has disconnected.
	IsDisconnected() bool
}

// Classifier is called only if the request may have to wait for a worker.
type Classifier interface {
	ClassifyClient() fairqueue.Client
	// NeedsChallengeUnderOverload makes a request leave the queue if an overload begins while it waits.
	NeedsChallengeUnderOverload() bool
}

// callState is pooled, so that a Call holds no buffers between requests.
type callState struct {
	body  responseBody
	lease workerLease
}

var callStatePool syncutil.Pool[callState]

func (c *Call) isClientDisconnected() bool {
	return c.Downstream != nil && c.Downstream.IsDisconnected()
}

// checkWorkerNeeded returns the reason for which a waiting request should leave the queue, or nil.
func (c *Call) checkWorkerNeeded(isOverloaded bool) error {
	switch {
	case c.isClientDisconnected():
		return ErrClientDisconnected
	case isOverloaded && c.Classifier != nil && c.Classifier.NeedsChallengeUnderOverload():
		return ErrChallengeNeeded
	}
	return nil
}

// GetCompleteBody returns the body if all of it has arrived, which is the usual case. Otherwise use Read.
func (c *Call) GetCompleteBody() ([]byte, bool) {
	if c.state.body.pipe != nil {
		return nil, false
	}
	return c.state.body.prefetched, true
}

// Read reads the body. A truncated body ends in an error, never in io.EOF.
// It returns ErrClientDisconnected if the client disconnects while it is blocked.
func (c *Call) Read(buffer []byte) (n int, err error) {
	body := &c.state.body
	switch {
	case c.Stream && c.isClientDisconnected():
		return 0, ErrClientDisconnected
	case len(body.prefetched) > 0:
		n = body.readPrefetched(buffer)
	case body.pipe == nil:
		return 0, io.EOF
	}
	for n == 0 && err == nil && len(buffer) > 0 {
		if n, err = body.pipe.ReadWithTimeout(buffer, disconnectCheckInterval); n == 0 && err == nil && c.isClientDisconnected() {
			err = ErrClientDisconnected
		}
	}
	c.readBytes += int64(n)
	c.hasReadEOF = errors.Is(err, io.EOF)
	return n, err
}

// Hijack returns the connection after a 101, and the bytes already read from it.
// The caller must close it. The slot has been released.
func (c *Call) Hijack() (conn net.Conn, buffered []byte) {
	body := &c.state.body
	conn, body.tunnel = body.tunnel, nil
	return conn, bytes.Clone(body.prefetched)
}

// Close ends the call and returns how long it occupied a worker. It is
// idempotent, and may be called at any point.
//
// If a body that is not a stream is unread, Close blocks until the response is
// complete or aborted, so that disconnecting does not reduce a request's cost.
// Finish the response to the client first.
func (c *Call) Close() (workerTime time.Duration) {
	state := c.state
	if state == nil {
		return 0
	}
	c.state, c.Header, c.WaitForWorker = nil, nil, nil
	isDelivered := state.body.pipe == nil || c.readBytes == c.Length || c.hasReadEOF
	c.hasReadEOF = false
	body, lease := &state.body, &state.lease
	body.close()
	if body.drain == nil {
		lease.releaseAll()
	} else if !body.drain.detachReader(c.Stream || isDelivered) {
		if !isDelivered || c.AwaitsScriptExit {
			c.WaitForWorker = body.drain.waitForWorker
		}
		return time.Since(lease.connectedAt) // the goroutine still uses state, so it is not pooled
	}
	if workerFreed := lease.workerFreed; workerFreed != nil {
		c.WaitForWorker = func() { <-workerFreed }
	}
	workerTime, *body = lease.workerTime, responseBody{}
	lease.reset()
	callStatePool.Put(state)
	return workerTime
}
