package limit

import (
	"math"
	"time"
)

// ClientState is one client's state under one rule, as far as this node knows it.
type ClientState struct {
	// Remaining is the unused quota. With several nodes it is an estimate, as in Decision.
	Remaining int64
	// LocalUsage is the unexpired usage that this node has admitted.
	LocalUsage int64
	// RetryAfter is how long a request would be refused, by the limit or by a ban.
	RetryAfter time.Duration
	// BanTTL is the remaining time of the rule's ban, or zero.
	BanTTL time.Duration
}

// GetClientState reads a client's state from memory. It charges nothing, creates no counter
// and does not contact the store. rule must have been passed to SetRules.
func (l *Limiter) GetClientState(now time.Time, rule *Rule, client Client) ClientState {
	at, compiled := l.clock.toMicros(now), rule.state.compiled.Load()
	slot := l.counters.NewSlot(rule.state.newTableKey(client))
	l.counters.Lock(slot.Shard())
	defer l.counters.Unlock(slot.Shard())
	c := l.counters.Find(&slot)
	if c == nil {
		c = new(counter)
	}
	view := new(clusterView)
	if l.coordinator != nil {
		view = l.coordinator.membership.loadViewForKey(rule.state, client)
	}
	m := newOutageMeter(compiled, view)
	level := m.GetLevel(&c.localUsage, at)
	remaining, retryAt := min(max(int64(m.Limit-level), 0), compiled.quota), m.GetTimeAtLevel(&c.localUsage, at, m.Limit-compiled.Cost)
	if l.coordinator != nil && !view.storeDown {
		remaining, retryAt = c.estimateRemaining(compiled, at, max(level, c.getUnreportedLevel(compiled, at))), at
	}
	if c.retryAt > at && c.revision == compiled.revision {
		remaining, retryAt = 0, c.retryAt
	}
	state := ClientState{Remaining: remaining, LocalUsage: int64(math.Ceil(level - levelEpsilon))}
	if rule.Ban != nil {
		state.BanTTL = toDuration(l.bans.getRemainingTTL(banKey{rule.Name, client}, at))
	}
	state.RetryAfter = max(toDuration(retryAt-at), state.BanTTL)
	return state
}
