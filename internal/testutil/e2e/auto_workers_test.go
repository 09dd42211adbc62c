package e2e

import (
	"strings"
	"testing"
)

func TestWorkersDefaultToThePoolSize(t *testing.T) {
	s := startWorkerSite(t, 3, "upstreams: {site: {php: FPM, root: ROOT}}")
	for _, step := range []struct {
		settings   string
		workers    int
		hasWarning bool
	}{{"php: FPM", 3, false}, {"php: FPM, workers: off", 0, false}, {"php: FPM, workers: auto", 3, false}, {"php: 'unix:/absent/php.sock'", 0, true}} {
		config := s.expandConfig("upstreams: {site: {root: ROOT, " + step.settings + "}}")
		if s.RewriteConfig(config); !s.Reload() {
			t.Fatal("the reload failed")
		}
		status := s.getStatus()
		if status.Upstreams[0].Workers != step.workers || strings.Contains(strings.Join(status.Warnings, ""), "no overload protection") != step.hasWarning {
			t.Errorf("%s: actual %+v with warnings %q", step.settings, status.Upstreams[0], status.Warnings)
		}
	}
	s.WaitForLog("no overload protection")
	if actual := runCLI(t, s.root, "check", s.ConfigPath); !strings.Contains(actual.Stderr, "no overload protection") {
		t.Errorf("check printed %+v", actual)
	}
}
