package limit

import (
	"fmt"
	"hash/maphash"
	"slices"
)

// maxStoredKeys bounds one storedKeySet, at 8 bytes a key.
const maxStoredKeys = 1 << 24

var errTooManyStoredKeys = fmt.Errorf("the store has more than %d keys of one limit", maxStoredKeys)

// storedKeySet holds a hash of each client that had a shared counter of one rule at the
// latest scan. Such a key may be in synchronous mode, so it is synced before its first local
// admission. A hash collision costs one sync. The set is immutable once it is published.
type storedKeySet struct {
	seed      maphash.Seed
	hashes    []uint64 // sorted by publishStoredKeys
	expiresAt int64
}

func (set *storedKeySet) addClient(client Client) error {
	if len(set.hashes) >= maxStoredKeys {
		return errTooManyStoredKeys
	}
	set.hashes = append(set.hashes, maphash.Comparable(set.seed, client))
	return nil
}

// publishStoredKeys replaces the rule's set. A counter outlives three hold times only if
// its synchronous mode is extended, which revokes this node's local quota again.
func (state *ruleState) publishStoredKeys(set *storedKeySet, now int64) {
	slices.Sort(set.hashes)
	set.expiresAt = now + 3*state.compiled.Load().HoldTime
	if len(set.hashes) == 0 {
		set = nil
	}
	state.storedKeys.Store(set)
}

// isInStoredKeys reports whether the latest scan found the charge's key. If not, it sets flagChecked.
func (c *counter) isInStoredKeys(charge *Charge, now int64) (found bool) {
	state := charge.Rule.state
	switch set := state.storedKeys.Load(); {
	case set == nil:
	case now >= set.expiresAt:
		state.storedKeys.CompareAndSwap(set, nil)
	default:
		_, found = slices.BinarySearch(set.hashes, maphash.Comparable(set.seed, charge.Client))
	}
	if !found {
		c.flags |= flagChecked
	}
	return found
}
