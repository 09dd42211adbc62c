// Package fastcgi is the protocol.Transport for PHP-FPM: the record format, the
// CGI parameters of a request and the CGI response header.
package fastcgi

import (
	"sync/atomic"
	"time"

	"gateway/internal/backend/protocol"
)

const (
	// maxConnAge is how long after its dial a connection is reused. A kept connection
	// occupies a PHP worker, so this bounds the delay for the pool's other clients.
	maxConnAge = 10 * time.Millisecond
	// maxIdleConns bounds the connections between two requests.
	maxIdleConns = 64
)

// Transport implements protocol.Transport for one server. It dials for each request,
// unless requests to a unix socket are so short that dialing would be much of their cost.
type Transport struct {
	dial      protocol.DialFunc
	idleConns chan *conn
	// hasExpiryTimer is set while a timer is about to close idleConns.
	hasExpiryTimer atomic.Bool
}

// NewTransport returns a Transport that connects with dial.
func NewTransport(dial protocol.DialFunc) *Transport {
	return &Transport{dial: dial, idleConns: make(chan *conn, maxIdleConns)}
}

// Dial implements protocol.Transport.
func (t *Transport) Dial(timeout time.Duration) (protocol.Conn, error) {
	socket, err := t.dial(timeout)
	if err != nil {
		return nil, err
	}
	return &conn{socket: socket, transport: t, dialedAt: time.Now()}, nil
}

// GetIdleConn implements protocol.Transport.
func (t *Transport) GetIdleConn(_ *protocol.Request, now time.Time) protocol.Conn {
	for c := t.popIdleConn(); c != nil; c = t.popIdleConn() {
		// PHP reads the record that ends a request only when it waits for the next one. Until then the script may
		// still run, after fastcgi_finish_request. Whatever it wrote meanwhile is visible to the second check.
		if now.Sub(c.dialedAt) < maxConnAge && c.socket.Raw.HasPeerReadAll() && c.socket.Raw.IsReusable() {
			return c
		}
		c.socket.Abort()
	}
	return nil
}

func (t *Transport) popIdleConn() *conn {
	select {
	case c := <-t.idleConns:
		return c
	default:
		return nil
	}
}

// CloseStaleConns does nothing, since a timer closes idle connections sooner.
func (*Transport) CloseStaleConns(time.Time) {}

// Close implements protocol.Transport.
func (t *Transport) Close() {
	t.hasExpiryTimer.Store(false)
	for c := t.popIdleConn(); c != nil; c = t.popIdleConn() {
		c.socket.Abort()
	}
}

// conn implements protocol.Conn.
type conn struct {
	responseDecoder
	socket    protocol.Socket
	transport *Transport
	dialedAt  time.Time
}

func (c *conn) Socket() *protocol.Socket { return &c.socket }

// EncodeHeader gives each request of a connection a new ID, so that no record of an earlier one can enter its response.
func (c *conn) EncodeHeader(request *protocol.Request, buffers *protocol.EncodeBuffers) error {
	c.responseDecoder = responseDecoder{records: recordDecoder{requestID: c.records.requestID + 1}}
	return encodeParams(request, c.records.requestID, buffers)
}

func (c *conn) AppendBody(dst, part []byte, isLast bool) []byte {
	id := c.records.requestID
	if dst = appendStdin(dst, id, part); isLast {
		dst = appendStdinEnd(dst, id)
	}
	return dst
}

func (c *conn) Release(now time.Time) {
	t := c.transport
	if now.Sub(c.dialedAt) >= maxConnAge {
		c.socket.Abort()
		return
	}
	select {
	case t.idleConns <- c:
		if !t.hasExpiryTimer.Swap(true) {
			time.AfterFunc(maxConnAge, t.Close)
		}
	default:
		c.socket.Abort()
	}
}
