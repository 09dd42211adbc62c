package limit_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/testutil/limittest"
	"gateway/limit"
)

// simCluster is a cluster on a simulated store, for tests that count calls or measure time.
type simCluster struct {
	limittest.Cluster
	store *simStore
}

func withCluster(t *testing.T, rule func() *limit.Rule, matches func(*testing.T, simCluster)) {
	synctest.Test(t, func(t *testing.T) {
		s := newSimStore(1, time.Millisecond)
		matches(t, simCluster{limittest.StoreFactory(func() limit.Store { return s.openConn() }).StartCluster(t, timeout, rule), s})
	})
}

func (cluster simCluster) setFault(fault connFault) {
	for _, conn := range cluster.store.conns {
		conn.setFault(fault)
	}
}

// countCallsDuring returns the number of store calls during action and the following timeout.
func (cluster simCluster) countCallsDuring(action func()) uint64 {
	time.Sleep(timeout)
	before := cluster.CountStoreCalls()
	action()
	time.Sleep(timeout)
	return cluster.CountStoreCalls() - before
}

func (cluster simCluster) reloadRule(i int, rule *limit.Rule) {
	cluster.Cluster[i].SetRules(time.Now(), []*limit.Rule{rule})
	cluster.Cluster[i].Rule = rule
}

func newOnFailureRuleFactory(algorithm limit.Algorithm, onFailure limit.OnFailure) func() *limit.Rule {
	return func() *limit.Rule {
		rule := limittest.NewRuleFactory(algorithm)()
		rule.OnFailure = onFailure
		return rule
	}
}

func TestSharedCounterTimelines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { limittest.RunTimelines(t, newSimStore(1, 0).openConn()) })
}

func TestLocalModeAndRefusalsMakeNoStoreCalls(t *testing.T) {
	for _, algorithm := range limittest.NonDelayingAlgorithms {
		rule := func() *limit.Rule {
			return &limit.Rule{Algorithm: algorithm, Count: 100, Period: 5 * time.Minute, SyncAt: 0.8}
		}
		withCluster(t, rule, func(t *testing.T, cluster simCluster) {
			for range 2 {
				localModeCalls := cluster.countCallsDuring(func() {
					cluster.Cluster[0].RefundCharge(time.Now(), cluster.Cluster[0].SendRequest("client"))
					cluster.reloadRule(1, rule())
					cluster.AssertAdmitted(t, "client", 78, 78)
				})
				cluster.AssertAdmitted(t, "client", 25, 22)
				if refusalCalls := cluster.countCallsDuring(func() { cluster.AssertAdmitted(t, "client", 300, 0) }); localModeCalls > 0 || refusalCalls > 0 {
					t.Errorf("%s: %d calls in local mode and %d while refusing", algorithm, localModeCalls, refusalCalls)
				}
				time.Sleep(15 * time.Minute)
			}
		})
	}
}

func TestRevocationCostsNodeCountPlusTwoCalls(t *testing.T) {
	withCluster(t, limittest.NewRuleFactory(limit.FixedWindow), func(t *testing.T, cluster simCluster) {
		if calls := cluster.countCallsDuring(func() { cluster.Cluster[:1].AssertAdmitted(t, "client", 27, 27) }); calls > 3+2 {
			t.Errorf("%d calls", calls)
		}
	})
}

func TestWaitersShareACall(t *testing.T) {
	withCluster(t, func() *limit.Rule { return &limit.Rule{Count: 100, Period: time.Hour} }, func(t *testing.T, cluster simCluster) {
		calls := cluster.countCallsDuring(func() {
			var senders sync.WaitGroup
			for range 64 {
				senders.Go(func() { cluster.Cluster[0].SendRequest("client") })
			}
			senders.Wait()
		})
		if calls > 2 {
			t.Errorf("%d calls for 64 requests at once", calls)
		}
	})
}

