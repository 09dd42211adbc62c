package httpcache

import (
	"time"

	"gateway/internal/transport/httpmsg"
)

const (
	// coalescingTimeout bounds the time that a request waits for others' fetches.
	coalescingTimeout = 15 * time.Second
	// maxWaitCount bounds the fetches that a request waits for. It waits again if the
	// previous one got no response, was purged, or returned another variant.
	maxWaitCount = 3
	// uncacheableRetention is how long an uncacheable response suspends coalescing for its key.
	uncacheableRetention = 2 * time.Minute
)

// Action is what the caller of Lookup does next.
type Action uint8

const (
	// ActionServe means: send BuildResponse.
	ActionServe Action = iota + 1
	// ActionServeAndRefresh means the same, and: run a Transaction with LookupForRefresh in the background.
	ActionServeAndRefresh
	// ActionFetch means: send BuildUpstreamRequest, and pass the response to AcceptHeader.
	ActionFetch
	// ActionForward means: send the client's request unchanged, and store nothing.
	ActionForward
)

// OverloadChecker reports whether an upstream has no spare capacity.
type OverloadChecker interface {
	IsOverloaded() bool
}

// Fetcher ranks a request, so that it never waits for a fetch that the upstream would serve after its own.
type Fetcher interface {
	// GetFetchPriority returns the priority of the request's own fetch; a higher one is served
	// first. mayFetch is false if the request would not reach the upstream.
	GetFetchPriority() (priority int, mayFetch bool)
}

func (t *Transaction) getFetchPriority() (priority int, mayFetch bool) {
	if t.Fetcher == nil {
		return 0, true
	}
	return t.Fetcher.GetFetchPriority()
}

// Transaction is one request's use of the cache. Reuse it, and a hit allocates nothing.
// The zero value is ready. It is for one goroutine.
type Transaction struct {
	transactionState
	requestKey
	upstreamRequest httpmsg.Request
	mergedHeader    httpmsg.Header
	text            []byte // the computed header values of the response
}

// transactionState is the part of a Transaction that End clears.
type transactionState struct {
	cache   *Cache
	storage *storage
	result  Result
	reason  Reason

	entry             *entry // the one to serve, or the expired one during a fetch
	uncacheableAt     time.Time
	uncacheableReason Reason
	isVariantMiss     bool // the URL has entries, but none for this variant
	hasRecord         bool // the key has an entry, even a purged one, or a marker
	isCoalesced       bool
	hasWaited         bool

	fetchState
}

// Begin starts the transaction, and reports whether request may use the cache. Call End in either case.
func (t *Transaction) Begin(cache *Cache, rules *Rules, request Request) bool {
	t.Request, t.rules, t.text = request, rules, t.text[:0]
	if t.storage = cache.storage.Load(); t.storage == nil {
		return false // a reload has just disabled the cache
	}
	t.cache = cache
	if t.reason = t.buildPrimaryKey().Reason; t.reason != ReasonNone {
		t.result = ResultBypass
	}
	return t.reason == ReasonNone
}

// End releases the requests that wait for this one, and counts the result.
func (t *Transaction) End() {
	if t.cache == nil {
		return
	}
	t.finishFlight()
	t.ReleaseBody()
	if t.result != ResultNone {
		t.cache.resultCounts[t.result].Add(1)
		if t.reason != ReasonNone {
			t.cache.reasonCounts[t.reason].Add(1)
		}
		if t.isCoalesced {
			t.cache.coalescedCount.Add(1)
		}
	}
	t.transactionState = transactionState{}
	clear(t.mergedHeader) // it points into an entry
}

// Result returns how the request has been handled so far, and the reason for a bypass or an unstored response.
func (t *Transaction) Result() (Result, Reason) { return t.result, t.reason }

// HasWaited reports whether Lookup blocked, so that the caller's time is outdated.
func (t *Transaction) HasWaited() bool { return t.hasWaited }

