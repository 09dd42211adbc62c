package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

func TestFallbackUpstreamOwnsInternalRedirectsAndTheLogLine(t *testing.T) {
	const script = "<?php header('X-Accel-Redirect: /file.txt');"
	dir := testenv.CreateSite(t, map[string]string{
		"primary/index.php": script, "primary/file.txt": "primary", "standby/index.php": script, "standby/file.txt": "standby",
	})
	php, logPath := testenv.StartPHPFPM(t, testenv.PHPOptions{}), filepath.Join(dir, "access.log")
	gateway := testenv.StartGateway(t, fmt.Sprintf(`
access_log: {path: %s, format: json}
upstreams:
  primary: {php: '%s', root: %s/primary}
  standby: {php: '%s', root: %[3]s/standby}
routes: [{upstream: primary, fallback: {upstream: standby}}]
`, logPath, testenv.ReserveAddr(t), dir, php.Addr))
	if response := testenv.NewClient(t).Get(gateway.URL("/")); response.Body != "standby" {
		t.Errorf("got %+v", response)
	}
	gateway.Stop()
	var line struct{ Upstream string }
	if err := json.Unmarshal([]byte(testenv.ReadFile(t, logPath)), &line); err != nil || line.Upstream != "standby" {
		t.Errorf("the log names upstream %q, error %v", line.Upstream, err)
	}
}

func TestAccessRulesPrecedeTheRedirectToHTTPS(t *testing.T) {
	cert, key := testenv.NewAuthority(t).Issue("a.test").Write(t, filepath.Join(testenv.CreateTempDir(t), "site"))
	gateway := testenv.StartGateway(t, fmt.Sprintf(`
tls: {listen: '%s', certificates: {cert: %s, key: %s}, redirect: true}
deny: 127.0.0.2
upstreams: {site: {http: '127.0.0.1:1'}}
routes: [{limits: {rate: 1/day}}, {path: /closed, deny: true}]
`, testenv.ReserveAddr(t), cert, key))
	for _, c := range []struct {
		source, path string
		status       int
	}{{"127.0.0.2", "/", 403}, {"127.0.0.1", "/closed", 403}, {"127.0.0.1", "/", 301}, {"127.0.0.1", "/", 301}} {
		if response := testenv.NewClientFrom(t, c.source).Get(gateway.URL(c.path)); response.Status != c.status {
			t.Errorf("%+v: got %d", c, response.Status)
		}
		output := gateway.RunCommand("explain", "GET", "http://a.test"+c.path, "--from", c.source).Stdout
		if !strings.Contains(output, fmt.Sprint(" ", c.status, ": ")) {
			t.Errorf("%+v: explain printed\n%s", c, output)
		}
	}
	if output := gateway.RunCommand("explain", "GET", "/").Stdout; !strings.Contains(output, "forwarded") {
		t.Errorf("for a URL without a scheme, explain printed\n%s", output)
	}
}

const respondingConfig = "upstreams: {site: {http: '127.0.0.1:1'}}\nroutes: [{redirect: /elsewhere}]\n"

func TestWatchRetriesWhenAMissingFileIsCreated(t *testing.T) {
	gateway, page := testenv.StartGateway(t, respondingConfig, "--watch"), filepath.Join(testenv.CreateTempDir(t), "page.txt")
	edited := "upstreams: {site: {http: '127.0.0.1:1'}}\nroutes: [{fallback: {file: " + page + "}}]\n"
	if gateway.WaitForReload(func() { gateway.RewriteConfig(edited) }) {
		t.Fatal("a config with a missing file was accepted")
	}
	if !gateway.WaitForReload(func() { testenv.WriteFile(t, page, "maintenance") }) {
		t.Fatal("the config was rejected after its file was created")
	}
	if response := testenv.NewClient(t).Get(gateway.URL("/")); response.Body != "maintenance" {
		t.Errorf("got %+v", response)
	}
}

func TestReloadChangesTheHostOfAListener(t *testing.T) {
	gateway := testenv.StartGateway(t, respondingConfig)
	_, port, _ := net.SplitHostPort(gateway.Addr)
	for _, host := range []string{"0.0.0.0", "127.0.0.1"} {
		testenv.WriteFile(t, gateway.ConfigPath, respondingConfig+"listen: "+host+":"+port)
		if !gateway.Reload() || testenv.NewClient(t).Get(gateway.URL("/")).Status != 302 {
			t.Fatalf("cannot move to %s:\n%s", host, gateway.ReadLog())
		}
		if accepts := testenv.AcceptsConnections("127.0.0.2:" + port); accepts != (host == "0.0.0.0") {
			t.Errorf("listening on %s, 127.0.0.2 accepts connections: %v", host, accepts)
		}
	}
}

func TestFailedReloadLeavesTheLimitsUnchanged(t *testing.T) {
	const limited = "upstreams: {site: {http: '127.0.0.1:1'}}\nroutes: [{redirect: /elsewhere, limits: {rate: %s}}]\n"
	gateway, client := testenv.StartGateway(t, fmt.Sprintf(limited, "2/day")), testenv.NewClient(t)
	client.Get(gateway.URL("/"))
	gateway.RewriteConfig(fmt.Sprintf(limited, "9/min") + "admin: " + gateway.Addr) // the port is in use
	if gateway.Reload() {
		t.Fatal("the reload succeeded")
	}
	if statuses := client.CountGetStatuses(3, gateway.URL("/")); statuses[302] != 1 || statuses[429] != 2 {
		t.Errorf("got %v", statuses)
	}
}
