package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"gateway/internal/testutil/testenv"
)

// scenarioScript logs each request path, and takes its delay, headers and status from the query.
const scenarioScript = `<?php
file_put_contents(__DIR__ . '/reached', strtok($_SERVER['REQUEST_URI'], '?') . "\n", FILE_APPEND);
usleep(1000 * ($_GET['ms'] ?? 0));
for ($i = 0; isset($_GET['until']) && $i < 3000 && !file_exists(__DIR__ . '/' . $_GET['until']); $i++) usleep(10000);
foreach ($_GET['header'] ?? [] as $line) header($line, false);
http_response_code($_GET['status'] ?? 200);
echo $_SERVER['REMOTE_ADDR'], ' ', $_SERVER['HTTPS'] ?? 'off', ' ', $_SERVER['REQUEST_URI'];
`

const scenarioConfig = `%s
trusted_proxies: 127.0.0.1
upstreams: {site: {php: '%s', root: %q}}
routes:
%s`

// scenario is a set of routes, on paths that no other scenario uses, and the test of their behavior.
type scenario struct {
	name, routes string
	run          func(d *deployment)
}

// deployment is one or more gateways in front of one PHP site. Requests are distributed round-robin.
type deployment struct {
	*testing.T
	urls         []string
	root         string
	client       *testenv.Client
	requestCount atomic.Int32
}

// runScenarios runs scenarios on the given number of gateways. Two or more share a Redis.
func runScenarios(t *testing.T, gateways int, settings string, scenarios []scenario) {
	root := testenv.CreateSite(t, map[string]string{"index.php": scenarioScript, "admin/index.php": scenarioScript, "assets/site.css": "p {}"})
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{Workers: 6})
	var routes strings.Builder
	for _, s := range scenarios {
		routes.WriteString(s.routes + "\n")
	}
	if gateways > 1 {
		settings += "\n" + formatRedisSetting(testenv.StartRedis(t))
	}
	running := &cluster{t: t}
	var urls []string
	for range gateways {
		gateway := testenv.StartGateway(t, fmt.Sprintf(scenarioConfig, settings, php.Addr, root, routes.String()))
		running.gateways, urls = append(running.gateways, gateway), append(urls, gateway.URL(""))
	}
	if gateways > 1 {
		running.waitForMembership()
	}
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			s.run(&deployment{T: t, urls: urls, root: root, client: testenv.NewClient(t)})
		})
	}
}

func runStandaloneAndClustered(t *testing.T, settings string, scenarios []scenario) {
	t.Run("one gateway", func(t *testing.T) { runScenarios(t, 1, settings, scenarios) })
	t.Run("three gateways", func(t *testing.T) { runScenarios(t, 3, settings, scenarios) })
}

func formatForwardedFor(addr string) string { return "X-Forwarded-For: " + addr }

func (d *deployment) nextURL(target string) string {
	return d.urls[int(d.requestCount.Add(1))%len(d.urls)] + target
}

func (d *deployment) get(target string, header ...string) testenv.Response {
	return d.client.Get(d.nextURL(target), header...)
}

func (d *deployment) post(target, contentType, body string) testenv.Response {
	return d.client.Do(http.MethodPost, d.nextURL(target), body, "Content-Type: "+contentType)
}

func (d *deployment) expectStatus(status int, target string, header ...string) {
	d.Helper()
	if got := d.get(target, header...); got.Status != status {
		d.Errorf("GET %s %q: got %d, expected %d", target, header, got.Status, status)
	}
}

func (d *deployment) expectCounts(got, expected testenv.StatusCounts) {
	d.Helper()
	if !maps.Equal(got, expected) {
		d.Errorf("got %v, expected %v", got, expected)
	}
}

// expectRemaining checks that exactly remaining requests are admitted, and that every gateway then refuses.
func (d *deployment) expectRemaining(remaining int, target string, header ...string) {
	d.Helper()
	got := testenv.CountStatuses(remaining+len(d.urls), 1, func(int) testenv.Response { return d.get(target, header...) })
	if got[200] != remaining || got[429] != len(d.urls) {
		d.Errorf("GET %s %q: got %v, expected %d admitted", target, header, got, remaining)
	}
}

// countPHPRequests counts the requests for path that have reached PHP.
func (d *deployment) countPHPRequests(path string) int {
	log, _ := os.ReadFile(filepath.Join(d.root, "reached")) // absent before the first request
	return strings.Count(string(log), path+"\n")
}

func (d *deployment) waitForPHPRequests(path string, count int) {
	d.Helper()
	testenv.WaitUntil(d, "the requests to reach PHP", func() bool { return d.countPHPRequests(path) >= count })
}

// releaseRequests unblocks the requests whose query has until=name.
func (d *deployment) releaseRequests(name string) {
	testenv.WriteFile(d, filepath.Join(d.root, name), "")
}
