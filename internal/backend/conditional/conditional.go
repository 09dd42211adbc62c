// Package conditional evaluates the preconditions and the Range field of a GET
// or HEAD request against a representation (RFC 9110, sections 13 and 14).
package conditional

import (
	"bytes"
	"cmp"
	"net/http"

	"gateway/internal/transport/compress"
	"gateway/internal/transport/httpmsg"
)

// Validators identify one version of a representation.
type Validators struct {
	ETag         []byte // nil if there is none
	LastModified []byte // the field value as sent; nil if there is none
	ModifiedAt   int64  // Unix seconds
}

// Conditions are the precondition and range fields of one request. The zero value has none.
type Conditions struct {
	header                         httpmsg.Header
	hasIfMatch, hasIfNoneMatch     bool // these fields may repeat, so their values are read from header
	modifiedSince, unmodifiedSince []byte
	ranges, ifRange                []byte
}

// Parse returns the conditions in a request header, which must outlive them.
func Parse(header httpmsg.Header) (c Conditions) {
	c.header = header
	for _, field := range header {
		switch {
		case field.Is("If-Match"):
			c.hasIfMatch = true
		case field.Is("If-None-Match"):
			c.hasIfNoneMatch = true
		case field.Is("If-Modified-Since"):
			c.modifiedSince = field.Value
		case field.Is("If-Unmodified-Since"):
			c.unmodifiedSince = field.Value
		case field.Is("Range"):
			c.ranges = field.Value
		case field.Is("If-Range"):
			c.ifRange = field.Value
		}
	}
	return c
}

// HasRange reports whether the request has a Range field.
func (c *Conditions) HasRange() bool { return c.ranges != nil }

// Evaluate returns 200, 304 or 412, in the order of RFC 9110, section 13.2.2.
func (c *Conditions) Evaluate(v *Validators) int {
	if c.hasIfMatch {
		isMatch := isStrongMatchInAnyEncoding
		if c.HasRange() {
			isMatch = isStrongMatch // a range counts the bytes of one encoding
		}
		if !c.listsETag("If-Match", v.ETag, isMatch) {
			return http.StatusPreconditionFailed
		}
	} else if order, ok := v.compareDate(c.unmodifiedSince); ok && order > 0 {
		return http.StatusPreconditionFailed
	}
	if c.hasIfNoneMatch {
		if c.listsETag("If-None-Match", v.ETag, isWeakMatch) {
			return http.StatusNotModified
		}
	} else if order, ok := v.compareDate(c.modifiedSince); ok && order <= 0 {
		return http.StatusNotModified
	}
	return http.StatusOK
}

// isRangeApplicable reports whether there is a Range field, and any If-Range field matches v.
func (c *Conditions) isRangeApplicable(v *Validators) bool {
	if c.ranges == nil || c.ifRange == nil {
		return c.ranges != nil
	}
	if isStrongMatch(c.ifRange, v.ETag) {
		return true
	}
	order, ok := v.compareDate(c.ifRange)
	return ok && order == 0 && v.LastModified != nil
}

// listsETag reports whether the fields called name contain etag or "*". An etag
// that contains a comma matches only a field that lists nothing else.
func (c *Conditions) listsETag(name string, etag []byte, isMatch func(a, b []byte) bool) bool {
	for _, field := range c.header {
		if !field.Is(name) {
			continue
		}
		if string(field.Value) == "*" || isMatch(field.Value, etag) {
			return true
		}
		for tag := range bytes.SplitSeq(field.Value, []byte{','}) {
			if isMatch(httpmsg.TrimSpace(tag), etag) {
				return true
			}
		}
	}
	return false
}

var weakPrefix = []byte("W/")

func isStrongMatch(a, b []byte) bool {
	return len(b) > 0 && bytes.Equal(a, b) && !bytes.HasPrefix(a, weakPrefix)
}

func isStrongMatchInAnyEncoding(a, b []byte) bool {
	return !bytes.HasPrefix(a, weakPrefix) && !bytes.HasPrefix(b, weakPrefix) && isWeakMatch(a, b)
}

// isWeakMatch also ignores the encoding in which the gateway sent each tag.
func isWeakMatch(a, b []byte) bool {
	a, b = bytes.TrimPrefix(a, weakPrefix), bytes.TrimPrefix(b, weakPrefix)
	return len(a) > 0 && len(b) > 0 && (a[len(a)-1] == '"') == (b[len(b)-1] == '"') &&
		bytes.Equal(compress.TrimETagSuffix(a), compress.TrimETagSuffix(b))
}

// compareDate orders ModifiedAt against date. ok is false if date is not an HTTP date.
func (v *Validators) compareDate(date []byte) (order int, ok bool) {
	if len(date) == 0 {
		return 0, false
	}
	if bytes.Equal(date, v.LastModified) {
		return 0, true // the common case needs no parsing
	}
	seconds, ok := ParseDate(date)
	return cmp.Compare(v.ModifiedAt, seconds), ok
}
