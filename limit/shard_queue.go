package limit

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"gateway/internal/syncutil"
	"gateway/limit/store"
)

// shardQueueIdleTimeout is how long the queue of a shard outlives its last key.
const shardQueueIdleTimeout = time.Minute

// shardQueue holds the keys that wait to be sent to one shard. Each queue has its own
// goroutine and round trips, so a shard that hangs does not delay the others. Its mutable
// fields are guarded by syncBatcher.mu.
type shardQueue struct {
	shard  string // empty if the store is not sharded
	wakeup syncutil.Notifier

	keys      []*keySync
	probeKey  store.Key // the latest key that was queued
	isRunning bool
}

// runSyncLoop runs one goroutine per queue until ctx is done.
func (b *syncBatcher) runSyncLoop(ctx context.Context) {
	var queueLoops sync.WaitGroup
	defer queueLoops.Wait()
	for b.wakeup.Wait(ctx) {
		b.mu.Lock()
		for _, queue := range b.queues {
			if !queue.isRunning {
				queue.isRunning = true
				queueLoops.Go(func() { b.runQueueLoop(ctx, queue) })
			}
			queue.wakeup.Notify()
		}
		b.mu.Unlock()
	}
}

func (b *syncBatcher) enqueueKeyLocked(activeSync *keySync) {
	key := store.Key{Rule: activeSync.ruleState.hash, Client: activeSync.slot.Client}
	activeSync.shard = b.session.findShard(key)
	queue := b.queues[activeSync.shard]
	if queue == nil {
		queue = &shardQueue{shard: activeSync.shard, wakeup: syncutil.NewNotifier()}
		b.queues[activeSync.shard] = queue
		b.wakeup.Notify()
	}
	queue.keys, queue.probeKey = append(queue.keys, activeSync), key
	queue.wakeup.Notify()
}

// dequeueBatch appends the next keys of queue to batch. It appends none during an outage.
func (b *syncBatcher) dequeueBatch(queue *shardQueue, batch []*keySync) ([]*keySync, *clusterView) {
	b.mu.Lock()
	defer b.mu.Unlock()
	view := b.membership.loadView()
	if view.isShardDown(queue.shard) {
		return batch, view
	}
	size := min(len(queue.keys), maxBatchSize)
	batch = append(batch, queue.keys[:size]...)
	if queue.keys = slices.Delete(queue.keys, 0, size); len(queue.keys) > 0 {
		queue.wakeup.Notify()
	}
	return batch, view
}

// removeIdleQueue removes the queue of a shard that has had no key for shardQueueIdleTimeout,
// since a Cluster's addresses change. It reports whether it did.
func (b *syncBatcher) removeIdleQueue(queue *shardQueue, lastUsedAt int64) bool {
	if queue.shard == "" || toDuration(b.session.nowMicros()-lastUsedAt) < shardQueueIdleTimeout {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(queue.keys) > 0 || b.membership.loadView().isShardDown(queue.shard) {
		return false
	}
	delete(b.queues, queue.shard)
	return true
}

// markShardDown makes OnFailure decide the keys of one shard, or all keys if shard is empty.
func (b *syncBatcher) markShardDown(shard string, cause error) {
	if shard == "" {
		b.membership.markStoreDown(cause)
		return
	}
	b.membership.addFailedShard(shard, cause)
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, activeSync := range b.active {
		if activeSync.shard == shard {
			activeSync.failWaiters()
		}
	}
	b.wakeup.Notify()
}

// handleRequestTimeout marks down the shards for which p is still waiting, which fails p.
func (b *syncBatcher) handleRequestTimeout(p *pendingDecision) {
	var shards []string
	b.mu.Lock()
	for _, charge := range p.charges {
		if activeSync := b.active[charge.slot.Key]; activeSync != nil && slices.ContainsFunc(activeSync.waiters, func(w waiter) bool { return w.pending == p }) {
			shards = append(shards, activeSync.shard)
		}
	}
	b.mu.Unlock()
	for _, shard := range shards {
		if shard == "" {
			b.membership.handleRequestTimeout()
		} else {
			b.markShardDown(shard, b.session.newTimeoutError())
		}
	}
}

// waitForShardRecovery probes a failed shard until it replies within the timeout, or ctx is done.
func (b *syncBatcher) waitForShardRecovery(ctx context.Context, queue *shardQueue) {
	for ctx.Err() == nil {
		b.mu.Lock()
		key := queue.probeKey
		b.mu.Unlock()
		probeCtx, cancel := b.session.withCommandTimeout(ctx)
		sentAt := b.session.now()
		err := b.session.shardedStore.ProbeShard(probeCtx, key)
		cancel()
		if latency := b.session.now().Sub(sentAt); err == nil && latency > b.session.timeout {
			err = fmt.Errorf("probe latency %s exceeds the timeout of %s", latency.Round(time.Millisecond), b.session.timeout)
		}
		if err == nil {
			b.membership.removeFailedShard(queue.shard)
			return
		}
		b.markShardDown(queue.shard, err)
		syncutil.Sleep(ctx, retryInterval)
	}
}

// isKeyUnavailableLocked reports whether a sync of the key would wait for a store or shard that is down.
func (b *syncBatcher) isKeyUnavailableLocked(state *ruleState, client Client) bool {
	if activeSync := b.active[state.newTableKey(client)]; activeSync != nil {
		return b.membership.loadView().isShardDown(activeSync.shard)
	}
	return b.membership.loadViewForKey(state, client).storeDown
}
