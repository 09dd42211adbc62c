package e2e

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

// formatLimitedSiteConfig returns a config that forwards every request, with the given rate limit.
func formatLimitedSiteConfig(t *testing.T, rate string) string {
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(backend.Close)
	return "upstreams: {site: {http: " + backend.Listener.Addr().String() + "}}\nroutes: [{path: /*, limits: [{rate: " + rate + ", algorithm: sliding_log}]}]\n"
}

func requireStatusCounts(t *testing.T, gateway *testenv.GatewayProcess, source string, expected testenv.StatusCounts) {
	t.Helper()
	requestCount := 0
	for _, count := range expected {
		requestCount += count
	}
	if actual := testenv.NewClientFrom(t, source).CountGetStatuses(requestCount, gateway.URL("/"), "Connection: close"); !maps.Equal(actual, expected) {
		t.Fatalf("statuses for %s: %v, expected %v", source, actual, expected)
	}
}

func TestDefaultStateDirKeepsCountersAndBans(t *testing.T) {
	gateway := testenv.StartGateway(t, formatLimitedSiteConfig(t, "5/hour"))
	requireStatusCounts(t, gateway, "127.0.0.1", testenv.StatusCounts{200: 3})
	if result := gateway.RunCommand("ban", "127.0.0.2", "--for", "720h"); result.ExitCode != 0 {
		t.Fatalf("ban: %+v", result)
	}
	gateway.Stop()
	gateway.Restart()
	requireStatusCounts(t, gateway, "127.0.0.1", testenv.StatusCounts{200: 2, 429: 1})
	requireStatusCounts(t, gateway, "127.0.0.2", testenv.StatusCounts{429: 1})
}

func TestStateDirOffStoresNothing(t *testing.T) {
	stateHome := testenv.CreateTempDir(t)
	gateway := testenv.StartGatewayWith(t, formatLimitedSiteConfig(t, "5/hour")+"state_dir: off", testenv.GatewayOptions{Env: []string{"XDG_STATE_HOME=" + stateHome}})
	requireStatusCounts(t, gateway, "127.0.0.1", testenv.StatusCounts{200: 3})
	gateway.Stop()
	if entries, _ := os.ReadDir(stateHome); len(entries) > 0 || strings.Contains(gateway.ReadLog(), "state_dir") {
		t.Errorf("XDG_STATE_HOME contains %v; log:\n%s", entries, gateway.ReadLog())
	}
}

func TestUnusableStateDirCausesAWarning(t *testing.T) {
	config, lockedEnv := formatLimitedSiteConfig(t, "5/hour"), []string{"STATE_DIRECTORY=" + testenv.CreateTempDir(t)}
	testenv.StartGatewayWith(t, config, testenv.GatewayOptions{Env: lockedEnv})
	for expected, env := range map[string][]string{
		"another gateway has locked it": lockedEnv,
		"not a directory":               {"XDG_STATE_HOME=" + os.DevNull},
		"HOME is set":                   {"XDG_STATE_HOME=", "HOME="},
	} {
		gateway := testenv.StartGatewayWith(t, config, testenv.GatewayOptions{Env: env})
		requireStatusCounts(t, gateway, "127.0.0.1", testenv.StatusCounts{200: 5, 429: 1})
		if exitCode, log := gateway.Stop(), gateway.ReadLog(); exitCode != 0 || !strings.Contains(log, "cannot use state_dir") || !strings.Contains(log, expected) {
			t.Errorf("exit code %d; expected a warning with %q:\n%s", exitCode, expected, log)
		}
	}
}
