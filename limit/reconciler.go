package limit

import (
	"cmp"
	"context"
	"hash/maphash"

	"gateway/internal/syncutil"
	"gateway/limit/store"
	"gateway/localcache"
)

// reconciler keeps the local quota valid when the cluster or the rules change.
// After each heartbeat or reload it runs whichever of three steps is due.
//
// Resend, when the store may have lost data: see resend.go.
//
// Rebalance, when the membership list or a limit has changed, or the store has
// recovered: report the usage that exceeds the new local quota, and only then
// acknowledge the list's version to the other nodes.
//
// Scan, when this node may not know every key in synchronous mode (it has just
// joined, a limit has changed, notifications were lost, or a node has flushed its usage):
// list the keys in the store. Until that completes, the node sends every admission to the store.
type reconciler struct {
	session    *storeSession
	membership *membership
	counters   *counterTable
	batcher    *syncBatcher
	bans       *banReplicator

	handledLostCount uint64 // syncBatcher.lostCount after the latest resend
	nextLossCheckAt  int64

	wakeup syncutil.Notifier
	joined syncutil.Notifier // notified once all steps are complete, or the store is down
}

// rebalanceTarget holds the inputs whose change requires a rebalance.
type rebalanceTarget struct {
	listVersion    int64
	reconnectCount int
	rejoinCount    int
	ruleEpoch      uint32
}

func newReconciler(session *storeSession, membership *membership, counters *counterTable, batcher *syncBatcher, bans *banReplicator) *reconciler {
	return &reconciler{
		session: session, membership: membership, counters: counters, batcher: batcher, bans: bans,
		wakeup: syncutil.NewNotifier(), joined: syncutil.NewNotifier(),
	}
}

func (r *reconciler) runReconcileLoop(ctx context.Context) {
	var completed rebalanceTarget
	for r.wakeup.Wait(ctx) {
		status := r.membership.getStatus()
		if !status.state.isConnected() {
			continue
		}
		target := rebalanceTarget{status.listVersion, status.reconnectCount, status.rejoinCount, r.counters.rules.epoch.Load()}
		afterOutage := target.reconnectCount != completed.reconnectCount || target.rejoinCount != completed.rejoinCount
		if r.resendLostUsage(ctx, afterOutage) != nil {
			continue
		}
		if target != completed {
			if r.rebalanceQuota(ctx, afterOutage) != nil {
				continue // retried after the next heartbeat
			}
			r.membership.acknowledgeVersion(target.listVersion)
			completed = target
		}
		if !r.membership.finishRejoining(target.rejoinCount) {
			continue
		}
		if err := r.acquireLocalQuota(ctx, target.ruleEpoch); err != nil && ctx.Err() == nil && !r.membership.isStoreDown() {
			r.session.throttledLog.Warn("cannot scan the shared store's keys; every admission is sent to the store", "error", err)
		}
	}
}

// rebalanceQuota reports the usage of every key that exceeds its local quota.
func (r *reconciler) rebalanceQuota(ctx context.Context, afterOutage bool) error {
	return r.syncMatchingKeys(ctx, func(c *counter, compiled *compiledRule, now int64) bool {
		if afterOutage {
			c.retryAt = 0 // the store may have lost the usage, or this node a refund notification
		}
		return c.exceedsLocalQuota(compiled, r.membership.loadView(), now)
	})
}

// flushUsage reports all unreported usage. A revocation for each key would copy it into
// every node's table, so the reports revoke nothing, and the nodes scan once afterwards.
// Until then this node is a member, so its local quota covers the usage.
func (r *reconciler) flushUsage(ctx context.Context) error {
	r.batcher.isFlushing.Store(true)
	hasUsage := false
	err := r.syncMatchingKeys(ctx, func(c *counter, compiled *compiledRule, now int64) bool {
		matches := c.getUnreportedLevel(compiled, now) > 0
		hasUsage = hasUsage || matches || c.flags&flagSyncing != 0
		return matches
	})
	r.batcher.isFlushing.Store(false)
	if !hasUsage || r.membership.isStoreDown() {
		return err
	}
	ctx, cancel := r.session.withCommandTimeout(context.WithoutCancel(ctx))
	defer cancel()
	return cmp.Or(err, r.session.store.PublishRescan(ctx))
}

