package replay

import (
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
)

var midnight = time.Date(2020, 3, 14, 0, 0, 0, 0, time.UTC)

// formatLogLine is a request in the combined format, with the gateway's fields for its exact time.
func formatLogLine(at time.Duration, client, request string, status int, elapsed time.Duration) string {
	t := midnight.Add(at)
	return fmt.Sprintf("%s - - [%s] \"%s HTTP/1.1\" %d 5 \"-\" \"curl\" rt=%f at=%d.%06d\n",
		client, t.Format("02/Jan/2006:15:04:05 -0700"), request, status, elapsed.Seconds(), t.Unix(), t.Nanosecond()/1000)
}

// buildSteadyLog is n GETs from one client, a step apart.
func buildSteadyLog(client string, start, step time.Duration, n int) string {
	var log strings.Builder
	for i := range n {
		log.WriteString(formatLogLine(start+time.Duration(i)*step, client, "GET /", 200, 0))
	}
	return log.String()
}

func parseConfig(t testing.TB, yaml string) *config.Config {
	t.Helper()
	cfg, err := config.Parse("test.yaml", []byte("upstreams: {site: {http: 127.0.0.1:1}}\n"+yaml), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func buildLimitConfig(limit string) string {
	return "routes: [{path: /*, limits: [{name: all, " + limit + "}]}]"
}

func runReplay(t testing.TB, yaml string, texts ...string) *Report {
	t.Helper()
	var logs []Log
	for i, text := range texts {
		logs = append(logs, Log{Name: fmt.Sprint("log", i), Reader: strings.NewReader(text)})
	}
	report, err := Run(parseConfig(t, yaml), logs, Options{Top: 3})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func TestRefusals(t *testing.T) {
	const a, b, s = "203.0.113.1", "203.0.113.2", time.Second
	const nginx = `203.0.113.1 - - [14/Mar/2020:00:00:00 +0000] `
	for _, c := range []struct {
		name, yaml string
		logs       []string
		refused    int64
	}{
		{"on the log's clock", buildLimitConfig("rate: 5/min"), []string{buildSteadyLog(a, 0, s, 8) + buildSteadyLog(a, time.Hour, s, 8)}, 6},
		{"each client apart", buildLimitConfig("rate: 5/min"), []string{buildSteadyLog(a, 0, s, 6) + buildSteadyLog(b, 6*s, s, 5)}, 1},
		{"windows in the config's zone", "timezone: Asia/Tokyo\n" + buildLimitConfig("rate: 2/day, algorithm: fixed_window"),
			[]string{buildSteadyLog(a, 13*time.Hour, time.Hour, 5)}, 1},
		{"logs merged by time", buildLimitConfig("rate: 3/min"),
			[]string{buildSteadyLog(a, time.Hour, s, 3), buildSteadyLog(a, s, 2*s, 2), buildSteadyLog(a, 0, 2*s, 2)}, 1},
		{"a slow request's late line", buildLimitConfig("rate: 1/min"), []string{buildSteadyLog(a, 70*s, 0, 1) + buildSteadyLog(a, 0, 0, 1)}, 0},
		{"a login only in the Referer", "routes: [{path: /wp-login.php, limits: [{rate: 1/min}]}]",
			[]string{strings.Repeat(nginx+`"GET /a.css HTTP/1.1" 200 5 "http://example.com/wp-login.php" "-"`+"\n", 3)}, 0},
		{"path aliases", "routes: [{path: /login, limits: [{rate: 1/min}]}]",
			[]string{formatLogLine(0, a, "GET /login", 200, 0) + formatLogLine(s, a, "GET //%6cogin/", 200, 0)}, 1},
		{"behind a trusted proxy", "trusted_proxies: 203.0.113.1\n" + buildLimitConfig("rate: 1/min"),
			[]string{nginx + `"GET / HTTP/1.1" 200 5 "-" "-" "192.0.2.1"` + "\n" + nginx + `"GET / HTTP/1.1" 200 5 "-" "-" "192.0.2.2"`}, 0},
		{"a key in the query", buildLimitConfig(`rate: 1/min, key: "param:u"`),
			[]string{formatLogLine(0, a, "GET /?u=x", 200, 0) + formatLogLine(s, a, "GET /?u=y", 200, 0) + formatLogLine(2*s, b, "GET /?u=X", 200, 0)}, 1},
		{"a required key that no log holds", buildLimitConfig("rate: 9/min, key: bearer, missing: refuse}, {rate: 2/min"), []string{buildSteadyLog(a, 0, s, 3)}, 1},
		{"refunds by the logged status", buildLimitConfig("rate: 2/min, refund_on: 200"),
			[]string{buildSteadyLog(a, 0, s, 5) + strings.Repeat(formatLogLine(9*s, a, "GET /", 401, 0), 3)}, 1},
		{"no outcome for what was refused then", buildLimitConfig("rate: 2/min, count_on: 401"),
			[]string{strings.Repeat(formatLogLine(0, a, "GET /", 429, 0), 3)}, 1},
		{"bans", buildLimitConfig("rate: 1/s, ban: 1h"), []string{buildSteadyLog(a, 0, 0, 4) + buildSteadyLog(a, 30*time.Minute, time.Hour, 2)}, 4},
		{"overlapping requests", buildLimitConfig("concurrent: 2"),
			[]string{strings.Repeat(formatLogLine(0, a, "GET /", 200, s), 3) + formatLogLine(2*s, a, "GET /", 200, s)}, 1},
		{"time in the upstream", buildLimitConfig("upstream_time: 10s/hour"),
			[]string{formatLogLine(0, a, "GET /", 200, 30*s) + formatLogLine(40*s, a, "GET /", 200, s) + formatLogLine(41*s, b, "GET /", 200, s)}, 1},
		{"no store is asked", "redis: redis://127.0.0.1:1\n" + buildLimitConfig("rate: 2/min, on_failure: deny"), []string{buildSteadyLog(a, 0, s, 3)}, 1},
	} {
		if report := runReplay(t, c.yaml, c.logs...); report.Refused != c.refused || report.Skipped != 0 {
			t.Errorf("%s: refused %d and skipped %d, expected %d refused", c.name, report.Refused, report.Skipped, c.refused)
		}
	}
}

func TestLongLogsInAnyOrder(t *testing.T) {
	yaml := buildLimitConfig("rate: 1/s")
	older := buildSteadyLog("203.0.113.1", 0, time.Second, 40_000)
	newer := buildSteadyLog("203.0.113.1", 24*time.Hour, time.Second, 40_000)
	if merged := runReplay(t, yaml, newer, older); merged.Requests != 80_000 || merged.Refused != 0 || len(merged.Notes) != 0 {
		t.Errorf("as two files: %+v", merged)
	}
	joined := runReplay(t, yaml, newer+older)
	if joined.Requests != 80_000 || joined.Refused != 0 || len(joined.Notes) != 1 || !strings.Contains(joined.Notes[0], "jumped back") {
		t.Errorf("joined newest first: %+v", joined)
	}
}

func TestTextReport(t *testing.T) {
	log := buildSteadyLog("203.0.113.1", 0, time.Second, 8) + "\x1b[2J\n" + buildSteadyLog("203.0.113.2", 0, time.Second, 1) +
		formatLogLine(9*time.Second, "192.0.2.1", "GET /", 200, 0)
	report := runReplay(t, "deny: 192.0.2.1\n"+buildLimitConfig("rate: 5/min, dry_run: true"), log)
	const expected = `10 requests from 2020-03-14 00:00:00 +0000 to 2020-03-14 00:00:09 +0000
0 would have been refused
3 (30.00%) more went over a limit that is a dry run
1 (10.00%) would have been denied, or rejected as malformed
1 line skipped

Limit all: 5/min, sliding log, per ip (dry run)
  Refused 3 (33.33%) of 9 requests, from 1 of 2 clients.

  Refused  Requests  Peak  Client
        3         8     8  203.0.113.1

  Peak in one period  Clients
                   1        1  ##############################
                   2        0
                 3-5        0
                6-10        1  ##############################

  Suggested: rate: 12/min, burst: 12
  With fewer than ten clients, none is left out: the highest peak is 8/min and the largest burst 8.
  The suggestion is 1.5 times each, rounded up.

Skipped lines (1 of 1):
  log0:9: not in the common, combined or a known JSON format
    "\x1b[2J"
`
	var actual strings.Builder
	if err := report.WriteText(&actual); err != nil || actual.String() != expected {
		t.Errorf("got %v and\n%s", err, &actual)
	}
}

func TestNotesSayWhatTheLogLacks(t *testing.T) {
	const common = `203.0.113.1 - - [14/Mar/2020:00:00:00 +0000] "GET / HTTP/1.1" 200 5`
	for yaml, expected := range map[string]string{
		buildLimitConfig(`rate: 5/min, key: "header:X-Api-Key"`):    "all: a log cannot supply header:x-api-key",
		buildLimitConfig(`rate: 5/min, refund_on: "cookie:in"`):     "all: a log does not show cookies",
		buildLimitConfig("concurrent: 1"):                           "do not say how long their request took",
		buildLimitConfig("rate: 5/s"):                               "all: the log has whole seconds",
		"routes: [{host: example.com, upstream: site, deny: true}]": "Give their host with --host",
	} {
		if notes := runReplay(t, yaml, common).Notes; len(notes) != 1 || !strings.Contains(notes[0], expected) {
			t.Errorf("%s: got %q", yaml, notes)
		}
	}
}

func TestNotesSayWhenAProxyWasCountedAsTheClient(t *testing.T) {
	const proxied = `10.0.0.1 - - [14/Mar/2020:00:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "-"`
	for _, c := range []struct{ yaml, line, expected string }{
		{"trusted_proxies: private", proxied, "the proxy was counted as the client"},
		{"trusted_proxies: private\nclient_ip_header: X-Real-IP", proxied + ` "192.0.2.1"`, "the proxy was counted as the client"},
		{"", proxied + ` "192.0.2.1"`, "outside trusted_proxies"},
	} {
		if notes := runReplay(t, c.yaml, c.line).Notes; len(notes) != 1 || !strings.Contains(notes[0], c.expected) {
			t.Errorf("%s: got %q", c.yaml, notes)
		}
	}
	if notes := runReplay(t, "trusted_proxies: private", proxied+` "192.0.2.1"`).Notes; len(notes) > 0 {
		t.Errorf("with the client in the log: %q", notes)
	}
}

func TestStaticFilesAreNotCounted(t *testing.T) {
	root := testenv.CreateSite(t, map[string]string{"index.php": "", "css/site.css": ""})
	cfg, err := config.Parse("test.yaml", []byte("upstreams: {site: {php: 127.0.0.1:1, root: .}}\n"+buildLimitConfig("rate: 9/min")), root)
	if err != nil {
		t.Fatal(err)
	}
	var log string
	for _, path := range []string{"/", "/css/site.css", "/css/gone.css", "/a/post", "/css/site.css"} {
		log += formatLogLine(0, "203.0.113.1", "GET "+path, 200, 0)
	}
	if report, err := Run(cfg, []Log{{Reader: strings.NewReader(log)}}, Options{}); err != nil || report.Limits[0].Requests != 3 {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestHostOption(t *testing.T) {
	cfg := parseConfig(t, "routes: [{host: example.com, upstream: site, limits: [{rate: 1/min}]}]")
	log := Log{Reader: strings.NewReader(buildSteadyLog("203.0.113.1", 0, time.Second, 3))}
	if report, err := Run(cfg, []Log{log}, Options{Host: "example.com"}); err != nil || report.Refused != 2 {
		t.Errorf("got %+v, %v", report, err)
	}
}

// Whatever the clients' timing, the suggested bucket admits them all and still stops the one abuser.
func TestSuggestionAdmitsAllButTheBusiest(t *testing.T) {
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 1))
		log := buildSteadyLog("198.51.100.1", 0, 10*time.Millisecond, 1000)
		for clientIndex := range 20 {
			for range 3 {
				start, step := time.Duration(random.IntN(300))*time.Second, time.Duration(random.IntN(3000))*time.Millisecond
				log += buildSteadyLog(fmt.Sprint("203.0.113.", clientIndex), start, step, 1+random.IntN(30))
			}
		}
		s := runReplay(t, buildLimitConfig("rate: 1/min"), log).Limits[0].Suggestion
		actual := runReplay(t, buildLimitConfig(fmt.Sprintf("rate: %s, burst: %d", s.Rate, s.Burst)), log).Limits[0]
		if actual.ClientsRefused != 1 || actual.Top[0].Key != "198.51.100.1" {
			t.Errorf("seed %d: %+v refused %+v", seed, s, actual.Top)
		}
	}
}

func TestBars(t *testing.T) {
	h := histogram{}
	for _, value := range []int64{20, 21, 50, 201, 1001} {
		h.addValue(value)
	}
	expected := []Bar{{11, 20, 1}, {21, 50, 2}, {51, 100, 0}, {101, 200, 0}, {201, 500, 1}, {501, 1000, 0}, {1001, 2000, 1}}
	if actual := h.buildBars(); !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %v", actual)
	}
}

// generateUniqueClientLog is a log in which every tenth line is one abuser's, and every other line a new client's.
// It calls checkpoint after each fifth of its lines.
func generateUniqueClientLog(lines int, checkpoint func()) io.Reader {
	reader, writer := io.Pipe()
	go func() {
		defer writer.Close()
		var batch []byte
		for i := 1; i <= lines; i++ {
			client := fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255)
			if i%10 == 0 {
				client = "198.51.100.1"
			}
			if batch = append(batch, formatLogLine(time.Duration(i)*time.Millisecond, client, "GET /", 200, 0)...); i%100 == 0 {
				_, _ = writer.Write(batch)
				batch = batch[:0]
			}
			if i%(lines/5) == 0 {
				checkpoint()
			}
		}
	}()
	return reader
}

