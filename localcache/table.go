// Package localcache is the gateway's in-memory storage: Table for counters, which
// must be exact, and Cache and Map for values that may be evicted at any time.
package localcache

import (
	"hash/maphash"
	"math/bits"
	"sync"
)

const (
	maxShards    = 64 // one bit each in a Shards
	minShardSize = 1024
	// chunkLen entries of 112 bytes, the limiter's, fill an 8 KiB allocation.
	chunkLen = 73
	// How many rows an insert samples: to find an expired one while the shard can grow,
	// and to choose a victim once it is full.
	reclaimSample = 2
	evictSample   = 8
)

// Table is a bounded hash table for state that must not be dropped arbitrarily. An
// insert always succeeds: it reuses an expired row if it samples one, otherwise
// allocates a row, and in a full table evicts the sampled row of lowest priority.
//
// The caller does the locking, so it can update several entries atomically.
type Table[V any] struct {
	seed     maphash.Seed // secret, so that clients cannot construct colliding keys
	shards   []shard[V]
	priority PriorityFunc[V]
}

// Key identifies an entry: one client in one group of counters.
type Key struct {
	Client [16]byte
	Group  uint32
}

// PriorityFunc returns an entry's eviction priority at now; the lowest is evicted
// first. Zero means expired. It is called with the entry's shard locked.
type PriorityFunc[V any] func(key Key, value *V, now int64) float64

// Slot is a Key with its hash.
type Slot struct {
	Key
	hash  uint32
	shard uint8
}

// Shards is a set of shards to lock. Sets are joined with |.
type Shards uint64

// Shard returns the set that holds the slot's shard alone.
func (s *Slot) Shard() Shards { return 1 << s.shard }

type shard[V any] struct {
	mu        sync.Mutex
	buckets   []uint32 // the first row ID of each hash chain
	chunks    []*[chunkLen]row[V]
	accessed  []bool // by chunk: whether a row was looked up since WalkAccessed
	size      uint32
	capacity  uint32
	clockHand uint32 // the row ID sampled last
	evictions uint64
	_         [24]byte // keeps neighbours' locks on different cache lines
}

// A row holds one entry and never moves. A row ID is its index plus one; zero ends a chain.
type row[V any] struct {
	key   Key
	next  uint32
	value V
}

// NewTable returns an empty table that grows to at most maxKeys entries.
func NewTable[V any](maxKeys int, priority PriorityFunc[V]) *Table[V] {
	count := 1
	for count < maxShards && maxKeys/(2*count) >= minShardSize {
		count *= 2
	}
	t := &Table[V]{seed: maphash.MakeSeed(), shards: make([]shard[V], count), priority: priority}
	for i := range t.shards {
		t.shards[i].capacity = uint32(min(max((maxKeys+i)/count, 1), 1<<30))
		t.shards[i].buckets = make([]uint32, 16)
	}
	return t
}

// NewSlot hashes a key. It needs no lock.
func (t *Table[V]) NewSlot(key Key) Slot {
	slot := Slot{Key: key}
	t.HashSlot(&slot)
	return slot
}

// HashSlot is NewSlot without the copies, which would cost as much as the hash. One
// client's keys share a shard, so that a request under several limits usually takes
// one lock.
func (t *Table[V]) HashSlot(slot *Slot) {
	const goldenRatio = 0x9e3779b1 // spreads the groups over the chains
	hash := maphash.Bytes(t.seed, slot.Client[:])
	slot.hash, slot.shard = uint32(hash)+slot.Group*goldenRatio, uint8(hash>>32)&uint8(len(t.shards)-1)
}

// Lock locks a set of shards, in one order for all callers.
func (t *Table[V]) Lock(set Shards) {
	for ; set != 0; set &= set - 1 {
		t.shards[bits.TrailingZeros64(uint64(set))].mu.Lock()
	}
}

// Unlock undoes Lock.
func (t *Table[V]) Unlock(set Shards) {
	for ; set != 0; set &= set - 1 {
		t.shards[bits.TrailingZeros64(uint64(set))].mu.Unlock()
	}
}

// Find returns the slot's value, or nil. The slot's shard must be locked. The pointer
// is valid until the shard is unlocked or FindOrInsert is called.
func (t *Table[V]) Find(slot *Slot) *V {
	s := &t.shards[slot.shard]
	for rowID := *s.getBucket(slot.hash); rowID != 0; {
		e := s.getRow(rowID)
		if e.key.Client == slot.Client && e.key.Group == slot.Group {
			s.accessed[(rowID-1)/chunkLen] = true
			return &e.value
		}
		rowID = e.next
	}
	return nil
}

