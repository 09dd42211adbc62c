package limit

import (
	"math"

	"gateway/limit/meter"
	"gateway/limit/store"
)

// counter is this node's state for one key. Its methods implement the node's side of
// the protocol, without locks, clocks or I/O. Keep it within 88 bytes.
type counter struct {
	localUsage  meter.Usage // all usage admitted by this node; decides standalone and in outages
	unreported  meter.Usage // usage not yet reported to the store
	retryAt     int64       // requests are refused until this time
	syncUntil   int64       // end of synchronous mode, in which there is no local quota
	remaining   int32       // SyncReply.Remaining of the latest reply
	reportCount uint8       // lets a refund detect that its charge has been reported
	revision    uint8       // the compiledRule.revision for which retryAt is valid
	nodeCount   uint8       // the divisor of a bucket's refill rate
	flags       uint8
}

const (
	flagSyncing  = 1 << iota // a sync is queued or in flight, so nothing is admitted locally
	flagLeased               // the node holds leased quota until syncUntil
	flagRefused              // the latest request was refused
	flagModified             // since the latest ExportModified
	flagChecked              // the key has been synced since the latest scan, or that did not find it
	flagRestored             // unreported is from a killed process, which may have reported it
)

// minPriority is the eviction priority of a counter that has no usage, but is still needed.
const minPriority = math.SmallestNonzeroFloat64

// chargeState records where a Charge has been counted.
type chargeState uint8

const (
	uncharged chargeState = iota
	awaitingStore
	chargedStandalone // in localUsage only
	chargedUnreported // in localUsage and unreported
	chargedInStore
)

// decideStandalone decides charge from this node's usage alone, against m.
func (c *counter) decideStandalone(charge *Charge, compiled *compiledRule, m *meter.Meter, now int64) {
	used := m.GetLevel(&c.localUsage, now) + compiled.Cost
	if used > m.Limit {
		c.refuseCharge(charge, now, m.GetTimeAtLevel(&c.localUsage, now, m.Limit-compiled.Cost))
		return
	}
	c.flags = c.flags&^flagRefused | flagModified
	charge.Decision = Decision{Allowed: true, Remaining: min(int64(m.Limit-used), compiled.quota)}
	if m.Algorithm == LeakyBucket {
		charge.Decision.Delay = toDuration(m.GetTimeAtLevel(&c.localUsage, now, 0) - now)
	}
	charge.entry, charge.state = m.Charge(&c.localUsage, now, compiled.Cost), chargedStandalone
	charge.Decision.Reset = toDuration(m.GetResetTime(&c.localUsage, now) - now)
}

func (c *counter) refuseCharge(charge *Charge, now, retryAt int64) {
	c.flags |= flagRefused
	retryAfter := toDuration(max(retryAt-now, 1))
	charge.Decision, charge.state = Decision{Reset: retryAfter, RetryAfter: retryAfter}, uncharged
}

// tryAdmitLocally admits or refuses charge from memory if possible, and otherwise sets its state to awaitingStore.
func (c *counter) tryAdmitLocally(charge *Charge, compiled *compiledRule, view *clusterView, now int64) {
	m := c.refreshRuleState(compiled, view, now)
	switch used := m.GetLevel(&c.unreported, now) + compiled.Cost; {
	case now < c.retryAt && (!view.storeDown || compiled.rule.OnFailure != Allow):
		c.refuseCharge(charge, now, c.retryAt)
	case view.storeDown:
		c.decideDuringOutage(charge, compiled, view, now)
		if charge.state == chargedStandalone {
			m.Charge(&c.unreported, now, compiled.Cost)
			c.flags &^= flagRestored // counting the restored usage twice is safer than discarding this
			charge.state, charge.reportCount = chargedUnreported, c.reportCount
		}
	case c.flags&flagSyncing != 0 || compiled.epoch > view.reconciledEpoch || used > c.getLocalQuota(compiled, view, now) ||
		(c.flags&flagChecked == 0 && c.isInStoredKeys(charge, now)):
		// The store must decide: usually because the local quota is used up, or is zero in synchronous mode.
		if view.expectedNodeCount > 1 && c.refuseAboveSplitLimit(charge, compiled, view, now) {
			return
		}
		// Allowed is provisional, until applyGrant.
		charge.Decision, charge.state = Decision{Allowed: true, Remaining: c.estimateRemaining(compiled, now, used)}, awaitingStore
	default:
		c.flags &^= flagRefused
		charge.entry = m.Charge(&c.unreported, now, compiled.Cost)
		charge.state, charge.reportCount = chargedUnreported, c.reportCount
		used = max(used, c.addLocalUsage(compiled, view, now, compiled.Cost))
		charge.Decision = Decision{Allowed: true, Remaining: c.estimateRemaining(compiled, now, used), Reset: toDuration(m.GetResetTime(&c.unreported, now) - now)}
	}
}

