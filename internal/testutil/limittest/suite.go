package limittest

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/limit"
)

// NonDelayingAlgorithms lists all algorithms except the leaky bucket.
var NonDelayingAlgorithms = []limit.Algorithm{limit.TokenBucket, limit.FixedWindow, limit.SlidingWindow, limit.SlidingLog}

// RunSuite runs the store conformance tests on three gateways. Each call of
// newEmptyStore must return an empty store or key prefix.
func RunSuite(t *testing.T, newEmptyStore func(*testing.T) StoreFactory) {
	run := func(name string, test func(*testing.T, StoreFactory)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newEmptyStore(t))
		})
	}
	for _, algorithm := range NonDelayingAlgorithms {
		run("exact "+algorithm.String(), func(t *testing.T, open StoreFactory) {
			AssertExactLimit(t, open.StartCluster(t, 0, NewRuleFactory(algorithm)), "")
		})
	}
	run("leaky bucket", testLeakyBucketSpacing)
	run("rolling restart", testRollingRestart)
	run("refund and reset", testRefundAndResetReplication)
	run("bans", testBanReplication)
	run("late ban", testLateBanDoesNotOverrideUnban)
	run("many bans", testAutomaticBansKeepManualBans)
}

// AssertExactLimit checks that a cluster with a limit of 100 admits 100, however the
// requests are distributed. Client names start with prefix.
func AssertExactLimit(t *testing.T, c Cluster, prefix string) {
	t.Helper()
	c.AssertAdmitted(t, prefix+"round robin", 150, 100)
	c[:1].AssertAdmitted(t, prefix+"all to one", 150, 100)
	c[:1].AssertAdmitted(t, prefix+"one after another", 20, 20)
	c[1:2].AssertAdmitted(t, prefix+"one after another", 60, 60)
	c[2:].AssertAdmitted(t, prefix+"one after another", 60, 20)
	c.AssertAdmitted(t, prefix+"one after another", 30, 0)

	var allowed atomic.Int64
	var senders sync.WaitGroup
	for range 20 {
		senders.Go(func() { allowed.Add(int64(c.SendRequests(prefix+"at once", 15))) })
	}
	if senders.Wait(); allowed.Load() != 100 {
		t.Errorf("%d of 300 parallel requests were allowed, expected 100", allowed.Load())
	}
}

func testLeakyBucketSpacing(t *testing.T, open StoreFactory) {
	c := open.StartCluster(t, 0, func() *limit.Rule {
		return &limit.Rule{Name: "paced", Algorithm: limit.LeakyBucket, Count: 1, Period: time.Hour, Burst: 5, SyncAt: 0.8}
	})
	for i := range 9 {
		d := c[i%len(c)].SendRequest("paced").Decision
		if d.Allowed != (i < 6) || (d.Allowed && d.Delay.Round(time.Hour) != time.Duration(i)*time.Hour) {
			t.Errorf("request %d: %+v, expected six admissions, delayed an hour apart", i, d)
		}
	}
}

func testRollingRestart(t *testing.T, open StoreFactory) {
	rule := NewRuleFactory(limit.FixedWindow)
	c := open.StartCluster(t, 0, rule)
	for i := range c {
		c.AssertAdmitted(t, "high usage", 30, 30)
		c.AssertAdmitted(t, "low usage", 6, 6)
		c[i].Close()
		c[i] = NewGateway(t, limit.Options{Store: open()}, rule())
	}
	c.AssertAdmitted(t, "high usage", 30, 10)
	c.AssertAdmitted(t, "low usage", 120, 82)
}

func testRefundAndResetReplication(t *testing.T, open StoreFactory) {
	c := open.StartCluster(t, 0, NewRuleFactory(limit.SlidingLog))
	first := c[0].SendRequest("customer")
	c.AssertAdmitted(t, "customer", 120, 99)

	c[0].RefundCharge(time.Now(), first)
	testenv.WaitUntil(t, "the refund to reach another gateway", func() bool { return c[1:2].SendRequests("customer", 1) == 1 })
	c.AssertAdmitted(t, "customer", 9, 0)

	if err := c[2].ResetClient(time.Now(), limit.ParseClient("customer")); err != nil {
		t.Fatal(err)
	}
	c.WaitUntil(t, "the reset to reach every gateway", func(g *Gateway) bool { return g.SendRequest("customer").Decision.Allowed })
}

func testBanReplication(t *testing.T, open StoreFactory) {
	rule := func() *limit.Rule {
		return &limit.Rule{Name: "login", Algorithm: limit.SlidingLog, Count: 2, Period: time.Minute, Ban: &limit.BanRule{For: time.Hour, After: 3}}
	}
	c := open.StartCluster(t, 0, rule)
	autoBanned, manuallyBanned := limit.ParseClient("192.0.2.1"), limit.ParseClient("192.0.2.2")
	c[:1].AssertAdmitted(t, "192.0.2.1", 5, 2)
	if err := c[1].BanClient(time.Now(), manuallyBanned, time.Hour); err != nil {
		t.Fatal(err)
	}
	c.WaitUntil(t, "the bans to replicate", func(g *Gateway) bool { return len(g.ListBans(time.Now())) == 2 })

	c = append(c, NewGateway(t, limit.Options{Store: open()}, rule()))
	c.WaitUntil(t, "a joining gateway to load the bans", func(g *Gateway) bool { return len(g.ListBans(time.Now())) == 2 })
	for _, g := range c {
		if d := g.SendRequest("192.0.2.1").Decision; !d.Banned || d.RetryAfter < 50*time.Minute || g.GetAddressBanTTL(time.Now(), manuallyBanned) == 0 {
			t.Errorf("a gateway does not enforce both bans: %+v", d)
		}
	}

	if removedCount, err := c[2].UnbanClient(time.Now(), autoBanned); removedCount != 1 || err != nil {
		t.Fatalf("Unban = %d, %v", removedCount, err)
	}
	c.WaitUntil(t, "one ban to be removed", func(g *Gateway) bool {
		return slices.EqualFunc(g.ListBans(time.Now()), []limit.Client{manuallyBanned}, func(b limit.Ban, client limit.Client) bool { return b.Client == client })
	})
	c.AssertAdmitted(t, "192.0.2.1", 4, 2)
}