func TestOnFailure(t *testing.T) {
	for onFailure, expected := range map[limit.OnFailure]struct{ during, after int }{
		limit.Split: {24, 66}, limit.Whole: {90, 0}, limit.Allow: {200, 0}, limit.Deny: {0, 90},
	} {
		for _, algorithm := range limittest.NonDelayingAlgorithms {
			withCluster(t, newOnFailureRuleFactory(algorithm, onFailure), func(t *testing.T, cluster simCluster) {
				cluster.Cluster[:1].AssertAdmitted(t, "client", 10, 10)
				cluster.setFault(faultRefuse)
				time.Sleep(5 * time.Second)
				cluster.Cluster[:1].AssertAdmitted(t, "client", 200, expected.during)
				cluster.setFault(noFault)
				cluster.WaitUntilConverged(t)
				cluster.AssertAdmitted(t, "client", 200, expected.after)
			})
		}
	}
}

func TestOnlyFirstRequestWaitsForTimeout(t *testing.T) {
	withCluster(t, newOnFailureRuleFactory(limit.SlidingLog, limit.Split), func(t *testing.T, cluster simCluster) {
		cluster.setFault(faultHang)
		sentAt := time.Now()
		cluster.Cluster[:1].AssertAdmitted(t, "client", 100, 34)
		if waited := time.Since(sentAt); waited != timeout {
			t.Errorf("100 requests waited %v in all", waited)
		}
	})
}

// The gateway's clock jumps during the wait, as it does when the process is paused.
func TestProcessPauseIsNotAStoreFailure(t *testing.T) {
	for _, c := range []struct {
		pause, replyDelay, expectedWait time.Duration
		expectedFailures                uint64
	}{
		{0, timeout * 6 / 5, timeout, 1},
		{timeout / 2, timeout * 6 / 5, timeout * 6 / 5, 0},
		{timeout / 2, time.Minute, timeout * 3 / 2, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			var paused atomic.Int64
			g := limittest.NewGateway(t, limit.Options{
				Store: slowConn{newSimStore(1, 0).openConn(), c.replyDelay}, Timeout: timeout,
				Now: func() time.Time { return time.Now().Add(time.Duration(paused.Load())) },
			}, &limit.Rule{Count: 100, Period: time.Hour})
			time.AfterFunc(timeout/5, func() { paused.Store(int64(c.pause)) })
			sentAt := time.Now()
			g.SendRequest("client")
			if waited, failures := time.Since(sentAt).Round(time.Millisecond), g.Stats().StoreFailures; waited != c.expectedWait || failures != c.expectedFailures {
				t.Errorf("%+v: waited %v, with %d failures", c, waited, failures)
			}
		})
	}
}

func TestSingleTimeoutRecoversImmediately(t *testing.T) {
	withCluster(t, func() *limit.Rule { return &limit.Rule{Count: 100, Period: time.Hour} }, func(t *testing.T, cluster simCluster) {
		time.Sleep(timeout) // for the heartbeats of joining to end
		cluster.setFault(faultHang)
		time.AfterFunc(timeout/2, func() { cluster.setFault(noFault) })
		cluster.Cluster[0].SendRequest("client")
		time.Sleep(timeout / 5)
		if stats := cluster.Cluster[0].Stats(); stats.StoreFailures != 1 || stats.Store == limit.StoreDown {
			t.Errorf("%+v", stats)
		}
	})
}

func TestReportWhoseReplyWasLostCountsOnce(t *testing.T) {
	withCluster(t, newOnFailureRuleFactory(limit.FixedWindow, limit.Split), func(t *testing.T, cluster simCluster) {
		cluster.Cluster[:1].AssertAdmitted(t, "client", 26, 26)
		cluster.store.conns[0].setFault(faultDropReplies)
		cluster.Cluster[:1].AssertAdmitted(t, "client", 4, 4)
		time.Sleep(10 * time.Second)
		cluster.setFault(noFault)
		cluster.WaitUntilConverged(t)
		cluster.AssertAdmitted(t, "client", 100, 70)
	})
}

func TestSeveralSharedLimits(t *testing.T) {
	withCluster(t, limittest.NewRuleFactory(limit.FixedWindow), func(t *testing.T, cluster simCluster) {
		admitted := 0
		for _, g := range cluster.Cluster {
			route := &limit.Rule{Name: "route", Algorithm: limit.SlidingLog, Count: 40, Period: time.Hour}
			g.SetRules(time.Now(), []*limit.Rule{g.Rule, route})
			count, _ := sendRequests(g.Limiter, time.Now(), alice, 50, g.Rule, route)
			admitted += count
		}
		if admitted != 40 {
			t.Errorf("%d admitted by the route's limit of 40", admitted)
		}
		cluster.AssertAdmitted(t, alice.String(), 100, 60)
	})
}

