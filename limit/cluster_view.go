package limit

import (
	"math"
	"time"

	"gateway/limit/store"
)

// clusterView is an immutable snapshot of the cluster state that the request
// path reads without a lock. membership publishes it.
type clusterView struct {
	members   []store.NodeID
	storeDown bool
	// failedShards holds the shards whose keys OnFailure decides, and when each failed.
	failedShards        map[string]time.Time
	membershipShardDown bool
	// expectedNodeCount is the number of gateways before the store dropped this node from
	// its list, and so perhaps lost their usage. It is zero once they have resent it.
	expectedNodeCount int
	// reconciledEpoch is the latest rule epoch for which this node knows every key
	// in synchronous mode, and has been acknowledged by all other members. Rules
	// of a later epoch have no local or leased quota.
	reconciledEpoch uint32
}

// countNodes returns the divisor of the local quota. It fits in counter.nodeCount.
func (v *clusterView) countNodes() int { return min(max(len(v.members), 1), math.MaxUint8) }
