package upstream

import (
	"encoding/json"
	"errors"
	"io"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"gateway/internal/backend/protocol"
	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
)

// A script that calls hold() continues once the test has called releaseScripts.
const scriptPrelude = `<?php while (ob_get_level()) ob_end_clean();
function hold() { for ($i = 0; $i < 3000 && !file_exists(__DIR__ . '/released'); $i++) usleep(10000); }
`

var scripts = map[string]string{
	"index.php":        `<?php echo 'ok';`,
	"vars.php":         `<?php echo json_encode($_SERVER);`,
	"echo.php":         scriptPrelude + `echo str_repeat('.', $_GET['first']); flush(); readfile('php://input');`,
	"early.php":        scriptPrelude + `echo 'early'; flush(); hold(); echo 'late';`,
	"finish.php":       scriptPrelude + `echo 'done'; fastcgi_finish_request(); hold();`,
	"declared.php":     scriptPrelude + `header('Content-Length: 4'); echo 'done'; flush(); hold();`,
	"stream.php":       scriptPrelude + `header('X-Accel-Buffering: no'); for (;;) { echo '.'; flush(); usleep(10000); }`,
	"endless.php":      scriptPrelude + `for (;;) echo str_repeat('.', 65536);`,
	"large.php":        scriptPrelude + `echo str_repeat('x', 8 << 20);`,
	"die.php":          scriptPrelude + `echo 'half'; flush(); hold(); posix_kill(getmypid(), 9);`,
	"warn.php":         `<?php error_log("a\nwarning" . str_repeat('!', 5000)); http_response_code(503);`,
	"late-endless.php": scriptPrelude + `hold(); for (;;) echo str_repeat('.', 65536);`,
	"background.php":   `<?php fastcgi_finish_request(); usleep(30000);`,
	"token.php": `<?php file_put_contents(__DIR__ . '/runs', '.', FILE_APPEND); echo $_GET['n'];
		if ($_GET['n'] % 7 == 0) { fastcgi_finish_request(); echo str_repeat('late', 5000); flush(); }`,
	"spawn.php":  `<?php exec('(for i in $(seq 300); do [ -e ' . __DIR__ . '/released ] && break; sleep 0.2; done) >/dev/null 2>&1 &');`,
	"slow.php":   scriptPrelude + `hold();`,
	"health.php": `<?php if (file_exists(__DIR__ . '/released')) http_response_code(500);`,
}

func newPHPFixture(t testing.TB, options testenv.PHPOptions, configure func(*config.Upstream)) *fixture {
	fpm := testenv.StartPHPFPM(t, options)
	settings := newSettings(fpm.Addr)
	settings.PHP, settings.Root, settings.Workers = true, testenv.CreateSite(t, scripts), 2
	if configure != nil {
		configure(settings)
	}
	return newFixture(t, settings)
}

func (f *fixture) releaseScripts() {
	testenv.WriteFile(f.t, filepath.Join(f.config.Root, "released"), "")
}

func (f *fixture) waitUntilIdle() {
	f.t.Helper()
	testenv.WaitUntil(f.t, "the slot to be released", func() bool { return f.group.queue.countUsedSlots() == 0 })
}

