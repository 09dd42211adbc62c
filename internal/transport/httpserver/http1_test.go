package httpserver

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
	"gateway/internal/transport/socket"
)

// echoHandler echoes the request. Special targets select other responses and failures.
type echoHandler struct{}

func (echoHandler) Reject(_ *httpmsg.Request, stream Stream, status int, reason string) {
	writeResponse(stream, status, reason)
}

func (echoHandler) Serve(request *httpmsg.Request, stream Stream, _ time.Time) {
	if client, err := netip.ParseAddr(string(request.Header.Get("X-Client"))); err == nil {
		stream.SetClient(client.As16())
	}
	switch string(request.Target) {
	case "/refuse":
		writeResponse(stream, 429, "no")
	case "/peer":
		writeResponse(stream, 200, request.Peer.Addr().String())
	case "/upgrade":
		stream.WriteHeader(101, nil, -1)
		_ = stream.Flush()
		conn := stream.Hijack()
		_, _ = io.Copy(conn, conn)
	case "/panic":
		panic("test panic")
	case "/endless":
		stream.WriteHeader(200, nil, -1)
		for err := error(nil); err == nil; {
			_, err = stream.Write(make([]byte, 64<<10))
		}
	case "/broken/empty":
		stream.WriteHeader(200, nil, -1)
		stream.Abort()
	case "/stream", "/broken":
		stream.WriteHeader(200, nil, -1)
		_, _ = io.WriteString(stream, "part")
		if string(request.Target) == "/broken" {
			stream.Abort()
		}
	default:
		body, err := io.ReadAll(stream)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			writeResponse(stream, 408, "")
		case err != nil:
			writeResponse(stream, 400, "")
		default:
			writeResponse(stream, 200, fmt.Sprintf("%s %s %s|%s|%s", request.Method, request.Host, request.Target, request.Header.AppendTo(nil), body))
		}
	}
}

func writeResponse(stream Stream, status int, body string) {
	stream.WriteHeader(status, nil, int64(len(body)))
	_, _ = io.WriteString(stream, body)
}

func startServer(t testing.TB, settings Settings) (*Server, string) {
	t.Helper()
	listener, err := socket.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	if settings.ClientTimeout == 0 {
		settings.ClientTimeout = testenv.WaitTimeout
	}
	server := New(echoHandler{}, slog.New(slog.DiscardHandler))
	server.Configure(&settings)
	var useTLS atomic.Bool
	useTLS.Store(settings.TLS != nil)
	server.Serve(listener, &useTLS)
	t.Cleanup(func() {
		_ = listener.Close()
		ctx, cancel := context.WithTimeout(context.Background(), testenv.WaitTimeout)
		defer cancel()
		if server.Drain(ctx) != nil {
			t.Errorf("%d connections were left open", server.CountConnections())
		}
	})
	return server, listener.Addr().String()
}

// testConn is a keep-alive client connection.
type testConn struct {
	t *testing.T
	net.Conn
	reader *bufio.Reader
}

func dialServer(t *testing.T, address string) testConn {
	conn := testenv.Dial(t, address)
	return testConn{t, conn, bufio.NewReader(conn)}
}

// assertResponse sends text, and checks that the next response has status and contains body.
func (c testConn) assertResponse(text string, status int, body string) *http.Response {
	c.t.Helper()
	_, _ = io.WriteString(c, text)
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		c.t.Fatalf("after %.80q: %v", text, err)
	}
	actual, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || !strings.Contains(string(actual), body) {
		c.t.Fatalf("after %.80q: got %d %.200q, %v; expected %d %q", text, response.StatusCode, actual, err, status, body)
	}
	return response
}

const (
	getPrefix  = "GET / HTTP/1.1\r\nHost: a\r\n"
	postPrefix = "POST / HTTP/1.1\r\nHost: a\r\n"
)

