package httpmsg

import (
	"bytes"
	"unsafe"
)

// Header is a list of fields in wire order. A name may repeat.
type Header []Field

// Field is one header line. Name keeps the sender's letter case.
// Neither slice may be modified: they can point at constants.
type Field struct {
	Name, Value []byte
}

// NewField returns a field that references name and value without copying them.
func NewField(name, value string) Field {
	return Field{Name: ViewBytes(name), Value: ViewBytes(value)}
}

// ViewBytes returns the bytes of s without copying them. They must not be modified.
func ViewBytes(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// Is reports whether the field has this name, in any letter case.
func (f Field) Is(name string) bool { return EqualFold(f.Name, name) }

// HasPrefix reports whether the field's name starts with prefix, in any letter case.
func (f Field) HasPrefix(prefix string) bool { return HasPrefixFold(f.Name, prefix) }

// Get returns the first value under name, or nil if there is none.
func (h Header) Get(name string) []byte {
	for i := range h {
		if h[i].Is(name) {
			return h[i].Value
		}
	}
	return nil
}

// Has reports whether any field has this name.
func (h Header) Has(name string) bool {
	for i := range h {
		if h[i].Is(name) {
			return true
		}
	}
	return false
}

// HasToken reports whether the comma-separated values under name include token.
func (h Header) HasToken(name, token string) bool {
	for i := range h {
		if h[i].Is(name) && ListHasToken(h[i].Value, token) {
			return true
		}
	}
	return false
}

// Without removes every field with this name, in place.
func (h Header) Without(name string) Header {
	kept := h[:0]
	for _, field := range h {
		if !field.Is(name) {
			kept = append(kept, field)
		}
	}
	return kept
}

// AppendTo appends the fields as HTTP/1 lines.
func (h Header) AppendTo(dst []byte) []byte {
	for i := range h {
		dst = h[i].AppendTo(dst)
	}
	return dst
}

// AppendTo appends the field as an HTTP/1 line.
func (f Field) AppendTo(dst []byte) []byte {
	dst = append(append(dst, f.Name...), ':', ' ')
	return append(append(dst, f.Value...), '\r', '\n')
}

// ListHasToken reports whether a comma-separated list includes token, in any letter case.
func ListHasToken(list []byte, token string) bool {
	for len(list) > 0 {
		var item []byte
		item, list, _ = bytes.Cut(list, []byte{','})
		if EqualFold(TrimSpace(item), token) {
			return true
		}
	}
	return false
}

// EqualFold compares b and s, ignoring the case of ASCII letters only.
func EqualFold(b []byte, s string) bool {
	return len(b) == len(s) && matchFold(b, s)
}

// HasPrefixFold reports whether b starts with prefix, ignoring the case of ASCII letters only.
func HasPrefixFold(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && matchFold(b, prefix)
}

func matchFold(b []byte, s string) bool {
	for i := range len(s) {
		if x, y := b[i], s[i]; x != y && (x^y != 'a'-'A' || (x|('a'-'A'))-'a' > 'z'-'a') {
			return false
		}
	}
	return true
}

// TrimSpace removes the spaces and tabs around b.
func TrimSpace(b []byte) []byte {
	for len(b) > 0 && (b[0] == ' ' || b[0] == '\t') {
		b = b[1:]
	}
	for len(b) > 0 && (b[len(b)-1] == ' ' || b[len(b)-1] == '\t') {
		b = b[:len(b)-1]
	}
	return b
}

// ToLowerASCII converts an ASCII letter to lower case, and returns any other byte unchanged.
func ToLowerASCII(c byte) byte {
	if c >= 'A' && c <= 'Z' {
		return c + ('a' - 'A')
	}
	return c
}

// AppendLowerASCII appends text with its ASCII letters in lower case.
func AppendLowerASCII(dst, text []byte) []byte {
	for _, c := range text {
		dst = append(dst, ToLowerASCII(c))
	}
	return dst
}

// GetMediaType returns a Content-Type value without its parameters.
func GetMediaType(contentType []byte) []byte {
	mediaType, _, _ := bytes.Cut(contentType, []byte{';'})
	return TrimSpace(mediaType)
}
