package limit

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gateway/internal/syncutil"
	"gateway/limit/meter"
	"gateway/limit/store"
	"gateway/localcache"
)

const (
	maxBatchSize = 256 // keys in one round trip
	// backgroundChunkSize leaves half of each batch to keys with waiting requests.
	backgroundChunkSize = maxBatchSize / 2
	// flushChunkSize fills the batches of a stopping node, which has no requests.
	flushChunkSize = 16 * maxBatchSize
	// maxActiveSyncs is the number of active keys at which tryScheduleSync fails.
	maxActiveSyncs     = 1 << 16
	deferredRetryDelay = 2 * time.Millisecond // after a Deferred reply
	skipYieldDuration  = time.Second          // after a yield has shown that the process is overloaded
)

// syncBatcher sends sync requests to the store. A key has at most one request in
// flight, on behalf of all its waiters, and many keys share one round trip.
type syncBatcher struct {
	session    *storeSession
	membership *membership
	counters   *counterTable

	wakeup       syncutil.Notifier // starts and wakes the goroutine of every queue
	requestCount atomic.Uint64
	lostCount    atomic.Uint64 // Lost replies
	isFlushing   atomic.Bool   // see reconciler.flushUsage
	decisionPool syncutil.Pool[pendingDecision]
	keySyncPool  syncutil.Pool[keySync]
	// When the latest round trip started, and when the latest reply arrived.
	lastSentAt, lastReplyAt atomic.Int64

	mu             sync.Mutex // lock order: a table shard, then mu
	active         map[localcache.Key]*keySync
	queues         map[string]*shardQueue // by shard
	lastReportSeq  int64
	restoredReport report // the From and Seq for the usage of a counter with flagRestored
}

// keySync is the state of a key that is being synced: queued, in flight, or
// waiting for deferredRetryDelay. It is released when nothing is left to send.
type keySync struct {
	slot      localcache.Slot
	ruleState *ruleState
	shard     string        // whose queue it was last added to
	waiters   []waiter      // oldest first
	refunds   []meter.Entry // not yet sent
	report    report        // sent, and not yet acknowledged
	dirty     bool          // another request is needed after the one in flight

	// The latest request covered waiters[:sentWaiterCount], and used sentRule.
	sentWaiterCount int
	sentRule        *compiledRule
}

// report is the usage in a sync request. It is resent unchanged until a reply arrives, since
// the store may have applied it, and deduplicates it by From and Seq.
type report struct {
	From                         store.NodeID
	Seq                          int64
	Entries                      []meter.Entry
	expectsRecord, restoresLevel bool // as in store.SyncRequest
}

// waiter is a charge that needs the store's decision. If charge is nil, it only
// waits for the key to be synced.
type waiter struct {
	pending    *pendingDecision
	charge     *Charge
	enqueuedAt int64
}

func newSyncBatcher(session *storeSession, membership *membership, counters *counterTable) *syncBatcher {
	return &syncBatcher{
		session: session, membership: membership, counters: counters,
		wakeup: syncutil.NewNotifier(), active: map[localcache.Key]*keySync{}, queues: map[string]*shardQueue{},
	}
}

// activateKeyLocked returns the key's keySync, creating and queueing it if
// necessary. The key's table shard and b.mu must be locked.
func (b *syncBatcher) activateKeyLocked(slot localcache.Slot, state *ruleState, c *counter) *keySync {
	c.flags |= flagSyncing
	activeSync := b.active[slot.Key]
	if activeSync == nil {
		activeSync = b.keySyncPool.Get()
		*activeSync = keySync{slot: slot, ruleState: state, waiters: activeSync.waiters}
		b.active[slot.Key] = activeSync
		b.enqueueKeyLocked(activeSync)
	}
	return activeSync
}

// scheduleSync syncs a key asynchronously. The key's table shard must be locked.
func (b *syncBatcher) scheduleSync(slot localcache.Slot, state *ruleState, c *counter) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.activateKeyLocked(slot, state, c).dirty = true
}

// scheduleRefund is scheduleSync with a refund entry to send.
func (b *syncBatcher) scheduleRefund(slot localcache.Slot, state *ruleState, c *counter, refund meter.Entry) {
	b.mu.Lock()
	defer b.mu.Unlock()
	activeSync := b.activateKeyLocked(slot, state, c)
	activeSync.refunds, activeSync.dirty = append(activeSync.refunds, refund), true
}

