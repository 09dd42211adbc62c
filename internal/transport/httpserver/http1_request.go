package httpserver

import (
	"bytes"
	"errors"
	"os"

	"github.com/valyala/fasthttp"

	"gateway/internal/transport/httpmsg"
)

var rootPath = httpmsg.ViewBytes("/")

// classifyParseError converts an error from fasthttp's header parser.
func (h *http1Conn) classifyParseError(err error) *requestError {
	if _, ok := errors.AsType[*fasthttp.ErrSmallBuffer](err); ok {
		return errHeaderTooLarge
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return errHeaderTimeout
	}
	if input, _ := h.reader.Peek(h.reader.Buffered()); bytes.HasSuffix(input, []byte("\n\n")) {
		return errBareLF
	}
	return errMalformedRequest
}

// populateRequest points h.request at the parsed header, and rejects the
// ambiguous requests that fasthttp accepts.
func (h *http1Conn) populateRequest() *requestError {
	header, r := &h.parser.Header, &h.request
	r.Method, r.Target, r.Host, r.Proto = header.Method(), header.RequestURI(), header.Host(), header.Protocol()
	if r.Target[0] != '/' {
		if host, target, ok := splitAbsoluteTarget(r.Target); ok {
			r.Host, r.Target = host, target // the target overrides Host (RFC 9112, section 3.2.2)
		}
	}
	if !header.IsHTTP11() && string(r.Proto) != "HTTP/1.0" {
		return errInvalidVersion
	}
	if requestErr := h.collectFields(); requestErr != nil {
		return requestErr
	}
	if len(r.Host) > 0 && !bytes.Equal(r.Host, h.validHost) {
		if h.uri.Parse(r.Host, rootPath) != nil { // checks the port and IPv6 syntax
			return errInvalidHost
		}
		h.validHost = append(h.validHost[:0], r.Host...)
	}
	return validateRequestLine(r)
}

// collectFields sets the request's Header and ContentLength. It slices RawHeaders,
// because fasthttp's All reorders fields and drops some cookies, and AllInOrder runs
// the parser again.
func (h *http1Conn) collectFields() *requestError {
	r, hasFraming := &h.request, false
	lines := h.parser.Header.RawHeaders()
	for fieldCount := 1; len(lines) > len("\r\n"); fieldCount++ {
		field, size, requestErr := sliceField(lines)
		lines = lines[size:]
		switch {
		case requestErr != nil:
			return requestErr
		case fieldCount > httpmsg.MaxFields:
			return errTooManyFields
		case field.Is("Host"):
		case field.Is("Content-Length"), field.Is("Transfer-Encoding"):
			length := int64(h.parser.Header.ContentLength()) // -1 is chunked, and -2 identity
			if hasFraming || length < -1 || field.Is("Transfer-Encoding") && length != -1 {
				return errAmbiguousLength
			}
			r.ContentLength, hasFraming = length, true
		case field.Is("Expect"):
			h.body.expectsContinue = h.parser.Header.IsHTTP11() && httpmsg.EqualFold(field.Value, "100-continue")
		default:
			r.Header = append(r.Header, field)
		}
	}
	return nil
}

// sliceField returns the first field in lines and the size of its line. fasthttp has
// validated the bytes of names and values, so only what it tolerates is checked: a bare
// LF, a folded line and a space in a name.
func sliceField(lines []byte) (field httpmsg.Field, size int, requestErr *requestError) {
	end := bytes.IndexByte(lines, '\n') - 1
	if end < 0 || lines[end] != '\r' {
		return field, 0, errBareLF
	}
	colon := 0
	for lines[colon] != ':' && lines[colon] > ' ' {
		colon++
	}
	if lines[colon] != ':' {
		return field, 0, errInvalidFieldName
	}
	value := httpmsg.TrimSpace(lines[colon+1 : end])
	return httpmsg.Field{Name: lines[:colon:colon], Value: value[:len(value):len(value)]}, end + len("\r\n"), nil
}

// splitAbsoluteTarget splits "scheme://host/path?query" into its host and its origin-form target.
func splitAbsoluteTarget(absolute []byte) (host, target []byte, ok bool) {
	_, rest, _ := bytes.Cut(absolute, []byte("://"))
	switch end := bytes.IndexAny(rest, "/?"); {
	case end < 0:
		host, target = rest, []byte("/")
	case rest[end] == '?':
		host, target = rest[:end], append([]byte("/"), rest[end:]...)
	default:
		host, target = rest[:end], rest[end:]
	}
	return host, target, len(host) > 0
}
