package metrics

import (
	"hash/maphash"
	"strings"
	"sync"

	"gateway/internal/admission/policy"
	"gateway/limit"
)

const (
	refusedKeySets       = 4096
	refusedKeyWays       = 4
	maxRefusedLabelBytes = 128
)

// A refusedKeyTable holds the labels of recently refused keys that have several parts. A counter has only
// the hash of the whole key, so a lookup by one part needs this index. A full set replaces its oldest entry.
type refusedKeyTable [refusedKeySets]struct {
	mu      sync.Mutex
	nextWay uint8
	entries [refusedKeyWays]struct {
		client      limit.Client
		labelLength uint8 // zero marks a free entry
		label       [maxRefusedLabelBytes]byte
	}
}

// recordRefusedKeys allocates the table when it is first needed.
func (r *Recorder) recordRefusedKeys(charges []policy.Charge) {
	for i := range charges {
		if c := &charges[i]; !c.Decision.Allowed && len(c.Limit.Key) > 1 && len(c.Label) > 0 {
			if r.refusedKeys.Load() == nil {
				r.refusedKeys.CompareAndSwap(nil, new(refusedKeyTable))
			}
			r.refusedKeys.Load().insertKey(c.Client, c.Label)
		}
	}
}

func (t *refusedKeyTable) insertKey(client limit.Client, label []byte) {
	set := &t[maphash.Bytes(hashSeed, client[:])%refusedKeySets]
	set.mu.Lock()
	defer set.mu.Unlock()
	for way := range set.entries {
		if set.entries[way].client == client {
			return
		}
	}
	entry := &set.entries[set.nextWay]
	entry.client, entry.labelLength = client, uint8(copy(entry.label[:], label))
	set.nextWay = (set.nextWay + 1) % refusedKeyWays
}

// FindRefusedKeys returns the recently refused keys of several parts whose label satisfies matches, with their labels.
func (r *Recorder) FindRefusedKeys(matches func(label string) bool) map[limit.Client]string {
	found, table := map[limit.Client]string{}, r.refusedKeys.Load()
	for i := 0; table != nil && i < len(table); i++ {
		table[i].mu.Lock()
		entries := table[i].entries
		table[i].mu.Unlock()
		for way := range entries {
			entry := &entries[way]
			if label := string(entry.label[:entry.labelLength]); label != "" && matches(label) {
				found[entry.client] = strings.ToValidUTF8(label, "\uFFFD")
			}
		}
	}
	return found
}