// tryScheduleSync is scheduleSync for a caller that holds no lock. It returns
// false if maxActiveSyncs keys are active already.
func (b *syncBatcher) tryScheduleSync(state *ruleState, client Client) bool {
	slot := b.counters.NewSlot(state.newTableKey(client))
	b.lockKey(slot)
	defer b.unlockKey(slot)
	if len(b.active) >= maxActiveSyncs {
		return false
	}
	b.activateKeyLocked(slot, state, b.counters.FindOrInsert(&slot, b.session.nowMicros())).dirty = true
	return true
}

func (b *syncBatcher) lockKey(slot localcache.Slot) {
	b.counters.Lock(slot.Shard())
	b.mu.Lock()
}

func (b *syncBatcher) unlockKey(slot localcache.Slot) {
	b.mu.Unlock()
	b.counters.Unlock(slot.Shard())
}

// runQueueLoop sends the batches of one queue until ctx is done or the queue is removed.
// Keys stay queued while the store or their shard is down.
func (b *syncBatcher) runQueueLoop(ctx context.Context, queue *shardQueue) {
	var batch []*keySync
	var requests []store.SyncRequest
	var skipYieldUntil int64
	lastUsedAt := b.session.nowMicros()
	for queue.wakeup.Wait(ctx) {
		if _, hasFailed := b.membership.loadView().failedShards[queue.shard]; hasFailed {
			b.waitForShardRecovery(ctx, queue)
		}
		// Yield so that runnable goroutines can join this batch, unless there are
		// so many that the yield takes a significant part of the timeout.
		if yieldStart := b.session.nowMicros(); yieldStart >= skipYieldUntil {
			runtime.Gosched()
			if toDuration(b.session.nowMicros()-yieldStart) > b.session.timeout/10 {
				skipYieldUntil = yieldStart + skipYieldDuration.Microseconds()
			}
		}
		var view *clusterView
		if batch, view = b.dequeueBatch(queue, batch[:0]); len(batch) == 0 {
			if b.removeIdleQueue(queue, lastUsedAt) {
				return
			}
			continue
		}
		// Sorting by rule lets the store encode each rule's parameters once.
		slices.SortFunc(batch, func(x, y *keySync) int { return cmp.Compare(x.slot.Group, y.slot.Group) })
		requests = requests[:0]
		now := b.session.nowMicros()
		for _, activeSync := range batch {
			requests = append(requests, b.buildRequest(activeSync, view, now))
		}
		b.lastSentAt.Store(now)
		lastUsedAt = now
		b.sendBatch(ctx, queue.shard, batch, requests)
	}
}

// sendBatch makes one round trip. requests[i] belongs to batch[i].
func (b *syncBatcher) sendBatch(ctx context.Context, shard string, batch []*keySync, requests []store.SyncRequest) {
	b.requestCount.Add(uint64(len(requests)))
	ctx, cancel := b.session.withCommandTimeout(ctx)
	err := b.session.store.SyncCounters(ctx, requests)
	cancel()
	if err != nil {
		b.markShardDown(shard, err)
		b.requeueKeys(batch...)
		return
	}
	now := b.session.nowMicros()
	b.lastReplyAt.Store(now)
	for i, activeSync := range batch {
		b.handleReply(activeSync, &requests[i], now)
	}
}

func (b *syncBatcher) requeueKeys(batch ...*keySync) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, activeSync := range batch {
		b.enqueueKeyLocked(activeSync)
	}
}

func (b *syncBatcher) buildRequest(activeSync *keySync, view *clusterView, now int64) store.SyncRequest {
	b.lockKey(activeSync.slot)
	defer b.unlockKey(activeSync.slot)
	activeSync.sentRule, activeSync.sentWaiterCount, activeSync.dirty = activeSync.ruleState.compiled.Load(), len(activeSync.waiters), false
	request := store.SyncRequest{
		Key: store.Key{Rule: activeSync.ruleState.hash, Client: activeSync.slot.Client},
		Now: now, From: b.session.nodeID, Members: view.members,
	}
	if activeSync.sentRule.rule == nil {
		return request
	}
	isRetry := len(activeSync.report.Entries) > 0
	if !isRetry {
		activeSync.report = b.takeReport(activeSync, view, now)
	}
	if isRetry || activeSync.report.From != request.From {
		activeSync.sentWaiterCount, activeSync.dirty = 0, true // newer usage and the waiters go in the next request
	}
	request.Params, request.From, request.ExpectsRecord = &activeSync.sentRule.RuleParams, activeSync.report.From, activeSync.report.expectsRecord
	if len(activeSync.report.Entries) > 0 {
		request.ReportSeq, request.Entries, request.RestoresLevel = activeSync.report.Seq, activeSync.report.Entries, activeSync.report.restoresLevel
	}
	for _, w := range activeSync.waiters[:activeSync.sentWaiterCount] {
		if w.charge != nil {
			request.PendingCount++
			request.ForceDecision = request.ForceDecision || toDuration(now-w.enqueuedAt) >= b.session.timeout/2
		}
	}
	if b.isFlushing.Load() && request.PendingCount == 0 && !slices.ContainsFunc(view.members, func(id store.NodeID) bool { return !id.SupportsRescan() }) {
		request.Params, request.IsProbablyNew = &activeSync.sentRule.flushParams, !request.ExpectsRecord
	}
	return request
}

