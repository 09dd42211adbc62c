// Package phpparam reads the parameters and cookies of a request as PHP does.
package phpparam

import (
	"bytes"
	"errors"
	"io"
	"iter"

	"gateway/internal/transport/httpmsg"
)

// Limits on the stored values of one parameter.
const (
	maxValueBytes = 64 << 10 // all its values together
	maxValueCount = 32       // distinct values
	// MaxListLength replaces maxValueCount for a parameter with a * index.
	MaxListLength = 256
)

// Errors from CheckReadable.
var (
	ErrTooLarge     = errors.New("is longer than 64 KB or has more than 32 values")
	ErrListTooLarge = errors.New("is longer than 64 KB or has more than 256 values")
	ErrAmbiguous    = errors.New("cannot be read from an ambiguous body")
)

// Params holds the values that one request gives to the parameters in Names.
//
// It finds every value that PHP or a framework could see. Where that depends on
// settings, such as max_input_vars, it finds a superset.
type Params struct {
	names     *Names
	query     []byte // not yet read
	values    []paramValue
	buffer    []byte // backs the values
	ambiguous bool
}

type paramValue struct {
	param    *Param
	text     []byte
	tooLarge bool // marks that values were dropped
}

// Reset prepares p for a new request. The query is parsed lazily.
func (p *Params) Reset(names *Names, query []byte) {
	const maxRetainedCapacity = 4 << 10
	if cap(p.buffer) > maxRetainedCapacity {
		p.buffer, p.values = nil, nil
	}
	p.names, p.query, p.ambiguous = names, query, false
	p.values, p.buffer = p.values[:0], p.buffer[:0]
}

// AddQuery adds the values in another query, such as that of a rewrite. It is parsed lazily.
func (p *Params) AddQuery(query []byte) {
	p.readQuery()
	p.query = query
}

// ReadBody adds the values in a form, multipart or JSON body. It returns only read errors of body.
func (p *Params) ReadBody(header httpmsg.Header, body io.ReaderAt, size int64) error {
	s := newScanner(p)
	defer s.release()
	contentType, err := header.GetUnique("Content-Type")
	if err != nil {
		p.ambiguous = true
		return nil //nolint:nilerr // This is a client error, which CheckReadable reports.
	}
	switch detectBodyFormat(contentType) {
	case formatForm:
		s.setInput(body, size).readForm()
	case formatMultipart:
		p.ambiguous = !s.setInput(body, size).readMultipart(contentType)
	case formatOther:
	}
	// Many scripts decode php://input without checking Content-Type.
	s.setInput(body, size).readJSON()
	return s.source.err
}

// Values yields the values of param, which are distinct unless it is a list.
func (p *Params) Values(param *Param) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		p.readQuery()
		for i := range p.values {
			if v := &p.values[i]; v.param == param && !v.tooLarge && !yield(v.text) {
				return
			}
		}
	}
}

// CheckReadable returns one of the errors above if Values may omit values of param.
func (p *Params) CheckReadable(param *Param) error {
	if p.ambiguous {
		return ErrAmbiguous
	}
	p.readQuery()
	for i := range p.values {
		if p.values[i].param == param && p.values[i].tooLarge {
			if param.IsList() {
				return ErrListTooLarge
			}
			return ErrTooLarge
		}
	}
	return nil
}

// AppendKey appends the value of param as AppendParam does, or nothing if it is
// absent. It returns httpmsg.ErrConflict if the values differ after folding.
func (p *Params) AppendKey(dst []byte, param *Param, digits bool) ([]byte, error) {
	start, end := len(dst), -1
	for value := range p.Values(param) {
		dst = AppendParam(dst, value, digits)
		if end < 0 {
			end = len(dst)
		} else if !bytes.Equal(dst[start:end], dst[end:]) {
			return dst[:start], httpmsg.ErrConflict
		}
		dst = dst[:end]
	}
	return dst, p.CheckReadable(param)
}

func (p *Params) readQuery() {
	if len(p.query) == 0 {
		return
	}
	s := newScanner(p)
	defer s.release()
	s.query.Reset(p.query)
	s.setInput(&s.query, int64(len(p.query))).readForm()
	p.query = nil
}

func (p *Params) addValue(param *Param, text []byte, tooLarge bool) {
	count, size, isList, maxCount := 0, len(text), param.IsList(), maxValueCount
	if isList {
		maxCount = MaxListLength
	}
	for i := range p.values {
		if v := &p.values[i]; v.param == param {
			if v.tooLarge || !tooLarge && !isList && bytes.Equal(v.text, text) {
				return
			}
			count, size = count+1, size+len(v.text)
		}
	}
	if tooLarge || count == maxCount || size > maxValueBytes {
		p.values = append(p.values, paramValue{param: param, tooLarge: true})
		return
	}
	p.buffer = append(p.buffer, text...)
	p.values = append(p.values, paramValue{param: param, text: p.buffer[len(p.buffer)-len(text):]})
}

type format uint8

const (
	formatOther format = iota
	formatForm
	formatMultipart
)

func detectBodyFormat(contentType []byte) format {
	if end := bytes.IndexAny(contentType, ";, "); end >= 0 {
		contentType = contentType[:end]
	}
	switch {
	// WordPress's REST API parses a body with no Content-Type as a form.
	case len(contentType) == 0, httpmsg.HasPrefixFold(contentType, "application/x-www-form-urlencoded"):
		return formatForm
	case httpmsg.EqualFold(contentType, "multipart/form-data"):
		return formatMultipart
	}
	return formatOther
}

// DeclaresParams reports whether a framework would parse parameters from a body
// with the Content-Type in header.
func DeclaresParams(header httpmsg.Header) bool {
	contentType, err := header.GetUnique("Content-Type")
	return err != nil || detectBodyFormat(contentType) != formatOther || indexFold(contentType, "json") >= 0
}

// indexFold is bytes.Index, ignoring the case of ASCII letters.
func indexFold(text []byte, word string) int {
	for i := range text {
		if httpmsg.HasPrefixFold(text[i:], word) {
			return i
		}
	}
	return -1
}
