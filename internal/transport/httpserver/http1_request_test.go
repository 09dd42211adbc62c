package httpserver

import (
	"bufio"
	"bytes"
	"strings"
	"testing"

	"gateway/internal/transport/httpmsg"
)

// assertMatchesStrictParser checks that fasthttp and collectFields together accept only
// header sections with no bare LF that httpmsg.ParseFields accepts, and produce the same fields.
func assertMatchesStrictParser(t *testing.T, section string) (accepted bool) {
	t.Helper()
	var h http1Conn
	h.parser.Header.DisableNormalizing()
	reader := bufio.NewReaderSize(strings.NewReader("GET / HTTP/1.0\r\n"+section), maxHeaderSize)
	if h.parser.Header.Read(reader) != nil || h.collectFields() != nil {
		return false
	}
	expected, size, err := httpmsg.ParseFields(nil, []byte(section))
	if lines := section[:size]; strings.Count(lines, "\n") != strings.Count(lines, "\r\n") {
		t.Fatalf("%q: a bare LF was accepted", section)
	}
	for _, name := range []string{"Host", "Content-Length", "Transfer-Encoding", "Expect"} {
		expected = expected.Without(name)
	}
	if actual := h.request.Header.AppendTo(nil); err != nil || !bytes.Equal(actual, expected.AppendTo(nil)) {
		t.Fatalf("%q: got %q, expected %q with error %v", section, actual, expected.AppendTo(nil), err)
	}
	return true
}

// sliceField relies on fasthttp's validation, so this fails if an upgrade relaxes it.
func TestEveryByteIsValidatedAtEveryPosition(t *testing.T) {
	const section = "Ab: a value of several words\r\nCd:e\r\n\r\n"
	if !assertMatchesStrictParser(t, section) {
		t.Fatalf("%q was rejected", section)
	}
	for index := range len(section) {
		for value := range 256 {
			inserted := section[:index] + string([]byte{byte(value)})
			assertMatchesStrictParser(t, inserted+section[index:])
			assertMatchesStrictParser(t, inserted+section[index+1:])
		}
	}
}

func FuzzCollectFields(f *testing.F) {
	f.Add("Host: a\r\ncookie: b=\"c\"\r\nContent-Length: 1\r\nEmpty:\r\n\r\nx")
	f.Add("A: 1\r\n folded\r\nB C: 2\n\r\n")
	f.Fuzz(func(t *testing.T, section string) { assertMatchesStrictParser(t, section) })
}
