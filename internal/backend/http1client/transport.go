// Package http1client is the protocol.Transport for HTTP/1.1 servers: request
// encoding, response parsing, the chunked coding and a pool of idle connections.
package http1client

import (
	"time"

	"gateway/internal/backend/protocol"
)

// uncheckedReuseWindow is how long after its last response a connection is reused
// without a liveness check, if the request can be retried.
const uncheckedReuseWindow = 10 * time.Millisecond

// Transport implements protocol.Transport for one server.
type Transport struct {
	dial        protocol.DialFunc
	defaultHost string
	idlePool    idlePool
}

// NewTransport returns a Transport that sends defaultHost for requests without a Host.
func NewTransport(dial protocol.DialFunc, defaultHost string) *Transport {
	return &Transport{dial: dial, defaultHost: defaultHost}
}

// Dial implements protocol.Transport.
func (t *Transport) Dial(timeout time.Duration) (protocol.Conn, error) {
	socket, err := t.dial(timeout)
	if err != nil {
		return nil, err
	}
	return &conn{socket: socket, transport: t}, nil
}

// GetIdleConn implements protocol.Transport.
func (t *Transport) GetIdleConn(request *protocol.Request, now time.Time) protocol.Conn {
	for c := t.idlePool.popNewest(); c != nil; c = t.idlePool.popNewest() {
		skipCheck := !c.mayHaveUnexpectedBody && now.Sub(c.idleSince) < uncheckedReuseWindow && request.IsIdempotent()
		if (skipCheck || c.socket.Raw.IsReusable()) && !c.hasBufferedTLSData() {
			return c
		}
		c.socket.Abort()
	}
	return nil
}

// CloseStaleConns implements protocol.Transport.
func (t *Transport) CloseStaleConns(now time.Time) { t.idlePool.closeStaleConns(now) }

// Close implements protocol.Transport.
func (t *Transport) Close() { t.idlePool.close() }

// conn implements protocol.Conn.
type conn struct {
	responseDecoder
	socket    protocol.Socket
	transport *Transport
	idleSince time.Time
}

func (c *conn) Socket() *protocol.Socket { return &c.socket }

func (c *conn) EncodeHeader(request *protocol.Request, buffers *protocol.EncodeBuffers) error {
	c.responseDecoder = responseDecoder{}
	buffers.Fields = request.SelectForwardedFields(buffers.Fields)
	buffers.Output = appendRequestHeader(buffers.Output[:0], request, buffers.Fields, c.transport.defaultHost)
	return nil
}

func (c *conn) AppendBody(dst, part []byte, _ bool) []byte {
	if len(dst) == 0 {
		return part
	}
	return append(dst, part...)
}

func (c *conn) Release(now time.Time) {
	c.idleSince = now
	c.transport.idlePool.pushConn(c)
}

// hasBufferedTLSData reports whether TLS has already read unsolicited data from
// the socket. With an expired deadline, a read can return nothing else.
func (c *conn) hasBufferedTLSData() bool {
	if !c.socket.IsTLS {
		return false
	}
	_ = c.socket.SetReadDeadline(time.Unix(1, 0)) // on a closed socket, the read fails too
	_, err := c.socket.Read(make([]byte, 1))
	return !protocol.IsTimeout(err)
}
