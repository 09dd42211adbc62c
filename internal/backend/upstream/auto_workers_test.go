package upstream

import (
	"strings"
	"testing"

	"gateway/internal/backend/fpmconfig"
	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
)

func TestAutoWorkersFollowThePoolFile(t *testing.T) {
	directory := testenv.CreateSite(t, map[string]string{"www.conf": ""})
	newAutoSettings := func(name, socket string) *config.Upstream {
		u := newSettings("unix:" + directory + socket)
		u.Name, u.PHP, u.Root, u.AutoWorkers = name, true, directory, true
		return u
	}
	f := newFixture(t, newSettings(testenv.ReserveAddr(t)))
	f.registry.discoverPools = func() *fpmconfig.Inventory { return fpmconfig.ReadInventory([]string{directory}) }
	assertWorkers := func(expected int) {
		t.Helper()
		if stats := f.getStats(); stats.Workers != expected || (stats.WorkersWarning != "") != (expected == 0) {
			t.Fatalf("actual %+v, expected %d workers", stats, expected)
		}
	}
	all := f.applyConfig(newAutoSettings("a", "/1.sock"), newAutoSettings("b", "/1.sock"))
	f.registry.refreshAutoWorkers()
	if assertWorkers(0); all["a"].group != all["b"].group || strings.Count(f.log.String(), "no overload protection") != 1 {
		t.Errorf("expected one shared queue and one warning; logged %s", f.log)
	}
	for _, step := range []struct {
		maxChildren string
		expected    int
	}{{"5", 5}, {"50", 50}, {"", 50}} {
		testenv.WriteFile(t, directory+"/www.conf", "[www]\nlisten = "+directory+"/1.sock\npm.max_children = "+step.maxChildren)
		f.registry.refreshAutoWorkers()
		assertWorkers(step.expected)
	}
	for statusLine, expected := range map[string]bool{"pm.status_path = /status": false, ";pm.status_path = /status": true} {
		testenv.WriteFile(t, directory+"/www.conf", "[www]\nlisten = "+directory+"/1.sock\npm.max_children = 50\n"+statusLine)
		if f.registry.refreshAutoWorkers(); f.group.mayReuseConns.Load() != expected {
			t.Errorf("%s: expected mayReuseConns to be %v", statusLine, expected)
		}
	}
	f.applyConfig(newAutoSettings("a", "/1.sock"))
	assertWorkers(50)
	f.applyConfig(newAutoSettings("a", "/2.sock"))
	assertWorkers(0)
}