// Lookup finds the entry for the request. On a miss it waits for a fetch of the same key, if one is in progress.
func (t *Transaction) Lookup(upstream OverloadChecker, now time.Time) Action {
	shard, deadline := t.cache.flights.getShard(t.key), now.Add(coalescingTimeout)
	for waitCount := 0; ; {
		finishCount := shard.finishCount.Load()
		t.findEntry()
		if action := t.tryServeEntry(shard, upstream, now); action != 0 {
			return action
		}
		t.result, t.requestedAt = ResultMiss, now
		switch {
		case t.MethodIs("HEAD"):
			t.result, t.reason = ResultBypass, ReasonHead
			return ActionForward
		case t.hasRange && t.entry == nil: // the whole body may be far larger than max_object
			t.result, t.reason = ResultBypass, ReasonRange
			return ActionForward
		case waitCount == maxWaitCount || !t.uncacheableAt.IsZero() || t.entry != nil && !t.entry.wasEverFresh(t.Settings):
			t.isFetching = true
			return ActionFetch
		}
		priority, mayFetch := t.getFetchPriority()
		if !mayFetch {
			if f := shard.findFlight(t.key); f == nil || f.priority < priority {
				return ActionForward
			}
		}
		f, isLeader := shard.joinFlight(t.key, finishCount, priority)
		if isLeader {
			t.flight, t.isFetching = f, true
			return ActionFetch
		}
		if f == nil {
			continue
		}
		f.hasWaiters.Store(true)
		isFinished := waitForFlight(f, deadline.Sub(now))
		now, t.hasWaited = time.Now(), true
		if isFinished && t.tryAdoptEntry(f.entry) {
			return ActionServe
		}
		if waitCount++; !isFinished || f.isUncacheable {
			waitCount = maxWaitCount
		}
	}
}

func waitForFlight(f *flight, timeout time.Duration) (isFinished bool) {
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case <-f.done:
		return true
	case <-timer.C:
		return false
	}
}

// LookupForRefresh replaces Lookup in a background refresh, which is not counted. It reports whether to
// continue as for ActionFetch; it is false if the entry is fresh again or another request is fetching it.
func (t *Transaction) LookupForRefresh(now time.Time) bool {
	shard := t.cache.flights.getShard(t.key)
	priority, _ := t.getFetchPriority()
	for {
		finishCount := shard.finishCount.Load()
		if t.findEntry(); t.entry != nil && t.entry.getAge(now) < t.entry.getLifetime(t.Settings) {
			return false
		}
		if f, isLeader := shard.joinFlight(t.key, finishCount, priority); f != nil {
			if isLeader {
				t.flight, t.isFetching, t.requestedAt = f, true, now
			}
			return isLeader
		}
	}
}

// findEntry completes the key, and sets entry and uncacheableAt from its record.
func (t *Transaction) findEntry() {
	// A purge from here on also applies to the response that this request fetches.
	t.purgeSequence = t.cache.purges.sequence.Load()
	t.selectVariant(nil)
	var found record
	found, t.hasRecord = t.storage.records.Get(t.key)
	if t.isVariantMiss = found.varyNames != nil; t.isVariantMiss {
		t.selectVariant(found.varyNames)
		found, t.hasRecord = t.storage.records.Get(t.key)
	}
	t.entry, t.uncacheableAt, t.uncacheableReason = found.entry, found.uncacheableAt, found.uncacheableReason
	if t.entry != nil && t.cache.purges.isPurged(&t.entry.purgeIdentity) {
		t.entry = nil
	}
}

// tryServeEntry returns the action for an entry that may be served without a fetch, or 0.
func (t *Transaction) tryServeEntry(shard *flightShard, upstream OverloadChecker, now time.Time) Action {
	e := t.entry
	if e == nil {
		return 0
	}
	if e.getAge(now) < e.getLifetime(t.Settings) {
		t.result = ResultHit
		return ActionServe
	}
	isRefreshing, isUsableDuringRefresh := shard.findFlight(t.key) != nil, e.isUsable(e.staleWhileRevalidate, t.Settings, now)
	switch {
	case isUsableDuringRefresh && (isRefreshing || e.staleWhileRevalidate != unspecified):
	case e.isUsable(e.staleIfError, t.Settings, now) && upstream.IsOverloaded():
	default:
		return 0
	}
	if t.result = ResultStale; isRefreshing {
		return ActionServe
	}
	return ActionServeAndRefresh
}

// tryAdoptEntry serves the result of another request's fetch, if it is valid for this request.
func (t *Transaction) tryAdoptEntry(e *entry) bool {
	if e == nil || !e.wasEverFresh(t.Settings) || t.cache.purges.isPurged(&e.purgeIdentity) {
		return false
	}
	if t.selectVariant(e.varyNames); string(t.key) != e.key {
		return false
	}
	t.entry, t.result, t.isCoalesced = e, ResultHit, true
	return true
}

// TryServeStale reports whether an expired entry may replace a failed fetch. If so, send BuildResponse.
func (t *Transaction) TryServeStale(now time.Time) bool {
	e := t.entry
	if e == nil || !e.isUsable(e.staleIfError, t.Settings, now) || t.cache.purges.isPurged(&e.purgeIdentity) {
		return false
	}
	t.finishFlight()
	if t.result != ResultNone {
		t.result, t.reason = ResultStale, ReasonNone
	}
	return true
}
