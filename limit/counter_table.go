package limit

import (
	"sync/atomic"

	"gateway/localcache"
)

// counterTable holds this node's counters, and the rules that they belong to.
type counterTable struct {
	*localcache.Table[counter]
	rules         ruleRegistry
	tracksChanges atomic.Bool
}

func newCounterTable(maxKeys int, mode storeMode) *counterTable {
	t := &counterTable{rules: ruleRegistry{mode: mode, byHash: map[uint64]*ruleState{}}}
	t.Table = localcache.NewTable(maxKeys, t.getEvictionPriority)
	return t
}

// getRuleState returns the rule of a key that does not have violationBit.
func (t *counterTable) getRuleState(key localcache.Key) *ruleState {
	return t.rules.listStates()[key.Group]
}

// clearCounter clears a key's usage and violations. It reports whether the key had a counter.
func (t *counterTable) clearCounter(state *ruleState, client Client) (found bool) {
	for _, key := range []localcache.Key{newViolationKey(state, client), state.newTableKey(client)} {
		slot := t.NewSlot(key)
		t.Lock(slot.Shard())
		c := t.Find(&slot)
		if found = c != nil; found {
			c.clearUsage()
		}
		t.Unlock(slot.Shard())
	}
	return found
}

func (t *counterTable) getEvictionPriority(key localcache.Key, c *counter, now int64) float64 {
	if key.Group&violationBit != 0 {
		return c.getViolationPriority(now)
	}
	priority := c.getEvictionPriority(t.getRuleState(key).compiled.Load(), now)
	if priority == 0 && c.flags&flagModified != 0 && t.tracksChanges.Load() {
		return minPriority // or a reset or a refund would not be saved
	}
	return priority
}
