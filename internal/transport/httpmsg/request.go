// Package httpmsg represents HTTP requests and headers independently of the protocol version, and
// preserves the bytes that were received.
package httpmsg

import (
	"bytes"
	"net/netip"
)

// Request is a request line and header section. Its slices point into buffers that are reused for the
// next request, so callers must copy what they retain.
type Request struct {
	Method []byte
	// Target is the path and query as the client sent them. It starts with "/".
	Target []byte
	// Host keeps the client's case and port. It is empty only over HTTP/1.0.
	Host []byte
	// Proto is "HTTP/1.0", "HTTP/1.1" or "HTTP/2.0".
	Proto []byte
	// Header has every field but Host, Content-Length and Transfer-Encoding,
	// in the order sent.
	Header Header
	// Overrides replace the fields of their names in what an upstream receives; an
	// empty value only removes them. They come from the config, never from the client.
	Overrides Header
	// ContentLength is 0 without a body, and -1 if the length is unknown.
	ContentLength int64
	// Peer and Local are the connection's addresses. They are never IPv4-mapped.
	Peer, Local netip.AddrPort
	TLS         bool
}

// MethodIs reports whether the method in the request line equals method.
func (r *Request) MethodIs(method string) bool { return string(r.Method) == method }

// SplitTarget returns the undecoded path, and the query without its "?".
func (r *Request) SplitTarget() (path, query []byte) {
	if i := bytes.IndexByte(r.Target, '?'); i >= 0 {
		return r.Target[:i], r.Target[i+1:]
	}
	return r.Target, nil
}

// HasBody reports whether a response with this status, to this method, carries a body.
func HasBody(method []byte, status int) bool {
	return status >= 200 && status != 204 && status != 304 && string(method) != "HEAD"
}

// IsIdempotent reports whether making the request twice has the effect of making it once (RFC 9110, section 9.2.2).
func (r *Request) IsIdempotent() bool {
	switch string(r.Method) {
	case "GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE":
		return true
	}
	return false
}

// IsPreflight reports whether the request has the form of a browser's CORS preflight.
func (r *Request) IsPreflight() bool {
	return r.MethodIs("OPTIONS") && r.ContentLength == 0 && r.Header.Has("Origin") && r.Header.Has("Access-Control-Request-Method")
}

// StripPort returns a Host header's name or address.
func StripPort(host []byte) []byte {
	if colon := bytes.LastIndexByte(host, ':'); colon > bytes.LastIndexByte(host, ']') {
		return host[:colon]
	}
	return host
}
