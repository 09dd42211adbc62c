package httpserver

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/pires/go-proxyproto"

	"gateway/internal/transport/fairshare"
	"gateway/internal/transport/socket"
)

// lingerReadTimeout ends a lingering close once the client stops sending.
const lingerReadTimeout = 2 * time.Second

// connection is the state of a client connection that lasts from accept to close.
// It holds no buffers: those belong to http1Conn or to net/http.
type connection struct {
	server   *Server
	settings *Settings
	socket   *socket.Conn
	stream   net.Conn // socket, wrapped in TLS if useTLS
	useTLS   bool
	// hasProxiedTLS is set if the PROXY header says that the client used TLS.
	hasProxiedTLS bool

	peer, local netip.AddrPort
	// idleTimeout bounds the wait for the next request.
	idleTimeout time.Duration

	client fairshare.Client // the peer
	claims resourceClaims
	// waitingSince is the Unix time, in nanoseconds, since which no request is being served, or 0 while one is.
	waitingSince atomic.Int64
	isEvicted    atomic.Bool
}

// connAction tells runStep what to do with a connection after a step.
type connAction int

const (
	actionClose connAction = iota
	actionLingeringClose
	actionWaitIdle
	actionNone // net/http owns the connection
)

// runStep calls step and performs the action that it returns. A panic closes only this connection.
func (c *connection) runStep(step func(*connection) connAction) {
	defer func() {
		if cause := recover(); cause != nil {
			c.server.log.Error("panic while serving a connection", "cause", fmt.Sprint(cause), "stack", string(debug.Stack()))
			c.close()
		}
	}()
	switch step(c) {
	case actionLingeringClose:
		c.discardInput()
		c.close()
	case actionClose:
		c.close()
	case actionWaitIdle:
		go c.runStep((*connection).waitForRequest) // a new goroutine has a minimal stack
	case actionNone:
	}
}

// negotiateAndServe reads the PROXY header and performs the TLS handshake, if they
// are configured, and then serves HTTP/1 or HTTP/2.
func (c *connection) negotiateAndServe() connAction {
	c.idleTimeout = c.settings.ClientTimeout
	c.socket.SetWriteIdleTimeout(c.settings.ClientTimeout)
	c.setReadTimeout(c.settings.ClientTimeout)
	if sendsHeader := c.settings.SendsProxyHeader; sendsHeader != nil && sendsHeader(c.peer.Addr()) {
		if err := c.readProxyHeader(); err != nil {
			return actionClose
		}
	}
	if c.useTLS {
		if c.settings.TLS == nil { // a concurrent reload is enabling or disabling TLS
			return actionClose
		}
		c.claims.memory.Add(tlsMemory)
		meter := &handshakeMeter{Conn: c.stream, memory: &c.claims.memory}
		tlsConn := tls.Server(meter, c.settings.TLS)
		if err := tlsConn.Handshake(); err != nil {
			return handleHandshakeError(err)
		}
		c.stream, meter.memory = tlsConn, nil
		switch tlsConn.ConnectionState().NegotiatedProtocol {
		case "acme-tls/1": // carries no data (RFC 8737), and has not been asked for a client certificate
			return actionClose
		case "h2":
			meter.Conn = &coalescingConn{Conn: meter.Conn}
			_ = c.socket.SetReadDeadline(time.Time{})
			return c.server.http2.serveConn(c, tlsConn)
		}
	}
	return c.serveHTTP1(nil)
}

// waitForRequest waits, without buffers, for the next request on an idle HTTP/1 connection, and serves it.
func (c *connection) waitForRequest() connAction {
	firstByte := make([]byte, 1)
	c.setReadTimeout(max(c.idleTimeout-bufferReleaseDelay, 0))
	c.markWaiting()
	c.server.conns.markIdle(c)
	n, _ := c.stream.Read(firstByte)
	c.server.conns.markActive(c)
	if n == 0 {
		return actionClose
	}
	return c.serveHTTP1(firstByte)
}

func (c *connection) setReadTimeout(timeout time.Duration) {
	_ = c.socket.SetReadDeadline(time.Now().Add(timeout))
}

// readProxyHeader sets peer and local from the PROXY header, if the client sends one.
func (c *connection) readProxyHeader() error {
	reader := bufio.NewReaderSize(c.socket, 512)
	header, err := proxyproto.Read(reader)
	if err != nil && !errors.Is(err, proxyproto.ErrNoProxyProtocol) {
		return err
	}
	if err == nil && header.Command.IsProxy() {
		c.hasProxiedTLS = hasClientTLSFlag(header)
		if source, destination, ok := header.TCPAddrs(); ok {
			c.peer, c.local = socket.AddrPort(source), socket.AddrPort(destination)
			c.client = c.settings.identifyPeer(c.peer.Addr())
			c.claims.setClient(c.client)
		}
	}
	c.stream = prependBuffered(reader, c.socket)
	return nil
}

// prependBuffered returns conn, preceded by a copy of the bytes that are buffered in reader.
func prependBuffered(reader *bufio.Reader, conn net.Conn) net.Conn {
	buffered, _ := reader.Peek(reader.Buffered())
	if len(buffered) == 0 {
		return conn
	}
	return prefixedConn{Conn: conn, reader: io.MultiReader(bytes.NewReader(bytes.Clone(buffered)), conn)}
}

type prefixedConn struct {
	net.Conn
	reader io.Reader
}

func (c prefixedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// handleHandshakeError responds with 400 if the client sent plaintext to a TLS port.
func handleHandshakeError(err error) connAction {
	recordErr, ok := errors.AsType[tls.RecordHeaderError](err)
	if !ok || recordErr.Conn == nil {
		return actionClose
	}
	_, _ = io.WriteString(recordErr.Conn, "HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\nThis port requires HTTPS.\n")
	return actionLingeringClose
}

// discardInput half-closes the connection and reads until the client stops sending. Closing
// with unread input would send a TCP reset, which can destroy the response (RFC 9112, section 9.6).
func (c *connection) discardInput() {
	c.markWaiting()
	if tlsConn, ok := c.stream.(*tls.Conn); ok {
		_ = tlsConn.CloseWrite()
	}
	_ = c.socket.CloseWrite()
	deadline := time.Now().Add(c.settings.ClientTimeout)
	for time.Now().Before(deadline) && !c.server.draining.Load() {
		c.setReadTimeout(lingerReadTimeout)
		if n, _ := io.CopyN(io.Discard, c.socket, 16<<10); n == 0 {
			return
		}
	}
}

func (c *connection) close() {
	_ = c.stream.Close()
	c.claims.close()
	c.server.conns.openCount.Add(-1)
}
