package upstream

import (
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"gateway/internal/backend/protocol"
	"gateway/internal/testutil/testenv"
)

func TestHTTPRequestEncoding(t *testing.T) {
	headers := make(chan string, 1)
	f := newFixture(t, newSettings(serveRaw(t, func(conn net.Conn, header string) bool {
		headers <- strings.ReplaceAll(header, "\r\n", "|")
		return writeString(conn, okResponse)
	}).addr))
	alwaysStripped := []string{
		"Connection: keep-alive, X-Hop", "x-hop: 1", "Keep-Alive: 5", "TE: trailers", "Trailer: X", "Upgrade: h2c", "Expect: 100-continue",
		"Proxy: evil", "Proxy-Authorization: x", "X-Gateway-User: root", "x-gateway-tier: vip", "X_Gateway_User: root", "X_Real_IP: 10.0.0.1",
	}
	forwarding := []string{"X-Forwarded-For: 203.0.113.7", "X-Forwarded-Proto: ftp", "X-Forwarded-Host: a", "Forwarded: for=b", "X-Real-IP: c", "X-Edge-Client: d"}
	const start = "GET /a%2Fb//c?x=%41 HTTP/1.1|Host: example.com:8080|cookie: a=\"b\"|My_Key: 1|"
	for name, test := range map[string]struct {
		header   []string
		trusted  bool
		expected string
	}{
		"untrusted": {forwarding, false, "X-Forwarded-For: 192.0.2.1|X-Forwarded-Proto: http||"},
		"trusted": {forwarding, true, "X-Forwarded-Host: a|Forwarded: for=b|X-Real-IP: c|X-Edge-Client: d|" +
			"X-Forwarded-For: 203.0.113.7, 192.0.2.1|X-Forwarded-Proto: https||"},
		"trusted, with client_ip_header": {[]string{"X-Edge-Client: 203.0.113.7"}, true, "X-Edge-Client: 203.0.113.7|" +
			"X-Forwarded-For: 203.0.113.7, 192.0.2.1|X-Forwarded-Proto: https||"},
	} {
		c := f.newCall("GET /a%2Fb//c?x=%41", append(append([]string{`cookie: a="b"`, "My_Key: 1"}, alwaysStripped...), test.header...)...)
		if c.TrustedPeer, c.HTTPS = test.trusted, test.trusted; test.trusted {
			c.Client = netip.MustParseAddr("203.0.113.7")
		}
		if f.runCall(c); len(headers) == 0 {
			t.Fatalf("%s: no request was received", name)
		}
		if actual := <-headers; actual != start+test.expected {
			t.Errorf("%s:\n actual %s\nwant %s", name, actual, start+test.expected)
		}
	}
}

func TestConnectionIsReusedOnlyAfterValidKeepAliveResponse(t *testing.T) {
	for response, expectedConnCount := range map[string]int32{
		okResponse: 1,
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n": 1,
		"HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 2\r\n\r\nok":  1,
		"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok":                            3,
		"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok":       3,
		okResponse + "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nevil":             3,
	} {
		server := serveRaw(t, func(conn net.Conn, _ string) bool { return writeString(conn, response) })
		f := newFixture(t, newSettings(server.addr))
		for range 3 {
			if actual := f.sendGet("/"); actual.body != "ok" || !actual.isComplete || actual.length != 2 {
				t.Errorf("%q: actual %+v", response, actual)
			}
		}
		if actual := server.accepted.Load(); actual != expectedConnCount {
			t.Errorf("%q: %d connections, expected %d", response, actual, expectedConnCount)
		}
	}
}

