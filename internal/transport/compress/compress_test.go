package compress

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"gateway/internal/transport/httpmsg"
)

func newHeader(lines ...string) (h httpmsg.Header) {
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		h = append(h, httpmsg.NewField(name, value))
	}
	return h
}

var negotiationCases = map[string]Encoding{
	"":                            Identity,
	"br, deflate":                 Identity,
	"gzip":                        Gzip,
	" GZIP ; Q=0.001":             Gzip,
	"gzip, deflate, br, zstd":     Zstd,
	"zstd;q=0.5, gzip;q=0.51":     Gzip,
	"zstd;q=1.000, gzip;q=0.999":  Zstd,
	"gzip;q=0":                    Identity,
	"gzip;q=0.000, zstd;q=0.":     Identity,
	"*":                           Zstd,
	"zstd;q=0, *":                 Gzip,
	"*;q=0, gzip":                 Gzip,
	"identity, gzip;q=0.5":        Identity,
	"identity;q=0":                Identity,
	"gzipped, notzstd":            Identity,
	"gzip;q=high, zstd;q=0.5x, ,": Identity,
}

func TestNegotiateEncoding(t *testing.T) {
	for accepted, expected := range negotiationCases {
		if actual := NegotiateEncoding(newHeader("accept-encoding: " + accepted)); actual != expected {
			t.Errorf("%q: got %v, expected %v", accepted, actual, expected)
		}
	}
	if actual := NegotiateEncoding(newHeader("Accept-Encoding: *", "Accept-Encoding: zstd;q=0")); actual != Gzip {
		t.Errorf("two lines: got %v", actual)
	}
	if actual := NegotiateEncoding(nil); actual != Identity {
		t.Errorf("no field: got %v", actual)
	}
	browser := newHeader("Accept-Encoding: gzip, deflate, br, zstd")
	if n := testing.AllocsPerRun(100, func() { NegotiateEncoding(browser) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzNegotiate(f *testing.F) {
	for accepted := range negotiationCases {
		f.Add(accepted)
	}
	f.Fuzz(func(t *testing.T, accepted string) {
		actual := NegotiateEncoding(newHeader("Accept-Encoding: " + accepted))
		offered := strings.Contains(strings.ToLower(accepted), actual.String()) || strings.Contains(accepted, "*")
		if actual == Off || actual.Compresses() && !offered {
			t.Errorf("%q: got %v", accepted, actual)
		}
	})
}

func TestIsCompressible(t *testing.T) {
	const html = "Content-Type: text/html; charset=UTF-8"
	for _, c := range []struct {
		status   int
		length   int64
		header   httpmsg.Header
		expected bool
	}{
		{200, minLength, newHeader(html), true},
		{404, -1, newHeader(html), true},
		{200, -1, newHeader("content-type: Application/JSON"), true},
		{200, -1, newHeader("Content-Type: image/svg+xml"), true},
		{200, minLength - 1, newHeader(html), false},
		{101, -1, newHeader(html), false},
		{204, -1, newHeader(html), false},
		{206, -1, newHeader(html), false},
		{304, -1, newHeader(html), false},
		{200, -1, nil, false},
		{200, -1, newHeader("Content-Type: text/event-stream; charset=utf-8"), false},
		{200, -1, newHeader("Content-Type: image/png"), false},
		{200, -1, newHeader("Content-Type: application/epub+zip"), false},
		{200, -1, newHeader(html, "Content-Encoding: br"), false},
		{416, -1, newHeader(html, "Content-Range: bytes */9"), false},
		{200, -1, newHeader(html, "Cache-Control: public, No-Transform"), false},
	} {
		if actual := IsCompressible(c.status, c.header, c.length); actual != c.expected {
			t.Errorf("%d of length %d with %q: got %v", c.status, c.length, c.header.AppendTo(nil), actual)
		}
	}
}

func TestSetEncodingHeaders(t *testing.T) {
	const vary, strong, weak = "Vary: Accept-Encoding", `ETag: "a"`, `ETag: W/"a"`
	for _, c := range []struct {
		encoding        Encoding
		input, expected httpmsg.Header
	}{
		{Off, newHeader(strong), newHeader(strong)},
		{Identity, newHeader(strong, "Accept-Ranges: bytes"), newHeader(strong, "Accept-Ranges: bytes", vary)},
		{Identity, newHeader("Vary: Cookie, accept-encoding"), newHeader("Vary: Cookie, accept-encoding")},
		{Identity, newHeader("Vary: *"), newHeader("Vary: *")},
		{Gzip, newHeader(strong, "Accept-Ranges: bytes", "Content-MD5: x"), newHeader(`ETag: "a-gateway-gzip"`, vary, "Content-Encoding: gzip")},
		{Zstd, newHeader(weak, "Vary: Cookie"), newHeader(weak, "Vary: Cookie", vary, "Content-Encoding: zstd")},
	} {
		if actual, expected := SetEncodingHeaders(c.input, c.encoding).AppendTo(nil), c.expected.AppendTo(nil); !bytes.Equal(actual, expected) {
			t.Errorf("got\n%sexpected\n%s", actual, expected)
		}
	}
}

// generateHTML returns text that is about as repetitive as HTML.
func generateHTML(size int) []byte {
	var text []byte
	for i := 0; len(text) < size; i++ {
		text = fmt.Appendf(text, "<li class=\"item\"><a href=\"/post/%x\">Post %d</a></li>\n", uint32(i)*2654435761, i)
	}
	return text[:size]
}

func decompressBody(e Encoding, data []byte) ([]byte, error) {
	if e == Gzip {
		reader, err := gzip.NewReader(bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		return io.ReadAll(reader)
	}
	// Browsers reject windows above 8 MB (RFC 9659).
	reader, err := zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderMaxWindow(8<<20))
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return io.ReadAll(reader)
}

func TestAppend(t *testing.T) {
	for _, e := range []Encoding{Gzip, Zstd} {
		for _, size := range []int{0, 2 << 20, minLength} {
			body := generateHTML(size)
			compressed, kept := bytes.CutPrefix(e.Append([]byte("before"), body), []byte("before"))
			if actual, err := decompressBody(e, compressed); err != nil || !kept || !bytes.Equal(actual, body) {
				t.Errorf("%v of %d bytes: got %d back, %v", e, size, len(actual), err)
			}
			if size > 0 && len(compressed) > size/2 {
				t.Errorf("%v compressed to %d of %d bytes", e, len(compressed), size)
			}
		}
	}
}

func TestWriterFlushWritesPendingOutput(t *testing.T) {
	for _, e := range []Encoding{Gzip, Zstd} {
		var out bytes.Buffer
		w, body := e.NewWriter(&out), generateHTML(300<<10)
		if out.Len() > 0 {
			t.Errorf("%v wrote before the first Write", e)
		}
		_, err := w.Write(body)
		if err := errors.Join(err, w.Flush()); err != nil {
			t.Fatal(err)
		}
		if actual, err := decompressBody(e, out.Bytes()); !bytes.Equal(actual, body) || err == nil {
			t.Errorf("%v before Finish: %d bytes and error %v; expected the whole body and an unexpected EOF", e, len(actual), err)
		}
		if err := w.Finish(); err != nil {
			t.Fatal(err)
		}
		w.Release()
		if actual, err := decompressBody(e, out.Bytes()); !bytes.Equal(actual, body) || err != nil {
			t.Errorf("%v: %d bytes, %v", e, len(actual), err)
		}
	}
}

func TestWritersAreBounded(t *testing.T) {
	if Identity.NewWriter(io.Discard) != nil {
		t.Error("Identity has a Writer")
	}
	for range maxWriters - 1 {
		defer Gzip.NewWriter(io.Discard).Release()
	}
	last := Zstd.NewWriter(io.Discard)
	if Gzip.NewWriter(io.Discard) != nil {
		t.Fatal("got a Writer beyond maxWriters")
	}
	last.Release()
	replacement := Gzip.NewWriter(io.Discard)
	if replacement == nil {
		t.Fatal("Release did not free the Writer's slot")
	}
	replacement.Release()
}

func BenchmarkAppend(b *testing.B) {
	for _, e := range []Encoding{Gzip, Zstd} {
		for _, size := range []int{2 << 10, 50 << 10} {
			b.Run(fmt.Sprintf("%v/%dKB", e, size>>10), func(b *testing.B) {
				body, out := generateHTML(size), []byte(nil)
				b.SetBytes(int64(size))
				b.ReportAllocs()
				for b.Loop() {
					out = e.Append(out[:0], body)
				}
				b.ReportMetric(float64(len(out))/float64(size), "ratio")
			})
		}
	}
}