func TestMemoryDoesNotGrowWithTheLog(t *testing.T) {
	// With fifty limits each limitStats has its minimum capacity, which a short log can fill many times.
	yaml := "max_keys: 10000\nroutes:\n- {path: /*, limits: [{rate: 10/day}]}\n"
	for i := range 49 {
		yaml += fmt.Sprintf("- {path: /%d, limits: [{rate: 1/s}]}\n", i)
	}
	var heaps []uint64
	log := generateUniqueClientLog(250_000, func() {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		heaps = append(heaps, stats.HeapAlloc)
	})
	report, err := Run(parseConfig(t, yaml), []Log{{Reader: log}}, Options{Top: 1})
	if err != nil {
		t.Fatal(err)
	}
	if heaps[4] > max(heaps[0], heaps[1])+8<<20 {
		t.Errorf("the heap grew: %v", heaps)
	}
	actual := report.Limits[0]
	expected := []Client{{Key: "198.51.100.1", Requests: 25_000, Refused: 24_990, Peak: 25_000}}
	if !actual.Approximate || actual.Clients != 225_001 || !reflect.DeepEqual(actual.Top, expected) {
		t.Errorf("got %+v", actual)
	}
}

func BenchmarkRun(b *testing.B) {
	const lines = 500_000
	const agent = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/124.0.0.0 Safari/537.36"
	cfg := parseConfig(b, "routes: [{path: /*, limits: [{rate: 300/min}]}, {path: /login, limits: [{rate: 5/15min}]}]")
	for name, layout := range map[string]string{
		"combined": `%[1]s - - [%[2]s] "GET /post/%[4]d HTTP/1.1" 200 5120 "https://example.com/" "` + agent + "\"\n",
		"json": `{"time":"%[3]s","client":"%[1]s","host":"example.com","method":"GET","target":"/post/%[4]d","protocol":"HTTP/1.1","status":200,` +
			`"bytes":5120,"seconds":0.01,"referer":"https://example.com/","user_agent":"` + agent + `","limit":"","upstream":"site"}` + "\n",
	} {
		b.Run(name, func(b *testing.B) {
			var log strings.Builder
			clients := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, 100_000)
			for i := range lines {
				n, t := clients.Uint64(), midnight.Add(time.Duration(i)*10*time.Millisecond)
				client := fmt.Sprintf("10.%d.%d.%d", n>>16, n>>8&255, n&255)
				fmt.Fprintf(&log, layout, client, t.Format("02/Jan/2006:15:04:05 -0700"), t.Format(time.RFC3339Nano), i%1000)
			}
			for b.Loop() {
				if report, err := Run(cfg, []Log{{Reader: strings.NewReader(log.String())}}, Options{}); err != nil || report.Requests != lines {
					b.Fatal(report, err)
				}
			}
			b.ReportMetric(float64(b.N)*lines/b.Elapsed().Seconds(), "lines/s")
		})
	}
}
