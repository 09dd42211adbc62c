package limit

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gateway/limit/meter"
	"gateway/limit/store"
	"gateway/localcache"
)

const (
	// A shared limit of at least largeLimit requests reserves leaseFraction of itself as
	// leased quota, which nodes use between syncs.
	largeLimit    = 10_000
	leaseFraction = 0.005
	// maxLogEntries bounds a shared sliding log, which every sync reads and writes whole.
	// A larger limit rounds its timestamps up to Period / maxLogEntries.
	maxLogEntries = 512

	minHoldTime = 10 * time.Second

	// maxRuleStates bounds the states created for rules that only other nodes have.
	maxRuleStates = 100_000
)

// ruleState identifies the counters of one rule, across reloads.
type ruleState struct {
	index      uint32 // the Group of its table keys
	hash       uint64 // identifies it in the store and the state file
	compiled   atomic.Pointer[compiledRule]
	storedKeys atomic.Pointer[storedKeySet] // nil if it is empty
}

// compiledRule holds the parameters derived from a Rule. It is immutable.
type compiledRule struct {
	store.RuleParams
	rule             *Rule // nil if only other nodes have the rule
	mode             storeMode
	quota            int64
	totalLocalQuota  float64          // Rule.SyncAt of the limit, summed over all nodes
	totalLeasedQuota float64          // summed over all nodes
	epoch            uint32           // ruleRegistry.epoch when the parameters last changed
	revision         uint8            // incremented when the parameters or the scale change
	flushParams      store.RuleParams // RuleParams with which a report revokes nothing
}

// storeMode is how a Limiter uses its shared store.
type storeMode uint8

const (
	modeStandalone storeMode = iota
	modeAlwaysSync           // every admission is synced
	modeLocalQuota           // the store can revoke local quota, so nodes may have one
)

func selectStoreMode(shared Store) storeMode {
	switch {
	case shared == nil:
		return modeStandalone
	case shared.SupportsRevocation():
		return modeLocalQuota
	default:
		return modeAlwaysSync
	}
}

// compileRule derives the parameters of r at the given adaptive scale.
func compileRule(r *Rule, scale float64, mode storeMode) *compiledRule {
	compiled := &compiledRule{rule: r, mode: mode, quota: max(int64(float64(r.Quota())*scale), 1)}
	compiled.Cost = r.getCost()
	limit := max(math.Floor(r.getCapacity()*scale), compiled.Cost)
	compiled.Meter = meter.Meter{Algorithm: r.Algorithm, Period: r.Period.Microseconds(), Limit: limit, Rate: float64(r.Count) * scale, Zone: r.Zone}
	compiled.StoreLimit = limit

	isLarge := limit >= largeLimit*compiled.Cost
	if limit > maxLogEntries*compiled.Cost && mode != modeStandalone {
		compiled.Meter.Resolution = compiled.Meter.Period / maxLogEntries
	}
	if mode == modeLocalQuota && r.Algorithm != LeakyBucket {
		// The epsilon keeps 0.29 * 100 from rounding down to 28.
		compiled.totalLocalQuota = math.Floor(r.SyncAt*limit + 1e-6)
	}
	if compiled.totalLocalQuota == 0 {
		compiled.flushParams = compiled.RuleParams
		return compiled
	}
	if isLarge {
		compiled.totalLeasedQuota = math.Floor(leaseFraction * limit)
		compiled.StoreLimit -= compiled.totalLeasedQuota
	}
	compiled.flushParams = compiled.RuleParams
	if r.Algorithm == TokenBucket {
		// The local quotas together refill at the full rate, so no quota is unreserved.
		compiled.HoldTime = max(compiled.Meter.GetDrainTime(limit), minHoldTime.Microseconds())
	} else {
		compiled.HoldTime = max(compiled.Meter.Period, minHoldTime.Microseconds())
		compiled.UnreservedQuota = min(limit-compiled.totalLocalQuota, compiled.StoreLimit)
	}
	return compiled
}

// newPerNodeMeter returns the meter for one node's part of the limit, among n nodes.
func (compiled *compiledRule) newPerNodeMeter(n int) meter.Meter {
	m := compiled.Meter
	if n > 1 {
		m.Limit = max(math.Ceil(m.Limit/float64(n)), compiled.Cost)
		m.Rate /= float64(n)
	}
	return m
}

// computeRemaining returns the remaining quota to report to a client whose usage is used.
func (compiled *compiledRule) computeRemaining(used float64) int64 {
	return min(max(int64(compiled.Meter.Limit-used), 0), compiled.quota)
}