func TestOnlyIdempotentRequestOnReusedConnectionIsRetried(t *testing.T) {
	for _, test := range []struct {
		line         string
		isReused     bool
		status, sent int
	}{{"GET /", true, 200, 2}, {"PUT /", true, 200, 2}, {"POST /", true, 502, 1}, {"GET /", false, 502, 1}} {
		var shouldClose atomic.Bool
		server := serveRaw(t, func(conn net.Conn, _ string) bool { return !shouldClose.Swap(false) && writeString(conn, okResponse) })
		f := newFixture(t, newSettings(server.addr))
		if test.isReused {
			f.assertStatus("/", 200)
		}
		server.requests.Store(0)
		shouldClose.Store(true)
		if actual := f.runCall(f.newCall(test.line)); actual.status != test.status || int(server.requests.Load()) != test.sent {
			t.Errorf("%+v: actual %d, sent %d times", test, actual.status, server.requests.Load())
		}
	}
}

func TestAPostAvoidsAConnectionThatTheServerHasClosed(t *testing.T) {
	closeSignal := make(chan struct{})
	f := newFixture(t, newSettings(serveRaw(t, func(conn net.Conn, _ string) bool {
		writeString(conn, okResponse)
		<-closeSignal
		return false
	}).addr))
	f.assertStatus("/", 200)
	idleConn := f.getHTTPTransport(0).GetIdleConn(&protocol.Request{Request: f.newCall("GET /").Request}, time.Now())
	idleConn.Release(time.Now())
	close(closeSignal)
	testenv.WaitUntil(t, "the server to close", func() bool { return !idleConn.Socket().Raw.IsReusable() })
	if actual := f.runCall(f.newCall("POST /")); actual.status != 200 {
		t.Fatalf("actual %+v", actual)
	}
}

func TestReadTimeoutReturns504WithoutRetry(t *testing.T) {
	server := serveRaw(t, func(conn net.Conn, header string) bool {
		return strings.Contains(header, "/slow") || writeString(conn, okResponse)
	})
	f := newFixture(t, newSettings(server.addr))
	f.assertStatus("/", 200)
	c := f.newCall("GET /slow")
	c.Timeout = 200 * time.Millisecond
	defer c.Close()
	failure, _ := errors.AsType[*Error](f.Do(c, time.Now()))
	if failure == nil || failure.Status != 504 || !failure.Sent || server.requests.Load() > 2 {
		t.Fatalf("actual %v after %d requests", failure, server.requests.Load())
	}
}

func TestBodiesOfEverySizeAreEchoed(t *testing.T) {
	f := newFixture(t, newSettings(serveHTTP(t, ephemeralAddr, func(w http.ResponseWriter, req *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		_, _ = io.Copy(w, req.Body)
	})))
	for _, size := range []int{0, 1, protocol.InitialBufferSize, protocol.MaxInlineBodySize + 1, 100 << 10, 128<<10 + 1, 20 << 20} {
		body := strings.Repeat("0123456", size/7+1)[:size]
		if actual := f.runCall(f.attachBody(f.newCall("POST /"), body)); actual.body != body || actual.err != nil {
			t.Errorf("%d bytes were echoed as %d, with %v", size, len(actual.body), actual.err)
		}
	}
}

func TestAnEarlyResponseEndsAnUpload(t *testing.T) {
	done := make(chan struct{})
	defer close(done)
	f := newFixture(t, newSettings(serveRaw(t, func(conn net.Conn, _ string) bool {
		writeString(conn, "HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
		<-done // reads no more
		return false
	}).addr))
	if actual := f.runCall(f.attachBody(f.newCall("POST /"), strings.Repeat("x", 32<<20))); actual.status != 413 || actual.body != "no" {
		t.Fatalf("actual %+v", actual)
	}
	if idle := f.countIdleConns(f.getHTTPTransport(0)); idle != 0 {
		t.Fatal("a connection with an incomplete request was pooled")
	}
}

func TestTruncatedBodyReturnsReadError(t *testing.T) {
	for _, start := range []string{"Content-Length: 9\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"} {
		closeSignal := make(chan struct{})
		f := newFixture(t, newSettings(serveRaw(t, func(conn net.Conn, _ string) bool {
			writeString(conn, "HTTP/1.1 200 OK\r\n"+start)
			<-closeSignal
			return false
		}).addr))
		c := f.startCall(f.newCall("GET /"))
		testenv.RequireNextBytes(t, c, "half")
		close(closeSignal)
		if _, err := io.ReadAll(c); !errors.Is(err, protocol.ErrTruncatedBody) {
			t.Errorf("%q: actual %v", start, err)
		}
		c.Close()
	}
}

func TestIdleStreamEndsOnClientDisconnect(t *testing.T) {
	ended := make(chan struct{})
	f := newFixture(t, newSettings(serveHTTP(t, ephemeralAddr, func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		_, _ = io.WriteString(w, "data: 1\n\n")
		w.(http.Flusher).Flush()
		<-req.Context().Done()
		close(ended)
	})))
	c, client := f.newCall("GET /"), new(disconnectingClient)
	c.Downstream = client
	testenv.RequireNextBytes(t, f.startCall(c), "data: 1\n\n")
	time.AfterFunc(10*time.Millisecond, func() { client.Store(true) })
	if _, err := io.ReadAll(c); !c.Stream || !errors.Is(err, ErrClientDisconnected) {
		t.Errorf("stream %v, error %v", c.Stream, err)
	}
	c.Close()
	<-ended
}