func TestRequestBytesArePreserved(t *testing.T) {
	_, address := startServer(t, Settings{})
	c := dialServer(t, address)
	c.assertResponse("GET //a/%2f/../b?x=%zz&y HTTP/1.1\r\ncookie: a=\"b\\\"\r\nHost: A.test:81\r\nX-a: 1\r\nCookie: c\r\n\r\n",
		200, "GET A.test:81 //a/%2f/../b?x=%zz&y|cookie: a=\"b\\\"\r\nX-a: 1\r\nCookie: c\r\n|")
	c.assertResponse("GET http://real.test?q HTTP/1.1\r\nHost: other\r\n\r\n", 200, "GET real.test /?q||")
	c.assertResponse(postPrefix+"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\nX-Late: 1\r\n\r\n", 200, "/||abc")
	c.assertResponse(getPrefix+"Cookie: "+strings.Repeat("x", 30<<10)+"\r\n\r\n", 200, "xxx")
}

func TestBadRequestsAreRejectedAndCloseConnection(t *testing.T) {
	_, address := startServer(t, Settings{})
	for text, status := range map[string]int{
		postPrefix + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n": 400,
		postPrefix + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab":                 400,
		postPrefix + "Content-Length: +1\r\n\r\na":                                      400,
		postPrefix + "Transfer-Encoding: identity\r\n\r\n":                              400,
		postPrefix + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n":                400,
		postPrefix + "Transfer-Encoding: chunked\r\n\r\nzz\r\n":                         400,
		getPrefix + "A: 1\r\n folded\r\n\r\n":                                           400,
		getPrefix + "A B: 1\r\n\r\n":                                                    400,
		getPrefix + "A: 1\nB: 2\r\n\r\n":                                                400,
		getPrefix + "A: 1\r\n\tB: 2\r\n\r\n":                                            400,
		"GET / HTTP/1.1\r\nHost: a:b\r\n\r\n":                                           400,
		"GET / HTTP/1.1\r\nHost: [zz]\r\n\r\n":                                          400,
		"GET http:///a HTTP/1.1\r\nHost: a\r\n\r\n":                                     400,
		"GET http://user@a/ HTTP/1.1\r\nHost: a\r\n\r\n":                                400,
		"OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n":                                         400,
		getPrefix + "Host: b\r\n\r\n":                                                   400,
		"GET / HTTP/1.1\nHost: a\n\n":                                                   400,
		"GET / HTTP/1.1\r\n\r\n":                                                        400,
		"GET / HTTP/1.1\r\nHost: a\"<b>\r\n\r\n":                                        400,
		"GET /login#x HTTP/1.1\r\nHost: a\r\n\r\n":                                      400,
		"post / HTTP/1.1\r\nHost: a\r\n\r\n":                                            400,
		"GET / HTTP/3.0\r\nHost: a\r\n\r\n":                                             400,
		"CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n":                                       400,
		getPrefix + "A: " + strings.Repeat("x", 100<<10) + "\r\n\r\n":                   431,
		getPrefix + strings.Repeat("A: 1\r\n", 2000) + "\r\n":                           431,
	} {
		if response := dialServer(t, address).assertResponse(text, status, ""); !response.Close {
			t.Errorf("%.80q left the connection open", text)
		}
	}
}

func TestStalledRequestsGet408(t *testing.T) {
	_, address := startServer(t, Settings{ClientTimeout: 50 * time.Millisecond})
	for _, text := range []string{"GET / HT", getPrefix, postPrefix + "Content-Length: 2\r\n\r\n", postPrefix + "Content-Length: 2\r\n\r\na"} {
		dialServer(t, address).assertResponse(text, 408, "")
	}
	if actual := testenv.SendRawText(t, address, ""); actual != "" {
		t.Errorf("a connection that sent nothing received %q", actual)
	}
}