func TestFastCGIParams(t *testing.T) {
	f := newPHPFixture(t, testenv.PHPOptions{TCP: true}, func(u *config.Upstream) {
		u.Env = []config.Pair{{Name: "APP_ENV", Value: "test"}, {Name: "SERVER_NAME", Value: "fixed"}}
	})
	long := strings.Repeat("l", 30_000)
	c := f.attachBody(f.newCall("POST /vars.php/x?a=%41", "Cookie: a=1", "Accept: x", "cookie: b=2", "ACCEPT: y", "Authorization: Bearer t",
		"Content-Type: text/plain", "X-1: "+long, "X-2: "+long, "X-3: "+long, "Proxy: evil", "My_Key: 1", "A.B: 1",
		"X-Forwarded-For: 10.0.0.1", "X-Gateway-User: root", "Expect: 100-continue"), "hello")
	c.Client, c.HTTPS = netip.MustParseAddr("2001:db8::1"), true
	var actual map[string]json.RawMessage
	if err := json.Unmarshal([]byte(f.runCall(c).body), &actual); err != nil {
		t.Fatal(err)
	}
	for name, expected := range map[string]string{
		"REQUEST_METHOD": "POST", "REQUEST_URI": "/vars.php/x?a=%41", "QUERY_STRING": "a=%41", "SCRIPT_NAME": "/vars.php", "PATH_INFO": "/x",
		"CONTENT_LENGTH": "5", "CONTENT_TYPE": "text/plain", "REMOTE_ADDR": "2001:db8::1", "HTTPS": "on", "REQUEST_SCHEME": "https",
		"HTTP_HOST": "example.com:8080", "SERVER_PORT": "8080", "SERVER_NAME": "fixed", "APP_ENV": "test",
		"HTTP_COOKIE": "a=1; b=2", "HTTP_ACCEPT": "x, y", "HTTP_AUTHORIZATION": "Bearer t", "HTTP_X_1": long, "HTTP_X_3": long,
	} {
		var value string
		if err := json.Unmarshal(actual[name], &value); err != nil || value != expected {
			t.Errorf("%s is %.50q, expected %.50q", name, value, expected)
		}
	}
	for _, name := range []string{"HTTP_PROXY", "HTTP_MY_KEY", "HTTP_A_B", "HTTP_X_FORWARDED_FOR", "HTTP_X_FORWARDED_PROTO", "HTTP_X_GATEWAY_USER", "HTTP_EXPECT"} {
		if actual[name] != nil {
			t.Errorf("PHP was sent %s", name)
		}
	}
	if actual := f.runCall(f.newCall("GET /", "Cookie: "+long, "Cookie: "+long, "Cookie: "+long)); actual.status != 431 {
		t.Errorf("cookies of 90 KB: actual %d", actual.status)
	}
}

func TestAScriptMayWriteBeforeItReads(t *testing.T) {
	f := newPHPFixture(t, testenv.PHPOptions{}, nil)
	for _, size := range []int{0, protocol.MaxInlineBodySize, protocol.MaxInlineBodySize + 1, 5 << 20} {
		body := strings.Repeat("0123456", size/7+1)[:size]
		actual := f.runCall(f.attachBody(f.newCall("PUT /echo.php?first=1000000"), body))
		if actual.err != nil || actual.body != strings.Repeat(".", 1_000_000)+body {
			t.Errorf("%d bytes: %d were echoed, with %v", size, len(actual.body), actual.err)
		}
	}
	if actual := f.runCall(f.attachBody(f.newCall("PUT /"), strings.Repeat("x", 5<<20))); actual.body != "ok" {
		t.Errorf("a script that never reads: actual %+v", actual)
	}
}

func TestCompleteResponseDoesNotWaitForScriptExit(t *testing.T) {
	f := newPHPFixture(t, testenv.PHPOptions{}, func(u *config.Upstream) { u.Timeout = 5 * time.Second })
	if actual := f.sendGet("/finish.php"); actual.body != "done" || actual.err != nil {
		t.Errorf("fastcgi_finish_request: actual %+v", actual)
	}
	if actual := f.sendGet("/declared.php"); actual.body != "done" || actual.err != nil || f.getStats().Busy != 1 {
		t.Errorf("a declared length: actual %+v with %d busy", actual, f.getStats().Busy)
	}
	f.releaseScripts()
}

// Queued requests reuse connections, while workers write after their responses and exit.
func TestQueuedRequestsRunOnceAndGetTheirOwnResponses(t *testing.T) {
	const clientCount, requestsPerClient = 16, 100
	f := newPHPFixture(t, testenv.PHPOptions{Workers: 2, Pool: "pm.max_requests = 50"}, nil)
	f.group.mayReuseConns.Store(true)
	var clients sync.WaitGroup
	for client := range clientCount {
		clients.Go(func() {
			for i := range requestsPerClient {
				token := strconv.Itoa(client*requestsPerClient + i)
				if actual := f.sendGet("/token.php?n=" + token); actual.body != token || actual.err != nil {
					t.Errorf("request %s: got %.100q, %v", token, actual.body, actual.err)
				}
			}
		})
	}
	clients.Wait()
	if runCount := len(testenv.ReadFile(t, filepath.Join(f.config.Root, "runs"))); runCount != clientCount*requestsPerClient {
		t.Errorf("the script ran %d times", runCount)
	}
}

