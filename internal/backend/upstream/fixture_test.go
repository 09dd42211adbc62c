package upstream

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"gateway/internal/backend/http1client"
	"gateway/internal/backend/protocol"
	"gateway/internal/config"
	"gateway/internal/routing/docroot"
	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
	"gateway/internal/transport/spool"
)

// fixture is a registry with one upstream, "site". When the test ends, all slots and buffers must be released.
type fixture struct {
	*Upstream
	t        testing.TB
	registry *Registry
	log      *testenv.LogBuffer
}

func newSettings(addresses ...string) *config.Upstream {
	u := &config.Upstream{
		Name: "site", Timeout: testenv.WaitTimeout,
		Queue:   config.Queue{Size: 1024, Timeout: testenv.WaitTimeout},
		Breaker: config.Breaker{Failures: 3, OpenFor: 50 * time.Millisecond},
	}
	for _, address := range addresses {
		server := config.Server{Network: "tcp", Address: address}
		if path, isUnix := strings.CutPrefix(address, "unix:"); isUnix {
			server = config.Server{Network: "unix", Address: path}
		}
		u.Servers = append(u.Servers, server)
	}
	return u
}

func newFixture(t testing.TB, settings *config.Upstream) *fixture {
	f, budget := &fixture{t: t, log: new(testenv.LogBuffer)}, spool.NewBudget(1<<30, 1<<30, slog.New(slog.DiscardHandler))
	f.registry = NewRegistry(budget, f.log.NewLogger())
	f.applyConfig(settings)
	t.Cleanup(func() {
		defer f.registry.Close()
		testenv.WaitUntil(t, "slots and buffers to be released", func() bool {
			return f.getStats().Busy == 0 && f.group.queue.countUsedSlots() == 0 && budget.UsedBytes() == 0
		})
	})
	return f
}

func (f *fixture) applyConfig(settings ...*config.Upstream) map[string]*Upstream {
	plan, err := f.registry.Prepare(&config.Config{Upstreams: settings, ClientIPHeader: "X-Edge-Client"})
	if err != nil {
		f.t.Fatal(err)
	}
	plan.Commit()
	upstreams := plan.Upstreams
	f.Upstream = upstreams[settings[0].Name]
	return upstreams
}

func (f *fixture) getHTTPTransport(serverIndex int) *http1client.Transport {
	return f.group.getServers()[serverIndex].transport.(*http1client.Transport)
}

// countIdleConns takes every reusable connection from transport, and then returns them to it.
func (f *fixture) countIdleConns(transport protocol.Transport) (count int) {
	request, now := &protocol.Request{Request: f.newCall("GET /").Request}, time.Now()
	for conn := transport.GetIdleConn(request, now); conn != nil; conn = transport.GetIdleConn(request, now) {
		defer conn.Release(now)
		count++
	}
	return count
}

func (f *fixture) waitForBreakerState(expected BreakerState) {
	f.t.Helper()
	testenv.WaitUntil(f.t, "the breaker to be "+expected.String(), func() bool { return f.getStats().Servers[0].State == expected })
}

// newCall builds a call from a request line, such as "GET /", and header lines.
func (f *fixture) newCall(line string, header ...string) *Call {
	method, target, _ := strings.Cut(line, " ")
	request := &httpmsg.Request{
		Method: []byte(method), Target: []byte(target), Host: []byte("example.com:8080"), Proto: []byte("HTTP/1.1"),
		Peer: netip.MustParseAddrPort("192.0.2.1:5000"), Local: netip.MustParseAddrPort("192.0.2.2:8080"),
	}
	for _, field := range header {
		name, value, _ := strings.Cut(field, ": ")
		request.Header = append(request.Header, httpmsg.NewField(name, value))
	}
	c := &Call{Request: request, Client: request.Peer.Addr(), Key: request.Peer.Addr().As16()}
	if f.IsPHP() {
		var path []byte
		path, c.Query = request.SplitTarget()
		c.Script = new(docroot.Target)
		f.root.Locate(c.Script, path)
		if err := f.root.Resolve(c.Script); err != nil {
			f.t.Fatal(err)
		}
	}
	return c
}

func (f *fixture) attachBody(c *Call, body string) *Call {
	c.Body = new(spool.Buffer)
	c.Body.Open(f.budget, c.Key)
	f.t.Cleanup(c.Body.Release)
	if err := c.Body.Fill(strings.NewReader(body), 1<<30); err != nil {
		f.t.Fatal(err)
	}
	return c
}

// callResult is the outcome of a call. A failure sets only status and err.
type callResult struct {
	status       int
	header, body string
	length       int64
	isComplete   bool
	err          error
}

func (f *fixture) runCall(c *Call) callResult {
	defer c.Close()
	if err := f.Do(c, time.Now()); err != nil {
		if failure, ok := errors.AsType[*Error](err); ok {
			return callResult{status: failure.Status, err: failure.Cause}
		}
		return callResult{err: err}
	}
	_, isComplete := c.GetCompleteBody()
	body, err := io.ReadAll(c)
	return callResult{c.Status, string(c.Header.AppendTo(nil)), string(body), c.Length, isComplete, err}
}

func (f *fixture) sendGet(target string) callResult { return f.runCall(f.newCall("GET " + target)) }

func (f *fixture) assertStatus(target string, expected int) {
	f.t.Helper()
	if actual := f.sendGet(target); actual.status != expected {
		f.t.Fatalf("GET %s: actual %d (%v), expected %d", target, actual.status, actual.err, expected)
	}
}

func (f *fixture) startCall(c *Call) *Call {
	f.t.Helper()
	if err := f.Do(c, time.Now()); err != nil {
		f.t.Fatal(err)
	}
	return c
}

// disconnectingClient reports a disconnect once it is set to true.
type disconnectingClient struct{ atomic.Bool }

func (l *disconnectingClient) IsDisconnected() bool { return l.Load() }

// rawServer is an HTTP server whose response bytes the test writes.
type rawServer struct {
	addr               string
	accepted, requests atomic.Int32
}

// serveRaw calls respond with each request's header, until it returns false. It responds to probes itself.
func serveRaw(t testing.TB, respond func(conn net.Conn, header string) bool) *rawServer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	s := &rawServer{addr: listener.Addr().String()}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			s.accepted.Add(1)
			go s.serveConn(conn, respond)
		}
	}()
	return s
}

func (s *rawServer) serveConn(conn net.Conn, respond func(net.Conn, string) bool) {
	defer conn.Close()
	lines := bufio.NewReader(conn)
	for more := true; more; {
		var header []byte
		for !bytes.HasSuffix(header, []byte("\r\n\r\n")) {
			line, err := lines.ReadBytes('\n')
			if err != nil {
				return
			}
			header = append(header, line...)
		}
		if bytes.Contains(header, []byte("gateway-health")) {
			writeString(conn, okResponse)
			return
		}
		s.requests.Add(1)
		more = respond(conn, string(header))
	}
}

const okResponse = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

func writeString(conn net.Conn, text string) bool {
	_, err := io.WriteString(conn, text)
	return err == nil
}

func serveHTTP(t testing.TB, addr string, handler http.HandlerFunc) string {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return listener.Addr().String()
}

const ephemeralAddr = "127.0.0.1:0"

func (q *workerQueue) countUsedSlots() int { return q.fairQueue.Stats().Running }
