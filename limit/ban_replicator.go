package limit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"gateway/internal/syncutil"
	"gateway/limit/store"
)

// maxPendingChanges bounds each of banReplicator's queues.
const maxPendingChanges = 100_000

// banReplicator writes local bans and resets to the store, which keeps them for joining
// nodes and notifies the others. Whenever either side may have missed a record, it
// runs a full sync, which merges both lists.
type banReplicator struct {
	session    *storeSession
	membership *membership
	table      *banTable
	counters   *counterTable
	wakeup     syncutil.Notifier
	loaded     syncutil.Notifier // notified when a full sync has read the store's records, or failed to
	flushSlot  chan struct{}     // holds a value while flushChanges runs

	mu            sync.Mutex
	pending       []store.Ban        // not yet written
	pendingResets map[store.Key]bool // counters that are not yet reset in the store
	needsFullSync bool
}

func newBanReplicator(session *storeSession, membership *membership, table *banTable, counters *counterTable) *banReplicator {
	return &banReplicator{
		session: session, membership: membership, table: table, counters: counters, pendingResets: map[store.Key]bool{},
		wakeup: syncutil.NewNotifier(), loaded: syncutil.NewNotifier(), flushSlot: make(chan struct{}, 1),
	}
}

// writeChanges writes records and resets counters synchronously. After an error, both are
// queued for a retry.
func (r *banReplicator) writeChanges(bans []store.Ban, resetKeys []store.Key) error {
	ctx, cancel := r.session.withCommandTimeout(context.Background())
	defer cancel()
	err := errStoreDown
	if !r.membership.isStoreDown() {
		if err = r.session.store.PutBans(ctx, r.session.nowMicros(), bans); err == nil && len(resetKeys) > 0 {
			err = r.session.store.ResetKeys(ctx, resetKeys)
		}
	}
	if err == nil {
		return nil
	}
	isQueued := r.enqueueResets(resetKeys)
	r.enqueueBans(bans...)
	if !isQueued {
		return fmt.Errorf("reset on this gateway only, since %d resets are waiting for the shared store: %w", maxPendingChanges, err)
	}
	return fmt.Errorf("%w: %w", ErrReplicationPending, err)
}

// enqueueBans queues bans for writing. It never waits for the store.
func (r *banReplicator) enqueueBans(bans ...store.Ban) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending = append(r.pending, bans...); len(r.pending) > maxPendingChanges {
		r.pending, r.needsFullSync = nil, true
	}
	r.wakeup.Notify()
}

// enqueueResets queues counters to be reset. It returns false if the queue is full.
func (r *banReplicator) enqueueResets(keys []store.Key) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(keys) > 0 && len(r.pendingResets) >= maxPendingChanges {
		return false
	}
	for _, key := range keys {
		r.pendingResets[key] = true
	}
	return true
}

func (r *banReplicator) listPendingResets() []store.Key {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.pendingResets))
}

func (r *banReplicator) requestFullSync() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.needsFullSync = true
	r.wakeup.Notify()
}

// applyRemoteBan merges a record that another node has written. If it is outdated, it
// writes the newer one again, because the first release overwrites unconditionally.
func (r *banReplicator) applyRemoteBan(ban store.Ban) {
	r.mergeRemoteRecord(ban, r.session.nowMicros())
	if current := r.table.getRecord(banKey{ban.Rule, ban.Client}); current.UpdatedAt > ban.UpdatedAt {
		r.enqueueBans(current)
	}
}

// mergeRemoteRecord also applies a new unban or reset to the counters, since this node
// may have missed its KeyReset.
func (r *banReplicator) mergeRemoteRecord(ban store.Ban, now int64) {
	if r.table.mergeRecord(ban, now) && ban.Until == 0 && ban.RetainUntil > now {
		r.counters.applyResetRecord(&ban)
	}
}

func (r *banReplicator) runReplicationLoop(ctx context.Context) {
	for r.wakeup.WaitWithTimeout(ctx, heartbeatInterval) {
		if r.membership.isStoreDown() {
			continue
		}
		if err := r.flushChanges(ctx); err != nil && ctx.Err() == nil && !r.membership.isStoreDown() {
			r.session.throttledLog.Warn("cannot replicate bans to the shared store", "error", err)
		}
	}
}

// flushChanges runs a full sync if one is due, and writes the pending bans and resets.
// After an error, the next call runs a full sync.
func (r *banReplicator) flushChanges(ctx context.Context) (err error) {
	r.flushSlot <- struct{}{}
	defer func() { <-r.flushSlot }()
	r.mu.Lock()
	bans, needsFullSync := r.pending, r.needsFullSync
	r.pending, r.needsFullSync = nil, false
	r.mu.Unlock()
	if needsFullSync {
		var missing []store.Ban
		if missing, err = r.mergeStoredBans(ctx); err == nil {
			bans = missing
		}
		r.loaded.Notify()
	}
	// A failure of one shard or of the scan must not keep the other changes from the store.
	for batch := range slices.Chunk(bans, maxBatchSize) {
		if putErr := r.session.store.PutBans(ctx, r.session.nowMicros(), batch); putErr != nil {
			if err = putErr; r.membership.isStoreDown() || ctx.Err() != nil {
				break
			}
		}
	}
	if err != nil {
		r.mu.Lock()
		r.needsFullSync = true
		r.mu.Unlock()
	}
	return errors.Join(err, r.flushResets(ctx))
}

func (r *banReplicator) flushResets(ctx context.Context) error {
	for batch := range slices.Chunk(r.listPendingResets(), maxBatchSize) {
		if err := r.session.store.ResetKeys(ctx, batch); err != nil {
			return err
		}
		r.mu.Lock()
		for _, key := range batch {
			delete(r.pendingResets, key)
		}
		r.mu.Unlock()
	}
	return nil
}

// mergeStoredBans merges the store's bans into the table, and returns the local
// records that are newer than the store's.
func (r *banReplicator) mergeStoredBans(ctx context.Context) ([]store.Ban, error) {
	stored, err := r.session.store.ListBans(ctx)
	now, storedUpdatedAt := r.session.nowMicros(), make(map[banKey]int64, len(stored))
	for _, ban := range stored {
		r.mergeRemoteRecord(ban, now)
		key := banKey{ban.Rule, ban.Client}
		storedUpdatedAt[key] = max(storedUpdatedAt[key], ban.UpdatedAt)
	}
	if err != nil {
		return nil, err
	}
	return r.table.filterRecords(func(ban store.Ban) bool {
		return ban.RetainUntil > now && ban.UpdatedAt > storedUpdatedAt[banKey{ban.Rule, ban.Client}]
	}), nil
}
