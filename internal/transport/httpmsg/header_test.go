package httpmsg

import (
	"bufio"
	"bytes"
	"errors"
	"net/textproto"
	"slices"
	"strings"
	"testing"
)

func TestParseFields(t *testing.T) {
	for _, test := range []struct {
		block    string
		expected string
		err      error
	}{
		{block: "\r\nbody"},
		{block: "a-B: \t x y \r\nEmpty:\r\na-B:2\r\n\r\nbody", expected: "a-B: x y\r\nEmpty: \r\na-B: 2\r\n"},
		{block: "A: 1\n\nbody", expected: "A: 1\r\n"},
		{block: "A: 1\n\r\nbody", expected: "A: 1\r\n"},
		{block: "A: 1\r\n", err: ErrIncomplete},
		{block: "A: 1\r\n folded\r\n\r\n", err: ErrFieldName},
		{block: "A B: 1\r\n\r\n", err: ErrFieldName},
		{block: "A : 1\r\n\r\n", err: ErrFieldName},
		{block: ": 1\r\n\r\n", err: ErrFieldName},
		{block: "A: 1\r2\r\n\r\n", err: ErrFieldValue},
		{block: "A: \x00\r\n\r\n", err: ErrFieldValue},
		{block: strings.Repeat("A: 1\r\n", MaxFields+1) + "\r\n", err: ErrTooManyFields},
	} {
		header, size, err := ParseFields(nil, []byte(test.block))
		if !errors.Is(err, test.err) {
			t.Errorf("%.40q: error %v, expected %v", test.block, err, test.err)
		} else if actual := string(header.AppendTo(nil)); err == nil && (actual != test.expected || test.block[size:] != "body") {
			t.Errorf("%q: got %q before %q, expected %q", test.block, actual, test.block[size:], test.expected)
		}
	}
}

func TestEqualFoldFoldsOnlyLetters(t *testing.T) {
	for a := range 256 {
		for b := range 256 {
			expected := a == b || a < 128 && b < 128 && strings.EqualFold(string(rune(a)), string(rune(b)))
			if actual := EqualFold([]byte{byte(a)}, string([]byte{byte(b)})); actual != expected {
				t.Fatalf("%#x and %#x: got %v", a, b, actual)
			}
		}
	}
}

func TestHeaderLookups(t *testing.T) {
	header := Header{NewField("connection", "keep-alive"), NewField("X", "1"), NewField("Connection", "a ,\tUpgrade")}
	if !header.HasToken("CONNECTION", "upgrade") || header.HasToken("Connection", "keep") {
		t.Error("HasToken must match complete tokens in every field with the name")
	}
	if actual := string(header.Without("Connection").AppendTo(nil)); actual != "X: 1\r\n" {
		t.Errorf("Without returned %q", actual)
	}
}

// net/textproto must parse every accepted input to the same fields.
func FuzzParseFields(f *testing.F) {
	f.Add([]byte("Host: a\r\nCookie: b=\"c\"\r\ncookie:d\r\n\r\nrest"))
	f.Fuzz(func(t *testing.T, block []byte) {
		header, size, err := ParseFields(nil, block)
		if err != nil {
			return
		}
		expected, err := textproto.NewReader(bufio.NewReader(bytes.NewReader(block[:size]))).ReadMIMEHeader()
		if err != nil {
			t.Fatalf("accepted %q: %v", block, err)
		}
		actual := textproto.MIMEHeader{}
		for _, field := range header {
			actual.Add(string(field.Name), string(field.Value))
		}
		for name, values := range expected {
			if !slices.Equal(actual[name], values) {
				t.Fatalf("%q: %s is %q, expected %q", block, name, actual[name], values)
			}
		}
	})
}
