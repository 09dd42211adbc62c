package httpserver

import (
	"net/http"

	"gateway/internal/transport/httpmsg"
)

// requestError is the status and the client-facing reason for rejecting a request.
type requestError struct {
	status int
	reason string
}

var (
	errMalformedRequest = &requestError{http.StatusBadRequest, "the request is not valid HTTP"}
	errInvalidVersion   = &requestError{http.StatusBadRequest, "the HTTP version must be 1.0 or 1.1"}
	errInvalidMethod    = &requestError{http.StatusBadRequest, "the request method must be uppercase"}
	errInvalidTarget    = &requestError{http.StatusBadRequest, "the request target is not a valid path"}
	errInvalidHost      = &requestError{http.StatusBadRequest, "the Host header is not a valid host name"}
	errAmbiguousLength  = &requestError{http.StatusBadRequest, "Content-Length and Transfer-Encoding do not give one body length"}
	errBareLF           = &requestError{http.StatusBadRequest, "a header line does not end in CRLF"}
	errInvalidFieldName = &requestError{http.StatusBadRequest, httpmsg.ErrFieldName.Error()}
	errHeaderTimeout    = &requestError{http.StatusRequestTimeout, "timed out reading the request header"}
	errHeaderTooLarge   = &requestError{http.StatusRequestHeaderFieldsTooLarge, "the request line and header exceed 32 KB"}
	errTooManyFields    = &requestError{http.StatusRequestHeaderFieldsTooLarge, httpmsg.ErrTooManyFields.Error()}
)

// validateRequestLine rejects requests that an application could interpret differently
// from the router: frameworks uppercase the method, and truncate the path at "#".
func validateRequestLine(r *httpmsg.Request) *requestError {
	switch {
	case !methodBytes.containsAll(r.Method):
		return errInvalidMethod
	case len(r.Target) == 0 || r.Target[0] != '/' || !targetBytes.containsAll(r.Target):
		return errInvalidTarget
	case !hostBytes.containsAll(r.Host):
		return errInvalidHost
	}
	return nil
}

var (
	methodBytes = newByteSet("AZ", "--", "__")
	targetBytes = newByteSet(`!"`, "$~", "\x80\xff")
	hostBytes   = newByteSet("az", "AZ", "0:", "-.", "__", "[[", "]]")
)

type byteSet [256]bool

// newByteSet returns the union of ranges, each given as its first and last byte.
func newByteSet(ranges ...string) *byteSet {
	var set byteSet
	for _, bounds := range ranges {
		for c := int(bounds[0]); c <= int(bounds[1]); c++ {
			set[c] = true
		}
	}
	return &set
}

func (set *byteSet) containsAll(text []byte) bool {
	for _, c := range text {
		if !set[c] {
			return false
		}
	}
	return true
}
