package proxy

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/backend/upstream"
	"gateway/internal/config"
	"gateway/internal/ops/accesslog"
	"gateway/internal/ops/metrics"
	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
	"gateway/internal/transport/httpserver"
	"gateway/internal/transport/socket"
	"gateway/internal/transport/spool"
	"gateway/limit"
)

func requireValue[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newHandler returns a handler with these settings, and the unix socket of its one upstream, which has one worker.
func newHandler(t *testing.T, settings string) (*Handler, net.Listener) {
	dir, log := testenv.CreateTempDir(t), slog.New(slog.DiscardHandler)
	application := requireValue(net.Listen("unix", filepath.Join(dir, "site")))
	text := "upstreams: {site: {http: 'unix:" + application.Addr().String() + "', workers: 1}}\n" + settings
	cfg := requireValue(config.Parse("test.yaml", []byte(text), dir))

	h := &Handler{Buffers: spool.NewBudget(cfg.Buffers.Total, cfg.Buffers.PerClient, log), Metrics: metrics.New(), AccessLog: accesslog.NewWriter(log), Log: log, StreamsCtx: t.Context()}
	limiter := limit.New(limit.Options{MaxKeys: 1000, Log: log})
	state, upstreams := policy.NewState(limiter, log), upstream.NewRegistry(h.Buffers, log)
	plan := requireValue(upstreams.Prepare(cfg))
	plan.Commit()
	compiled := requireValue(policy.Prepare(cfg, state))
	compiled.Commit(time.Now())
	h.Snapshot.Store(&Snapshot{Policy: compiled, Upstreams: plan.Upstreams})
	t.Cleanup(func() {
		upstreams.Close()
		state.Close()
		limiter.Close()
		_ = application.Close()
	})
	return h, application
}

// startServer serves handler until the test ends, and fails the test if a request outlasts that.
func startServer(t *testing.T, handler httpserver.Handler) (address string) {
	listener, server := requireValue(socket.Listen("127.0.0.1:0")), httpserver.New(handler, slog.New(slog.DiscardHandler))
	server.Configure(&httpserver.Settings{ClientTimeout: testenv.WaitTimeout})
	server.Serve(listener, new(atomic.Bool))
	t.Cleanup(func() {
		_ = listener.Close()
		ctx, cancel := context.WithTimeout(context.Background(), testenv.WaitTimeout)
		defer cancel()
		if server.Drain(ctx) != nil {
			t.Errorf("%d connections were left open", server.CountConnections())
		}
	})
	return listener.Addr().String()
}

// panickingHandler is a Handler whose streams panic in the method that the request's path names.
type panickingHandler struct{ *Handler }

func (f panickingHandler) Serve(request *httpmsg.Request, stream httpserver.Stream, now time.Time) {
	f.Handler.Serve(request, panickingStream{stream, string(request.Target)}, now)
}

type panickingStream struct {
	httpserver.Stream
	path string
}

func (v panickingStream) Read(p []byte) (int, error) {
	n, err := v.Stream.Read(p)
	if v.path == "/read" {
		panic("on purpose")
	}
	return n, err
}

func (v panickingStream) Write(p []byte) (int, error) {
	if v.path == "/write" {
		panic("on purpose")
	}
	return v.Stream.Write(p)
}

func TestAPanicReleasesSlotsAndBuffers(t *testing.T) {
	h, application := newHandler(t, "routes: [{path: /*, limits: [{concurrent: 1}]}]")
	echo := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Accel-Buffering", "no")
		_, _ = w.Write(requireValue(io.ReadAll(r.Body)))
		if r.URL.Path == "/write" { // keeps its worker until the gateway disconnects
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	}
	go func() { _ = http.Serve(application, http.HandlerFunc(echo)) }()
	address := startServer(t, panickingHandler{h})
	post := func(path string) string {
		return "POST " + path + " HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok"
	}
	if actual := testenv.SendRaw(t, address, post("/read")); actual.Status != 500 {
		t.Errorf("a panic before the response gave %+v", actual)
	}
	if actual := testenv.SendRawText(t, address, post("/write")); !strings.HasSuffix(actual, "chunked\r\nConnection: close\r\n\r\n") {
		t.Errorf("a panic in the response gave %q", actual)
	}
	if held := h.Buffers.UsedBytes(); held != 0 {
		t.Errorf("%d bytes are still held", held)
	}
	if actual := testenv.SendRaw(t, address, post("/")); actual.Status != 200 || actual.Body != "ok" {
		t.Errorf("the next request got %+v", actual)
	}
}

func TestAFallbackPageReplacesTheErrorForFullBuffers(t *testing.T) {
	h, _ := newHandler(t, "routes: [{path: /*, fallback: {body: back soon}}]")
	h.Buffers.Resize(1, 1)
	if actual := testenv.NewClient(t).PostForm("http://"+startServer(t, h), "a=1"); actual.Status != 503 || actual.Body != "back soon" {
		t.Errorf("got %+v", actual)
	}
}

func TestShutdownEndsAWebSocketThatIsThrottled(t *testing.T) {
	h, application := newHandler(t, "routes: [{path: /*, messages: 1/hour}]")
	closing, endStreams := context.WithCancel(t.Context())
	defer endStreams()
	h.StreamsCtx = closing
	client := testenv.Dial(t, startServer(t, h))
	const upgrade, ping = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n", "\x89\x80mask"
	_, _ = io.WriteString(client, "GET / HTTP/1.1\r\nHost: a\r\n"+upgrade)
	server := requireValue(application.Accept())
	defer server.Close()
	requireValue(http.ReadRequest(bufio.NewReader(server)))
	_, _ = io.WriteString(server, "HTTP/1.1 101 Switching Protocols\r\n"+upgrade)
	if status := requireValue(http.ReadResponse(bufio.NewReader(client), nil)).StatusCode; status != 101 {
		t.Fatalf("got %d", status)
	}
	_, _ = io.WriteString(client, ping+ping)
	requireValue(io.ReadFull(server, make([]byte, len(ping))))
}
