package protocol

import (
	"bytes"
	"errors"
	"fmt"

	"gateway/internal/transport/httpmsg"
)

// maxLoggedNameLength bounds the part of a malformed line that is logged.
const maxLoggedNameLength = 64

// ParseHeader parses the field lines at the start of block into r.Header, and returns their size. It
// repairs the malformed lines that applications send, and names the first such field in r.RepairedField.
func (r *Response) ParseHeader(block []byte) (size int, err error) {
	r.Header, size, err = httpmsg.ParseFields(r.Header[:0], block)
	if !errors.Is(err, httpmsg.ErrFieldName) && !errors.Is(err, httpmsg.ErrFieldValue) {
		return size, err
	}
	r.Header, size = r.Header[:0], 0
	for len(r.Header) <= httpmsg.MaxFields {
		line, _, isComplete := bytes.Cut(block[size:], []byte{'\n'})
		size += len(line) + 1
		switch line = bytes.TrimSuffix(line, []byte{'\r'}); {
		case !isComplete:
			return 0, httpmsg.ErrIncomplete
		case len(line) == 0:
			return size, nil
		case line[0] == ' ' || line[0] == '\t': // it may continue a field that delimits the body
			return 0, fmt.Errorf("%w: %.*q", httpmsg.ErrFieldName, maxLoggedNameLength, line)
		}
		r.addRepairedLine(line)
	}
	return 0, httpmsg.ErrTooManyFields
}

// addRepairedLine drops a line without a valid name, removes space before the colon (RFC 9112,
// section 5.1), and replaces control characters in the value with spaces (RFC 9110, section 5.5).
func (r *Response) addRepairedLine(line []byte) {
	rawName, value, hasColon := bytes.Cut(line, []byte{':'})
	name := httpmsg.TrimSpace(rawName)
	isKept, isValidValue := hasColon && httpmsg.IsValidName(name), httpmsg.IsValidValue(value)
	if !isKept || !isValidValue || len(name) != len(rawName) {
		r.recordRepair(name)
	}
	if !isValidValue {
		value = bytes.Clone(value) // block is parsed again if the header section is incomplete
		for i := range value {
			if !httpmsg.IsValidValue(value[i : i+1]) {
				value[i] = ' '
			}
		}
	}
	if value = httpmsg.TrimSpace(value); isKept {
		r.Header = append(r.Header, httpmsg.Field{Name: name[:len(name):len(name)], Value: value[:len(value):len(value)]})
	}
}

func (r *Response) recordRepair(name []byte) {
	if r.RepairedField == "" {
		r.RepairedField = string(name[:min(len(name), maxLoggedNameLength)])
	}
}