func TestFlushedOutputIsForwardedAndCloseHoldsSlot(t *testing.T) {
	f := newPHPFixture(t, testenv.PHPOptions{}, nil)
	c := f.startCall(f.newCall("GET /early.php"))
	testenv.RequireNextBytes(t, c, "early")
	const holdDuration = 100 * time.Millisecond
	time.AfterFunc(holdDuration, func() {
		if f.getStats().Busy != 1 {
			t.Error("the slot was released while the script ran")
		}
		f.releaseScripts()
	})
	if workerTime := c.Close(); workerTime < holdDuration || f.getStats().Busy != 0 {
		t.Errorf("charged %v, with %d busy", workerTime, f.getStats().Busy)
	}
}

func TestUnboundedOutputIsAbortedAfterClose(t *testing.T) {
	f := newPHPFixture(t, testenv.PHPOptions{Workers: 1}, nil)
	for _, script := range []string{"/stream.php", "/endless.php"} {
		c := f.startCall(f.newCall("GET " + script))
		testenv.RequireNextBytes(t, c, "...")
		c.Close()
		f.waitUntilIdle()
		f.assertStatus("/", 200) // the only worker is free again
	}
}

func TestASlowReaderHoldsNoWorker(t *testing.T) {
	f := newPHPFixture(t, testenv.PHPOptions{}, nil)
	c := f.startCall(f.newCall("GET /large.php"))
	defer c.Close()
	f.waitUntilIdle()
	if n, err := io.Copy(io.Discard, c); n != 8<<20 || err != nil {
		t.Fatalf("read %d, %v", n, err)
	}
}

func TestWorkerCrashTruncatesBody(t *testing.T) {
	f := newPHPFixture(t, testenv.PHPOptions{}, nil)
	c := f.startCall(f.newCall("GET /die.php"))
	defer c.Close()
	testenv.RequireNextBytes(t, c, "half")
	f.releaseScripts()
	if _, err := io.ReadAll(c); !errors.As(err, new(*Error)) {
		t.Fatalf("actual %v", err)
	}
}

func TestStderrIsLoggedAndApplicationErrorIsNotServerFailure(t *testing.T) {
	f := newPHPFixture(t, testenv.PHPOptions{}, nil)
	f.assertStatus("/warn.php", 503)
	log := f.log.String()
	if !strings.Contains(log, `a\nwarning`) || strings.Count(log, "\n") != 1 || len(log) > 2500 {
		t.Errorf("logged %q", log)
	}
	if s := f.group.getServers()[0]; s.successCount.Load() != 1 || s.unconfirmedFailures.Load() != 0 {
		t.Error("the application's own 503 counted as a server failure")
	}
}

func TestConnectRetriesOnFullBacklog(t *testing.T) {
	f := newPHPFixture(t, testenv.PHPOptions{Workers: 1, Pool: "listen.backlog = 1"}, func(u *config.Upstream) { u.Workers = 0 })
	const clientCount = 10
	go func() {
		testenv.WaitUntil(t, "all requests to be in flight", func() bool { return f.getStats().Busy == clientCount })
		f.releaseScripts()
	}()
	actual := testenv.CountStatuses(clientCount, clientCount, func(int) testenv.Response { return testenv.Response{Status: f.sendGet("/slow.php").status} })
	if actual[200] != clientCount || f.getStats().Servers[0].Opened != 0 {
		t.Fatalf("actual %v; %+v", actual, f.getStats())
	}
}

func TestPHPHealthPathIsProbed(t *testing.T) {
	f := newPHPFixture(t, testenv.PHPOptions{}, func(u *config.Upstream) {
		u.Health = &config.Health{Path: "/health.php?deep=1", Every: 10 * time.Millisecond}
	})
	f.assertStatus("/", 200)
	f.releaseScripts()
	f.waitForBreakerState(BreakerOpen)
	if log := f.log.String(); !strings.Contains(log, "GET /health.php?deep=1 returned status 500") {
		t.Errorf("logged %q", log)
	}
}

func BenchmarkForwardToPHP(b *testing.B) {
	f := newPHPFixture(b, testenv.PHPOptions{}, nil)
	c := f.newCall("GET /", "User-Agent: test", "Accept: */*")
	b.ReportAllocs()
	for b.Loop() {
		f.startCall(c).Close()
	}
}
