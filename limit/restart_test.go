package limit_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/storage/statefile"
	"gateway/internal/testutil/limittest"
	"gateway/limit"
)

// startWithState starts a gateway that loads and saves its state in dir.
func startWithState(t *testing.T, options limit.Options, rule *limit.Rule, dir string) *limittest.Gateway {
	t.Helper()
	g := limittest.NewRestoredGateway(t, options, rule, func(g *limittest.Gateway) {
		if err := statefile.Load(dir, g.Limiter, g.Now(), slog.New(slog.DiscardHandler)); err != nil {
			t.Fatal(err)
		}
	})
	saver := statefile.StartSaver(dir, g.Limiter, g.Now, slog.New(slog.DiscardHandler))
	t.Cleanup(func() {
		if err := saver.Suspend(); err != nil {
			t.Error(err)
		}
	})
	return g
}

// copyDirectory returns a directory with what a kill would leave in dir now.
func copyDirectory(t *testing.T, dir string) string {
	t.Helper()
	synctest.Wait()
	copied := t.TempDir()
	if err := os.CopyFS(copied, os.DirFS(dir)); err != nil {
		t.Fatal(err)
	}
	return copied
}

// persistentCluster is a cluster with a limit of 5, whose gateways have state directories.
type persistentCluster struct {
	limittest.Cluster
	t         *testing.T
	algorithm limit.Algorithm
	store     *simStore
	conns     []*simConn
	dirs      []string
}

func (c *persistentCluster) newRule() *limit.Rule {
	return &limit.Rule{Name: "login", Algorithm: c.algorithm, Count: 5, Period: limittest.LongPeriod, SyncAt: 0.8, Ban: &limit.BanRule{For: time.Hour, After: 100}}
}

func withPersistentCluster(t *testing.T, size int, test func(*testing.T, *persistentCluster)) {
	for _, algorithm := range limittest.NonDelayingAlgorithms {
		t.Run(fmt.Sprintf("%d gateways, %s", size, algorithm), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := &persistentCluster{t: t, algorithm: algorithm, store: newSimStore(1, time.Millisecond)}
				for i := range size {
					c.conns, c.dirs = append(c.conns, c.store.openConn()), append(c.dirs, t.TempDir())
					c.Cluster = append(c.Cluster, startWithState(t, limit.Options{Store: c.conns[i], Timeout: timeout}, c.newRule(), c.dirs[i]))
				}
				c.WaitUntilConverged(t)
				test(t, c)
			})
		})
	}
}

// killAndRestart replaces gateway i. The new connection has the fault of the old one.
func (c *persistentCluster) killAndRestart(i int) {
	conn := c.store.openConn()
	conn.setFault(c.conns[i].fault)
	c.conns[i].setFault(faultRefuse)
	c.conns[i], c.dirs[i] = conn, copyDirectory(c.t, c.dirs[i])
	c.Cluster[i] = startWithState(c.t, limit.Options{Store: conn, Timeout: timeout}, c.newRule(), c.dirs[i])
}

// setFault changes every connection, and waits until the gateways have noticed.
func (c *persistentCluster) setFault(fault connFault) {
	for _, conn := range c.conns {
		conn.setFault(fault)
	}
	time.Sleep(2 * time.Second)
}

func TestKilledGatewayKeepsUsage(t *testing.T) {
	for size := 1; size <= 3; size++ {
		withPersistentCluster(t, size, func(t *testing.T, c *persistentCluster) {
			for i := range 4 {
				c.Cluster[:1].AssertAdmitted(t, "client", 1, 1)
				time.Sleep(time.Second)
				c.killAndRestart(0)
				c.killAndRestart(i % size)
			}
			c.AssertAdmitted(t, "client", 10, 1)
		})
	}
}

func TestUsageReportedAfterTheLastSaveCountsOnce(t *testing.T) {
	withPersistentCluster(t, 2, func(t *testing.T, c *persistentCluster) {
		c.Cluster[:1].AssertAdmitted(t, "client", 2, 2)
		time.Sleep(time.Second)
		outdated := copyDirectory(t, c.dirs[0])
		c.Cluster[1:].AssertAdmitted(t, "client", 2, 2)
		last := c.Cluster[1].SendRequest("client") // its revocation makes gateway 0 report
		c.Cluster[1].RefundCharge(time.Now(), last)
		c.dirs[0] = outdated
		c.killAndRestart(0)
		c.WaitUntilConverged(t)
		c.AssertAdmitted(t, "client", 5, 1)
	})
}

func TestEmptiedStoreIsRestored(t *testing.T) {
	for _, restartsGateways := range []bool{false, true} {
		withPersistentCluster(t, 3, func(t *testing.T, c *persistentCluster) {
			for n := range 300 {
				c.AssertAdmitted(t, fmt.Sprint(n), 4, 4)
			}
			for range 2 {
				c.setFault(faultRefuse)
				c.store.deleteData(false)
				for i := range c.Cluster {
					if restartsGateways {
						c.killAndRestart(i)
					}
				}
				c.setFault(noFault)
			}
			for n := range 300 {
				c.Cluster[2:].AssertAdmitted(t, fmt.Sprint(n), 5, 1)
			}
		})
	}
}

func TestLostCountersAreDetectedWithoutAnOutage(t *testing.T) {
	withPersistentCluster(t, 2, func(t *testing.T, c *persistentCluster) {
		c.AssertAdmitted(t, "active", 5, 5)
		c.Cluster[:1].AssertAdmitted(t, "idle", 4, 4)
		c.Cluster[:1].AssertAdmitted(t, "trigger", 3, 3)
		c.store.deleteData(true)
		c.Cluster[:1].AssertAdmitted(t, "trigger", 5, 2)
		time.Sleep(2 * time.Second)
		c.Cluster[1:].AssertAdmitted(t, "idle", 5, 1)
		c.AssertAdmitted(t, "active", 5, 0)
	})
}

