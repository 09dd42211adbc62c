package e2e

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"gateway/internal/testutil/testenv"
)

// startLoggingGateway serves a PHP script that sleeps for the query parameter ms, then responds with the query
// parameter status.
func startLoggingGateway(t *testing.T, accessLog, routes string) *testenv.GatewayProcess {
	t.Helper()
	root := testenv.CreateSite(t, map[string]string{
		"index.php": `<?php usleep(1000 * ($_GET["ms"] ?? 0)); http_response_code($_GET["status"] ?? 200); echo "hello";`,
		"style.css": "p {}",
	})
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{})
	return testenv.StartGateway(t, "access_log: "+accessLog+"\nupstreams: {site: {php: '"+php.Addr+"', root: "+root+"}}\n"+routes)
}

func waitForLogLines(t *testing.T, path string, n int) []string {
	t.Helper()
	testenv.WaitUntil(t, "the access log's lines", func() bool { return strings.Count(testenv.ReadFile(t, path), "\n") >= n })
	return strings.Split(strings.TrimSuffix(testenv.ReadFile(t, path), "\n"), "\n")
}

func TestAccessLogNamesTheLimitThatRefused(t *testing.T) {
	gateway := startLoggingGateway(t, "access.log", "routes: [{path: /*, limits: [{name: wide, rate: 9/hour}, {name: narrow, rate: 1/hour}]}]")
	testenv.NewClientFrom(t, "127.0.0.7").CountGetStatuses(2, gateway.URL("/page?a=1"), "Host: example.com", `User-Agent: say "hi"`)

	lines := waitForLogLines(t, filepath.Join(gateway.Dir, "access.log"), 2)
	for i, expected := range []string{`200 5 "-" "say \\x22hi\\x22" host="example.com" limit="-"`, `429 \d+ .* limit="narrow"`} {
		pattern := `^127\.0\.0\.7 - - \[[^]]+\] "GET /page\?a=1 HTTP/1\.1" ` + expected + ` upstream="site" rt=[\d.]+ at=[\d.]+` + []string{` upstream_time=[\d.]+$`, `$`}[i]
		if !regexp.MustCompile(pattern).MatchString(lines[i]) {
			t.Errorf("line %d is %s", i+1, lines[i])
		}
	}
}

func TestAccessLogRedactsCredentials(t *testing.T) {
	gateway := startLoggingGateway(t, "{path: access.log, format: json}",
		`routes: [{path: /*, limits: [{rate: 1/hour, key: [ip, bearer, "param:licence", "cookie:id"]}]}]`)
	testenv.NewClient(t).CountGetStatuses(2, gateway.URL("/?licence=s3cret&password=s3cret&page=2"),
		"Authorization: Bearer s3cret", "Cookie: id=s3cret", "Referer: https://example.com/?licence=s3cret&token=s3cret")

	for _, line := range waitForLogLines(t, filepath.Join(gateway.Dir, "access.log"), 2) {
		var entry struct{ Target string }
		if err := json.Unmarshal([]byte(line), &entry); err != nil || strings.Contains(line, "s3cret") || !strings.HasSuffix(entry.Target, "&page=2") {
			t.Errorf("%s (%v)", line, err)
		}
	}
	if strings.Contains(gateway.ReadLog(), "s3cret") {
		t.Error("the gateway printed the credential")
	}
}

func TestAccessLogIsReopenedOnSIGHUP(t *testing.T) {
	gateway := startLoggingGateway(t, "access.log", "")
	client, path := testenv.NewClient(t), filepath.Join(gateway.Dir, "access.log")
	for _, step := range []struct{ page, edit string }{{"/good-config", ""}, {"/bad-config", "\nnonsense: 1"}} {
		if err := os.Rename(path, path+".1"); err != nil {
			t.Fatal(err)
		}
		gateway.RewriteConfig(testenv.ReadFile(t, gateway.ConfigPath) + step.edit)
		gateway.Reload()
		testenv.WaitUntil(t, "a new log file", func() bool {
			_, err := os.Stat(path)
			return err == nil
		})
		client.Get(gateway.URL(step.page))
		if lines := waitForLogLines(t, path, 1); len(lines) != 1 || !strings.Contains(lines[0], step.page) {
			t.Errorf("the new log has %q", lines)
		}
	}
}

func TestAccessLogGoesToStandardOutput(t *testing.T) {
	gateway := startLoggingGateway(t, "stdout", "")
	testenv.NewClient(t).Get(gateway.URL("/style.css"))
	testenv.SendRaw(t, gateway.Addr, "nonsense\r\n\r\n")
	gateway.WaitForLog(`"GET /style.css HTTP/1.1" 200 4 `)
	gateway.WaitForLog(`" 400 `)
}

func TestAccessLogNeverStallsRequestsOrShutdown(t *testing.T) {
	pipe := filepath.Join(testenv.CreateTempDir(t), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	idleReader, err := os.OpenFile(pipe, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer idleReader.Close()

	for _, output := range []string{pipe, "/dev/full"} {
		gateway := startLoggingGateway(t, output, "")
		// Each quote takes four bytes in the log, so this is more than its buffers hold.
		got := testenv.NewClient(t).CountGetStatuses(800, gateway.URL("/style.css"), "User-Agent: "+strings.Repeat(`"`, 6000))
		if !maps.Equal(got, testenv.StatusCounts{200: 800}) {
			t.Errorf("logging to %s: %v", output, got)
		}
		if status := gateway.RunCommand("status").Stdout; !strings.Contains(status, "dropped") {
			t.Errorf("logging to %s, status reports no dropped lines:\n%s", output, status)
		}
		if code := gateway.Stop(); code != 0 {
			t.Errorf("logging to %s: exit code %d", output, code)
		}
	}
}