func TestUpgradeOpensTunnelAndReleasesSlot(t *testing.T) {
	settings := newSettings(serveRaw(t, func(conn net.Conn, header string) bool {
		if strings.Contains(header, "Connection: Upgrade\r\nUpgrade: websocket\r\n") {
			writeString(conn, "HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nearly")
			_, _ = io.Copy(conn, conn)
		}
		return false
	}).addr)
	settings.Workers = 1
	f := newFixture(t, settings)
	c := f.newCall("GET /", "Connection: Upgrade", "Upgrade: websocket")
	c.Upgrade = true
	defer c.Close()
	conn, early := f.startCall(c).Hijack()
	defer conn.Close()
	if string(early) != "early" || !c.Header.Has("Upgrade") || f.registry.IsSaturated("site") {
		t.Fatalf("early bytes %q, header %s, %+v", early, c.Header, f.getStats())
	}
	writeString(conn, "echo")
	testenv.RequireNextBytes(t, conn, "echo")
}

func TestUnexpectedBodyIsNotParsedAsNextResponse(t *testing.T) {
	for _, secure := range []bool{false, true} {
		written, done := make(chan struct{}), make(chan struct{})
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.Method == http.MethodHead {
				conn, _, _ := http.NewResponseController(w).Hijack()
				defer conn.Close()
				writeString(conn, "HTTP/1.1 200 OK\r\n\r\n")
				writeString(conn, "HTTP/1.1 418 Stray\r\nContent-Length: 0\r\n\r\n")
				close(written)
				<-done
			}
		}))
		settings := newSettings(server.Listener.Addr().String())
		if settings.Servers[0].TLS = secure; secure {
			server.StartTLS()
			settings.CA = x509.NewCertPool()
			settings.CA.AddCert(server.Certificate())
		} else {
			server.Start()
		}
		f := newFixture(t, settings)
		f.runCall(f.newCall("HEAD /"))
		<-written
		f.assertStatus("/", 200)
		close(done)
		server.Close()
	}
}

func TestHTTPSIsVerified(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { _, _ = io.WriteString(w, req.RemoteAddr) }))
	server.StartTLS()
	defer server.Close()
	settings := newSettings(server.Listener.Addr().String())
	settings.Servers[0].TLS = true
	f := newFixture(t, settings)
	if actual := f.sendGet("/"); actual.status != 502 || !errors.As(actual.err, new(x509.UnknownAuthorityError)) {
		t.Fatalf("an unknown authority: actual %+v", actual)
	}
	settingsWithCA := *settings
	settingsWithCA.CA = x509.NewCertPool()
	settingsWithCA.CA.AddCert(server.Certificate())
	f.applyConfig(&settingsWithCA)
	if first, second := f.sendGet("/"), f.runCall(f.newCall("POST /")); first.status != 200 || first.body != second.body {
		t.Fatalf("expected two responses on one connection, actual %+v and %+v", first, second)
	}
}