func (c *counter) decideDuringOutage(charge *Charge, compiled *compiledRule, view *clusterView, now int64) {
	m := newOutageMeter(compiled, view)
	switch compiled.rule.OnFailure {
	case Deny:
		c.refuseCharge(charge, now, now+heartbeatInterval.Microseconds())
	case Allow:
		// Usage is counted up to the limit, and reported after recovery.
		c.decideStandalone(charge, compiled, &m, now)
		charge.Decision.Allowed, charge.Decision.RetryAfter, charge.Decision.Delay = true, 0, 0
	default:
		c.decideStandalone(charge, compiled, &m, now)
	}
}

func newOutageMeter(compiled *compiledRule, view *clusterView) meter.Meter {
	if compiled.rule.OnFailure == Split {
		return compiled.newPerNodeMeter(view.countNodes())
	}
	return compiled.Meter
}

// addLocalUsage adds amount to localUsage, which decides during an outage, and returns the new level.
func (c *counter) addLocalUsage(compiled *compiledRule, view *clusterView, now int64, amount float64) float64 {
	m := newOutageMeter(compiled, view)
	level := m.GetLevel(&c.localUsage, now)
	if m.Algorithm.IsBucket() {
		// Cap the debt: a node that serves more than its part would accumulate it without bound.
		amount = max(min(amount, m.Limit-level), 0)
	}
	m.Charge(&c.localUsage, now, amount)
	c.flags |= flagModified
	return level + amount
}

// addStandaloneUsage is addUsage without a shared store.
func (c *counter) addStandaloneUsage(compiled *compiledRule, now int64, amount float64) {
	compiled.Meter.Charge(&c.localUsage, now, amount)
	c.flags |= flagModified
}

// addUsage adds usage unconditionally. It reports whether the key needs a sync.
func (c *counter) addUsage(compiled *compiledRule, view *clusterView, now int64, amount float64) bool {
	m := c.refreshRuleState(compiled, view, now)
	m.Charge(&c.unreported, now, amount)
	c.flags |= flagModified
	if view.storeDown {
		outageMeter := newOutageMeter(compiled, view)
		outageMeter.Charge(&c.localUsage, now, amount)
		return false
	}
	c.addLocalUsage(compiled, view, now, amount)
	return c.exceedsLocalQuota(compiled, view, now)
}

// getLocalQuota returns how much usage may remain unreported: the local quota or, in
// synchronous mode, the leased quota.
func (c *counter) getLocalQuota(compiled *compiledRule, view *clusterView, now int64) float64 {
	switch {
	case now >= c.syncUntil:
		return math.Floor(compiled.totalLocalQuota / float64(view.countNodes()))
	case c.flags&flagLeased != 0:
		return math.Floor(compiled.totalLeasedQuota / float64(view.countNodes()))
	default:
		return 0
	}
}

func (c *counter) exceedsLocalQuota(compiled *compiledRule, view *clusterView, now int64) bool {
	m := c.refreshRuleState(compiled, view, now)
	return m.GetLevel(&c.unreported, now) > c.getLocalQuota(compiled, view, now)
}

// estimateRemaining estimates the remaining quota from this node's state.
func (c *counter) estimateRemaining(compiled *compiledRule, now int64, used float64) int64 {
	if now < c.syncUntil {
		used = compiled.Meter.Limit - float64(c.remaining) + c.getUnreportedLevel(compiled, now)
	}
	return compiled.computeRemaining(used)
}

func (c *counter) getUnreportedLevel(compiled *compiledRule, now int64) float64 {
	m := compiled.newPerNodeMeter(int(c.nodeCount))
	return m.GetLevel(&c.unreported, now)
}

// refreshRuleState updates the counter after a change of the rule or the node count,
// and returns the meter for its unreported usage.
func (c *counter) refreshRuleState(compiled *compiledRule, view *clusterView, now int64) meter.Meter {
	if c.revision != compiled.revision {
		c.revision, c.retryAt = compiled.revision, 0
	}
	if compiled.Meter.Algorithm.IsBucket() {
		nodeCount := uint8(view.countNodes())
		if view.storeDown {
			c.flags &^= flagLeased
			if compiled.rule.OnFailure != Split {
				nodeCount = 1
			}
		}
		if c.flags&flagLeased != 0 {
			c.unreported.At = max(c.unreported.At, min(now, c.syncUntil)) // leased quota does not refill
		}
		if nodeCount != c.nodeCount {
			old := compiled.newPerNodeMeter(int(c.nodeCount))
			old.Charge(&c.unreported, now, 0) // apply the elapsed refill at the old rate
			c.nodeCount = nodeCount
		}
	}
	return compiled.newPerNodeMeter(int(c.nodeCount))
}

