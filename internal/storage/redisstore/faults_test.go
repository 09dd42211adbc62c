package redisstore

import (
	"testing"
	"time"

	"gateway/internal/testutil/limittest"
	"gateway/internal/testutil/testenv"
	"gateway/limit"
)

// faultTimeout is short enough to keep the tests fast, and long enough for a busy machine.
const faultTimeout = time.Second

func isStoreDown(g *limittest.Gateway) bool { return g.Stats().Store == limit.StoreDown }

func TestLimitsHoldDuringRedisOutage(t *testing.T) {
	t.Parallel()
	configure := func(t *testing.T, server *testenv.Process, maxmemory string) {
		if err := openStore(t, newConfig(server)).getClient().ConfigSet(t.Context(), "maxmemory", maxmemory).Err(); err != nil {
			t.Fatal(err)
		}
	}
	for name, fault := range map[string]struct {
		begin, end func(*testing.T, *testenv.Process)
	}{
		"killed and restarted empty": {
			func(_ *testing.T, p *testenv.Process) { p.Kill() },
			func(_ *testing.T, p *testenv.Process) { p.Restart() },
		},
		"hung": {
			func(_ *testing.T, p *testenv.Process) { p.Pause() },
			func(_ *testing.T, p *testenv.Process) { p.Resume() },
		},
		"out of memory": {
			func(t *testing.T, p *testenv.Process) { configure(t, p, "1") },
			func(t *testing.T, p *testenv.Process) { configure(t, p, "0") },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.StartRedis(t)
			cluster := newStoreFactory(t, newConfig(server)).StartCluster(t, faultTimeout, limittest.NewRuleFactory(limit.FixedWindow))

			fault.begin(t, server)
			cluster.AssertAdmitted(t, "spread", 150, 3*34)
			cluster[:1].AssertAdmitted(t, "single node", 60, 34)
			cluster.WaitUntil(t, "the failure to be detected", isStoreDown)

			fault.end(t, server)
			cluster.WaitUntilConverged(t)
			cluster.AssertAdmitted(t, "spread", 30, 0)
			cluster.AssertAdmitted(t, "single node", 150, 66)
			limittest.AssertExactLimit(t, cluster, "afterwards ")
			cluster.WaitUntil(t, "one line for each change", func(g *limittest.Gateway) bool {
				return g.CountLogMatches("store is down") == 1 && g.CountLogMatches("store is up") == 2
			})
		})
	}
}

func TestStartWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	server.Kill()
	cluster := limittest.Cluster{limittest.NewGateway(t, limit.Options{Store: openStore(t, newConfig(server))}, limittest.NewRuleFactory(limit.SlidingLog)())}
	cluster.AssertAdmitted(t, "client", 60, 60)

	server.Restart()
	cluster = append(cluster, limittest.NewGateway(t, limit.Options{Store: openStore(t, newConfig(server))}, limittest.NewRuleFactory(limit.SlidingLog)()))
	cluster.WaitUntilConverged(t)
	cluster[1:].AssertAdmitted(t, "client", 100, 40)
}

func TestScriptsFlushed(t *testing.T) {
	t.Parallel()
	cfg := newConfig(testenv.StartRedis(t))
	cluster := newStoreFactory(t, cfg).StartCluster(t, 0, limittest.NewRuleFactory(limit.TokenBucket))
	cluster.AssertAdmitted(t, "client", 90, 90)
	if err := openStore(t, cfg).getClient().ScriptFlush(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	cluster.AssertAdmitted(t, "client", 30, 10)
	for _, g := range cluster {
		if failures := g.Stats().StoreFailures; failures > 0 {
			t.Errorf("%d failures", failures)
		}
	}
}

func TestBansAreRestoredToEmptyRedis(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	cluster := newStoreFactory(t, newConfig(server)).StartCluster(t, faultTimeout, limittest.NewRuleFactory(limit.FixedWindow))
	if err := cluster[0].BanClient(time.Now(), limit.ParseClient("192.0.2.1"), time.Hour); err != nil {
		t.Fatal(err)
	}
	server.Kill()
	if err := cluster[1].BanClient(time.Now(), limit.ParseClient("192.0.2.2"), time.Hour); err == nil {
		t.Error("a ban that could not be shared gave no error")
	}
	server.Restart()
	cluster = append(cluster, limittest.NewGateway(t, limit.Options{Store: openStore(t, newConfig(server))}, limittest.NewRuleFactory(limit.FixedWindow)()))
	cluster.WaitUntil(t, "both bans everywhere", func(g *limittest.Gateway) bool { return len(g.ListBans(time.Now())) == 2 })
}

func TestKilledNodeLosesAtMostItsLocalQuota(t *testing.T) {
	t.Parallel()
	cfg := newConfig(testenv.StartRedis(t))
	var stores []*Store
	cluster := limittest.StoreFactory(func() limit.Store {
		stores = append(stores, openStore(t, cfg))
		return stores[len(stores)-1]
	}).StartCluster(t, faultTimeout, limittest.NewRuleFactory(limit.FixedWindow))
	cluster[:1].AssertAdmitted(t, "client", 26, 26)
	_ = stores[0].Close() // simulates a crash

	cluster[1:].AssertAdmitted(t, "client", 150, 100)
	cluster[1:].WaitUntilConverged(t)
	cluster[1:].AssertAdmitted(t, "another", 150, 100)
}

func TestUsageIsResentToEmptyRedis(t *testing.T) {
	for _, algorithm := range limittest.NonDelayingAlgorithms {
		t.Run(algorithm.String(), func(t *testing.T) {
			t.Parallel()
			server := testenv.StartRedis(t)
			limittest.AssertUsageSurvivesEmptyRestart(t, server, newStoreFactory(t, newConfig(server)), algorithm)
		})
	}
}
