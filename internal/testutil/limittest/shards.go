package limittest

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"gateway/limit"
	"gateway/limit/store"
)

// ruleHashRecorder records the hash of the rule that a Limiter syncs, which Limiter does not export.
type ruleHashRecorder struct {
	limit.Store
	store.ShardedStore
	ruleHash *atomic.Uint64
}

func (r ruleHashRecorder) SyncCounters(ctx context.Context, requests []store.SyncRequest) error {
	r.ruleHash.Store(requests[0].Key.Rule)
	return r.Store.SyncCounters(ctx, requests)
}

// AssertShardFailureIsIsolated starts three gateways and fails the shard at address. Keys on that shard
// must get the limit divided by three, and all others the exact limit. endFault must restore the shard.
func (open StoreFactory) AssertShardFailureIsIsolated(t *testing.T, address string, beginFault, endFault func()) {
	t.Helper()
	recorder := ruleHashRecorder{ruleHash: new(atomic.Uint64)}
	cluster := StoreFactory(func() limit.Store {
		recorder.Store = open()
		recorder.ShardedStore, _ = recorder.Store.(store.ShardedStore)
		return recorder
	}).StartCluster(t, time.Second, NewRuleFactory(limit.FixedWindow))
	cluster.AssertAdmitted(t, "before", 120, 100)
	var affectedClients, otherClients []string
	for i := 0; len(affectedClients) < 3 || len(otherClients) < 6; i++ {
		client := fmt.Sprint("client ", i)
		if recorder.FindShard(store.Key{Rule: recorder.ruleHash.Load(), Client: limit.ParseClient(client)}) == address {
			affectedClients = append(affectedClients, client)
		} else {
			otherClients = append(otherClients, client)
		}
	}

	beginFault()
	for i := range 3 {
		cluster[:1].AssertAdmitted(t, affectedClients[i], 120, 34)
		cluster[:1].AssertAdmitted(t, otherClients[i], 120, 100)
		cluster.AssertAdmitted(t, otherClients[3+i], 120, 100)
	}
	if state := cluster[0].Stats().Store; state != limit.StoreDegraded {
		t.Errorf("the store is %s, expected degraded", state)
	}

	endFault()
	cluster.WaitUntilConverged(t)
	// A request that timed out may also have been counted by the store.
	for _, client := range affectedClients[1:3] {
		cluster.AssertAdmitted(t, client, 120, 66)
	}
	AssertExactLimit(t, cluster, "afterwards ")
	for _, g := range cluster {
		if count := g.CountLogMatches(`msg="the shared store is down`); count > 0 {
			t.Errorf("the whole store was marked down %d times", count)
		}
	}
}
