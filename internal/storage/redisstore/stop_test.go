package redisstore

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"gateway/internal/testutil/limittest"
	"gateway/internal/testutil/testenv"
	"gateway/limit"
	"gateway/limit/store"
)

var stopKeys = flag.Int("keys", 5000, "counters that a stopping gateway reports")

func TestStopReportsEveryCounterAndCopiesNone(t *testing.T) {
	cfg := newConfig(testenv.StartRedis(t))
	var cluster limittest.Cluster
	for range 2 {
		rule := &limit.Rule{Name: "login", Algorithm: limit.SlidingLog, Count: 5, Period: 15 * time.Minute, SyncAt: 0.8}
		cluster = append(cluster, limittest.NewGateway(t, limit.Options{Store: openStore(t, cfg)}, rule))
	}
	cluster.WaitUntilConverged(t)
	for n := range *stopKeys {
		cluster[:1].AssertAdmitted(t, fmt.Sprint(n), 2, 2)
	}
	stoppedAt := time.Now()
	cluster[0].Close()
	t.Logf("%d counters were reported in %v", *stopKeys, time.Since(stoppedAt))

	peer, storedCount := cluster[1:], 0
	peer.WaitUntilConverged(t)
	err := openStore(t, cfg).ScanKeys(t.Context(), func(page []store.Key) error {
		storedCount += len(page)
		return nil
	})
	if peerCount := peer[0].Stats().Keys; err != nil || storedCount != *stopKeys || peerCount > 0 {
		t.Errorf("Redis has %d of %d counters (%v), and the peer %d", storedCount, *stopKeys, err, peerCount)
	}
	for n := 0; n < *stopKeys; n += *stopKeys/100 + 1 {
		peer.AssertAdmitted(t, fmt.Sprint(n), 5, 3)
	}
}
