//go:build !race

package httpserver

import (
	"io"
	"log/slog"
	"net"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
	"gateway/internal/transport/socket"
)

var sampleRequests = []struct{ name, text string }{
	{"MinimalGET", "GET /login HTTP/1.1\r\nHost: example.test\r\n\r\n"},
	{"BrowserGET", "GET /blog/post?page=2 HTTP/1.1\r\nHost: example.test\r\nConnection: keep-alive\r\n" +
		"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36\r\n" +
		"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8\r\n" +
		"Accept-Encoding: gzip, deflate, br, zstd\r\nAccept-Language: en-US,en;q=0.9\r\nSec-Fetch-Mode: navigate\r\n" +
		"Cookie: PHPSESSID=0123456789abcdef0123456789abcdef; theme=dark\r\n\r\n"},
	{"POST", "POST /login HTTP/1.1\r\nHost: example.test\r\nContent-Length: 6\r\n\r\nuser=a"},
	{"UnreadPOST", "POST /refuse HTTP/1.1\r\nHost: example.test\r\nContent-Length: 6\r\n\r\nuser=a"},
}

// refusingHandler responds with 429. It reads the body first, except on /refuse.
type refusingHandler struct {
	requestCount int
	buffer       [64]byte
}

func (*refusingHandler) Reject(*httpmsg.Request, Stream, int, string) {}

func (h *refusingHandler) Serve(request *httpmsg.Request, stream Stream, _ time.Time) {
	h.requestCount++
	if string(request.Target) != "/refuse" {
		_, _ = io.ReadFull(stream, h.buffer[:request.ContentLength])
	}
	stream.WriteHeader(429, nil, 2)
	_, _ = stream.Write(h.buffer[:2])
}

// repeatingConn returns request from each of remainingCount reads, and discards writes.
type repeatingConn struct {
	net.Conn
	request        string
	remainingCount int
}

func (c *repeatingConn) Read(p []byte) (int, error) {
	if c.remainingCount == 0 {
		return 0, io.EOF
	}
	c.remainingCount--
	return copy(p, c.request), nil
}

func (*repeatingConn) Write(p []byte) (int, error) { return len(p), nil }

// newRequestLoop returns a function that serves request count times, without system calls.
func newRequestLoop(tb testing.TB, request string) func(count int) {
	listener, err := socket.Listen("127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	defer listener.Close()
	conn, err := socket.NewDialer("tcp", listener.Addr().String()).Dial(testenv.WaitTimeout)
	if err != nil {
		tb.Fatal(err)
	}
	handler, stream := new(refusingHandler), &repeatingConn{request: request}
	server := New(handler, slog.New(slog.DiscardHandler))
	tb.Cleanup(func() { _, _ = conn.Close(), server.http2.server.Close() })
	c := &connection{server: server, settings: &Settings{ClientTimeout: time.Minute}, socket: conn, stream: stream}
	c.claims.open(server.pools, c.client, c, Usage{})
	return func(count int) {
		handler.requestCount, stream.remainingCount = 0, count
		if c.serveHTTP1(nil); handler.requestCount != count {
			tb.Fatalf("served %d requests, expected %d", handler.requestCount, count)
		}
	}
}

func TestHTTP1RequestsDoNotAllocate(t *testing.T) {
	for _, request := range sampleRequests {
		serveRequests := newRequestLoop(t, request.text)
		if count := testing.AllocsPerRun(100, func() { serveRequests(10) }); count != 0 {
			t.Errorf("%s: %v allocations per 10 requests, expected 0", request.name, count)
		}
	}
}

func BenchmarkHTTP1(b *testing.B) {
	for _, request := range sampleRequests {
		b.Run(request.name, func(b *testing.B) {
			serveRequests := newRequestLoop(b, request.text)
			b.ReportAllocs()
			b.ResetTimer()
			serveRequests(b.N)
		})
	}
}
