package policy

import (
	"hash/maphash"
	"sync"
	"time"

	"gateway/limit"
)

// slotRetryAfter is the Retry-After of a concurrent limit, which cannot know when a request will end.
const slotRetryAfter = time.Second

// concurrencyTable counts the requests in flight under concurrent limits. An entry exists
// only while its count is positive, so the number of connections bounds the table.
type concurrencyTable struct {
	seed   maphash.Seed
	shards [32]slotShard
}

type slotShard struct {
	mu       sync.Mutex
	inFlight map[slotKey]int64
	_        [48]byte // pads the shard to a cache line
}

// slotKey uses the limit's name, so that a count survives reloads.
type slotKey struct {
	limit, tier string
	client      limit.Client
}

func newConcurrencyTable() *concurrencyTable {
	t := &concurrencyTable{seed: maphash.MakeSeed()}
	for i := range t.shards {
		t.shards[i].inFlight = make(map[slotKey]int64)
	}
	return t
}

func (t *concurrencyTable) findShard(c *Charge) (*slotShard, slotKey) {
	shard := &t.shards[maphash.Bytes(t.seed, c.Client[:])%uint64(len(t.shards))]
	return shard, slotKey{c.Limit.Name, c.Quota.Tier, c.Client}
}

// acquireSlot decides c, and reports whether a slot was free.
func (t *concurrencyTable) acquireSlot(c *Charge) bool {
	shard, key := t.findShard(c)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	inFlightCount := shard.inFlight[key] + 1
	if inFlightCount > c.Quota.Count {
		c.state, c.Decision = chargeRefused, limit.Decision{Reset: slotRetryAfter, RetryAfter: slotRetryAfter}
		return false
	}
	shard.inFlight[key] = inFlightCount
	c.state, c.Decision = chargeHeld, limit.Decision{Allowed: true, Remaining: c.Quota.Count - inFlightCount, Reset: slotRetryAfter}
	return true
}

func (t *concurrencyTable) releaseSlot(c *Charge) {
	shard, key := t.findShard(c)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if shard.inFlight[key]--; shard.inFlight[key] == 0 {
		delete(shard.inFlight, key)
	}
}
