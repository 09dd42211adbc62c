package upstream

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
)

func serveOK(http.ResponseWriter, *http.Request) {}

// newFailingHandler responds with 503 to the paths that shouldFail matches.
func newFailingHandler(shouldFail func(path string) bool) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		if shouldFail(req.URL.Path) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}
}

func TestRefusedConnectionsOpenBreakerAndProbeClosesIt(t *testing.T) {
	addr := testenv.ReserveAddr(t)
	f := newFixture(t, newSettings(addr))
	for range 3 {
		f.assertStatus("/", 502)
	}
	f.assertStatus("/", 503)
	if failure, _ := errors.AsType[*Error](f.CheckAvailable(time.Now())); failure == nil || failure.RetryAfter < time.Second || failure.Sent {
		t.Fatalf("CheckAvailable returned %+v", failure)
	}
	serveHTTP(t, addr, serveOK)
	f.waitForBreakerState(BreakerClosed)
	f.assertStatus("/", 200)
}

func TestPostFailsOverFromUnreachableServer(t *testing.T) {
	settings := newSettings(testenv.ReserveAddr(t), serveHTTP(t, ephemeralAddr, serveOK))
	settings.Workers = 3
	f := newFixture(t, settings)
	for range 10 {
		if actual := f.runCall(f.attachBody(f.newCall("POST /"), "a=1")); actual.status != 200 {
			t.Fatalf("actual %+v", actual)
		}
	}
	if stats := f.getStats(); stats.Servers[0].Opened != 1 || stats.Workers != 3 {
		t.Fatalf("expected one open breaker and only the other server's workers, actual %+v", stats)
	}
}

func TestLeastLoadedServerIsSelected(t *testing.T) {
	hold := func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("X-Accel-Buffering", "no")
		w.(http.Flusher).Flush()
		if req.URL.Path == "/hold" {
			<-req.Context().Done()
		}
	}
	f := newFixture(t, newSettings(serveHTTP(t, ephemeralAddr, hold), serveHTTP(t, ephemeralAddr, hold)))
	for range 4 {
		defer f.startCall(f.newCall("GET /hold")).Close()
		f.assertStatus("/", 200) // round robin would put every blocked request on one server
	}
	if servers := f.getStats().Servers; servers[0].Busy != 2 || servers[1].Busy != 2 {
		t.Fatalf("actual %+v", servers)
	}
}

func TestGatewayErrorsCountOnlyIfTheProbeFailsToo(t *testing.T) {
	var failAllPaths atomic.Bool
	f := newFixture(t, newSettings(serveHTTP(t, ephemeralAddr, newFailingHandler(func(path string) bool { return path == "/bad" || failAllPaths.Load() }))))
	for range 20 {
		f.assertStatus("/bad", 503)
	}
	s := f.group.getServers()[0]
	testenv.WaitUntil(t, "the probe", func() bool { return s.unconfirmedFailures.Load() == 0 })
	if s.openedCount.Load() != 0 {
		t.Fatal("one bad URL opened the breaker")
	}
	failAllPaths.Store(true)
	testenv.WaitUntil(t, "the breaker to open", func() bool { return errors.Is(f.sendGet("/bad").err, errBreakerOpen) })
	failAllPaths.Store(false)
	f.waitForBreakerState(BreakerClosed)
}

func TestHalfOpenRequestClosesBreakerIfOnlyRootPathFails(t *testing.T) {
	f := newFixture(t, newSettings(serveHTTP(t, ephemeralAddr, newFailingHandler(func(path string) bool { return path == "/" }))))
	testenv.WaitUntil(t, "the breaker to open", func() bool { return errors.Is(f.sendGet("/").err, errBreakerOpen) })
	testenv.WaitUntil(t, "a half-open request", func() bool { return f.sendGet("/other").status == 200 })
	f.assertStatus("/other", 200)
}

func TestSuccessfulResponsesDoNotOverrideFailingHealthCheck(t *testing.T) {
	var isUnhealthy atomic.Bool
	isUnhealthy.Store(true)
	settings := newSettings(serveHTTP(t, ephemeralAddr, newFailingHandler(func(path string) bool { return path == "/up" && isUnhealthy.Load() })))
	settings.Health = &config.Health{Path: "/up", Every: 50 * time.Millisecond}
	f := newFixture(t, settings)
	testenv.WaitUntil(t, "the breaker to open", func() bool { return f.sendGet("/").status == 503 })
	isUnhealthy.Store(false)
	f.waitForBreakerState(BreakerClosed)
}

func TestAReloadKeepsBreakersConnectionsAndSlots(t *testing.T) {
	downAddr, upAddr := testenv.ReserveAddr(t), serveHTTP(t, ephemeralAddr, serveOK)
	newReloadSettings := func(name string, workers int, addresses ...string) *config.Upstream {
		u := newSettings(addresses...)
		u.Name, u.Workers, u.Breaker = name, workers, config.Breaker{Failures: 1, OpenFor: time.Hour}
		return u
	}
	f := newFixture(t, newReloadSettings("site", 1, downAddr, upAddr))
	f.assertStatus("/", 200)
	f.assertStatus("/", 200)
	originalGroup, transport := f.group, f.getHTTPTransport(1)

	f.applyConfig(newReloadSettings("site", 2, upAddr, downAddr))
	f.applyConfig(newReloadSettings("renamed", 2, upAddr, downAddr))
	if stats := f.getStats(); f.group != originalGroup || stats.Servers[1].State != BreakerOpen || stats.Workers != 2 || f.countIdleConns(transport) != 1 {
		t.Fatalf("actual %+v with %d idle connections", stats, f.countIdleConns(transport))
	}
	f.applyConfig(newReloadSettings("renamed", 2, downAddr))
	testenv.WaitUntil(t, "the removed server's connection to close", func() bool {
		return f.countIdleConns(transport) == 0
	})
}

func TestSitesOnOnePoolShareItsWorkers(t *testing.T) {
	addr := serveHTTP(t, ephemeralAddr, serveOK)
	newNamedSettings := func(name string, workers int) *config.Upstream {
		u := newSettings(addr)
		u.Name, u.Workers = name, workers
		return u
	}
	f := newFixture(t, newNamedSettings("a", 4))
	all := f.applyConfig(newNamedSettings("a", 4), newNamedSettings("b", 4), newNamedSettings("own", 1))
	if all["a"].group != all["b"].group || all["a"].group == all["own"].group {
		t.Error("exactly the upstreams with equal settings should share")
	}
	if all = f.applyConfig(newNamedSettings("a", 4), newNamedSettings("b", 2)); all["a"].getStats().Workers != 4 || all["b"].getStats().Workers != 2 {
		t.Errorf("after their settings diverged: %+v", f.registry.Stats())
	}
}
