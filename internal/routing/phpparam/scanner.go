package phpparam

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"gateway/internal/syncutil"
)

const (
	bufferSize    = 16 << 10
	maxNameLength = 1 << 10 // longer names are truncated; those in a config are far shorter
)

// scanner streams a query or body through a fixed-size buffer, and adds the values
// of registered parameters to Params. Each format has its own file.
type scanner struct {
	params *Params
	query  bytes.Reader
	source source
	reader *bufio.Reader

	name          []byte
	indexes       [][]byte
	matchedParams []*Param // the parameters that the current value belongs to
	value         []byte
	isTruncated   bool // value exceeded the size limit
}

var scannerPool syncutil.Pool[scanner]

func newScanner(params *Params) *scanner {
	s := scannerPool.Get()
	if s.reader == nil {
		s.reader = bufio.NewReaderSize(nil, bufferSize)
	}
	s.params = params
	return s
}

func (s *scanner) release() {
	s.params, s.source = nil, source{}
	s.query.Reset(nil)
	scannerPool.Put(s)
}

func (s *scanner) setInput(r io.ReaderAt, size int64) *scanner {
	s.source.SectionReader = *io.NewSectionReader(r, 0, size)
	s.reader.Reset(&s.source)
	return s
}

// beginField starts the value of a form field, and reports whether name is registered.
func (s *scanner) beginField(name []byte) bool {
	var base []byte
	base, s.indexes = splitName(name, s.indexes[:0])
	return s.beginValue(s.params.names.byBase[string(base)], s.indexes)
}

func (s *scanner) beginValue(candidates []*Param, indexes [][]byte) bool {
	s.matchedParams, s.value, s.isTruncated = s.matchedParams[:0], s.value[:0], false
	s.addMatchingParams(candidates, indexes)
	return len(s.matchedParams) > 0
}

func (s *scanner) addMatchingParams(candidates []*Param, indexes [][]byte) {
	for _, param := range candidates {
		switch depth := len(param.indexes); {
		case !param.matchesIndexes(indexes):
		case !param.isEnvelope:
			s.matchedParams = append(s.matchedParams, param)
		case len(indexes) > depth:
			s.addMatchingParams(s.params.names.byBase[string(indexes[depth])], indexes[depth+1:])
		}
	}
}

// appendToValue appends chunk to the current value, unless no parameter matches it.
func (s *scanner) appendToValue(chunk []byte) {
	const maxEscapeLength = len(`\u0000`)
	switch {
	case len(s.matchedParams) == 0:
	case len(s.value)+len(chunk) > maxEscapeLength*maxValueBytes:
		s.isTruncated = true
	default:
		s.value = append(s.value, chunk...)
	}
}

// endValue adds the current value, which must already be decoded, to Params.
func (s *scanner) endValue() {
	for _, param := range s.matchedParams {
		s.params.addValue(param, s.value, s.isTruncated)
	}
	s.matchedParams = s.matchedParams[:0]
}

// source converts a read error to io.EOF and records it, so that the parsers need
// to handle only the end of input.
type source struct {
	io.SectionReader
	err error
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.SectionReader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		s.err, err = err, io.EOF
	}
	return n, err
}
