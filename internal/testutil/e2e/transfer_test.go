package e2e

import (
	"bufio"
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

func startHTTPServer(t *testing.T, application http.HandlerFunc) (url string) {
	server := httptest.NewServer(application)
	t.Cleanup(server.Close)
	return server.URL
}

func makeLetterBlock(i int) []byte { return bytes.Repeat([]byte{byte('A' + i%26)}, 64<<10) }

// expectLetters checks the output of bytes.php.
func expectLetters(t *testing.T, body io.Reader, megabytes int) {
	t.Helper()
	block := make([]byte, 64<<10)
	for i := range megabytes * 16 {
		if _, err := io.ReadFull(body, block); err != nil || !bytes.Equal(block, makeLetterBlock(i)) {
			t.Fatalf("block %d is wrong or missing: %v", i, err)
		}
	}
	if n, err := body.Read(block); n != 0 || !errors.Is(err, io.EOF) {
		t.Fatalf("after the last block: %d bytes, %v", n, err)
	}
}

// emulateWorkerScripts implements digest.php, bytes.php and events.php over HTTP.
func emulateWorkerScripts(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/digest.php":
		digest := crc32.NewIEEE()
		_, _ = io.Copy(digest, r.Body)
		fmt.Fprintf(w, "%d %08x", r.ContentLength, digest.Sum32())
	case "/bytes.php":
		var megabytes int
		_, _ = fmt.Sscan(r.FormValue("mb"), &megabytes)
		for i := range megabytes * 16 {
			_, _ = w.Write(makeLetterBlock(i))
		}
	case "/events.php":
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: 0\n\ndata: 1\n\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	default:
		fmt.Fprint(w, "ok")
	}
}

func runForPHPAndHTTP(t *testing.T, test func(t *testing.T, s *workerSite)) {
	const config = "max_body: 1GB\nupstreams: {site: {%s, workers: 1}}"
	t.Run("php", func(t *testing.T) { test(t, startWorkerSite(t, 1, fmt.Sprintf(config, "php: FPM, root: ROOT"))) })
	t.Run("http", func(t *testing.T) {
		test(t, startWorkerSite(t, 0, fmt.Sprintf(config, "http: '"+startHTTPServer(t, emulateWorkerScripts)+"'")))
	})
}

func (s *workerSite) readPeakMemory() (megabytes int) {
	_, line, _ := strings.Cut(testenv.ReadFile(s.t, fmt.Sprintf("/proc/%d/status", s.Pid())), "VmHWM:")
	var kilobytes int
	if _, err := fmt.Sscan(line, &kilobytes); err != nil {
		s.t.Fatal(err)
	}
	return kilobytes >> 10
}

func TestLargeTransfersUseBoundedMemory(t *testing.T) {
	const megabytes = 150
	runForPHPAndHTTP(t, func(t *testing.T, s *workerSite) {
		s.expectStatus("/", 200)
		before, digest := s.readPeakMemory(), crc32.NewIEEE()
		chunked := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), megabytes<<20), digest)
		request, _ := http.NewRequest(http.MethodPut, s.URL("/digest.php"), chunked)
		response, err := s.client.HTTP.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		testenv.RequireNextBytes(t, response.Body, fmt.Sprintf("%d %08x", megabytes<<20, digest.Sum32()))

		download := s.openResponse(fmt.Sprint("/bytes.php?mb=", megabytes))
		s.waitForLoad(0, 0) // all of it is in the gateway before any is read
		expectLetters(t, download.Body, megabytes)
		growth := s.readPeakMemory() - before
		if t.Logf("peak memory grew by %d MB", growth); growth > megabytes/3 {
			t.Fail()
		}
	})
}

func TestEventStreamsAreUnbufferedAndEndOnDisconnect(t *testing.T) {
	runForPHPAndHTTP(t, func(t *testing.T, s *workerSite) {
		events := s.openResponse("/events.php")
		testenv.RequireNextBytes(t, events.Body, "data: 0\n\ndata: 1\n\n")
		s.waitForLoad(1, 0)
		events.Body.Close()
		s.expectStatus("/", 200) // needs the only slot, and the only worker

		testenv.RequireNextBytes(t, s.openResponse("/events.php").Body, "data: 0\n\n")
		if code := s.Stop(); code != 0 {
			t.Errorf("with a stream open, the gateway stopped with code %d", code)
		}
	})
}

