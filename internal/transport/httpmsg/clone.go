package httpmsg

import "bytes"

// Clone returns a copy of h that shares no memory with it.
func (h Header) Clone() Header {
	size := 0
	for _, field := range h {
		size += len(field.Name) + len(field.Value)
	}
	text, clone := make([]byte, 0, size), make(Header, len(h))
	copyText := func(source []byte) []byte {
		text = append(text, source...)
		return text[len(text)-len(source) : len(text) : len(text)]
	}
	for i, field := range h {
		clone[i] = Field{Name: copyText(field.Name), Value: copyText(field.Value)}
	}
	return clone
}

// Clone returns a copy of r that stays valid after the handler returns.
func (r *Request) Clone() *Request {
	clone := *r
	clone.Method, clone.Target = bytes.Clone(r.Method), bytes.Clone(r.Target)
	clone.Host, clone.Proto, clone.Header = bytes.Clone(r.Host), bytes.Clone(r.Proto), r.Header.Clone()
	return &clone
}
