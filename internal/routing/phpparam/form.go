package phpparam

import (
	"bufio"
	"bytes"
	"errors"

	"gateway/internal/transport/httpmsg"
)

// readForm reads a query or an application/x-www-form-urlencoded body.
func (s *scanner) readForm() {
	for {
		delimiter, hasMore := s.readFormName()
		s.beginField(s.name)
		if delimiter == '=' {
			hasMore = s.readFormValue()
		}
		s.endValue()
		if !hasMore {
			return
		}
	}
}

// readFormName decodes a name into s.name and returns the byte that ends it. It
// accepts any amount of padding, since PHP ignores leading spaces and everything
// after a NUL or after the last index.
func (s *scanner) readFormName() (delimiter byte, hasMore bool) {
	s.name = s.name[:0]
	for {
		c, err := s.reader.ReadByte()
		if err != nil || c == '=' || c == '&' {
			return c, err == nil
		}
		switch c {
		case '+':
			c = ' '
		case '%':
			digits, _ := s.reader.Peek(2)
			if decoded, ok := httpmsg.DecodeHexByte(digits); ok {
				c = decoded
				_, _ = s.reader.Discard(2)
			}
		}
		switch {
		case c == ' ' && len(s.name) == 0:
		case len(s.name) < maxNameLength, len(s.name) == maxNameLength && c == ']':
			s.name = append(s.name, c)
		}
	}
}

func (s *scanner) readFormValue() (hasMore bool) {
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) {
		var chunk []byte
		chunk, err = s.reader.ReadSlice('&')
		s.appendToValue(bytes.TrimSuffix(chunk, []byte{'&'}))
	}
	s.value = httpmsg.UnescapeFormText(s.value)
	return err == nil
}
