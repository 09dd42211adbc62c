package protocol_test

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"gateway/internal/backend/fastcgi"
	"gateway/internal/backend/http1client"
	"gateway/internal/backend/protocol"
	"gateway/internal/routing/docroot"
	"gateway/internal/transport/httpmsg"
)

// replayConn returns wire, at most readSize bytes at a time, and then EOF.
type replayConn struct {
	net.Conn
	wire     string
	readSize int
}

func (c *replayConn) Write(p []byte) (int, error) { return len(p), nil }

func (c *replayConn) Read(p []byte) (int, error) {
	if c.wire == "" {
		return 0, io.EOF
	}
	n := copy(p, c.wire[:min(len(c.wire), c.readSize)])
	c.wire = c.wire[n:]
	return n, nil
}

type parseResult struct {
	status       int
	header, body string
	length       int64
	err          error
}

type parseFunc func(method, wire string, readSize int) parseResult

// newParser runs a RoundTrip on bytes from memory. The real socket only receives the deadlines.
func newParser(tb testing.TB, isFastCGI bool) parseFunc {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { listener.Close() })
	socket, err := protocol.NewDialFunc("tcp", listener.Addr().String(), nil)(time.Minute)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(socket.Abort)
	return func(method, wire string, readSize int) parseResult {
		dial := func(time.Duration) (protocol.Socket, error) {
			// IsTLS directs all reads and writes to Conn.
			return protocol.Socket{Conn: &replayConn{wire: wire, readSize: readSize}, Raw: socket.Raw, IsTLS: true}, nil
		}
		var transport protocol.Transport = http1client.NewTransport(dial, "localhost")
		if isFastCGI {
			transport = fastcgi.NewTransport(dial)
		}
		return readResponse(transport, method)
	}
}

func readResponse(transport protocol.Transport, method string) parseResult {
	roundTrip := &protocol.RoundTrip{
		Request:     protocol.Request{Request: &httpmsg.Request{Method: []byte(method)}, Script: new(docroot.Target)},
		IdleTimeout: time.Minute,
	}
	defer roundTrip.Reset()
	conn, err := transport.Dial(time.Minute)
	if err == nil {
		err = roundTrip.Begin(conn)
	}
	if err == nil {
		err = roundTrip.Send(time.Now())
	}
	response := &roundTrip.Response
	body := string(response.BodyPrefix)
	for buffer := make([]byte, 1000); err == nil && !response.IsComplete; {
		var n int
		n, err = roundTrip.ReadBody(buffer)
		body += string(buffer[:n])
	}
	if err != nil {
		return parseResult{err: err}
	}
	return parseResult{status: response.Status, header: string(response.Header.AppendTo(nil)), body: body, length: response.ContentLength}
}

type responseCase struct {
	name, method, wire string
	expected           parseResult
}

const (
	okLine        = "HTTP/1.1 200 OK\r\n"
	chunkedHeader = okLine + "Transfer-Encoding: Chunked\r\n\r\n"
)

var longField = "A: " + strings.Repeat("a", 60<<10) + "\r\n"