// syncMatchingKeys syncs the local keys that match or are already being synced,
// and waits for the replies. matches is called with the key's table shard locked.
func (r *reconciler) syncMatchingKeys(ctx context.Context, matches func(c *counter, compiled *compiledRule, now int64) bool) error {
	var keys []localcache.Key
	now := r.session.nowMicros()
	err := r.counters.Walk(func(key localcache.Key, c *counter) {
		if key.Group&violationBit != 0 {
			return
		}
		compiled := r.counters.getRuleState(key).compiled.Load()
		if compiled.rule != nil && (matches(c, compiled, now) || c.flags&flagSyncing != 0) {
			keys = append(keys, key)
		}
	}, func() (err error) {
		if len(keys) >= r.batcher.getChunkSize() {
			err, keys = r.batcher.syncKeysAndWait(ctx, keys), keys[:0]
		}
		now = r.session.nowMicros()
		return err
	})
	if err != nil {
		return err
	}
	return cmp.Or(r.batcher.syncKeysAndWait(ctx, keys), ctx.Err())
}

// acquireLocalQuota scans the store if necessary, and then enables the local
// quota. It does nothing until the node is subscribed and acknowledged, and every shard is up.
func (r *reconciler) acquireLocalQuota(ctx context.Context, ruleEpoch uint32) error {
	status := r.membership.getStatus()
	needsAcknowledgement := r.counters.rules.mode == modeLocalQuota && !status.acknowledged
	if !status.subscribed || status.state.isLeaving() || needsAcknowledgement || r.membership.loadView().isDegraded() {
		return nil
	}
	if status.reconciledEpoch < ruleEpoch {
		if err := r.scanStoredKeys(ctx, status.reconciledEpoch); err != nil {
			return err
		}
		r.batcher.adoptRestoredUsage()
		r.membership.restoreLocalQuota(status.generation, ruleEpoch)
	}
	r.joined.Notify()
	return nil
}

// scanStoredKeys lists the store's keys of every rule that has a local quota and changed
// after reconciledEpoch. It syncs those with unreported usage now, and the others at their
// next request.
func (r *reconciler) scanStoredKeys(ctx context.Context, reconciledEpoch uint32) error {
	statesByHash, sets := map[uint64]*ruleState{}, map[*ruleState]*storedKeySet{}
	for _, state := range r.counters.rules.listStates() {
		if compiled := state.compiled.Load(); compiled.HoldTime > 0 && compiled.epoch > reconciledEpoch {
			statesByHash[state.hash], sets[state] = state, &storedKeySet{seed: maphash.MakeSeed()}
		}
	}
	if len(statesByHash) == 0 {
		return nil
	}
	err := r.session.store.ScanKeys(ctx, func(page []store.Key) error {
		var keys []localcache.Key
		now := r.session.nowMicros()
		for _, key := range page {
			state := statesByHash[key.Rule]
			if state == nil {
				continue
			}
			if err := sets[state].addClient(key.Client); err != nil {
				return err
			}
			if r.markUnchecked(state, key.Client, now) {
				keys = append(keys, state.newTableKey(key.Client))
			}
		}
		return cmp.Or(r.batcher.syncKeysAndWait(ctx, keys), ctx.Err())
	})
	if err != nil {
		return err
	}
	for state, set := range sets {
		state.publishStoredKeys(set, r.session.nowMicros())
	}
	return nil
}

// markUnchecked discards what a key's counter has cached from the store. It reports whether
// the key must be synced now.
func (r *reconciler) markUnchecked(state *ruleState, client Client, now int64) (needsSync bool) {
	slot := r.counters.NewSlot(state.newTableKey(client))
	r.counters.Lock(slot.Shard())
	defer r.counters.Unlock(slot.Shard())
	c := r.counters.Find(&slot)
	if c == nil {
		return false
	}
	c.flags &^= flagChecked
	return c.flags&flagSyncing != 0 || now < c.retryAt || c.getUnreportedLevel(state.compiled.Load(), now) > 0
}
