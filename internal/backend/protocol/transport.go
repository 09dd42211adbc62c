// Package protocol holds what the HTTP and FastCGI transports have in common:
// the interface that they implement, the header rules, and RoundTrip, which
// performs the I/O of one request on a connection of either transport.
package protocol

import "time"

// Transport provides connections to one server. It is safe for concurrent use.
type Transport interface {
	// Dial opens a new connection.
	Dial(timeout time.Duration) (Conn, error)
	// GetIdleConn returns a kept-alive connection that suits request, or nil.
	GetIdleConn(request *Request, now time.Time) Conn
	// CloseStaleConns closes the idle connections that have expired or were closed by the server.
	CloseStaleConns(now time.Time)
	// Close closes all idle connections, including those that are released later.
	Close()
}

// Conn is a socket with the encoder and decoder of its protocol. It carries one
// request at a time. Its methods only transform bytes; RoundTrip reads and writes them.
type Conn interface {
	Socket() *Socket
	// EncodeHeader starts a request, and writes everything before its body to buffers.Output.
	EncodeHeader(request *Request, buffers *EncodeBuffers) error
	// AppendBody appends a framed part of the request body to dst. If dst is
	// empty, it may return part itself. It may run concurrently with decoding.
	AppendBody(dst, part []byte, isLast bool) []byte
	// DecodeHeader removes the framing from data[newOffset:], which was just read, and
	// returns the shortened data. It fills in response, or returns httpmsg.ErrIncomplete.
	DecodeHeader(data []byte, newOffset int, request *Request, response *Response) ([]byte, error)
	// DecodeBody removes the framing from data in place, updates response, and returns
	// the number of body bytes. isEOF reports that the server has closed the connection.
	DecodeBody(data []byte, isEOF bool, response *Response) (int, error)
	// Release returns the connection to its transport after a complete keep-alive response.
	Release(now time.Time)
}
