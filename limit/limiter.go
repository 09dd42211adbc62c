// Package limit decides whether a request fits its rate limits. It counts in
// memory and, with a shared store, enforces one limit across several gateways
// (nodes) while syncing only the keys that are near it. docs/two-tier.md describes
// the protocol.
//
// Each node may admit its local quota of a key from memory: Rule.SyncAt (80% by
// default) of the limit, divided by the node count. A request beyond that syncs the
// key: the node reports its usage, and the store decides. Once the reported usage
// leaves too little for the local quotas, the store revokes them and the key is in
// synchronous mode, where every admission is synced, except for the small leased
// quota of a large limit.
// A request starts in take.go, and counter.go decides it from memory if it can.
// Otherwise it waits in pending_decision.go for a reply from sync_batcher.go.
// coordinator.go connects the batcher to the other components that use the store:
// membership, reconciler, banReplicator and subscriber. Package meter implements
// the algorithms, and package store the store's side of the protocol.
//
// A table shard is one lock of the counter table. Any other shard is one server of the store.
package limit

import (
	"cmp"
	"log/slog"
	"sync/atomic"
	"time"

	"gateway/internal/logutil"
	"gateway/limit/store"
)

// Limiter holds the counters and bans of one gateway. It persists across reloads, and
// is safe for concurrent use.
type Limiter struct {
	clock        clock
	counters     *counterTable
	maxKeys      int
	bans         banTable
	coordinator  *coordinator               // nil without a store
	callSender   atomic.Pointer[CallSender] // nil unless the process is being replaced
	throttledLog *slog.Logger
}

// Store is the shared store: Redis or memcached.
type Store = store.Store

// DefaultTimeout exceeds the scheduling delays of an overloaded machine. A shorter
// timeout mistakes them for store or node failures, and over-admits.
const DefaultTimeout = 250 * time.Millisecond

// Options configure a Limiter. The zero value is standalone: it has no shared store.
type Options struct {
	MaxKeys int              // zero means a million
	Store   Store            // the Limiter closes it
	Timeout time.Duration    // how long a request waits for the store; zero means DefaultTimeout
	Log     *slog.Logger     // nil means none
	Now     func() time.Time // the clock that callers use; nil means time.Now
}

// New returns a Limiter with no rules.
func New(options Options) *Limiter {
	if options.Now == nil {
		options.Now = time.Now
	}
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	l := &Limiter{maxKeys: cmp.Or(options.MaxKeys, 1_000_000), throttledLog: logutil.NewThrottledLogger(options.Log, warningInterval, 1)}
	l.bans.capacity, l.bans.byRule = max(l.maxKeys, minBanCapacity), map[string]map[Client]banRecord{}
	l.clock.initBase(options.Now(), options.Store != nil)
	l.counters = newCounterTable(l.maxKeys, selectStoreMode(options.Store))
	if options.Store != nil {
		l.coordinator = newCoordinator(newStoreSession(options, &l.clock), l.counters, &l.bans)
	}
	return l
}

// SetRules registers rules, at startup and on each reload. Requests in flight may keep
// using the previous ones.
func (l *Limiter) SetRules(now time.Time, rules []*Rule) {
	l.counters.rules.registerRules(rules)
	l.migrateUsage(l.counters.rules.findReplacedRules(rules), l.clock.toMicros(now))
	if l.coordinator != nil {
		l.coordinator.reconciler.wakeup.Notify()
	}
}

// Start joins the cluster. Call it once, after the first SetRules and before serving.
// It returns once the bans are loaded, or within a second if the store is down.
func (l *Limiter) Start() {
	if l.coordinator != nil {
		l.coordinator.joinCluster()
	}
}

// Close reports all usage to the store, leaves the cluster and closes the store. Call
// it after the last request.
func (l *Limiter) Close() {
	if l.coordinator != nil {
		l.coordinator.closeOnce.Do(l.coordinator.leaveCluster)
	}
}

// Stats is a snapshot for operators.
type Stats struct {
	Keys, MaxKeys int    // Keys includes expired counters whose rows are not yet reused
	Evictions     uint64 // counters evicted before they expired
	BanEvictions  uint64 // bans evicted before they expired
	StoreCalls    uint64 // sync requests; a batch counts once per key
	StoreFailures uint64 // store outages
	Store         StoreState
	Gateways      int
}

// StoreState is the state of the shared store, as seen from this node.
type StoreState uint8

// The states.
const (
	StoreNone    StoreState = iota // standalone
	StoreJoining                   // connected; reconciliation is in progress
	StoreUp
	StoreDown     // Rule.OnFailure decides requests
	StoreDegraded // Rule.OnFailure decides the keys of the failed shards
)

// String returns the state's name.
func (s StoreState) String() string {
	return [...]string{"none", "joining", "up", "down", "degraded"}[s]
}

// Stats returns the current statistics.
func (l *Limiter) Stats() Stats {
	stats := Stats{MaxKeys: l.maxKeys, Gateways: 1, BanEvictions: l.bans.evictions.Load()}
	stats.Keys, stats.Evictions = l.counters.Stats()
	if c := l.coordinator; c != nil {
		stats.StoreCalls, stats.StoreFailures = c.batcher.requestCount.Load(), c.membership.outageCount.Load()
		stats.Store = c.membership.getStoreState(l.counters.rules.epoch.Load())
		stats.Gateways = max(len(c.membership.loadView().members), 1)
	}
	return stats
}
