package httpserver

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"

	"gateway/internal/transport/httpmsg"
)

// net/http counts pseudo-headers as fields, and adds hpackFieldOverhead bytes to the size of
// each field (RFC 9113, section 6.5.2). Its limits are raised by that much, and
// validateHeaderSize applies the same limits as HTTP/1.
const (
	maxHTTP2FieldCount = httpmsg.MaxFields + 4
	hpackFieldOverhead = 32
)

// http2Server passes connections that negotiated HTTP/2 to net/http, by implementing net.Listener.
type http2Server struct {
	server                 *http.Server
	incoming               chan net.Conn
	closed                 chan struct{}
	closeOnce, ballastOnce sync.Once
	conns                  sync.Map // *tls.Conn to *http2Conn
}

type connectionKey struct{}

func newHTTP2Server() *http2Server {
	h := &http2Server{incoming: make(chan net.Conn), closed: make(chan struct{})}
	h.server = &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			growStack()
			serveHTTP2Stream(w, r)
		}),
		DisableGeneralOptionsHandler: true,
		MaxHeaderBytes:               maxHeaderSize + maxHTTP2FieldCount*hpackFieldOverhead,
		MaxHeaderValueCount:          maxHTTP2FieldCount,
		IdleTimeout:                  keepAliveTimeout,
		ErrorLog:                     log.New(io.Discard, "", 0), // the default logs every client's protocol errors
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: maxConcurrentStreams, MaxReadFrameSize: 16 << 10},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			c, _ := h.conns.Load(conn)
			return context.WithValue(ctx, connectionKey{}, c)
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			value, _ := h.conns.Load(conn)
			c := value.(*http2Conn)
			if c.setState(state); state == http.StateClosed {
				h.conns.Delete(conn)
				c.close()
			}
		},
	}
	go func() { _ = h.server.Serve(h) }() // returns after Close
	return h
}

func (h *http2Server) serveConn(c *connection, conn *tls.Conn) connAction {
	c.claims.memory.Add(http2ConnMemory)
	h.ballastOnce.Do(func() { go holdBallast(h.closed) })
	h.conns.Store(conn, &http2Conn{connection: c})
	select {
	case h.incoming <- conn:
		return actionNone
	case <-h.closed:
		h.conns.Delete(conn)
		return actionClose
	}
}

func (h *http2Server) Accept() (net.Conn, error) {
	select {
	case conn := <-h.incoming:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *http2Server) Addr() net.Addr { return &net.TCPAddr{} }

func (h *http2Server) Close() error {
	h.closeOnce.Do(func() { close(h.closed) })
	return nil
}
