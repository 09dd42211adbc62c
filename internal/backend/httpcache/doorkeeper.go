package httpcache

import (
	"hash/maphash"
	"sync/atomic"
)

// doorkeeper remembers recently fetched keys, so that a full cache stores a response only from its
// second request on. Most of a crawl is never requested again; copying it into entries, evicting
// others and collecting the garbage would add a sixth to the cost of a miss.
//
// Each key has one slot, which holds a fingerprint of the latest key that mapped to it.
type doorkeeper []atomic.Uint32

// recordKey remembers key, and reports whether it was remembered already.
func (d doorkeeper) recordKey(key []byte) (wasSeen bool) {
	hash := maphash.Bytes(hashSeed, key)
	fingerprint := uint32(hash>>32) | 1
	return d[uint32(hash)%uint32(len(d))].Swap(fingerprint) == fingerprint
}

// isWorthRecording reports whether the fetch's outcome should take up memory.
func (t *Transaction) isWorthRecording() bool {
	s := t.storage
	isFull := func() bool { return s.records.UsedBytes() > s.capacity-s.capacity/32 }
	return t.hasRecord || t.flight != nil && t.flight.hasWaiters.Load() || !isFull() || s.recentKeys.recordKey(t.key)
}
