package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"gateway/internal/ops/replay"
	"gateway/internal/testutil/testenv"
)

// Each request matches one limit, so that the log's limit names can be compared with the report's counts.
const replayedRoutes = `
routes:
  - {path: /bucket, limits: [{name: bucket, rate: 20/s, burst: 3}]}
  - {path: /leaky, limits: [{name: leaky, rate: 10/s, algorithm: leaky_bucket, burst: 1}]}
  - {path: /fixed, limits: [{name: fixed, rate: 3/s, algorithm: fixed_window}]}
  - {path: /sliding, limits: [{name: sliding, rate: 3/s, algorithm: sliding_window}]}
  - {path: /sms, limits: [{name: sms, rate: 4/hour, key: "param:phone:digits"}]}
  - {path: /login, limits: [{name: login, rate: 3/hour, refund_on: 200, ban: 1h}]}
  - {path: /style.css, limits: [{name: static-is-free, rate: 1/hour}]}
`

func parseReplayReport(t *testing.T, result testenv.Result) (report replay.Report) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || result.ExitCode != 0 {
		t.Fatalf("%v: %+v", err, result)
	}
	return report
}

func TestReplayRefusesWhatWasRefusedLive(t *testing.T) {
	for _, format := range []string{"combined", "json"} {
		t.Run(format, func(t *testing.T) {
			gateway := startLoggingGateway(t, "{path: access.log, format: "+format+"}", replayedRoutes)
			pages := []string{
				"/bucket", "/bucket", "/leaky", "/fixed", "/sliding", "/style.css", "/login", "/login?status=401",
				"/sms?phone=555-0100", "/sms?phone=5550100", "/sms?phone=5550101",
			}
			clients := []*testenv.Client{testenv.NewClientFrom(t, "127.0.0.2"), testenv.NewClientFrom(t, "127.0.0.3")}
			random := rand.New(rand.NewPCG(1, 2))
			const requests = 600
			live := testenv.CountStatuses(requests, 1, func(i int) testenv.Response {
				if i%200 == 199 {
					time.Sleep(400 * time.Millisecond) // So that buckets refill and windows pass.
				}
				return clients[random.IntN(2)].Get(gateway.URL(pages[random.IntN(len(pages))]))
			})

			path := filepath.Join(gateway.Dir, "access.log")
			expected := countRefusalsInLog(waitForLogLines(t, path, requests))
			report := parseReplayReport(t, gateway.RunCommand("replay", "--json", path))
			if report.Requests != requests || report.Skipped != 0 || absDiff(report.Refused, int64(live[429])) > refusalTolerance || live[429] < 100 {
				t.Errorf("live: %v; replayed: %d requests, %d refused, %d skipped", live, report.Requests, report.Refused, report.Skipped)
			}
			got := countRefusalsInReport(report)
			if !maps.EqualFunc(got, expected, func(a, b int64) bool { return absDiff(a, b) <= refusalTolerance }) {
				t.Errorf("refused live:     %v\nrefused in replay: %v", expected, got)
			}
		})
	}
}

// refusalTolerance allows for the log's timestamp resolution: a request occasionally arrives within a microsecond of a
// refill.
const refusalTolerance = 1

func absDiff(a, b int64) int64 { return max(a-b, b-a) }

var refusedLine = regexp.MustCompile(`(127\.0\.0\.[23]).*limit"?[=:]"(\w+)"`)

// countRefusalsInLog counts by limit and address, or by the limit alone where the address is not its key.
func countRefusalsInLog(lines []string) map[string]int64 {
	counts := map[string]int64{}
	for _, line := range lines {
		if match := refusedLine.FindStringSubmatch(line); match != nil {
			counts[formatRefusalKey(match[2], match[1])]++
		}
	}
	return counts
}

func countRefusalsInReport(report replay.Report) map[string]int64 {
	counts := map[string]int64{}
	for _, limit := range report.Limits {
		for _, client := range limit.Top {
			counts[formatRefusalKey(limit.Name, client.Key)] += client.Refused
		}
	}
	return counts
}

func formatRefusalKey(limit, address string) string {
	if limit == "sms" {
		return limit
	}
	return limit + " " + address
}

func TestReplayReadsNginxsLogs(t *testing.T) {
	nginx := testenv.StartNginx(t, `access_log access.log combined; return 200;`)
	testenv.NewClient(t).CountGetStatuses(7, nginx.URL("/login"), `User-Agent: "quoted" é`)
	testenv.SendRaw(t, nginx.Addr, "\x16\x03\x01\r\n\r\n")
	log := filepath.Join(nginx.Dir, "access.log")
	lines := waitForLogLines(t, log, 8)
	testenv.MustRunCommand(t, testenv.Command{Program: "gzip", Args: []string{"--keep", log}})
	config := filepath.Join(nginx.Dir, "gateway.yaml")
	testenv.WriteFile(t, config, "upstreams: {site: {http: "+nginx.Addr+"}}\nroutes: [{path: /login, limits: [{rate: 5/hour}]}]")
	run := func(stdin string, args ...string) testenv.Result {
		return testenv.RunCommand(t, testenv.Command{Program: testenv.BuildGateway(t), Args: append([]string{"replay", "-c", config}, args...)}, stdin)
	}

	report := parseReplayReport(t, run(strings.Join(lines, "\n"), "--json", log, log+".gz", "-"))
	if got := fmt.Sprint(report.Requests, report.Refused, report.Skipped); got != "21 16 3" {
		t.Errorf("requests, refused and skipped are %s", got)
	}
	if got := run(strings.Join(lines, "\n")); !strings.Contains(got.Stdout, "2 (28.57%) would have been refused") || got.Stderr != "" {
		t.Errorf("from standard input: %+v", got)
	}
	for path, expected := range map[string]string{config: "no line could be read", log + ".2": "access.log.2: no such file", nginx.Dir: "is a directory"} {
		if got := run("", path); got.ExitCode != 1 || !strings.Contains(got.Stderr, expected) {
			t.Errorf("replaying %s: %+v", path, got)
		}
	}
}
