package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

// getAsyncFrom sends a GET from a loopback address, and does not wait for the response.
func (s *workerSite) getAsyncFrom(source, path string) <-chan testenv.Response {
	client, response := testenv.NewClientFrom(s.t, source), make(chan testenv.Response, 1)
	go func() { response <- client.Get(s.URL(path)) }()
	return response
}

func expectServed(t *testing.T, responses ...<-chan testenv.Response) {
	t.Helper()
	for _, response := range responses {
		if got := <-response; got.Status != 200 {
			t.Errorf("got %d, expected 200", got.Status)
		}
	}
}

func TestQueueServesNewClientBeforeBusyNetwork(t *testing.T) {
	s := startWorkerSite(t, 4, "upstreams: {site: {php: FPM, root: ROOT, workers: 1}}")
	responses := []<-chan testenv.Response{s.getAsyncFrom("127.0.1.100", "/hold.php")}
	s.waitForLoad(1, 0)
	for i := range 10 {
		responses = append(responses, s.getAsyncFrom(fmt.Sprint("127.0.1.", i+1), "/order.php?who=c"))
	}
	s.waitForLoad(1, 10)
	responses = append(responses, s.getAsyncFrom("127.0.2.1", "/order.php?who=V"))
	s.waitForLoad(1, 11)
	s.releaseWorkers()
	expectServed(t, responses...)
	if order := testenv.ReadFile(t, filepath.Join(s.root, "order")); order != "Vcccccccccc" {
		t.Errorf("served in the order %s", order)
	}
}

func TestFullQueueEvictsClientWithHighestUsage(t *testing.T) {
	s := startWorkerSite(t, 2, "upstreams: {site: {php: FPM, root: ROOT, workers: 1, queue: {size: 2}}}")
	running := s.getAsyncFrom("127.0.1.1", "/hold.php")
	s.waitForLoad(1, 0)
	older := s.getAsyncFrom("127.0.1.1", "/")
	s.waitForLoad(1, 1)
	newer := s.getAsyncFrom("127.0.1.1", "/")
	s.waitForLoad(1, 2)
	client := s.getAsyncFrom("127.0.2.1", "/")
	if got := <-newer; got.Status != 503 || got.Header.Get("Retry-After") == "" {
		t.Errorf("the newest request of the client with the highest usage got %+v", got)
	}
	s.releaseWorkers()
	expectServed(t, running, older, client)
}

func TestQueueTimeoutGives503OrTheFallback(t *testing.T) {
	s := startWorkerSite(t, 2, `upstreams:
  site: {php: FPM, root: ROOT, workers: 1, queue: {timeout: 100ms}}
  spare: {http: '`+startHTTPServer(t, writeHello)+`'}
routes:
  - {path: /*, upstream: site}
  - {path: /page, fallback: {status: 200, body: back soon}}
  - {path: /other, fallback: {upstream: spare}}
`)
	running := s.getAsyncFrom("127.0.1.1", "/hold.php")
	s.waitForLoad(1, 0)
	if s.expectStatus("/", 503).Header.Get("Retry-After") == "" {
		t.Error("the 503 has no Retry-After")
	}
	for path, expected := range map[string]string{"/page": "back soon", "/other": "hello"} {
		if got := s.expectStatus(path, 200).Body; got != expected {
			t.Errorf("%s: got %q, expected %q", path, got, expected)
		}
	}
	s.releaseWorkers()
	expectServed(t, running)
	if got := s.expectStatus("/page", 200).Body; got != "ok" || s.getStatus().Upstreams[0].TimedOut != 3 {
		t.Errorf("afterwards: got %q; %+v", got, s.getStatus().Upstreams[0])
	}
}