// takeReport moves the key's unreported usage and refunds into a new report.
func (b *syncBatcher) takeReport(activeSync *keySync, view *clusterView, now int64) (taken report) {
	c := b.counters.FindOrInsert(&activeSync.slot, now)
	var refunds []meter.Entry
	if c.flags&flagRestored != 0 && b.restoredReport.From != 0 {
		taken = b.restoredReport
	} else {
		b.lastReportSeq++
		taken, refunds, activeSync.refunds = report{From: b.session.nodeID, Seq: b.lastReportSeq}, activeSync.refunds, nil
	}
	taken.expectsRecord = c.hasReportedUsage(activeSync.sentRule, now) && !b.session.isPredecessorDraining(view)
	taken.Entries = append(c.takeUnreportedUsage(activeSync.sentRule, view, now), refunds...)
	slices.SortStableFunc(taken.Entries, func(x, y meter.Entry) int { return cmp.Compare(x.At, y.At) })
	return taken
}

func (b *syncBatcher) handleReply(activeSync *keySync, request *store.SyncRequest, now int64) {
	b.lockKey(activeSync.slot)
	defer b.unlockKey(activeSync.slot)
	c := b.counters.FindOrInsert(&activeSync.slot, now)
	if request.Reply.Lost {
		b.prepareResend(activeSync, c, now)
		b.enqueueKeyLocked(activeSync)
		return
	}
	c.applyReply(activeSync.sentRule, &request.Reply)
	c.recordSharedLevel(activeSync.sentRule, request)
	activeSync.report = report{}
	if len(activeSync.refunds) > 0 {
		c.retryAt = 0 // the reply does not include these refunds
	}
	c.flags &^= flagSyncing
	activeSync.resolveWaiters(c, &request.Reply, b.membership.loadViewForKey(activeSync.ruleState, activeSync.slot.Client), now)

	if len(activeSync.waiters) == 0 && !activeSync.dirty {
		delete(b.active, activeSync.slot.Key)
		b.keySyncPool.Put(activeSync)
		return
	}
	c.flags |= flagSyncing
	if request.Reply.Deferred && request.PendingCount > 0 {
		time.AfterFunc(deferredRetryDelay, func() { b.requeueKeys(activeSync) })
	} else {
		b.enqueueKeyLocked(activeSync)
	}
}

// resolveWaiters applies reply to the waiters that the request covered. Later
// waiters are decided locally if possible, and otherwise stay for the next request.
func (activeSync *keySync) resolveWaiters(c *counter, reply *store.SyncReply, view *clusterView, now int64) {
	decidedCount, unresolved := 0, activeSync.waiters[:0]
	for i, w := range activeSync.waiters {
		wasSent := i < activeSync.sentWaiterCount
		switch {
		case w.charge != nil && wasSent && !reply.Deferred:
			c.applyGrant(w.charge, decidedCount, activeSync.sentRule, view, reply, now)
			w.charge.Decision.Remote = true
			decidedCount++
		case w.charge != nil:
			c.tryAdmitLocally(w.charge, activeSync.ruleState.compiled.Load(), view, now)
		}
		if (w.charge == nil && !wasSent) || (w.charge != nil && w.charge.state == awaitingStore) {
			unresolved = append(unresolved, w)
		} else {
			w.pending.resolveWaiter()
		}
	}
	activeSync.waiters = unresolved
	if unclaimedCount := reply.Granted - decidedCount; unclaimedCount > 0 {
		// These requests timed out and were counted locally, so refund their grants.
		activeSync.refunds = append(activeSync.refunds, meter.Entry{At: reply.Timestamp, Amount: -float64(unclaimedCount) * activeSync.sentRule.Cost})
		activeSync.dirty, c.retryAt = true, 0
	}
}