// FindOrInsert is Find, but adds a zero value if there is none.
func (t *Table[V]) FindOrInsert(slot *Slot, now int64) *V {
	if value := t.Find(slot); value != nil {
		return value
	}
	s := &t.shards[slot.shard]
	rowID := t.allocateRow(s, now)
	e, head := s.getRow(rowID), s.getBucket(slot.hash)
	*e = row[V]{key: slot.Key, next: *head}
	*head, s.accessed[(rowID-1)/chunkLen] = rowID, true
	return &e.value
}

// allocateRow returns the ID of a row that is in no chain. clockHand advances past
// every sampled row, so a new entry survives one full cycle.
func (t *Table[V]) allocateRow(s *shard[V], now int64) uint32 {
	full := s.size == s.capacity
	sample := uint32(reclaimSample)
	if full {
		sample = evictSample
	}
	var victim uint32
	var minPriority float64
	for range min(sample, s.size) {
		s.clockHand = s.clockHand%s.size + 1
		e := s.getRow(s.clockHand)
		priority := t.priority(e.key, &e.value, now)
		if priority == 0 {
			return t.unlinkRow(s, s.clockHand)
		}
		if victim == 0 || priority < minPriority {
			victim, minPriority = s.clockHand, priority
		}
	}
	if full {
		s.evictions++
		return t.unlinkRow(s, victim)
	}
	return t.appendRow(s)
}

func (t *Table[V]) unlinkRow(s *shard[V], rowID uint32) uint32 {
	e := s.getRow(rowID)
	from := s.getBucket(t.NewSlot(e.key).hash)
	for *from != rowID {
		from = &s.getRow(*from).next
	}
	*from = e.next
	return rowID
}

func (t *Table[V]) appendRow(s *shard[V]) uint32 {
	if int(s.size) == len(s.buckets) {
		s.buckets = make([]uint32, 2*len(s.buckets))
		for rowID := uint32(1); rowID <= s.size; rowID++ {
			e := s.getRow(rowID)
			head := s.getBucket(t.NewSlot(e.key).hash)
			e.next, *head = *head, rowID
		}
	}
	if s.size%chunkLen == 0 {
		s.chunks, s.accessed = append(s.chunks, new([chunkLen]row[V])), append(s.accessed, false)
	}
	s.size++
	return s.size
}

func (s *shard[V]) getBucket(hash uint32) *uint32 { return &s.buckets[hash&uint32(len(s.buckets)-1)] }

func (s *shard[V]) getRow(rowID uint32) *row[V] {
	return &s.chunks[(rowID-1)/chunkLen][(rowID-1)%chunkLen]
}

// Walk visits every entry, one chunk at a time with its shard locked. It calls
// afterChunk with no lock held, and stops at its first error.
func (t *Table[V]) Walk(visit func(Key, *V), afterChunk func() error) error {
	return t.walkChunks(false, visit, afterChunk)
}

// WalkAccessed is Walk for the chunks in which Find or FindOrInsert has returned an entry
// since the previous WalkAccessed.
func (t *Table[V]) WalkAccessed(visit func(Key, *V), afterChunk func() error) error {
	return t.walkChunks(true, visit, afterChunk)
}

func (t *Table[V]) walkChunks(onlyAccessed bool, visit func(Key, *V), afterChunk func() error) error {
	for i := range t.shards {
		for index, found := 0, true; found; index++ {
			index, found = t.shards[i].visitNextChunk(index, onlyAccessed, visit)
			if err := afterChunk(); err != nil {
				return err
			}
		}
	}
	return nil
}

// visitNextChunk visits the first matching chunk at or after index, and returns its index.
func (s *shard[V]) visitNextChunk(index int, onlyAccessed bool, visit func(Key, *V)) (visited int, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for onlyAccessed && index < len(s.chunks) && !s.accessed[index] {
		index++
	}
	if index >= len(s.chunks) {
		return index, false
	}
	if onlyAccessed {
		s.accessed[index] = false
	}
	rows := s.chunks[index][:min(chunkLen, int(s.size)-index*chunkLen)]
	for i := range rows {
		visit(rows[i].key, &rows[i].value)
	}
	return index, true
}

// Stats returns the number of entries, including expired ones, and the number of
// unexpired entries evicted so far.
func (t *Table[V]) Stats() (keys int, evictions uint64) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		keys += int(s.size)
		evictions += s.evictions
		s.mu.Unlock()
	}
	return keys, evictions
}