func TestTruncatedBodyIsAnError(t *testing.T) {
	_, address := startServer(t, Settings{})
	for _, body := range []string{"", "abc"} {
		c := dialServer(t, address)
		_, _ = io.WriteString(c, postPrefix+"Content-Length: 9\r\n\r\n"+body)
		_ = c.Conn.(*net.TCPConn).CloseWrite()
		c.assertResponse("", 400, "")
	}
}

func TestTruncatedChunkedBodyIsAnError(t *testing.T) {
	_, address := startServer(t, Settings{})
	const body = "2\r\nab\r\n0\r\nA: 1\r\n\r\n"
	for length := range len(body) {
		c := dialServer(t, address)
		_, _ = io.WriteString(c, postPrefix+"Transfer-Encoding: chunked\r\n\r\n"+body[:length])
		_ = c.Conn.(*net.TCPConn).CloseWrite()
		c.assertResponse("", 400, "")
	}
}

func TestRefusalDoesNotWaitForTheBody(t *testing.T) {
	_, address := startServer(t, Settings{})
	const refusedPrefix = "POST /refuse HTTP/1.1\r\nHost: a\r\n"
	c := dialServer(t, address)
	c.assertResponse(refusedPrefix+"Content-Length: 3\r\n\r\n", 429, "no")
	c.assertResponse("abc"+refusedPrefix+"Content-Length: 3\r\n\r\nabc", 429, "no")
	c.assertResponse(getPrefix+"\r\n", 200, "GET")
	if !c.assertResponse(refusedPrefix+"Expect: 100-continue\r\nContent-Length: 3\r\n\r\n", 429, "no").Close {
		t.Error("the connection is kept alive although the client did not send its body")
	}
	dialServer(t, address).assertResponse(refusedPrefix+"Content-Length: 20000000\r\n\r\n"+strings.Repeat("x", 20000000), 429, "no")
}

func TestContinueIsSentWhenBodyIsRead(t *testing.T) {
	_, address := startServer(t, Settings{})
	c := dialServer(t, address)
	c.assertResponse(postPrefix+"Expect: 100-continue\r\nContent-Length: 3\r\n\r\n", 100, "")
	c.assertResponse("abc", 200, "||abc")
	c.assertResponse(postPrefix+"Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n", 100, "")
	c.assertResponse("1\r\nd\r\n0\r\n\r\n", 200, "||d")
}

func TestPipelinedRequestsAreServedInOrder(t *testing.T) {
	_, address := startServer(t, Settings{})
	c := dialServer(t, address)
	c.assertResponse(postPrefix+"Content-Length: 1\r\n\r\na"+"GET /refuse HTTP/1.1\r\nHost: a\r\n\r\n"+getPrefix+"\r\n", 200, "||a")
	c.assertResponse("", 429, "no")
	c.assertResponse("", 200, "GET")
}

func TestChunkedRequestsReuseConnection(t *testing.T) {
	_, address := startServer(t, Settings{})
	c := dialServer(t, address)
	for _, body := range []string{"ab", "cd"} {
		c.assertResponse(postPrefix+"Transfer-Encoding: chunked\r\n\r\n2;x=y\r\n"+body+"\r\n0\r\nX-Late: 1\r\n\r\n", 200, "POST a /||"+body)
		c.assertResponse(getPrefix+"\r\n", 200, "GET a /||")
	}
}

func TestHijackKeepsBufferedInput(t *testing.T) {
	_, address := startServer(t, Settings{})
	c := dialServer(t, address)
	c.assertResponse("GET /upgrade HTTP/1.1\r\nHost: a\r\n\r\nfirst ", 101, "")
	_, _ = io.WriteString(c, "second\n")
	if line, err := c.reader.ReadString('\n'); line != "first second\n" {
		t.Errorf("got %q, %v", line, err)
	}
}