// hasSameParams compares the parameters of two rules, ignoring their scale.
func (compiled *compiledRule) hasSameParams(other *compiledRule) bool {
	a, b := compiled.rule, other.rule
	return a != nil && b != nil && a.Count == b.Count && a.getCapacity() == b.getCapacity() && a.getCost() == b.getCost() && a.SyncAt == b.SyncAt
}

func (state *ruleState) applyScale(r *Rule) {
	old := state.compiled.Load()
	if old.rule == r {
		compiled := compileRule(r, r.Scale(), old.mode)
		compiled.epoch, compiled.revision = old.epoch, old.revision+1
		state.compiled.CompareAndSwap(old, compiled) // fails only if a reload has replaced r
	}
}

func (state *ruleState) newTableKey(client Client) localcache.Key {
	return localcache.Key{Group: state.index, Client: client}
}

// ruleRegistry holds the state of every rule seen so far. The state of a removed rule
// is kept for requests in flight, and for nodes that still have the rule.
type ruleRegistry struct {
	mode storeMode // immutable

	mu      sync.Mutex
	byHash  map[uint64]*ruleState
	byID    map[ruleID]*ruleState // the rules of the latest SetRules
	byIndex atomic.Pointer[[]*ruleState]
	epoch   atomic.Uint32 // incremented by each reload that changes a rule's parameters
}

func hashRuleIdentity(r *Rule) uint64 {
	zone := time.UTC
	if r.Algorithm == FixedWindow && r.Zone != nil {
		zone = r.Zone
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %s %d %s", r.Name, r.Tier, r.Algorithm, r.Period, zone))
	return binary.BigEndian.Uint64(sum[:])
}

func (rr *ruleRegistry) registerRules(rules []*Rule) {
	rr.mu.Lock()
	defer rr.mu.Unlock()
	nextEpoch, changed := rr.epoch.Load()+1, false
	for _, r := range rules {
		state := rr.findOrCreateStateLocked(hashRuleIdentity(r))
		old, compiled := state.compiled.Load(), compileRule(r, r.Scale(), rr.mode)
		compiled.epoch, compiled.revision = old.epoch, old.revision
		if !compiled.hasSameParams(old) {
			compiled.epoch, changed = nextEpoch, true
		}
		if compiled.epoch == nextEpoch || compiled.Meter.Rate != old.Meter.Rate {
			compiled.revision++
		}
		state.compiled.Store(compiled)
		if r.state != state { // a Rule that is in use already must not be written to
			r.state = state
		}
	}
	if changed {
		rr.epoch.Store(nextEpoch)
	}
}

// findOrCreateStateLocked requires rr.mu to be held.
func (rr *ruleRegistry) findOrCreateStateLocked(hash uint64) *ruleState {
	state := rr.byHash[hash]
	if state == nil {
		state = &ruleState{index: uint32(len(rr.byHash)), hash: hash}
		state.compiled.Store(new(compiledRule))
		rr.byHash[hash] = state
		states := append(rr.listStates(), state)
		rr.byIndex.Store(&states)
	}
	return state
}

// findOrCreateState returns the state for a rule hash, creating it if this node does not
// have the rule. It returns nil if that would exceed maxRuleStates.
func (rr *ruleRegistry) findOrCreateState(hash uint64) *ruleState {
	rr.mu.Lock()
	defer rr.mu.Unlock()
	if len(rr.byHash) >= maxRuleStates {
		return rr.byHash[hash]
	}
	return rr.findOrCreateStateLocked(hash)
}

func (rr *ruleRegistry) listStates() []*ruleState {
	if states := rr.byIndex.Load(); states != nil {
		return *states
	}
	return nil
}

// filterStates returns the states of this node's rules that match.
func (rr *ruleRegistry) filterStates(matches func(*Rule) bool) []*ruleState {
	return slices.DeleteFunc(slices.Clone(rr.listStates()), func(state *ruleState) bool {
		r := state.compiled.Load().rule
		return r == nil || !matches(r)
	})
}

// findConfiguredState returns the state of one of this node's rules, or nil.
func (rr *ruleRegistry) findConfiguredState(hash uint64) *ruleState {
	rr.mu.Lock()
	defer rr.mu.Unlock()
	if state := rr.byHash[hash]; state != nil && state.compiled.Load().rule != nil {
		return state
	}
	return nil
}

// findMaxUsageLifetime returns the longest time, in microseconds, for which any rule counts a request.
func (rr *ruleRegistry) findMaxUsageLifetime() (lifetime int64) {
	for _, state := range rr.filterStates(func(*Rule) bool { return true }) {
		m := &state.compiled.Load().Meter
		lifetime = max(lifetime, 2*m.Period, m.GetDrainTime(m.Limit))
	}
	return lifetime
}
