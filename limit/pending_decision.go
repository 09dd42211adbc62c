package limit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"gateway/localcache"
)

// maxTimeoutExtensions bounds the wait in a process that is continuously stalled.
const maxTimeoutExtensions = 2

var errStoreDown = errors.New("the shared store is down")

// pendingDecision blocks one goroutine until its waiters, one per key, are resolved.
type pendingDecision struct {
	unresolvedCount int  // guarded by syncBatcher.mu
	failed          bool // the store went down first
	// done receives true when all waiters are resolved, and false from timer. One
	// channel is much cheaper to wait on than two.
	done       chan bool
	timer      *time.Timer
	charges    []*Charge
	enqueuedAt int64
}

func (b *syncBatcher) acquirePendingDecision() *pendingDecision {
	p := b.decisionPool.Get()
	if p.done == nil {
		p.done = make(chan bool, 2)
		p.timer = time.AfterFunc(time.Hour, func() { p.done <- false })
		p.timer.Stop()
	}
	p.failed, p.charges = false, p.charges[:0]
	return p
}

func (p *pendingDecision) resolveWaiter() {
	if p.unresolvedCount--; p.unresolvedCount == 0 {
		p.done <- true
	}
}

func (p *pendingDecision) waitWithTimeout(timeout time.Duration) (resolved bool) {
	p.timer.Reset(timeout)
	resolved = <-p.done
	if resolved && !p.timer.Stop() {
		<-p.done // drain the timer's value before p is reused
	}
	return resolved
}

// enqueueCharges queues the charges whose state is awaitingStore. Their table shards
// must be locked. The caller unlocks them and then calls waitForDecision.
func (b *syncBatcher) enqueueCharges(charges []Charge, now int64) *pendingDecision {
	p := b.acquirePendingDecision()
	p.enqueuedAt = now
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range charges {
		if charge := &charges[i]; charge.state == awaitingStore {
			p.charges = append(p.charges, charge)
		}
	}
	p.unresolvedCount = 1 // keeps p from completing before all charges are queued
	for _, charge := range p.charges {
		if b.isKeyUnavailableLocked(charge.Rule.state, charge.Client) {
			p.failed = true // the store went down after tryAdmitLocally
			continue
		}
		activeSync := b.activateKeyLocked(charge.slot, charge.Rule.state, b.counters.FindOrInsert(&charge.slot, now))
		activeSync.waiters = append(activeSync.waiters, waiter{pending: p, charge: charge, enqueuedAt: now})
		p.unresolvedCount++
	}
	p.resolveWaiter()
	return p
}

// waitForDecision returns when every charge of p is decided: by the store or,
// after a timeout or an error, by its rule's OnFailure. It releases p.
func (b *syncBatcher) waitForDecision(p *pendingDecision) {
	defer b.decisionPool.Put(p)
	if !b.waitWithExtendedTimeout(p) {
		b.handleRequestTimeout(p)
		<-p.done
	}
	if !p.failed {
		return
	}
	now, view := b.session.nowMicros(), *b.membership.loadView()
	view.storeDown = true // even if it has recovered: there is no time for another request
	for _, charge := range p.charges {
		if charge.state != awaitingStore {
			continue
		}
		b.counters.Lock(charge.slot.Shard())
		c, compiled := b.counters.FindOrInsert(&charge.slot, now), charge.Rule.state.compiled.Load()
		c.tryAdmitLocally(charge, compiled, &view, now)
		if c.exceedsLocalQuota(compiled, &view, now) {
			b.scheduleSync(charge.slot, charge.Rule.state, c) // the rebalance may have visited this key already
		}
		b.counters.Unlock(charge.slot.Shard())
	}
}

// waitWithExtendedTimeout waits for the timeout, extended by the time for which
// this process was stalled (paused or starved of CPU). A request that was sent
// late, or a reply that has not been read, is not a failure of the store.
func (b *syncBatcher) waitWithExtendedTimeout(p *pendingDecision) (resolved bool) {
	waitStart, timeout := p.enqueuedAt, b.session.timeout
	for range 1 + maxTimeoutExtensions {
		if p.waitWithTimeout(timeout) {
			return true
		}
		now := b.session.nowMicros()
		stall := max(toDuration(now-waitStart)-timeout, b.measureSendGap(waitStart, now))
		if stall < b.session.timeout/10 {
			break
		}
		waitStart, timeout = now, min(stall, b.session.timeout)
	}
	return len(p.done) > 0 && <-p.done
}

// measureSendGap returns the part of the latest gap between two round trips that
// lies after since.
func (b *syncBatcher) measureSendGap(since, now int64) time.Duration {
	gapStart, gapEnd := b.lastReplyAt.Load(), b.lastSentAt.Load()
	if gapEnd < gapStart {
		gapEnd = now
	}
	return toDuration(gapEnd - max(gapStart, since))
}

// syncKeysAndWait syncs keys and waits for the replies. It queues one chunk at a
// time, so that client requests do not wait behind all of them. It skips the keys of a failed shard.
func (b *syncBatcher) syncKeysAndWait(ctx context.Context, keys []localcache.Key) error {
	for chunk := range slices.Chunk(keys, b.getChunkSize()) {
		if err := cmp.Or(b.syncChunk(chunk), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// getChunkSize returns how many keys a background task queues at once.
func (b *syncBatcher) getChunkSize() int {
	if b.isFlushing.Load() {
		return flushChunkSize
	}
	return backgroundChunkSize
}

func (b *syncBatcher) syncChunk(keys []localcache.Key) error {
	p := b.acquirePendingDecision()
	defer b.decisionPool.Put(p)
	p.unresolvedCount = 1 // keeps p from completing before all keys are queued
	for _, key := range keys {
		slot := b.counters.NewSlot(key)
		b.lockKey(slot)
		if b.membership.isStoreDown() {
			p.failed = true
		} else if state := b.counters.getRuleState(key); !b.isKeyUnavailableLocked(state, key.Client) {
			activeSync := b.activateKeyLocked(slot, state, b.counters.FindOrInsert(&slot, b.session.nowMicros()))
			activeSync.waiters = append(activeSync.waiters, waiter{pending: p})
			p.unresolvedCount++
		}
		b.unlockKey(slot)
	}
	b.mu.Lock()
	p.resolveWaiter()
	b.mu.Unlock()
	if <-p.done; p.failed {
		return errStoreDown
	}
	return nil
}

// failWaiters wakes all pending decisions as failed. The keys stay queued with
// their usage reports.
func (b *syncBatcher) failWaiters() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, activeSync := range b.active {
		activeSync.failWaiters()
	}
}

func (activeSync *keySync) failWaiters() {
	for _, w := range activeSync.waiters {
		w.pending.failed = true
		w.pending.resolveWaiter()
	}
	activeSync.waiters, activeSync.sentWaiterCount = nil, 0
}
