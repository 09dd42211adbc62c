package limit

import (
	"math"

	"gateway/limit/meter"
	"gateway/limit/store"
)

// predecessor is a configured rule under another algorithm.
type predecessor struct {
	successor *ruleState
	meter     meter.Meter
}

// findPredecessors returns, by rule hash, the predecessors of the rules that have no counter in snapshots.
// A rule with a saved counter was in use before the restart, so its usage has been migrated already.
func (rr *ruleRegistry) findPredecessors(snapshots []Snapshot) map[uint64]predecessor {
	isSaved := map[uint64]bool{}
	for _, snapshot := range snapshots {
		for i := range snapshot.Counters {
			isSaved[snapshot.Counters[i].Key.Rule] = true
		}
	}
	predecessors := map[uint64]predecessor{}
	for _, state := range rr.filterStates(func(*Rule) bool { return true }) {
		compiled := state.compiled.Load()
		r, m := compiled.rule, compiled.Meter
		for m.Algorithm = TokenBucket; m.Algorithm <= SlidingLog && !isSaved[state.hash]; m.Algorithm++ {
			hash := hashRuleIdentity(&Rule{Name: r.Name, Tier: r.Tier, Algorithm: m.Algorithm, Period: r.Period, Zone: r.Zone})
			if isSaved[hash] {
				predecessors[hash] = predecessor{state, m}
			}
		}
	}
	return predecessors
}

// migrateSavedUsage is migrateUsage for a change of algorithm across a restart.
// The previous count is not saved, so a saved bucket drains at the successor's rate.
func (l *Limiter) migrateSavedUsage(snapshots []Snapshot, now int64) {
	predecessors := l.counters.rules.findPredecessors(snapshots)
	if len(predecessors) == 0 {
		return
	}
	latestEntries := map[store.Key][]meter.Entry{}
	for _, snapshot := range snapshots {
		for i := range snapshot.Counters {
			if saved := &snapshot.Counters[i]; predecessors[saved.Key.Rule].successor != nil {
				latestEntries[saved.Key] = saved.Entries
			}
		}
	}
	for key, entries := range latestEntries {
		p := predecessors[key.Rule]
		var usage meter.Usage
		for _, entry := range entries {
			p.meter.AddEntry(&usage, entry)
		}
		if level := math.Round(p.meter.GetLevel(&usage, now)); level > 0 && l.raiseUsage(p.successor, key.Client, level, now) {
			l.coordinator.batcher.tryScheduleSync(p.successor, key.Client) // if the queue is full, the key's next request reports it
		}
	}
}
