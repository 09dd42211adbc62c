package fairqueue

import (
	"hash/maphash"
	"time"
)

const (
	historySetCount, historySetSize = 1 << 14, 4
	historyTTL                      = 24 * time.Hour
	// historyProtection is how long an address that has returned is safe from eviction by new addresses.
	historyProtection = 10 * time.Minute
	// historyResolution makes a timestamp fit 32 bits for 13 years.
	historyResolution = 100 * time.Millisecond
)

// addressHistory records when addresses were served, in a set-associative table of 768 KB.
// A new address replaces the least recently seen one in its set that is not protected.
type addressHistory struct {
	seed  maphash.Seed
	epoch time.Time
	sets  *[historySetCount]historySet // created on first use
}

type historySet [historySetSize]historyEntry

// historyEntry is unused if it is the zero value.
type historyEntry struct {
	fingerprint         uint32
	firstSeen, lastSeen uint32 // since epoch, from 1
}

// findEntry returns nil for entry unless address was seen within historyTTL.
func (h *addressHistory) findEntry(address [16]byte, now time.Time) (entry *historyEntry, set *historySet, fingerprint uint32) {
	if h.sets == nil {
		h.seed, h.epoch, h.sets = maphash.MakeSeed(), now.Add(-historyResolution), new([historySetCount]historySet)
	}
	hash := maphash.Comparable(h.seed, address)
	set, fingerprint = &h.sets[hash%historySetCount], uint32(hash>>32)|1
	for i := range set {
		if set[i].fingerprint == fingerprint && now.Sub(h.toTime(set[i].lastSeen)) < historyTTL {
			entry = &set[i]
		}
	}
	return entry, set, fingerprint
}

func (h *addressHistory) recordAddress(address [16]byte, now time.Time) {
	entry, set, fingerprint := h.findEntry(address, now)
	timestamp := uint32(max(now.Sub(h.epoch)/historyResolution, 1))
	if entry != nil {
		entry.lastSeen = timestamp
		return
	}
	for i := range set {
		candidate := &set[i]
		isProtected := candidate.firstSeen != candidate.lastSeen && now.Sub(h.toTime(candidate.lastSeen)) < historyProtection
		if !isProtected && (entry == nil || candidate.lastSeen < entry.lastSeen) {
			entry = candidate
		}
	}
	if entry != nil {
		*entry = historyEntry{fingerprint: fingerprint, firstSeen: timestamp, lastSeen: timestamp}
	}
}

func (h *addressHistory) wasSeenBefore(address [16]byte, cutoff, now time.Time) bool {
	entry, _, _ := h.findEntry(address, now)
	return entry != nil && h.toTime(entry.firstSeen).Before(cutoff)
}

func (h *addressHistory) toTime(timestamp uint32) time.Time {
	return h.epoch.Add(time.Duration(timestamp) * historyResolution)
}
