package limit

// A store can lose its data: it restarts empty, is flushed, or evicts a key. Every node
// still has the usage that it admitted. A sync of a key with reported usage therefore
// expects the store to have a record of this node, and after a Lost reply the node
// reports that usage again. The record makes this idempotent.

import (
	"context"
	"time"

	"gateway/limit/meter"
	"gateway/limit/store"
)

const (
	// lossSampleSize is how many keys are synced to find out whether the store has lost data.
	lossSampleSize = backgroundChunkSize
	// fullResendInterval bounds the load on a store that evicts keys continuously.
	fullResendInterval = time.Minute
	// levelEpsilon absorbs the rounding of a sliding window's level.
	levelEpsilon = 1e-6
)

// getSharedEmptyAt returns when a bucket in the store is empty, according to the latest reply.
// A bucket cannot be restored from the nodes' own usage, because they share its refill. The
// time is kept in a field that buckets do not use.
func (c *counter) getSharedEmptyAt() int64 { return int64(c.localUsage.Previous) }

func (c *counter) setSharedEmptyAt(at int64) { c.localUsage.Previous = float64(at) }

// hasReportedUsage reports whether the store should have unexpired usage from this node.
func (c *counter) hasReportedUsage(compiled *compiledRule, now int64) bool {
	if compiled.Meter.Algorithm.IsBucket() {
		return c.getSharedEmptyAt() > now
	}
	return compiled.Meter.GetLevel(&c.localUsage, now) > c.getUnreportedLevel(compiled, now)+levelEpsilon
}

// recordSharedLevel stores the time at which the shared bucket is empty, if the store has a record of this node.
func (c *counter) recordSharedLevel(compiled *compiledRule, request *store.SyncRequest) {
	if request.Params != nil && compiled.Meter.Algorithm.IsBucket() && (request.ReportSeq > 0 || request.PendingCount > 0 || request.ExpectsRecord) {
		c.setSharedEmptyAt(request.Reply.ResetAt)
	}
}

// prepareResend makes the key's next request restore what the store has lost.
func (b *syncBatcher) prepareResend(activeSync *keySync, c *counter, now int64) {
	b.lostCount.Add(1)
	m := &activeSync.sentRule.Meter
	if m.Algorithm.IsBucket() {
		level := float64(max(c.getSharedEmptyAt()-now, 0)) * m.Rate / float64(m.Period)
		c.setSharedEmptyAt(0)
		b.lastReportSeq++
		activeSync.report = report{
			From: b.session.nodeID, Seq: b.lastReportSeq, restoresLevel: true,
			Entries: append([]meter.Entry{{At: now, Amount: level}}, activeSync.report.Entries...),
		}
		return
	}
	// localUsage includes the report and the refunds.
	activeSync.report, activeSync.refunds, c.unreported = report{}, nil, meter.Usage{}
	for _, entry := range m.ListEntries(&c.localUsage, now) {
		m.AddEntry(&c.unreported, entry)
	}
	c.reportCount++
	c.flags = c.flags&^flagRestored | flagModified
}

// resendLostUsage syncs a sample of the keys with reported usage, after an outage or a Lost
// reply. If the store has lost one of them, it syncs them all.
func (r *reconciler) resendLostUsage(ctx context.Context, afterOutage bool) error {
	lostCount := r.batcher.lostCount.Load()
	hasNewLoss := lostCount != r.handledLostCount
	if !afterOutage && (!hasNewLoss || r.session.nowMicros() < r.nextLossCheckAt) {
		return nil
	}
	if afterOutage {
		_ = r.bans.flushChanges(ctx) // so that usage is not resent after a reset; its loop retries and logs
	}
	sampledCount := 0
	err := r.syncMatchingKeys(ctx, func(c *counter, compiled *compiledRule, now int64) bool {
		if sampledCount == lossSampleSize || !c.hasReportedUsage(compiled, now) {
			return false
		}
		sampledCount++
		return true
	})
	if err != nil {
		return err
	}
	interval := heartbeatInterval
	if r.batcher.lostCount.Load() != lostCount || (afterOutage && hasNewLoss) {
		r.session.throttledLog.Warn("the shared store has lost counters; resending this gateway's usage")
		if sampledCount == lossSampleSize {
			err, interval = r.syncMatchingKeys(ctx, (*counter).hasReportedUsage), fullResendInterval
		}
	}
	if err == nil {
		r.handledLostCount, r.nextLossCheckAt = r.batcher.lostCount.Load(), r.session.nowMicros()+interval.Microseconds()
	}
	return err
}

// refuseAboveSplitLimit applies Split in addition to the store's decision, while other nodes
// may still have to resend their usage. It reports whether it refused charge.
func (c *counter) refuseAboveSplitLimit(charge *Charge, compiled *compiledRule, view *clusterView, now int64) bool {
	m := compiled.newPerNodeMeter(view.expectedNodeCount)
	if compiled.rule.OnFailure != Split || m.GetLevel(&c.localUsage, now)+compiled.Cost <= m.Limit {
		return false
	}
	c.refuseCharge(charge, now, now+heartbeatInterval.Microseconds())
	return true
}

// finishRejoining ends refuseAboveSplitLimit once the other nodes have resent their usage: all
// members have acknowledged this node, and none is missing that could still return. Call
// it after this node's own resend for rejoinCount. It reports whether the wait is over.
func (m *membership) finishRejoining(rejoinCount int) (isFinished bool) {
	m.updateView(func(view *clusterView) {
		self, _ := m.list.FindMember(m.session.nodeID)
		isComplete := countLineages(view.members) >= view.expectedNodeCount || m.list.Now-self.JoinVersion > store.MemberTimeout
		if isComplete && m.list.IsAcknowledged(self) && rejoinCount == m.rejoinCount {
			view.expectedNodeCount = 0
		}
		isFinished = view.expectedNodeCount == 0
	})
	return isFinished
}

// countLineages returns the number of gateways, of which one that is restarting has two IDs.
func countLineages(members []store.NodeID) int {
	lineages := map[int64]bool{}
	for _, id := range members {
		lineages[id.Lineage()] = true
	}
	return len(lineages)
}