func TestQueueKeepsItsSlotsOverReloadsAndTimeouts(t *testing.T) {
	const config = "upstreams: {site: {php: FPM, root: ROOT, workers: %d}}\nroutes: [{path: /hold.php, params: {short_timeout: '*'}, timeout: 100ms}]"
	s := startWorkerSite(t, 6, fmt.Sprintf(config, 1))
	s.expectStatus("/hold.php?short_timeout=1", 504) // its script is the first of four
	var responses []<-chan testenv.Response
	for range 3 {
		responses = append(responses, s.getAsyncFrom("127.0.1.1", "/hold.php"))
	}
	for _, step := range []struct{ workers, busy int }{{1, 1}, {3, 3}, {2, 3}} {
		if s.RewriteConfig(s.expandConfig(fmt.Sprintf(config, step.workers))); !s.Reload() {
			t.Fatal("the reload failed")
		}
		s.waitForLoad(step.busy, 4-step.busy)
	}
	s.releaseWorkers()
	expectServed(t, responses...)
	s.waitForLoad(0, 0)
}

func (s *workerSite) waitForBufferUsage(description string, reached func(used int64) bool) {
	s.t.Helper()
	testenv.WaitUntil(s.t, "the buffers to be "+description, func() bool { return reached(s.getStatus().Buffers.UsedBytes) })
}

// startStalledUpload sends all but the last byte of a body.
func (s *workerSite) startStalledUpload(size int) net.Conn {
	conn := testenv.Dial(s.t, s.Addr)
	fmt.Fprintf(conn, "PUT /digest.php HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", size+1, strings.Repeat("x", size))
	return conn
}

func TestSlowUploadersAndReadersHoldNoWorker(t *testing.T) {
	const uploaders, readers, uploaded = 480, 20, 20_000
	s := startWorkerSite(t, 2, "upstreams: {site: {php: FPM, root: ROOT, workers: 2, queue: {timeout: 1min}}}")
	var slow []io.Closer
	for range uploaders {
		slow = append(slow, s.startStalledUpload(uploaded))
	}
	s.waitForBufferUsage("filled", func(used int64) bool { return used == uploaders*uploaded })
	for range readers {
		slow = append(slow, s.openResponse("/bytes.php?mb=8").Body) // more than the socket buffers hold
	}
	s.waitForLoad(0, 0)
	if used := s.getStatus().Buffers.UsedBytes; used < uploaders*uploaded+readers<<20 {
		t.Errorf("only %d bytes are buffered, so the readers were not slow", used)
	}
	s.expectStatus("/", 200)
	for _, client := range slow {
		client.Close()
	}
	s.waitForBufferUsage("empty", func(used int64) bool { return used == 0 })
}

func TestExhaustedBuffersRejectUploadsAndStreamResponses(t *testing.T) {
	s := startWorkerSite(t, 2, "buffers: {total: 3MB, per_client: 2MB}\nupstreams: {site: {php: FPM, root: ROOT, workers: 2}}")
	upload := func(source string, size, expected int) {
		t.Helper()
		if got := testenv.NewClientFrom(t, source).Do(http.MethodPut, s.URL("/digest.php"), strings.Repeat("x", size)); got.Status != expected {
			t.Errorf("%d bytes from %s: got %d, expected %d", size, source, got.Status, expected)
		}
	}
	stalled := s.startStalledUpload(1_900_000)
	s.waitForBufferUsage("filled", func(used int64) bool { return used == 1_900_000 })
	upload("127.0.0.1", 500_000, 503)
	upload("127.0.0.2", 500_000, 200)
	upload("127.0.0.2", 1_500_000, 200) // evicts the stalled upload, which is larger
	if response, _ := io.ReadAll(stalled); !strings.HasPrefix(string(response), "HTTP/1.1 503 ") {
		t.Errorf("the evicted upload got %.40q, expected 503", response)
	}
	stalled.Close()
	s.waitForBufferUsage("empty", func(used int64) bool { return used == 0 })

	const responseBudget = 2 << 20 * 3 / 4
	download := s.openResponse("/bytes.php?mb=40")
	s.waitForBufferUsage("full for responses", func(used int64) bool { return used >= responseBudget })
	upload("127.0.0.1", 400_000, 200)
	s.waitForBufferUsage("as before", func(used int64) bool { return used <= responseBudget })
	s.waitForLoad(1, 0) // the download is now limited by the client's read rate
	expectLetters(t, download.Body, 40)
	s.waitForBufferUsage("empty", func(used int64) bool { return used == 0 })
	upload("127.0.0.1", 1_500_000, 200)
}