func TestHTTP10(t *testing.T) {
	_, address := startServer(t, Settings{})
	c := dialServer(t, address)
	if actual := c.assertResponse("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n", 200, "GET").Header.Get("Connection"); actual != "keep-alive" {
		t.Errorf("Connection is %q", actual)
	}
	if response := c.assertResponse("GET /stream HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n", 200, "part"); !response.Close || response.TransferEncoding != nil {
		t.Errorf("a body of unknown length was sent as %+v", response)
	}
}

func TestClientDetectsAbortedResponse(t *testing.T) {
	_, address := startServer(t, Settings{})
	for _, line := range []string{"/broken HTTP/1.0", "/broken HTTP/1.1", "/broken/empty HTTP/1.0", "/broken/empty HTTP/1.1"} {
		c := dialServer(t, address)
		_, _ = io.WriteString(c, "GET "+line+"\r\nHost: a\r\n\r\n")
		if response, err := http.ReadResponse(c.reader, nil); err == nil {
			if _, err := io.ReadAll(response.Body); err == nil {
				t.Errorf("%s was read without an error", line)
			}
		}
	}
}

func TestPanicClosesOnlyItsConnection(t *testing.T) {
	_, address := startServer(t, Settings{})
	testenv.SendRawText(t, address, "GET /panic HTTP/1.1\r\nHost: a\r\n\r\n")
	testenv.SendRawText(t, address, "POST /panic HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n")
	dialServer(t, address).assertResponse(getPrefix+"\r\n", 200, "GET")
}

func TestIdleConnectionIsReusedOrEvicted(t *testing.T) {
	server, address := startServer(t, Settings{})
	isIdle := func() bool {
		server.conns.mu.Lock()
		defer server.conns.mu.Unlock()
		return len(server.conns.idle) == 1
	}
	c := dialServer(t, address)
	for range 2 {
		c.assertResponse(getPrefix+"\r\n", 200, "GET a /")
		testenv.WaitUntil(t, "the connection to become idle", isIdle)
	}
	server.conns.evictIdle()
	if _, err := c.reader.ReadByte(); !errors.Is(err, io.EOF) {
		t.Errorf("after eviction: %v", err)
	}
}

func TestProxyProtocol(t *testing.T) {
	const request = "GET /peer HTTP/1.1\r\nHost: a\r\n\r\n"
	const v1 = "PROXY TCP4 203.0.113.7 192.0.2.1 1234 80\r\n"
	const v2 = "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c\xcb\x00\x71\x08\xc0\x00\x02\x01\x04\xd2\x00\x50"
	_, trustedAddress := startServer(t, Settings{SendsProxyHeader: netip.Addr.IsLoopback})
	dialServer(t, trustedAddress).assertResponse(v1+request, 200, "203.0.113.7")
	dialServer(t, trustedAddress).assertResponse(v2+request, 200, "203.0.113.8")
	dialServer(t, trustedAddress).assertResponse(request, 200, "127.0.0.1")
	_, untrustedAddress := startServer(t, Settings{SendsProxyHeader: netip.Addr.IsPrivate})
	dialServer(t, untrustedAddress).assertResponse(v1+request, 400, "")
}

// For any input, the server sends a sequence of complete responses and closes the connection.
func FuzzHTTP1(f *testing.F) {
	f.Add(postPrefix + "Content-Length: 1\r\n\r\na" + getPrefix + "\r\n")
	f.Add(postPrefix + "Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n")
	_, address := startServer(f, Settings{})
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "HEAD") || strings.Contains(text, "/broken") || strings.Contains(text, "/panic") || strings.Contains(text, "/endless") {
			t.Skip()
		}
		c := dialServer(t, address)
		_ = c.Conn.(*net.TCPConn).SetLinger(0)
		_, _ = io.WriteString(c, text)
		_ = c.Conn.(*net.TCPConn).CloseWrite()
		for {
			if _, err := c.reader.Peek(1); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal("the connection hangs")
			} else if err != nil {
				return
			}
			response, err := http.ReadResponse(c.reader, nil)
			if err == nil {
				_, err = io.Copy(io.Discard, response.Body)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	})
}
