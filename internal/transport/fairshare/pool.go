// Package fairshare bounds a resource that all clients share. One client may use all of it.
// When it is exhausted, the heaviest client of the heaviest network is evicted first.
package fairshare

import (
	"log/slog"
	"sync"
	"time"

	"gateway/internal/logutil"
)

const (
	// An eviction frees 1/batchDivisor of the capacity more than is needed. That amortizes its
	// scan of all claims, so that no per-client state has to be maintained between evictions.
	batchDivisor = 16

	releasePollInterval = time.Millisecond
	warningInterval     = 10 * time.Second
)

// Pool is one bounded resource. It is safe for concurrent use.
type Pool struct {
	log *slog.Logger

	mu     sync.Mutex
	stats  Stats
	newest *Claim // the head of the list of open claims
	// evictedAmount is the part of stats.Used that evicted claims have not released yet.
	evictedAmount int64
}

// Stats describes a Pool.
type Stats struct {
	Name           string
	Used, Capacity int64
	// EvictedCount counts the claims that were evicted or refused.
	EvictedCount uint64
	// ReachedAt is the time of the last eviction or refusal, or zero if there was none.
	ReachedAt time.Time
	// HeaviestClient is the address or network that used the most at ReachedAt.
	HeaviestClient string
}

// NewPool returns a pool that logs a throttled warning when capacity is reached.
func NewPool(name string, capacity int64, log *slog.Logger) *Pool {
	return &Pool{stats: Stats{Name: name, Capacity: capacity}, log: logutil.NewThrottledLogger(log, warningInterval, 1)}
}

// SetCapacity changes the capacity. It evicts nothing until a claim grows.
func (p *Pool) SetCapacity(capacity int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stats.Capacity = capacity
}

// GetStats returns the current usage and the eviction history.
func (p *Pool) GetStats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats
}

// Reclaim evicts claims until their total is below target.
func (p *Pool) Reclaim(target int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.evictClaims(target)
}

// WaitForCapacity waits until evicted claims have released enough for the usage
// to be within the capacity. It returns false if that takes longer than timeout.
func (p *Pool) WaitForCapacity(timeout time.Duration) bool {
	for waited := time.Duration(0); ; waited += releasePollInterval {
		if stats := p.GetStats(); stats.Used <= stats.Capacity {
			return true
		} else if waited >= timeout {
			return false
		}
		time.Sleep(releasePollInterval)
	}
}

// RecordRefusal reports that the caller refused client under a limit of its own on this resource.
func (p *Pool) RecordRefusal(client Client) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.recordEvictions(1, client.String())
}

func (p *Pool) getLiveAmount() int64 { return p.stats.Used - p.evictedAmount }

func (p *Pool) evictClaims(target int64) {
	if p.getLiveAmount() <= target {
		return
	}
	candidates, heaviestClient := rankClaims(p.newest, time.Now())
	evictedCount := 0
	for ; evictedCount < len(candidates) && p.getLiveAmount() > target-target/batchDivisor; evictedCount++ {
		claim := candidates[evictedCount].claim
		claim.isEvicted = true
		p.evictedAmount += claim.amount
		claim.owner.Evict()
	}
	p.recordEvictions(evictedCount, heaviestClient)
}

func (p *Pool) recordEvictions(count int, heaviestClient string) {
	p.stats.EvictedCount += uint64(count)
	p.stats.ReachedAt, p.stats.HeaviestClient = time.Now(), heaviestClient
	// A blocked log must not block the pool. The throttle bounds the number of blocked goroutines.
	go p.log.Warn("a resource bound is reached; evicting the heaviest client",
		"bound", p.stats.Name, "capacity", p.stats.Capacity, "client", heaviestClient, "evicted", count)
}
