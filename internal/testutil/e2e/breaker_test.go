package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"gateway/internal/ops/admin"
	"gateway/internal/testutil/testenv"
)

// hold() appends a byte to the file "held" and blocks until the test calls releaseWorkers.
const holdingPrelude = `<?php while (ob_get_level()) ob_end_clean();
function hold() {
	file_put_contents(__DIR__ . '/held', '.', FILE_APPEND);
	for ($i = 0; $i < 3000 && !file_exists(__DIR__ . '/released'); $i++) usleep(10000);
}
`

var workerScripts = map[string]string{
	"index.php":  `<?php echo 'ok';`,
	"hold.php":   holdingPrelude + `hold(); echo 'held';`,
	"order.php":  `<?php usleep(20000); file_put_contents(__DIR__ . '/order', $_GET['who'], FILE_APPEND);`,
	"error.php":  `<?php http_response_code(503); echo 'our own page';`,
	"crash.php":  `<?php posix_kill(getmypid(), 9);`,
	"half.php":   holdingPrelude + `echo 'half'; flush(); hold(); posix_kill(getmypid(), 9);`,
	"early.php":  holdingPrelude + `echo 'early'; flush(); hold(); echo 'late';`,
	"finish.php": holdingPrelude + `echo 'done'; fastcgi_finish_request(); hold();`,
	"events.php": holdingPrelude + `header('Content-Type: text/event-stream'); for ($i = 0; ; $i++) { echo "data: $i\n\n"; flush(); usleep(20000); }`,
	"bytes.php":  holdingPrelude + `for ($i = 0; $i < $_GET['mb'] * 16; $i++) echo str_repeat(chr(65 + $i % 26), 65536);`,
	"digest.php": `<?php echo $_SERVER['CONTENT_LENGTH'], ' ', hash_file('crc32b', 'php://input');`,
}

// workerSite is a gateway whose upstream state the test reads through the admin listener.
type workerSite struct {
	*testenv.GatewayProcess
	t               *testing.T
	client          *testenv.Client
	root, adminAddr string
	fpm             *testenv.Process
}

// startWorkerSite runs config with ROOT replaced by a directory of workerScripts, and FPM by the address of a PHP-FPM
// with the given number of workers.
func startWorkerSite(t *testing.T, workers int, config string) *workerSite {
	s := &workerSite{t: t, client: testenv.NewClient(t), root: testenv.CreateSite(t, workerScripts), adminAddr: testenv.ReserveAddr(t)}
	if workers > 0 {
		s.fpm = testenv.StartPHPFPM(t, testenv.PHPOptions{Workers: workers})
	}
	s.GatewayProcess = testenv.StartGateway(t, s.expandConfig(config))
	t.Cleanup(s.releaseWorkers)
	return s
}

func (s *workerSite) expandConfig(config string) string {
	if s.fpm != nil {
		config = strings.ReplaceAll(config, "FPM", "'"+s.fpm.Addr+"'")
	}
	return fmt.Sprintf("admin: {listen: '%s', token: a-token-for-watching}\n%s", s.adminAddr, strings.ReplaceAll(config, "ROOT", s.root))
}

func (s *workerSite) releaseWorkers() { testenv.WriteFile(s.t, filepath.Join(s.root, "released"), "") }

func (s *workerSite) countHeldRequests() int {
	markers, _ := os.ReadFile(filepath.Join(s.root, "held")) // absent before the first request
	return len(markers)
}

func (s *workerSite) getStatus() (status admin.Status) {
	response := s.client.Get("http://"+s.adminAddr+"/api/status", "Authorization: Bearer a-token-for-watching")
	if err := json.Unmarshal([]byte(response.Body), &status); err != nil {
		s.t.Fatalf("status: %v in %+v", err, response)
	}
	return status
}

func (s *workerSite) getFirstServer() admin.UpstreamServer {
	return s.getStatus().Upstreams[0].Servers[0]
}

func (s *workerSite) waitForLoad(busy, queued int) {
	s.t.Helper()
	testenv.WaitUntil(s.t, fmt.Sprintf("%d busy and %d queued", busy, queued), func() bool {
		upstream := s.getStatus().Upstreams[0]
		return upstream.Busy == busy && upstream.Queued == queued
	})
}

func (s *workerSite) waitForBreakerClosed() {
	s.t.Helper()
	testenv.WaitUntil(s.t, "the breaker to close", func() bool { return s.getFirstServer().Breaker == "closed" })
}

func (s *workerSite) expectStatus(path string, status int) testenv.Response {
	s.t.Helper()
	got := s.client.Get(s.URL(path))
	if got.Status != status {
		s.t.Fatalf("GET %s: got %d, expected %d", path, got.Status, status)
	}
	return got
}

// openResponse starts a GET and returns its response as soon as the header section is received.
func (s *workerSite) openResponse(path string) *http.Response {
	s.t.Helper()
	response, err := s.client.HTTP.Get(s.URL(path))
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { response.Body.Close() })
	return response
}

