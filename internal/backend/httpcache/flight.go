package httpcache

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

// flight is an upstream fetch that other requests for the same key wait for.
type flight struct {
	key        string
	shard      *flightShard
	priority   int // see Fetcher
	done       chan struct{}
	hasWaiters atomic.Bool

	// These are set before done is closed. With neither, the fetch got no response.
	entry         *entry // handed over directly, because ristretto may refuse to store it
	isUncacheable bool
}

// flightTable holds at most one flight per key. Each belongs to a request in progress, which bounds their number.
type flightTable [64]flightShard

type flightShard struct {
	mutex   sync.Mutex
	flights map[string]*flight
	// finishCount lets a request detect that a flight finished between its lookup and its join.
	finishCount atomic.Uint64
}

func (t *flightTable) getShard(primaryKey []byte) *flightShard {
	return &t[maphash.Bytes(hashSeed, primaryKey)%uint64(len(t))]
}

// findFlight returns the flight for key, or nil.
func (s *flightShard) findFlight(key []byte) *flight {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.flights[string(key)]
}

// joinFlight returns the flight for key. If there is none, or one of a lower priority, it starts one, which the caller must
// end with wakeWaiters. It returns nil if a flight finished since finishCount was read, in which case the lookup must be repeated.
func (s *flightShard) joinFlight(key []byte, finishCount uint64, priority int) (f *flight, isLeader bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if f = s.flights[string(key)]; f != nil && f.priority >= priority {
		return f, false
	}
	if s.finishCount.Load() != finishCount {
		return nil, false
	}
	if s.flights == nil {
		s.flights = map[string]*flight{}
	}
	f = &flight{key: string(key), shard: s, priority: priority, done: make(chan struct{})}
	s.flights[f.key] = f
	return f, true
}

// wakeWaiters ends the flight, and removes it from its shard.
func (f *flight) wakeWaiters() {
	f.shard.mutex.Lock()
	if f.shard.flights[f.key] == f { // one of a higher priority may have replaced it
		delete(f.shard.flights, f.key)
	}
	f.shard.finishCount.Add(1)
	f.shard.mutex.Unlock()
	close(f.done)
}
