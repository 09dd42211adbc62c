package phpparam

import (
	"bytes"

	"gateway/internal/transport/httpmsg"
)

const (
	maxBoundaryLength = 256 // RFC 2046 allows 70
	// maxPartLineLength is the size of PHP's line buffer. It reads a longer line as several.
	maxPartLineLength = 5 << 10
)

// partReader reads a multipart/form-data body as leniently as PHP does: lines may
// end in a bare LF, headers may be folded, and parts may follow the last boundary.
//
// PHP can also find a boundary in the middle of a line, depending on its buffer
// and its upload limits. No legitimate client sends one there, so such a body is
// reported as ambiguous.
type partReader struct {
	*scanner
	delimiter []byte // "--" and the boundary
	overlap   []byte // the end of the previous chunk of a long line
	midLine   bool
	ambiguous bool
}

// readMultipart reads a multipart body, and returns false if it is ambiguous.
func (s *scanner) readMultipart(contentType []byte) bool {
	boundary, ok := parseBoundary(contentType)
	if !ok {
		return true
	}
	if len(boundary) > maxBoundaryLength {
		return false
	}
	m := partReader{scanner: s, delimiter: append([]byte("--"), boundary...)}
	for m.findBoundary() {
		if name, isField := parseFieldName(m.readDisposition()); isField {
			m.readField(name)
		}
	}
	return !m.ambiguous
}

// parseBoundary returns the value after the first "=" that follows the substring "boundary", as PHP does.
func parseBoundary(contentType []byte) ([]byte, bool) {
	index := bytes.Index(contentType, []byte("boundary"))
	if index < 0 {
		index = indexFold(contentType, "boundary")
	}
	_, boundary, ok := bytes.Cut(contentType[max(index, 0):], []byte{'='})
	if index < 0 || !ok {
		return nil, false
	}
	if quoted, ok := bytes.CutPrefix(boundary, []byte{'"'}); ok {
		boundary, _, ok = bytes.Cut(quoted, []byte{'"'})
		return boundary, ok
	}
	if end := bytes.IndexAny(boundary, ",;"); end >= 0 {
		boundary = boundary[:end]
	}
	return boundary, true
}

// readChunk returns the next line with its line break, or a chunk of a long line.
// The chunk is empty at the end of the body.
func (m *partReader) readChunk() (chunk []byte, startsLine bool) {
	chunk, err := m.reader.ReadSlice('\n')
	if len(chunk) == 0 || m.ambiguous {
		return nil, false
	}
	startsLine = !m.midLine
	if startsLine {
		m.ambiguous = bytes.Contains(chunk[1:], m.delimiter)
	} else {
		m.overlap = append(m.overlap, chunk[:min(len(chunk), len(m.delimiter))]...)
		m.ambiguous = bytes.Contains(chunk, m.delimiter) || bytes.Contains(m.overlap, m.delimiter)
	}
	if m.midLine = err != nil; m.midLine {
		m.overlap = append(m.overlap[:0], chunk[max(0, len(chunk)-len(m.delimiter)):]...)
	}
	return chunk, startsLine
}

// findBoundary reads past the next line that opens a part.
func (m *partReader) findBoundary() bool {
	for {
		chunk, startsLine := m.readChunk()
		if len(chunk) == 0 {
			return false
		}
		if rest, ok := bytes.CutPrefix(chunk, m.delimiter); ok && startsLine {
			if len(trimLineEnd(rest)) == 0 {
				return true
			}
			m.ambiguous = m.ambiguous || rest[0] == 0
		}
	}
}

// readDisposition reads a part's headers and returns its first Content-Disposition.
func (m *partReader) readDisposition() []byte {
	m.name = m.name[:0]
	found, inDisposition := false, false
	for {
		chunk, _ := m.readChunk()
		line := trimLineEnd(chunk)
		if len(line) == 0 {
			return m.name
		}
		if len(chunk)+len(m.name) >= maxPartLineLength || bytes.IndexByte(line, 0) >= 0 || bytes.HasPrefix(line, m.delimiter) {
			m.ambiguous = true
			return nil
		}
		if name, value, ok := bytes.Cut(line, []byte{':'}); ok && !isSpace(line[0]) {
			inDisposition = !found && httpmsg.EqualFold(name, "Content-Disposition")
			found, line = found || inDisposition, value
		}
		if inDisposition {
			m.name = append(m.name, line...)
		}
	}
}

// readField reads a value, which ends before any line that starts with the delimiter.
func (m *partReader) readField(name []byte) {
	isRegistered := m.beginField(name)
	for first := true; ; first = false {
		if peeked, _ := m.reader.Peek(len(m.delimiter)); !m.midLine && bytes.HasPrefix(m.delimiter, peeked) {
			// Without a preceding line break, PHP treats the delimiter as part of the value.
			m.ambiguous = m.ambiguous || isRegistered && first && len(peeked) > 0
			m.value = trimLineEnd(m.value)
			break
		}
		chunk, _ := m.readChunk()
		if len(chunk) == 0 {
			break
		}
		m.appendToValue(chunk)
	}
	m.endValue()
}

func trimLineEnd(line []byte) []byte {
	if line, ok := bytes.CutSuffix(line, []byte{'\n'}); ok {
		return bytes.TrimSuffix(line, []byte{'\r'})
	}
	return line
}

// parseFieldName returns the last name in a Content-Disposition, unless the part is a file.
func parseFieldName(disposition []byte) (name []byte, isField bool) {
	for len(disposition) > 0 {
		var pair []byte
		pair, disposition = cutUnquoted(bytes.TrimLeft(disposition, whitespace), ';')
		if bytes.IndexByte(pair, '=') < 0 {
			continue
		}
		switch attribute, value := cutUnquoted(pair, '='); {
		case httpmsg.EqualFold(attribute, "filename"):
			return nil, false
		case httpmsg.EqualFold(attribute, "name"):
			name, isField = unquoteValue(value), true
		}
	}
	return name, isField
}

// cutUnquoted splits text at the first run of separators outside single or double quotes.
func cutUnquoted(text []byte, separator byte) (before, after []byte) {
	var quote byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quote == 0 && c == separator:
			return text[:i], bytes.TrimLeft(text[i:], string(rune(separator)))
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote != 0 && c == '\\' && i+1 < len(text) && text[i+1] == quote:
			i++
		case c == quote:
			quote = 0
		}
	}
	return text, nil
}

// unquoteValue decodes in place a value that is quoted, or else ends at a space.
func unquoteValue(text []byte) []byte {
	text = bytes.TrimLeft(text, whitespace)
	var quote byte
	if len(text) > 0 && (text[0] == '"' || text[0] == '\'') {
		quote, text = text[0], text[1:]
	} else if end := bytes.IndexAny(text, whitespace); end >= 0 {
		text = text[:end]
	}
	value := text[:0]
	for i := 0; i < len(text) && text[i] != quote; i++ {
		if text[i] == '\\' && i+1 < len(text) && (text[i+1] == '\\' || text[i+1] == quote) {
			i++
		}
		value = append(value, text[i])
	}
	return value
}
