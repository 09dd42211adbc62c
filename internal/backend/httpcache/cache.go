// Package httpcache is a shared HTTP cache (RFC 9111) that does no I/O of its own.
//
// A request runs one Transaction: Begin decides whether it may use the cache,
// Lookup finds an entry or waits for a concurrent fetch, and after a miss
// AcceptHeader and Store add the upstream's response.
package httpcache

import (
	"sync/atomic"
	"time"

	"gateway/internal/config"
	"gateway/internal/storage/purgelog"
	"gateway/localcache"
)

const (
	// entryShare is the part of cache.size that entries may use. The rest covers
	// the admission counters, the purge table and garbage that awaits collection.
	entryShare = 0.8
	// typicalEntrySize sizes the admission counters and the purge table.
	typicalEntrySize             = 4 << 10
	minEntryCount, maxEntryCount = 1 << 10, 1 << 24
	// recordOverhead is the memory that a record and its expiry timer use in ristretto, in bytes.
	recordOverhead = 128
	// maxBackgroundRefreshes bounds the upstream requests that no client waits for.
	maxBackgroundRefreshes = 32
)

// Cache holds the responses of all routes. It lasts across reloads, and is safe for concurrent use.
// The zero value stores nothing until Configure is called.
type Cache struct {
	storage atomic.Pointer[storage]
	purges  purgeIndex
	flights flightTable
	// replicator is nil without a shared store.
	replicator atomic.Pointer[purgelog.Replicator]
	// forwardPurge is nil until StartForwarding.
	forwardPurge atomic.Pointer[func(Purge)]

	bufferedBytes       atomic.Int64 // of the bodies that are being received
	backgroundRefreshes atomic.Int64
	bytesSinceTuning    atomic.Int64

	resultCounts   [resultCount]atomic.Uint64
	reasonCounts   [reasonCount]atomic.Uint64
	coalescedCount atomic.Uint64
	purgeCount     atomic.Uint64
}

type storage struct {
	records         *localcache.Cache[record]
	recentKeys      doorkeeper
	size, maxObject int64
	capacity        int64 // the part of size that records may use
}

// Configure applies settings. A new size discards the entries. Calls must not be concurrent.
func (c *Cache) Configure(settings config.Cache) {
	next := &storage{size: settings.Size, maxObject: settings.MaxObject, capacity: int64(float64(settings.Size) * entryShare)}
	entryCount := int(min(max(settings.Size/typicalEntrySize, minEntryCount), maxEntryCount))
	c.purges.allocateTable(entryCount)
	previous := c.storage.Load()
	if previous != nil && previous.size == next.size {
		next.records, next.recentKeys = previous.records, previous.recentKeys
	} else {
		next.records, next.recentKeys = localcache.NewCache[record](next.capacity, entryCount), make(doorkeeper, 4*entryCount)
	}
	c.storage.Store(next)
	if previous != nil && previous.records != next.records {
		previous.records.Close()
	}
}

// Close discards the entries and stops ristretto's goroutines. Configure makes the cache usable again.
func (c *Cache) Close() {
	if previous := c.storage.Swap(nil); previous != nil {
		previous.records.Close()
		tuneGarbageCollector(0)
	}
}

// IsEnabled reports whether the cache is configured.
func (c *Cache) IsEnabled() bool { return c.storage.Load() != nil }

// TryStartRefresh reserves one of the background refreshes. If it succeeds, call FinishRefresh afterwards.
func (c *Cache) TryStartRefresh() bool {
	if c.backgroundRefreshes.Add(1) > maxBackgroundRefreshes {
		c.FinishRefresh()
		return false
	}
	return true
}

// FinishRefresh releases the reservation of TryStartRefresh.
func (c *Cache) FinishRefresh() { c.backgroundRefreshes.Add(-1) }

// setRecord stores value, unless ristretto's admission policy prefers the records that it has.
func (c *Cache) setRecord(s *storage, key []byte, value record, cost int64, retention time.Duration) {
	s.records.Set(key, value, cost+recordOverhead, retention)
	if c.bytesSinceTuning.Add(cost+recordOverhead) > s.size/32 {
		c.bytesSinceTuning.Store(0)
		c.TuneGarbageCollector()
	}
}

// TuneGarbageCollector adapts the process's GC target to the memory that entries use. Call it periodically.
func (c *Cache) TuneGarbageCollector() {
	if s := c.storage.Load(); s != nil {
		tuneGarbageCollector(s.records.UsedBytes())
	}
}

// Stats are the cache's counters since the process started.
type Stats struct {
	Hits, Stale, Misses, Bypasses uint64
	// Coalesced counts the hits that waited for another request's fetch.
	Coalesced uint64
	Purges    uint64
	// BypassReasons divides Bypasses by Reason name, and UncacheableReasons the misses that were not stored.
	BypassReasons, UncacheableReasons map[string]uint64
	// UsedBytes includes purged entries that have not been requested or evicted since.
	UsedBytes, CapacityBytes int64
}

// GetStats returns the current counters. The maps have an element for every reason.
func (c *Cache) GetStats() Stats {
	stats := Stats{
		Hits: c.resultCounts[ResultHit].Load(), Stale: c.resultCounts[ResultStale].Load(),
		Misses: c.resultCounts[ResultMiss].Load(), Bypasses: c.resultCounts[ResultBypass].Load(),
		Coalesced: c.coalescedCount.Load(), Purges: c.purgeCount.Load(),
		BypassReasons: map[string]uint64{}, UncacheableReasons: map[string]uint64{},
	}
	for reason := ReasonMethod; reason < reasonCount; reason++ {
		counts := stats.BypassReasons
		if reason > ReasonRange {
			counts = stats.UncacheableReasons
		}
		counts[reason.String()] = c.reasonCounts[reason].Load()
	}
	if s := c.storage.Load(); s != nil {
		stats.UsedBytes, stats.CapacityBytes = s.records.UsedBytes(), s.capacity
	}
	return stats
}
