package limit

import (
	"math"
	"time"

	"gateway/localcache"
)

// ruleID identifies a rule across a change of algorithm. Editing a count can change
// the default algorithm.
type ruleID struct {
	name, tier string
	period     time.Duration
}

// findReplacedRules records rules as the current ones. For each rule whose algorithm
// has changed, it maps the index of the old state to the new state.
func (rr *ruleRegistry) findReplacedRules(rules []*Rule) map[uint32]*ruleState {
	rr.mu.Lock()
	defer rr.mu.Unlock()
	successors, latest := map[uint32]*ruleState{}, make(map[ruleID]*ruleState, len(rules))
	for _, r := range rules {
		id := ruleID{r.Name, r.Tier, r.Period}
		if old := rr.byID[id]; old != nil && old.compiled.Load().Meter.Algorithm != r.Algorithm {
			successors[old.index] = r.state
		}
		latest[id] = r.state
	}
	rr.byID = latest
	return successors
}

// migrateUsage charges each successor with the usage that this node admitted under the
// rule that it replaces, timestamped now.
func (l *Limiter) migrateUsage(successors map[uint32]*ruleState, now int64) {
	if len(successors) == 0 {
		return
	}
	type migration struct {
		successor *ruleState
		client    Client
		level     float64
	}
	var migrations []migration
	_ = l.counters.Walk(func(key localcache.Key, c *counter) { // neither callback fails
		if successor := successors[key.Group]; successor != nil {
			compiled := l.counters.getRuleState(key).compiled.Load()
			if level := math.Round(compiled.Meter.GetLevel(&c.localUsage, now)); level > 0 {
				migrations = append(migrations, migration{successor, key.Client, level})
			}
		}
	}, func() error {
		for _, m := range migrations {
			if l.raiseUsage(m.successor, m.client, m.level, now) {
				l.coordinator.batcher.tryScheduleSync(m.successor, m.client) // if the queue is full, the key's next request reports it
			}
		}
		migrations = migrations[:0]
		return nil
	})
}

// raiseUsage raises a key's usage to level. It reports whether the key needs a sync.
func (l *Limiter) raiseUsage(state *ruleState, client Client, level float64, now int64) bool {
	compiled, slot := state.compiled.Load(), l.counters.NewSlot(state.newTableKey(client))
	l.counters.Lock(slot.Shard())
	defer l.counters.Unlock(slot.Shard())
	c := l.counters.FindOrInsert(&slot, now)
	// If the rule was changed back, its earlier usage is still counted.
	missing := math.Round(min(level, compiled.Meter.Limit) - compiled.Meter.GetLevel(&c.localUsage, now))
	if missing <= 0 {
		return false
	}
	if l.coordinator == nil {
		c.addStandaloneUsage(compiled, now, missing)
		return false
	}
	return c.addUsage(compiled, l.coordinator.membership.loadView(), now, missing)
}
