package httpmsg

import (
	"bytes"
	"errors"
)

// MaxFields is the maximum number of fields in a header section.
const MaxFields = 1000

// Errors returned by ParseFields.
var (
	ErrIncomplete    = errors.New("the header section is incomplete")
	ErrTooManyFields = errors.New("the header has more than 1000 lines")
	ErrFieldName     = errors.New("a header line is folded or has a malformed name")
	ErrFieldValue    = errors.New("a header value contains a control character")
)

// ParseFields appends the header lines at the start of block to dst, without
// copying, and returns their size including the blank line that ends them.
// It returns ErrIncomplete if block stops before that line. A line may end in
// a bare LF, as CGI allows (RFC 3875, section 6.3.4), so it must not parse requests.
func ParseFields(dst Header, block []byte) (Header, int, error) {
	for size := 0; len(dst) <= MaxFields; {
		length := bytes.IndexByte(block[size:], '\n')
		if length < 0 {
			return dst, 0, ErrIncomplete
		}
		line := block[size : size+length]
		size += length + 1
		if length > 0 && line[length-1] == '\r' {
			line = line[:length-1]
		}
		if len(line) == 0 {
			return dst, size, nil
		}
		colon := countTokenBytes(line)
		if colon == 0 || colon == len(line) || line[colon] != ':' {
			return dst, 0, ErrFieldName
		}
		value := TrimSpace(line[colon+1:])
		if !IsValidValue(value) {
			return dst, 0, ErrFieldValue
		}
		dst = append(dst, Field{Name: line[:colon:colon], Value: value[:len(value):len(value)]})
	}
	return dst, 0, ErrTooManyFields
}

// IsValidName reports whether name may be a field's name (RFC 9110, section 5.6.2).
func IsValidName(name []byte) bool { return len(name) > 0 && countTokenBytes(name) == len(name) }

// IsValidValue reports whether value is free of control characters other than tabs.
func IsValidValue(value []byte) bool {
	for _, c := range value {
		if c < ' ' && c != '\t' || c == 0x7f {
			return false
		}
	}
	return true
}

func countTokenBytes(b []byte) int {
	for i, c := range b {
		if !tokenBytes[c] {
			return i
		}
	}
	return len(b)
}

var tokenBytes = func() (table [256]bool) {
	for _, c := range []byte("!#$%&'*+-.^_`|~0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ") {
		table[c] = true
	}
	return table
}()
