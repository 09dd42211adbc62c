package redisstore

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/testutil/limittest"
	"gateway/internal/testutil/testenv"
	"gateway/limit"
)

func newStoreFactory(t *testing.T, cfg config.Redis) limittest.StoreFactory {
	return func() limit.Store { return openStore(t, cfg) }
}

// runSuite gives each of the suite's tests a prefix of its own.
func runSuite(t *testing.T, cfg config.Redis) {
	limittest.RunSuite(t, func(t *testing.T) limittest.StoreFactory {
		prefixed := cfg
		prefixed.Prefix = "gateway:" + t.Name()
		return newStoreFactory(t, prefixed)
	})
}

func TestSuite(t *testing.T) {
	t.Parallel()
	runSuite(t, newConfig(testenv.StartRedis(t)))
}

// countSyncScriptRuns returns how often the script has been run, as Redis counts it:
// nothing else sends MGET.
func countSyncScriptRuns(t *testing.T, s *Store) int {
	t.Helper()
	stats, err := s.getClient().Info(t.Context(), "commandstats").Result()
	if err != nil {
		t.Fatal(err)
	}
	requests := 0
	if found := regexp.MustCompile(`cmdstat_mget:calls=(\d+)`).FindStringSubmatch(stats); found != nil {
		requests, _ = strconv.Atoi(found[1])
	}
	return requests
}

func TestOnlyUsagePastSyncAtReachesRedis(t *testing.T) {
	t.Parallel()
	for _, algorithm := range limittest.NonDelayingAlgorithms {
		cfg := newConfig(testenv.StartRedis(t))
		observer := openStore(t, cfg)
		cluster := limittest.Cluster{limittest.NewGateway(t, limit.Options{Store: openStore(t, cfg)}, limittest.NewRuleFactory(algorithm)())}
		cluster.WaitUntilConverged(t)
		for _, step := range []struct{ requests, allowed, reads int }{{80, 80, 0}, {20, 20, 20}, {500, 0, 20}} {
			cluster.AssertAdmitted(t, "client", step.requests, step.allowed)
			if reads := countSyncScriptRuns(t, observer); reads != step.reads {
				t.Errorf("%s: %d commands for the key after %d more requests, expected %d", algorithm, reads, step.requests, step.reads)
			}
		}
	}
}

func TestHotKeyCallRate(t *testing.T) {
	t.Parallel()
	for _, algorithm := range limittest.NonDelayingAlgorithms {
		t.Run(algorithm.String(), func(t *testing.T) { testHotKeyCallRate(t, algorithm) })
	}
}

func testHotKeyCallRate(t *testing.T, algorithm limit.Algorithm) {
	const size, senders = 75_000, 15
	cluster := newStoreFactory(t, newConfig(testenv.StartRedis(t))).StartCluster(t, 0, func() *limit.Rule {
		return &limit.Rule{Name: "hot", Algorithm: algorithm, Count: size, Period: limittest.LongPeriod, SyncAt: 0.8}
	})
	sendConcurrently := func(requests int) (allowed int) {
		counts := make([]int, senders)
		var all sync.WaitGroup
		for i := range counts {
			all.Go(func() { counts[i] = cluster.SendRequests("hot", requests/senders) })
		}
		all.Wait()
		for _, count := range counts {
			allowed += count
		}
		return allowed
	}
	allowed := sendConcurrently(size * 0.82)
	before := cluster.CountStoreCalls()
	allowed += sendConcurrently(size * 0.16)
	if requests := cluster.CountStoreCalls() - before; requests > size*0.16/100 {
		t.Errorf("%d calls for %v requests past sync_at", requests, size*0.16)
	}
	if allowed += sendConcurrently(size * 0.1); allowed > size || allowed < size*0.99 {
		t.Errorf("%d allowed against a limit of %d", allowed, size)
	}
}

func TestKeysHaveTTLAndBoundedSize(t *testing.T) {
	t.Parallel()
	cfg := newConfig(testenv.StartRedis(t))
	cluster := newStoreFactory(t, cfg).StartCluster(t, 0, func() *limit.Rule {
		rule := limittest.NewRuleFactory(limit.SlidingLog)()
		rule.Ban = &limit.BanRule{For: time.Hour, After: 10}
		return rule
	})
	cluster.AssertAdmitted(t, "secret-token", 200, 100)
	cluster.WaitUntil(t, "the ban", func(g *limittest.Gateway) bool { return len(g.ListBans(time.Now())) == 1 })

	client := openStore(t, cfg).getClient()
	testenv.WaitUntil(t, "the membership, counter and ban keys", func() bool { return client.DBSize(t.Context()).Val() == 3 })
	for _, name := range client.Keys(t.Context(), "*").Val() {
		value, ttl := client.Get(t.Context(), name).Val(), client.TTL(t.Context(), name).Val()
		if !strings.HasPrefix(name, "gateway:v1:") || ttl <= 0 || len(value) > 48+3*24+100*16 || strings.Contains(name+value, "secret") {
			t.Errorf("%s has a TTL of %v and %d bytes: %q", name, ttl, len(value), value)
		}
	}
}

func TestClocksTenSecondsApart(t *testing.T) {
	t.Parallel()
	cfg := newConfig(testenv.StartRedis(t))
	var cluster limittest.Cluster
	for _, skew := range []time.Duration{0, -10 * time.Second, 10 * time.Second} {
		options := limit.Options{Store: openStore(t, cfg), Now: func() time.Time { return time.Now().Add(skew) }}
		cluster = append(cluster, limittest.NewGateway(t, options, &limit.Rule{Name: "second", Count: 1, Period: time.Second, Burst: 30, SyncAt: 0.8}))
	}
	cluster.WaitUntilConverged(t)
	startTime := time.Now()
	allowed := cluster.SendRequests("client", 150)
	if refill := int(time.Since(startTime).Seconds()) + 1; allowed < 30 || allowed > 30+refill {
		t.Errorf("%d allowed, expected the burst of 30 and at most %d of refill", allowed, refill)
	}
}

func TestDatabasesAreIsolated(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	var gateways [2]*limittest.Gateway
	for db := range gateways {
		options := limit.Options{Store: openStore(t, config.Redis{URL: fmt.Sprintf("redis://%s/%d", server.Addr, db)})}
		gateways[db] = limittest.NewGateway(t, options, limittest.NewRuleFactory(limit.FixedWindow)())
	}
	if a, b := openStore(t, newConfig(server)), openStore(t, config.Redis{URL: "redis://" + server.Addr + "/1"}); a.channel == b.channel {
		t.Errorf("both databases use the channel %s", a.channel)
	}
	for _, g := range gateways {
		limittest.Cluster{g}.AssertAdmitted(t, "client", 120, 100)
	}
}

func TestBadURLDoesNotShowThePassword(t *testing.T) {
	_, err := newClient(clientSettings{Redis: config.Redis{URL: "redis://:hunter2@host:port"}})
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("error = %v", err)
	}
}