func TestBreakerOpensWhenPHPIsKilledAndClosesByItself(t *testing.T) {
	const config = "upstreams: {site: {php: FPM, root: ROOT, breaker: {failures: 3, open_for: 200ms}}}"
	s := startWorkerSite(t, 2, config)
	s.expectStatus("/", 200)
	s.fpm.Kill()
	if got := s.client.CountGetStatuses(3, s.URL("/")); got[502] != 3 {
		t.Fatalf("while PHP-FPM is down: %v", got)
	}
	if refusal := s.expectStatus("/", 503); refusal.Header.Get("Retry-After") == "" {
		t.Error("the 503 has no Retry-After")
	}
	if !s.Reload() {
		t.Fatal("the reload failed")
	}
	// The response arrives although the request body is never sent.
	if got := testenv.SendRaw(t, s.Addr, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\nExpect: 100-continue\r\n\r\n"); got.Status != 503 {
		t.Errorf("an upload after a reload: got %d", got.Status)
	}
	s.fpm.Restart()
	s.waitForBreakerClosed()
	s.expectStatus("/", 200)
}

func TestBreakerOpensWhenPHPHangsAndClosesByItself(t *testing.T) {
	s := startWorkerSite(t, 2, "upstreams: {site: {php: FPM, root: ROOT, breaker: {open_for: 200ms}}}\nroutes: [{path: /short-timeout, timeout: 100ms}]")
	s.fpm.Pause()
	s.expectStatus("/short-timeout", 504)
	testenv.WaitUntil(t, "the breaker to open", func() bool { return s.client.Get(s.URL("/short-timeout")).Status == 503 })
	s.fpm.Resume()
	s.waitForBreakerClosed()
	s.expectStatus("/", 200)
}

func TestBreakerStaysClosedForOneSlowOrFailingURL(t *testing.T) {
	s := startWorkerSite(t, 8, "upstreams: {site: {php: FPM, root: ROOT, breaker: {failures: 2}}}\nroutes: [{path: /hold.php, timeout: 100ms}]")
	for path, status := range map[string]int{"/hold.php": 504, "/crash.php": 502, "/error.php": 503} {
		if got := s.client.CountGetStatuses(5, s.URL(path)); got[status] != 5 {
			t.Errorf("%s: got %v, expected five of %d", path, got, status)
		}
	}
	s.expectStatus("/", 200)
	if server := s.getFirstServer(); server.Opened != 0 {
		t.Errorf("got %+v", server)
	}
}

func TestBreakerIgnoresClientDisconnects(t *testing.T) {
	s := startWorkerSite(t, 4, "upstreams: {site: {php: FPM, root: ROOT, workers: 4}}")
	var clients []io.Closer
	for range 50 {
		conn := testenv.Dial(t, s.Addr)
		fmt.Fprint(conn, "GET /hold.php HTTP/1.1\r\nHost: a\r\n\r\n")
		clients = append(clients, conn)
	}
	s.waitForLoad(4, 46)
	for _, conn := range clients {
		conn.Close()
	}
	s.waitForLoad(4, 0) // the workers are still busy, so their slots are not released
	s.releaseWorkers()
	s.waitForLoad(0, 0)
	s.expectStatus("/", 200)
	if server := s.getFirstServer(); server.Opened != 0 || s.countHeldRequests() != 4 {
		t.Errorf("%d requests reached PHP; %+v", s.countHeldRequests(), server)
	}
}

func TestFailoverHidesAServerThatIsDown(t *testing.T) {
	first := testenv.StartPHPFPM(t, testenv.PHPOptions{TCP: true})
	s := startWorkerSite(t, 2, "upstreams: {site: {php: ['"+first.Addr+"', FPM], root: ROOT, workers: 2, breaker: {open_for: 200ms}}}")
	post := func(int) testenv.Response { return s.client.PostForm(s.URL("/"), "a=1") }
	first.Kill()
	if got := testenv.CountStatuses(60, 6, post); got[200] != 60 || s.getFirstServer().Opened != 1 {
		t.Fatalf("with the first down: %v, %+v", got, s.getFirstServer())
	}
	first.Restart()
	s.waitForBreakerClosed()
	s.fpm.Kill()
	if got := testenv.CountStatuses(60, 6, post); got[200] != 60 {
		t.Fatalf("with the second down: %v", got)
	}
}

func TestBreakerFollowsHealthCheck(t *testing.T) {
	var unhealthy atomic.Bool
	application := startHTTPServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/up" && unhealthy.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	s := startWorkerSite(t, 0, "upstreams: {site: {http: '"+application+"', health: {path: /up, every: 100ms}, breaker: {open_for: 200ms}}}")
	s.expectStatus("/", 200)
	unhealthy.Store(true)
	testenv.WaitUntil(t, "the breaker to open", func() bool { return s.getFirstServer().Opened == 1 })
	s.expectStatus("/", 503)
	unhealthy.Store(false)
	s.waitForBreakerClosed()
	s.expectStatus("/", 200)
}