var httpCases = []responseCase{
	{"sized", "GET", okLine + "Set-Cookie: a\r\nContent-Length: 2\r\nSet-Cookie: b\r\n\r\nok", parseResult{status: 200, header: "Set-Cookie: a\r\nSet-Cookie: b\r\n", body: "ok", length: 2}},
	{"ended by closing", "GET", "HTTP/1.0 404\nA: b\n\nnot here", parseResult{status: 404, header: "A: b\r\n", body: "not here", length: -1}},
	{"chunked", "GET", chunkedHeader + "2 ;x=y\r\nok\r\n00A\r\n0123456789\r\n0\r\nTrailing: 1\r\n\r\n", parseResult{status: 200, body: "ok0123456789", length: -1}},
	{"after 1xx", "GET", "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: x\r\n\r\n" + okLine + "Content-Length: 2\r\n\r\nok", parseResult{status: 200, body: "ok", length: 2}},
	{"HEAD, sized", "HEAD", okLine + "Content-Length: 9\r\n\r\n", parseResult{status: 200, length: 9}},
	{"HEAD, unsized", "HEAD", chunkedHeader, parseResult{status: 200, length: -1}},
	{"304 with a length", "GET", "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n", parseResult{status: 304}},
	{"the same length twice", "GET", okLine + "Content-Length: 2\r\nContent-Length: 2\r\n\r\nok", parseResult{status: 200, body: "ok", length: 2}},
	{"hop-by-hop", "HEAD", okLine + "X-Hop: 1\r\nConnection: x-hop\r\nKeep-Alive: 5\r\nUpgrade: h2\r\nStatus: up\r\n\r\n", parseResult{status: 200, header: "Status: up\r\n", length: -1}},
	{"a long header section", "GET", okLine + longField + "\r\nok", parseResult{status: 200, header: longField, body: "ok", length: -1}},
	{"repaired lines", "GET", okLine + "no colon\r\nA : b\x00\rc\r\nContent-Length:\r\n\r\nok", parseResult{status: 200, header: "A: b  c\r\n", body: "ok", length: -1}},

	{"space before the colon of a length", "GET", okLine + "Content-Length : 1\r\nContent-Length: 2\r\n\r\nok", parseResult{err: protocol.ErrContentLength}},
	{"too long a header section", "GET", okLine + longField + longField + "\r\n", parseResult{err: protocol.ErrHeaderTooLarge}},
	{"endless 1xx", "GET", strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", 10_000), parseResult{err: protocol.ErrHeaderTooLarge}},
	{"nothing", "GET", "", parseResult{err: protocol.ErrNoResponse}},
	{"not HTTP", "GET", "SSH-2.0-x\r\n", parseResult{err: http1client.ErrStatusLine}},
	{"four digits", "GET", "HTTP/1.1 2000 OK\r\n\r\n", parseResult{err: http1client.ErrStatusLine}},
	{"unexpected 101", "GET", "HTTP/1.1 101 Switching\r\n\r\n", parseResult{err: http1client.ErrUnexpectedUpgrade}},
	{"a folded line", "GET", okLine + "A: b\r\n c\r\n\r\n", parseResult{err: httpmsg.ErrFieldName}},
	{"two lengths", "GET", okLine + "Content-Length: 2\r\nContent-Length: 3\r\n\r\nok", parseResult{err: protocol.ErrContentLength}},
	{"a signed length", "GET", okLine + "Content-Length: +2\r\n\r\nok", parseResult{err: protocol.ErrContentLength}},
	{"length and chunks", "GET", okLine + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", parseResult{err: http1client.ErrTransferEncoding}},
	{"another coding", "GET", okLine + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", parseResult{err: http1client.ErrTransferEncoding}},
	{"chunks in HTTP/1.0", "GET", "HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", parseResult{err: http1client.ErrTransferEncoding}},
	{"a short body", "GET", okLine + "Content-Length: 3\r\n\r\nok", parseResult{err: protocol.ErrTruncatedBody}},
	{"no last chunk", "GET", chunkedHeader + "2\r\nok\r\n", parseResult{err: protocol.ErrTruncatedBody}},
	{"too long a chunk", "GET", chunkedHeader + "1\r\nok\r\n0\r\n\r\n", parseResult{err: http1client.ErrChunkedEncoding}},
	{"an overflowing size", "GET", chunkedHeader + "10000000000000002\r\nok\r\n0\r\n\r\n", parseResult{err: http1client.ErrChunkedEncoding}},
	{"an endless extension", "GET", chunkedHeader + "2;" + strings.Repeat("x", 20_000), parseResult{err: http1client.ErrChunkedEncoding}},
}

// encodeCompleteResponse wraps output in a stdout record and an end record.
func encodeCompleteResponse(output string) string {
	return encodeStdoutRecord(output) + "\x01\x03\x00\x01\x00\x08\x00\x00" + strings.Repeat("\x00", 8)
}

func encodeStdoutRecord(output string) string {
	return string([]byte{1, 6, 0, 1, byte(len(output) >> 8), byte(len(output)), 0, 0}) + output
}

var cgiCases = []responseCase{
	{"plain", "GET", encodeCompleteResponse("A: b\n\nok"), parseResult{status: 200, header: "A: b\r\n", body: "ok", length: -1}},
	{"a status", "GET", encodeCompleteResponse("Status: 404 Not Found\r\n\r\n"), parseResult{status: 404, length: -1}},
	{"a redirect", "GET", encodeCompleteResponse("Location: /\r\n\r\n"), parseResult{status: 302, header: "Location: /\r\n", length: -1}},
	{"a status and a location", "GET", encodeCompleteResponse("Location: /\r\nStatus: 201\r\n\r\n"), parseResult{status: 201, header: "Location: /\r\n", length: -1}},
	{"204 with a body", "GET", encodeCompleteResponse("Status: 204\r\n\r\nstray"), parseResult{status: 204}},
	{"more than declared", "GET", encodeCompleteResponse("Content-Length: 2\r\n\r\nokay"), parseResult{status: 200, body: "ok", length: 2}},
	{"Transfer-Encoding from the script", "GET", encodeCompleteResponse("Transfer-Encoding: chunked\r\n\r\nok"), parseResult{status: 200, body: "ok", length: -1}},
	{"a long header section", "GET", encodeStdoutRecord(longField) + encodeCompleteResponse("\r\nok"), parseResult{status: 200, header: longField, body: "ok", length: -1}},
	{"an invalid length", "GET", encodeCompleteResponse("Content-Length: 1\r\nContent-Length: x\r\n\r\nok"), parseResult{status: 200, body: "ok", length: -1}},
	{"repaired lines", "GET", encodeCompleteResponse("B\r\nA: \x01b\r\nC D: e\r\n\r\nok"), parseResult{status: 200, header: "A: b\r\n", body: "ok", length: -1}},

	{"less than declared", "GET", encodeCompleteResponse("Content-Length: 3\r\n\r\nok"), parseResult{err: protocol.ErrTruncatedBody}},
	{"the worker died", "GET", encodeStdoutRecord("A: b\r\n\r\nok"), parseResult{err: protocol.ErrTruncatedBody}},
	{"incomplete header section", "GET", encodeCompleteResponse("A: b"), parseResult{err: protocol.ErrNoResponse}},
	{"a status of 100", "GET", encodeCompleteResponse("Status: 100\r\n\r\n"), parseResult{err: fastcgi.ErrStatusField}},
}

func TestResponses(t *testing.T) {
	for isFastCGI, cases := range map[bool][]responseCase{false: httpCases, true: cgiCases} {
		parse := newParser(t, isFastCGI)
		for _, test := range cases {
			for _, readSize := range []int{1 + len(test.wire)/100, 7 + len(test.wire)/50, 1 << 20} {
				actual := parse(test.method, test.wire, readSize)
				if errors.Is(actual.err, test.expected.err) {
					actual.err = test.expected.err
				}
				if actual != test.expected {
					t.Errorf("%s, in reads of %d: actual %.200v, expected %.200v", test.name, readSize, actual, test.expected)
				}
			}
		}
	}
}

func FuzzHTTPResponse(f *testing.F) { fuzzResponse(f, false, httpCases) }

func FuzzFastCGIResponse(f *testing.F) { fuzzResponse(f, true, cgiCases) }

// fuzzResponse checks that the read size does not affect the result, and that an accepted response is valid.
func fuzzResponse(f *testing.F, isFastCGI bool, seeds []responseCase) {
	parse := newParser(f, isFastCGI)
	for _, seed := range seeds {
		f.Add(seed.wire[:min(len(seed.wire), 500)], uint8(3))
	}
	f.Fuzz(func(t *testing.T, wire string, readSize uint8) {
		unsplit, split := parse("GET", wire, len(wire)), parse("GET", wire, int(readSize)+1)
		if unsplit.err != nil && split.err != nil {
			return
		}
		if unsplit != split {
			t.Fatalf("unsplit: %+v; split: %+v", unsplit, split)
		}
		fields, _, err := httpmsg.ParseFields(nil, []byte(unsplit.header+"\r\n"))
		hasFramingField := fields.Has("Content-Length") || fields.Has("Transfer-Encoding")
		if err != nil || hasFramingField || unsplit.status < 200 || unsplit.length >= 0 && unsplit.length != int64(len(unsplit.body)) {
			t.Fatalf("accepted %+v", unsplit)
		}
	})
}
