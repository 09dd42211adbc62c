package limit

import (
	"time"

	"gateway/limit/meter"
	"gateway/localcache"
)

// Charge is one request's cost on one counter. The caller sets Rule, Client and Label,
// and passes the Charge unchanged from TakeQuota to RefundCharge or AddUsage.
type Charge struct {
	Rule     *Rule
	Client   Client
	Label    []byte // the key as shown to operators, or nil; copied only on a ban
	Decision Decision

	slot          localcache.Slot
	entry         meter.Entry // what was charged
	state         chargeState
	reportCount   uint8 // counter.reportCount at the time of the charge
	followsExport bool  // made after StartForwarding
}

// Decision is the result of one Rule for one request.
type Decision struct {
	// Allowed reports whether the request fits this Rule, even if another Rule refused it
	// or this one is a dry run.
	Allowed bool
	Banned  bool
	Remote  bool // decided by the shared store
	// Remaining is the unused quota. With several nodes it is an estimate until the key
	// enters synchronous mode.
	Remaining int64
	// Reset is the time until the window ends or all usage has expired. In a refusal it
	// equals RetryAfter.
	Reset time.Duration
	// RetryAfter is how long until this request would fit. It is zero if allowed.
	RetryAfter time.Duration
	// Delay is how long a leaky bucket queues the request.
	Delay time.Duration
}

// TakeQuota applies all of a request's charges or none, and reports whether the request is
// admitted. It sets every Decision. It waits for the store up to Options.Timeout, and
// longer only if this process was stalled meanwhile.
func (l *Limiter) TakeQuota(now time.Time, charges []Charge) bool {
	at := l.clock.toMicros(now)
	var shards localcache.Shards
	for i := range charges {
		charge := &charges[i]
		charge.slot.Client, charge.slot.Group = charge.Client, charge.Rule.state.index
		l.counters.HashSlot(&charge.slot)
		shards |= charge.slot.Shard()
	}

	// Lock all the counters together, so that no other request observes a charge that is
	// about to be refunded.
	l.counters.Lock(shards)
	if l.callSender.Load() != nil && l.forwardCharges(shards, Call{Operation: operationTake}, charges) {
		return !hasRefusal(charges)
	}
	admitted, needsStore := true, false
	for i := range charges {
		charge := &charges[i]
		l.decideLocally(charge, at)
		admitted = admitted && !charge.isRefusal()
		needsStore = needsStore || charge.state == awaitingStore
	}
	var pending *pendingDecision
	if !admitted {
		for i := range charges {
			l.refundLocked(&charges[i], at)
		}
	} else if needsStore {
		pending = l.coordinator.batcher.enqueueCharges(charges, at)
	}
	l.counters.Unlock(shards)

	if pending != nil {
		admitted = l.waitForStore(now, pending, charges)
	}
	for i := range charges {
		if charge := &charges[i]; charge.Rule.DryRun {
			charge.Decision.Delay = 0
		} else if !charge.Decision.Allowed && charge.Rule.Ban != nil && !charge.Decision.Banned {
			l.recordViolation(charge, at)
		}
	}
	return admitted
}

func (charge *Charge) isRefusal() bool { return !charge.Decision.Allowed && !charge.Rule.DryRun }

// decideLocally decides charge from memory, or leaves it in awaitingStore. Its table shard must be locked.
func (l *Limiter) decideLocally(charge *Charge, now int64) {
	compiled, c := charge.Rule.state.compiled.Load(), l.counters.FindOrInsert(&charge.slot, now)
	if l.coordinator == nil {
		c.decideStandalone(charge, compiled, &compiled.Meter, now)
	} else {
		c.tryAdmitLocally(charge, compiled, l.coordinator.membership.loadViewForKey(charge.Rule.state, charge.Client), now)
	}
	if charge.Rule.Ban != nil {
		if ttl := l.bans.getRemainingTTL(banKey{charge.Rule.Name, charge.Client}, now); ttl > 0 {
			charge.refuseAsBanned(ttl)
		}
	}
}

// waitForStore waits for the store's decisions, and refunds all charges if any is refused.
func (l *Limiter) waitForStore(now time.Time, pending *pendingDecision, charges []Charge) (admitted bool) {
	l.coordinator.batcher.waitForDecision(pending)
	if !hasRefusal(charges) {
		return true
	}
	for i := range charges {
		l.RefundCharge(now, &charges[i])
	}
	return false
}

// RefundCharge reverses a charge made by TakeQuota. It is idempotent, and never waits for the store.
func (l *Limiter) RefundCharge(now time.Time, charge *Charge) {
	if charge.state == uncharged || l.lockOrForward(Call{Operation: operationRefund}, charge) {
		return
	}
	l.refundLocked(charge, l.clock.toMicros(now))
	l.counters.Unlock(charge.slot.Shard())
}

// refundLocked reverses charge. Its table shard must be locked.
func (l *Limiter) refundLocked(charge *Charge, now int64) {
	if charge.state > awaitingStore {
		var view *clusterView
		if l.coordinator != nil {
			view = l.coordinator.membership.loadViewForKey(charge.Rule.state, charge.Client)
		}
		state := charge.Rule.state
		compiled, c := state.compiled.Load(), l.counters.FindOrInsert(&charge.slot, now)
		if c.refundCharge(charge, compiled, view) {
			l.coordinator.batcher.scheduleRefund(charge.slot, state, c, charge.entry.Negate())
		}
		if charge.Decision.Allowed {
			charge.Decision.Remaining = min(charge.Decision.Remaining+int64(charge.entry.Amount), compiled.quota)
		}
	}
	charge.state = uncharged
}

// AddUsage adds extra usage to an admitted charge, even beyond the limit, for costs that
// are known only afterwards. It never waits for the store.
func (l *Limiter) AddUsage(now time.Time, charge *Charge, extra int64) {
	if charge.state == uncharged || extra <= 0 || l.lockOrForward(Call{Operation: operationAdd, ExtraUsage: extra}, charge) {
		return
	}
	at, state := l.clock.toMicros(now), charge.Rule.state
	defer l.counters.Unlock(charge.slot.Shard())
	compiled, c := state.compiled.Load(), l.counters.FindOrInsert(&charge.slot, at)
	if l.coordinator == nil {
		c.addStandaloneUsage(compiled, at, float64(extra))
	} else if view := l.coordinator.membership.loadViewForKey(state, charge.Client); c.addUsage(compiled, view, at, float64(extra)) {
		l.coordinator.batcher.scheduleSync(charge.slot, state, c)
	}
}

func hasRefusal(charges []Charge) bool {
	for i := range charges {
		if charges[i].isRefusal() {
			return true
		}
	}
	return false
}
