// Package httpserver accepts client connections and passes their requests to one
// Handler. HTTP/1 requests are parsed by fasthttp, and HTTP/2 requests by net/http.
package httpserver

import (
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"gateway/internal/transport/httpmsg"
)

const (
	// maxHeaderSize bounds the request line and the header section together.
	maxHeaderSize = 32 << 10
	// keepAliveTimeout exceeds the 60 s of common load balancers, so that they close first.
	keepAliveTimeout = 75 * time.Second
	// maxConcurrentStreams bounds the requests in flight on one HTTP/2 connection.
	maxConcurrentStreams = 128
)

// Handler responds to requests. It must not retain its arguments after it returns.
type Handler interface {
	// Serve responds to a valid request that arrived at now.
	Serve(request *httpmsg.Request, stream Stream, now time.Time)
	// Reject responds to an invalid request. Only the Peer, Local and TLS fields
	// of request are guaranteed to be set.
	Reject(request *httpmsg.Request, stream Stream, status int, reason string)
}

// Stream is the body reader and the response writer of one request.
type Stream interface {
	// Read reads the request body. It returns os.ErrDeadlineExceeded after
	// ClientTimeout without data, and never io.EOF for a truncated body.
	io.Reader
	// WriteHeader starts the response. header must have no framing fields; length is
	// -1 if unknown. If the status or the method forbids a body, writes are discarded.
	WriteHeader(status int, header httpmsg.Header, length int64)
	// Write appends to the body, which may be buffered until Flush or the end of the response.
	io.Writer
	// SendFile appends length bytes of file, from offset, to a body of known length.
	SendFile(file *os.File, offset, length int64) (sent int64, err error)
	Flush() error
	// Abort ends the response so that the client detects an incomplete transfer.
	Abort()
	// IsDisconnected reports whether the client has disconnected. It is safe for concurrent use.
	IsDisconnected() bool
	// Hijack returns the underlying connection after a 101 response, or nil over HTTP/2.
	Hijack() net.Conn

	// InterruptRead makes a blocked Read fail. It is safe for concurrent use.
	InterruptRead()
	// AddUsage claims resources that the handler holds until the request ends. If that
	// exceeds a bound, the heaviest client is disconnected, which may be this one.
	AddUsage(usage Usage)
	// AddUpstreamDescriptor is AddUsage for one descriptor. It is for the path of every forwarded
	// request, and so may do nothing while there are too few connections for it to matter.
	AddUpstreamDescriptor()
	// SetClient names the client behind a trusted proxy that the request is attributed to. Call it before AddUsage.
	SetClient(address [16]byte)
}

// Settings are the options that a reload may change. A connection keeps those it was accepted with.
type Settings struct {
	// ClientTimeout bounds the time to receive a header section, and any later read or write without progress.
	ClientTimeout time.Duration
	// SendsProxyHeader reports whether peer may use the PROXY protocol. It may be nil.
	SendsProxyHeader func(peer netip.Addr) bool
	// IsTrustedProxy reports whether peer forwards the requests of other clients. It may be nil.
	IsTrustedProxy func(peer netip.Addr) bool
	// MaxUnsentBytes bounds the unsent data in the kernel's buffer of a socket. Zero keeps the kernel's default.
	MaxUnsentBytes int
	// TLS is the configuration for TLS listeners.
	TLS *tls.Config
}
