package conditional

import (
	"bytes"
	"math"
	"net/http"
	"strconv"

	"gateway/internal/transport/httpmsg"
)

// Range is the part of a representation that a response carries.
type Range struct {
	Status         int // 200, 206 or 416
	Offset, Length int64
}

// SelectRange returns the requested part of a representation of size bytes. Another unit
// or several ranges select all of it, as RFC 9110, section 14.2 allows; so does a size of 0.
func (c *Conditions) SelectRange(v *Validators, size int64) Range {
	const unit = "bytes="
	if !c.isRangeApplicable(v) || !httpmsg.HasPrefixFold(c.ranges, unit) || bytes.IndexByte(c.ranges, ',') >= 0 || size == 0 {
		return Range{Status: http.StatusOK, Length: size}
	}
	first, last, ok := parseRange(c.ranges[len(unit):], size)
	last = min(last, size-1)
	if !ok || first > last {
		return Range{Status: http.StatusRequestedRangeNotSatisfiable}
	}
	return Range{Status: http.StatusPartialContent, Offset: first, Length: last - first + 1}
}

// AppendContentRange appends the Content-Range value of a 206 or 416 response.
func (r Range) AppendContentRange(dst []byte, size int64) []byte {
	dst = append(dst, "bytes "...)
	if r.Length == 0 {
		dst = append(dst, '*')
	} else {
		dst = append(strconv.AppendInt(dst, r.Offset, 10), '-')
		dst = strconv.AppendInt(dst, r.Offset+r.Length-1, 10)
	}
	return strconv.AppendInt(append(dst, '/'), size, 10)
}

// parseRange parses "first-last", "first-" or "-count".
func parseRange(text []byte, size int64) (first, last int64, ok bool) {
	before, after, hasDash := bytes.Cut(httpmsg.TrimSpace(text), []byte{'-'})
	first, hasFirst := ParseDigits(before)
	last, hasLast := ParseDigits(after)
	switch {
	case len(before) == 0:
		return max(size-last, 0), size - 1, hasLast
	case len(after) == 0:
		return first, size - 1, hasFirst && hasDash
	}
	return first, last, hasFirst && hasLast
}

// ParseDigits parses an unsigned decimal number, saturating at math.MaxInt64.
func ParseDigits(digits []byte) (number int64, ok bool) {
	for _, digit := range digits {
		switch {
		case digit < '0' || digit > '9':
			return 0, false
		case number >= math.MaxInt64/10:
			number = math.MaxInt64
		default:
			number = number*10 + int64(digit-'0')
		}
	}
	return number, len(digits) > 0
}