func TestHTTP10ClientsGetNoChunks(t *testing.T) {
	runForPHPAndHTTP(t, func(t *testing.T, s *workerSite) {
		conn := testenv.Dial(t, s.Addr)
		responses := bufio.NewReader(conn)
		sendGet := func(path string) *http.Response {
			fmt.Fprintf(conn, "GET %s HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", path)
			response, err := http.ReadResponse(responses, nil)
			if err != nil || response.StatusCode != 200 || response.TransferEncoding != nil {
				t.Fatalf("%s: %+v, %v", path, response, err)
			}
			return response
		}
		testenv.RequireNextBytes(t, sendGet("/").Body, "ok")
		expectLetters(t, sendGet("/bytes.php?mb=2").Body, 2) // on the same connection; closing it delimits the body
	})
}

func TestPHPOutputIsStreamedBeforeScriptExits(t *testing.T) {
	s := startWorkerSite(t, 3, "upstreams: {site: {php: FPM, root: ROOT}}")
	if got := s.expectStatus("/finish.php", 200).Body; got != "done" {
		t.Errorf("fastcgi_finish_request: got %q", got)
	}
	early, half := s.openResponse("/early.php"), s.openResponse("/half.php")
	testenv.RequireNextBytes(t, early.Body, "early")
	testenv.RequireNextBytes(t, half.Body, "half")
	s.releaseWorkers()
	testenv.RequireNextBytes(t, early.Body, "late")
	if _, err := io.ReadAll(half.Body); err == nil {
		t.Error("a worker died in mid-body, and the transfer looked complete")
	}
}

func TestUnusualHTTPResponses(t *testing.T) {
	responses := map[string]string{
		"/unsized":   "HTTP/1.1 200 OK\r\n\r\nthe exact body",
		"/ambiguous": "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
		"/broken":    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n100000\r\n" + strings.Repeat("x", 500_000),
		"/":          "HTTP/1.1 200 OK\r\n\r\n",
	}
	s := startWorkerSite(t, 0, "upstreams: {site: {http: '"+startHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		if fmt.Fprint(conn, responses[r.URL.Path]); r.Method == http.MethodHead {
			_, _ = io.Copy(io.Discard, io.LimitReader(conn, 1)) // keeps the connection open
		}
	})+"'}}")
	if got := s.expectStatus("/unsized", 200).Body; got != "the exact body" {
		t.Errorf("no Content-Length: got %q", got)
	}
	s.expectStatus("/ambiguous", 502)
	if _, err := io.ReadAll(s.openResponse("/broken").Body); err == nil {
		t.Error("the upstream died in mid-body, and the transfer looked complete")
	}
	if got := s.client.Do(http.MethodHead, s.URL("/"), ""); got.Status != 200 {
		t.Errorf("HEAD with no Content-Length: got %+v", got)
	}
}

func TestHTTPSUpstreamsAreVerified(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(emulateWorkerScripts))
	t.Cleanup(server.Close)
	s := startWorkerSite(t, 0, "upstreams: {site: {http: '"+server.URL+"'}}")
	s.expectStatus("/", 502)
	s.WaitForLog("unknown authority")

	testenv.WriteFile(t, filepath.Join(s.root, "ca.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	if s.RewriteConfig(s.expandConfig("upstreams: {site: {http: '" + server.URL + "', ca: ROOT/ca.pem}}")); !s.Reload() {
		t.Fatal("the reload failed")
	}
	expectLetters(t, s.openResponse("/bytes.php?mb=5").Body, 5)
	body := strings.Repeat("x", 1<<20)
	if got := s.client.Do(http.MethodPut, s.URL("/digest.php"), body).Body; got != fmt.Sprintf("%d %08x", len(body), crc32.ChecksumIEEE([]byte(body))) {
		t.Errorf("an upload: got %q", got)
	}
}