func TestQuotaIsRebalancedForJoiningNode(t *testing.T) {
	for _, algorithm := range limittest.NonDelayingAlgorithms {
		withCluster(t, limittest.NewRuleFactory(algorithm), func(t *testing.T, cluster simCluster) {
			cluster.Cluster[1].Close()
			cluster.Cluster[2].Close()
			cluster.Cluster[:1].WaitUntilConverged(t)
			if calls := cluster.countCallsDuring(func() { cluster.Cluster[:1].AssertAdmitted(t, "client", 80, 80) }); calls > 0 {
				t.Errorf("%d calls within a single node's local quota", calls)
			}
			cluster.Cluster[1] = limittest.NewGateway(t, limit.Options{Store: cluster.store.openConn(), Timeout: timeout}, limittest.NewRuleFactory(algorithm)())
			cluster.Cluster[1:2].AssertAdmitted(t, "client", 50, 20)
		})
	}
}

func TestChangedCountKeepsUsage(t *testing.T) {
	for _, count := range []int{30, 200} {
		for _, algorithm := range limittest.NonDelayingAlgorithms {
			withCluster(t, limittest.NewRuleFactory(algorithm), func(t *testing.T, cluster simCluster) {
				cluster.AssertAdmitted(t, "low usage", 18, 18)
				cluster.AssertAdmitted(t, "refused", 120, 100)
				for i := range cluster.Cluster {
					changed := limittest.NewRuleFactory(algorithm)()
					changed.Count = int64(count)
					cluster.reloadRule(i, changed)
				}
				cluster.AssertAdmitted(t, "low usage", 300, count-18)
				cluster.AssertAdmitted(t, "refused", 300, max(count-100, 0))
			})
		}
	}
}

func TestNodeWithoutRuleDoesNotDelayRevocation(t *testing.T) {
	withCluster(t, limittest.NewRuleFactory(limit.FixedWindow), func(t *testing.T, cluster simCluster) {
		added := func() *limit.Rule {
			return &limit.Rule{Name: "added", Algorithm: limit.SlidingLog, Count: 100, Period: time.Hour, SyncAt: 0.8}
		}
		cluster.reloadRule(0, added())
		cluster.WaitUntilConverged(t)
		sentAt := time.Now()
		cluster.Cluster[:1].AssertAdmitted(t, "client", 90, 90)
		if each := time.Since(sentAt) / 64; each > timeout/4 {
			t.Errorf("each call took %v", each)
		}
		cluster.reloadRule(1, added())
		cluster.Cluster[1:2].AssertAdmitted(t, "client", 90, 10)
	})
}

func TestAddedUsageIsShared(t *testing.T) {
	withCluster(t, limittest.NewRuleFactory(limit.TokenBucket), func(t *testing.T, cluster simCluster) {
		g := cluster.Cluster[0]
		if calls := cluster.countCallsDuring(func() { g.AddUsage(time.Now(), g.SendRequest("client"), 19) }); calls > 0 {
			t.Errorf("%d calls within the local quota", calls)
		}
		cluster.countCallsDuring(func() { g.AddUsage(time.Now(), g.SendRequest("client"), 69) })
		cluster.Cluster[1:].AssertAdmitted(t, "client", 50, 10)
	})
}

func TestSharedRetryAfterIsAccurate(t *testing.T) {
	for _, algorithm := range algorithms {
		rule := func() *limit.Rule {
			rule := newPerMinuteRule("", algorithm, 20)
			rule.SyncAt = 0.8
			return rule
		}
		withCluster(t, rule, func(t *testing.T, cluster simCluster) {
			for i := range 12 {
				cluster.SendRequests("client", 30)
				g := cluster.Cluster[i%3]
				time.Sleep(g.SendRequest("client").Decision.RetryAfter)
				if d := g.SendRequest("client").Decision; !d.Allowed {
					t.Errorf("%s: %+v after waiting", algorithm, d)
				}
			}
		})
	}
}