// takeUnreportedUsage returns the unreported usage and clears it.
func (c *counter) takeUnreportedUsage(compiled *compiledRule, view *clusterView, now int64) []meter.Entry {
	m := c.refreshRuleState(compiled, view, now)
	entries := m.ListEntries(&c.unreported, now)
	c.unreported = meter.Usage{}
	c.reportCount++
	c.flags = c.flags&^flagRestored | flagModified
	return entries
}

// applyReply stores the key's shared state from reply.
func (c *counter) applyReply(compiled *compiledRule, reply *store.SyncReply) {
	c.syncUntil, c.retryAt, c.revision = reply.SyncUntil, reply.RetryAt, compiled.revision
	c.remaining = int32(min(reply.Remaining, math.MaxInt32))
	c.flags = c.flags&^flagLeased | flagChecked | flagModified
	if !reply.Deferred && compiled.totalLeasedQuota > 0 {
		c.flags |= flagLeased
	}
}

// applyGrant admits charge if index < reply.Granted; otherwise it refuses charge until reply.RetryAt.
func (c *counter) applyGrant(charge *Charge, index int, compiled *compiledRule, view *clusterView, reply *store.SyncReply, now int64) {
	if index >= reply.Granted {
		c.refuseCharge(charge, now, reply.RetryAt)
		return
	}
	c.flags &^= flagRefused
	charge.entry, charge.state = meter.Entry{At: reply.Timestamp, Amount: compiled.Cost}, chargedInStore
	if compiled.Meter.Algorithm.IsBucket() {
		c.addLocalUsage(compiled, view, now, compiled.Cost)
	} else {
		compiled.Meter.AddEntry(&c.localUsage, charge.entry) // with the store's timestamp, by which a refund finds it
	}
	charge.Decision = Decision{
		Allowed:   true,
		Remaining: min(reply.Remaining+int64(reply.Granted-1-index)*int64(compiled.Cost), compiled.quota),
		Reset:     toDuration(max(reply.ResetAt-now, 0)),
	}
	if compiled.Meter.Algorithm == LeakyBucket {
		charge.Decision.Delay = toDuration(max(reply.Timestamp+compiled.Meter.GetDrainTime(float64(index)*compiled.Cost)-now, 0))
		charge.entry.At += compiled.Meter.GetDrainTime(float64(index+1) * compiled.Cost)
	}
}

// refundCharge reverses charge locally. It reports whether the refund must also be sent to the store.
func (c *counter) refundCharge(charge *Charge, compiled *compiledRule, view *clusterView) bool {
	refund := charge.entry.Negate()
	c.flags |= flagModified
	if charge.state == chargedStandalone {
		compiled.Meter.AddEntry(&c.localUsage, refund)
		return false
	}
	outageMeter := newOutageMeter(compiled, view)
	outageMeter.AddEntry(&c.localUsage, refund)
	if charge.state == chargedUnreported && charge.reportCount == c.reportCount {
		m := compiled.newPerNodeMeter(int(c.nodeCount))
		m.AddEntry(&c.unreported, refund)
		return false
	}
	c.retryAt = 0
	return true
}

// clearUsage clears the usage but keeps syncUntil: another node may already have put
// the key in synchronous mode again.
func (c *counter) clearUsage() {
	*c = counter{syncUntil: c.syncUntil, reportCount: c.reportCount + 1, flags: c.flags&flagSyncing | flagModified}
}

// getEvictionPriority is the used fraction of the limit, raised for a key that is in
// synchronous mode or is being refused. It is infinite during a sync.
func (c *counter) getEvictionPriority(compiled *compiledRule, now int64) float64 {
	if c.flags&flagSyncing != 0 {
		return math.Inf(1)
	}
	if compiled.rule == nil {
		return 0
	}
	priority := min(max(compiled.Meter.GetLevel(&c.localUsage, now), c.getUnreportedLevel(compiled, now))/compiled.Meter.Limit, 1)
	if priority == 0 && compiled.Meter.Algorithm.IsBucket() && now < c.getSharedEmptyAt() {
		priority = minPriority
	}
	if now < c.syncUntil {
		priority++
	}
	if now < c.retryAt || (priority > 0 && c.flags&flagRefused != 0) {
		priority += 2
	}
	return priority
}
