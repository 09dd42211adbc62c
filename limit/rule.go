package limit

import (
	"cmp"
	"math"
	"sync/atomic"
	"time"

	"gateway/limit/meter"
)

// Rule is one limit for one tier. Name, Tier, Algorithm, Period and Zone identify its
// counters, which survive a change to any other field; after a change of Algorithm,
// this node's usage is migrated. Pass a Rule to SetRules before using it, and do not
// modify or copy it afterwards.
type Rule struct {
	Name, Tier string
	Algorithm  Algorithm
	Count      int64 // per Period
	Period     time.Duration
	// Burst is a token bucket's capacity, where zero means Count. For a leaky bucket it is
	// the queue length.
	Burst int64
	Cost  int64          // of one request; zero means 1
	Zone  *time.Location // aligns fixed windows; nil means UTC
	// SyncAt is the fraction of the limit, from 0 to 1, that all nodes together may admit
	// without contacting the store.
	SyncAt    float64
	OnFailure OnFailure
	Ban       *BanRule
	DryRun    bool // compute decisions, but never refuse, delay or ban

	state *ruleState
	scale atomic.Uint64 // the bits of a float64; zero until it is set
}

// Bounds on a Rule, which the config enforces.
const (
	MaxCount    = 1_000_000_000 // Count, Burst and Cost
	MaxLogCount = 1_000_000     // Count of a SlidingLog
	MinPeriod   = time.Millisecond
	MaxPeriod   = 366 * 24 * time.Hour // also the time a bucket takes to fill
)

// Algorithm is how a Rule counts.
type Algorithm = meter.Algorithm

// The algorithms.
const (
	TokenBucket   = meter.TokenBucket
	LeakyBucket   = meter.LeakyBucket
	FixedWindow   = meter.FixedWindow
	SlidingWindow = meter.SlidingWindow
	SlidingLog    = meter.SlidingLog
)

// OnFailure is the policy of a Rule while the shared store is down.
type OnFailure uint8

// The policies.
const (
	Split OnFailure = iota // each node admits the limit divided by the node count
	Whole                  // each node admits the whole limit
	Allow
	Deny
)

// String returns the policy's name in the config file.
func (f OnFailure) String() string {
	return [...]string{"split", "whole", "allow", "deny"}[f]
}

// Quota returns the limit advertised to clients: Count, or a token bucket's Burst.
func (r *Rule) Quota() int64 {
	if r.Algorithm == TokenBucket {
		return cmp.Or(r.Burst, r.Count)
	}
	return r.Count
}

// getCapacity returns the maximum usage of a key.
func (r *Rule) getCapacity() float64 {
	if r.Algorithm != LeakyBucket {
		return float64(r.Quota())
	}
	return float64(r.Burst+1) * r.getCost()
}

func (r *Rule) getCost() float64 { return float64(cmp.Or(r.Cost, 1)) }

// SetScale multiplies the rate on this node by scale, clamped to [0.25, 1].
func (r *Rule) SetScale(scale float64) {
	bits := math.Float64bits(min(max(scale, 0.25), 1))
	if r.scale.Swap(bits) != bits && r.state != nil {
		r.state.applyScale(r)
	}
}

// Scale returns the current scale, initially 1.
func (r *Rule) Scale() float64 { return cmp.Or(math.Float64frombits(r.scale.Load()), 1) }
