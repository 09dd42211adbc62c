package localcache

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/dgraph-io/ristretto/v2"
)

// entryOverhead is about what an entry takes beside its key and value, in bytes.
const entryOverhead = 160

// Cache holds evictable values, within a bound in bytes. When it is full it keeps the
// most frequently read keys, and may reject a new one. It is safe for concurrent use.
type Cache[V any] struct {
	seed maphash.Seed

	// ristretto panics if it is closed while in use, so every use holds a read lock.
	closeMu sync.RWMutex
	entries *ristretto.Cache[uint64, entry[V]]
}

// An entry carries its key because ristretto keeps only hashes, and a
// collision must be a miss rather than another key's value.
type entry[V any] struct {
	key   string
	value V
}

// NewCache returns a cache of at most maxBytes, tuned for about the given
// number of entries. Close it to stop its goroutines.
func NewCache[V any](maxBytes int64, entries int) *Cache[V] {
	inner, err := ristretto.NewCache(&ristretto.Config[uint64, entry[V]]{
		MaxCost:            max(maxBytes, 1),
		NumCounters:        10 * int64(max(entries, 1)),
		BufferItems:        64,
		IgnoreInternalCost: true,
		KeyToHash:          func(hash uint64) (uint64, uint64) { return hash, 0 },
	})
	if err != nil {
		panic(err) // only sizes below 1 are rejected
	}
	return &Cache[V]{seed: maphash.MakeSeed(), entries: inner}
}

// Get returns the value stored under key. It does not allocate.
func (c *Cache[V]) Get(key []byte) (V, bool) {
	c.closeMu.RLock()
	found, ok := c.entries.Get(maphash.Bytes(c.seed, key))
	c.closeMu.RUnlock()
	if !ok || found.key != string(key) {
		var zero V
		return zero, false
	}
	return found.value, true
}

// Set stores a value that takes size bytes under a copy of key. A ttl of zero
// keeps it until it is evicted; a negative one stores nothing.
//
// Set waits for ristretto's writer, a few microseconds, so that the next Get
// sees the value and no queue of values builds up outside the bound.
func (c *Cache[V]) Set(key []byte, value V, size int64, ttl time.Duration) {
	c.closeMu.RLock()
	defer c.closeMu.RUnlock()
	cost := size + int64(len(key)) + entryOverhead
	if c.entries.SetWithTTL(maphash.Bytes(c.seed, key), entry[V]{string(key), value}, cost, ttl) {
		c.entries.Wait()
	}
}

// Delete removes key immediately.
func (c *Cache[V]) Delete(key []byte) {
	c.closeMu.RLock()
	defer c.closeMu.RUnlock()
	c.entries.Del(maphash.Bytes(c.seed, key))
}

// Close empties the cache permanently: afterwards Get misses and Set does nothing.
func (c *Cache[V]) Close() {
	c.closeMu.Lock()
	defer c.closeMu.Unlock()
	c.entries.Close()
}

// UsedBytes returns the total cost of the stored entries, or 0 after Close.
func (c *Cache[V]) UsedBytes() int64 {
	c.closeMu.RLock()
	defer c.closeMu.RUnlock()
	return c.entries.MaxCost() - c.entries.RemainingCost()
}
