package phpparam

import (
	"bytes"
	"encoding/json"
	"strconv"
)

// maxJSONDepth bounds the nesting within a registered parameter. Other members are skipped at any depth.
const maxJSONDepth = 64

// readJSON reads a body that is a JSON object. It does not validate, since the
// application rejects a malformed document anyway. It does not use encoding/json,
// which buffers each complete string in memory.
func (s *scanner) readJSON() {
	if s.readToken() != '{' {
		return
	}
	for s.readMemberName() {
		// PHP does not normalize JSON member names, but the keys of byBase are normalized.
		normalizeBase(s.name)
		if candidates := s.params.names.byBase[string(s.name)]; len(candidates) > 0 {
			s.readJSONValue(s.readToken(), candidates, nil)
		} else {
			s.skipJSONValue(s.readToken())
		}
	}
}

// readToken returns the first byte of the next token, or 0 at the end.
func (s *scanner) readToken() byte {
	for {
		if c, _ := s.reader.ReadByte(); !isSpace(c) && c != ',' && c != ':' {
			return c
		}
	}
}

// readMemberName reads the name of an object's next member into s.name.
func (s *scanner) readMemberName() bool {
	if s.readToken() != '"' {
		return false
	}
	s.name = s.name[:0]
	s.readString(func(chunk []byte) {
		s.name = append(s.name, chunk[:min(len(chunk), maxNameLength-len(s.name))]...)
	})
	s.name = unescapeJSON(s.name)
	return true
}

func (s *scanner) readJSONValue(first byte, candidates []*Param, indexes [][]byte) {
	switch {
	case len(indexes) > maxJSONDepth:
		s.beginValue(candidates, indexes)
		s.isTruncated = true
		s.endValue()
		s.skipJSONValue(first)
	case first == '{':
		for s.readMemberName() {
			s.readJSONValue(s.readToken(), candidates, append(indexes, bytes.Clone(s.name)))
		}
	case first == '[':
		indexes = append(indexes, nil)
		for c := s.readToken(); c != ']' && c != 0; c = s.readToken() {
			s.readJSONValue(c, candidates, indexes)
		}
	case first == '"':
		s.beginValue(candidates, indexes)
		s.readString(s.appendToValue)
		s.value = unescapeJSON(s.value)
		s.endValue()
	default:
		s.beginValue(candidates, indexes)
		s.readLiteral(first)
		if string(s.value) != "null" {
			s.value = convertLiteralToPHPString(s.value)
			s.endValue()
		}
	}
}

func (s *scanner) skipJSONValue(first byte) {
	s.matchedParams = s.matchedParams[:0]
	for c, depth := first, 0; c != 0; c = s.readToken() {
		switch c {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case '"':
			s.readString(s.appendToValue)
		default:
			s.readLiteral(c)
		}
		if depth <= 0 {
			return
		}
	}
}

// readString passes the rest of a string, still escaped, to consume in chunks.
func (s *scanner) readString(consume func([]byte)) {
	for escaped := false; ; {
		chunk, err := s.reader.ReadSlice('"')
		if len(chunk) == 0 {
			return
		}
		text := chunk
		if err == nil {
			text = chunk[:len(chunk)-1]
		}
		// An odd number of backslashes escapes the next byte. They may span chunks.
		backslashCount := len(text) - len(bytes.TrimRight(text, `\`))
		escaped = (backslashCount%2 == 1) != (escaped && backslashCount == len(text))
		if err == nil && !escaped {
			consume(text)
			return
		}
		consume(chunk)
		escaped = escaped && err != nil
	}
}

// readLiteral collects a number, true, false or null.
func (s *scanner) readLiteral(first byte) {
	for c := first; ; {
		s.appendToValue([]byte{c})
		var err error
		if c, err = s.reader.ReadByte(); err != nil {
			return
		}
		if isSpace(c) || c == ',' || c == ']' || c == '}' {
			_ = s.reader.UnreadByte()
			return
		}
	}
}

// unescapeJSON decodes the contents of a JSON string in place. It returns malformed text unchanged.
func unescapeJSON(text []byte) []byte {
	var decoded string
	if bytes.IndexByte(text, '\\') < 0 || json.Unmarshal([]byte(`"`+string(text)+`"`), &decoded) != nil {
		return text
	}
	return append(text[:0], decoded...)
}

// convertLiteralToPHPString applies PHP's string conversion to a JSON literal, so
// that 1.5e3 and 1500.0 both become 1500.
func convertLiteralToPHPString(literal []byte) []byte {
	const phpPrecision = 14
	switch {
	case string(literal) == "true":
		return append(literal[:0], '1')
	case string(literal) == "false":
		return literal[:0]
	case bytes.ContainsAny(literal, ".eE"):
		if number, err := strconv.ParseFloat(string(literal), 64); err == nil {
			return strconv.AppendFloat(literal[:0], number, 'G', phpPrecision, 64)
		}
	}
	return literal
}