func TestFirstGatewayToRejoinWaitsForTheOthers(t *testing.T) {
	withPersistentCluster(t, 3, func(t *testing.T, c *persistentCluster) {
		c.setFault(faultRefuse)
		c.store.deleteData(false)
		c.conns[0].setFault(noFault)
		time.Sleep(time.Second)
		c.Cluster[:1].AssertAdmitted(t, "client", 5, 2)
		time.Sleep(4 * time.Second)
		c.Cluster[:1].AssertAdmitted(t, "client", 5, 3)
	})
}

func TestRestartDuringOutageKeepsClusterSizeAndBans(t *testing.T) {
	withPersistentCluster(t, 3, func(t *testing.T, c *persistentCluster) {
		if err := c.Cluster[0].BanClient(time.Now(), bob, time.Hour); err != nil {
			t.Fatal(err)
		}
		time.Sleep(timeout)
		c.setFault(faultRefuse)
		for _, expected := range []int{6, 0} {
			for i := range c.Cluster {
				c.killAndRestart(i)
				if ttl := c.Cluster[i].GetAddressBanTTL(time.Now(), bob); ttl.Round(time.Minute) != time.Hour {
					t.Errorf("gateway %d has the ban for %v", i, ttl)
				}
			}
			c.AssertAdmitted(t, "client", 15, expected)
			time.Sleep(time.Second)
		}
		c.setFault(noFault)
		c.AssertAdmitted(t, "client", 15, 0)
	})
}

func TestUnbanDuringOutageIsReplicatedWithItsReset(t *testing.T) {
	for _, losesData := range []bool{false, true} {
		withPersistentCluster(t, 3, func(t *testing.T, c *persistentCluster) {
			c.AssertAdmitted(t, alice.String(), 330, 5)
			c.AssertAdmitted(t, bob.String(), 9, 5)
			c.setFault(faultRefuse)
			count, err := c.Cluster[0].UnbanClient(time.Now(), alice)
			if resetErr := c.Cluster[0].ResetClient(time.Now(), bob); count != 1 || !errors.Is(err, limit.ErrReplicationPending) || !errors.Is(resetErr, limit.ErrReplicationPending) {
				t.Errorf("UnbanClient = %d, %v; ResetClient = %v", count, err, resetErr)
			}
			time.Sleep(time.Second)
			c.killAndRestart(0)
			if losesData {
				c.store.deleteData(false)
			}
			c.conns[0].setFault(noFault) // the others miss its notifications
			time.Sleep(time.Second)
			c.setFault(noFault)
			c.WaitUntilConverged(t)
			c.AssertAdmitted(t, alice.String(), 9, 5)
			c.AssertAdmitted(t, bob.String(), 9, 5)
		})
	}
}

func TestSuccessorTakesOverWhilePredecessorDrains(t *testing.T) {
	withPersistentCluster(t, 1, func(t *testing.T, c *persistentCluster) {
		old := c.Cluster[0]
		c.AssertAdmitted(t, "client", 2, 2)
		var state bytes.Buffer
		if err := statefile.Export(&state, old.Limiter, time.Now()); err != nil {
			t.Fatal(err)
		}
		c.Cluster[0] = limittest.NewRestoredGateway(t, limit.Options{Store: c.store.openConn(), Timeout: timeout}, c.newRule(), func(g *limittest.Gateway) {
			if err := statefile.Import(&state, g.Limiter, time.Now()); err != nil {
				t.Fatal(err)
			}
		})
		c.AssertAdmitted(t, "client", 2, 2)
		old.Close()
		c.WaitUntilConverged(t)
		c.store.deleteData(false)
		time.Sleep(2 * time.Second)
		c.AssertAdmitted(t, "client", 5, 1)
	})
}

func TestStopDoesNotCopyCountersToOtherGateways(t *testing.T) {
	withPersistentCluster(t, 2, func(t *testing.T, c *persistentCluster) {
		for n := range 1000 {
			c.Cluster[:1].AssertAdmitted(t, fmt.Sprint(n), 2, 2)
		}
		c.Cluster[0].Close()
		c.Cluster[0] = limittest.NewGateway(t, limit.Options{Store: c.store.openConn(), Timeout: timeout}, c.newRule())
		c.WaitUntilConverged(t)
		for i, g := range c.Cluster {
			if stats := g.Stats(); stats.Keys > 0 || stats.StoreCalls > 0 {
				t.Errorf("gateway %d has %d counters after %d syncs", i, stats.Keys, stats.StoreCalls)
			}
		}
		if c.AssertAdmitted(t, "new client", 4, 4); c.CountStoreCalls() > 0 {
			t.Error("a key in local mode was synced")
		}
		for n := range 1000 {
			c.AssertAdmitted(t, fmt.Sprint(n), 6, 3)
		}
	})
}

func TestJoiningGatewayWaitsForTheBans(t *testing.T) {
	withPersistentCluster(t, 1, func(t *testing.T, c *persistentCluster) {
		if err := c.Cluster[0].BanClient(time.Now(), bob, time.Hour); err != nil {
			t.Fatal(err)
		}
		g := limittest.NewGateway(t, limit.Options{Store: slowBanListConn{c.store.openConn()}, Timeout: timeout}, c.newRule())
		if g.GetAddressBanTTL(time.Now(), bob) == 0 {
			t.Error("Start returned before the bans were loaded")
		}
	})
}
