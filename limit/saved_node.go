package limit

import (
	"context"
	"slices"

	"gateway/limit/meter"
	"gateway/limit/store"
)

// SavedNode is what a node needs, besides its counters and bans, to resume its part in a cluster.
type SavedNode struct {
	ID store.NodeID
	// IsDraining means that the process is still running, and will report its own usage.
	IsDraining bool
	// Members has one ID for each gateway, so that Split divides by the right number.
	Members     []store.NodeID
	ClockOffset int64
	// LastReportSeq is that of the latest report before the export. A later report of a key
	// includes its saved unreported usage, so the store discards that usage if it is sent
	// with the next number and such a report has arrived.
	LastReportSeq int64
	Reports       []SavedReport // sent, and not yet acknowledged
	PendingResets []store.Key
}

// SavedReport is a usage report that the store may or may not have applied.
type SavedReport struct {
	Key     store.Key
	From    store.NodeID
	Seq     int64
	Entries []meter.Entry
}

// beginExport must be called before any counter is read.
func (c *coordinator) beginExport(scope ExportScope) *SavedNode {
	members := slices.Sorted(slices.Values(c.membership.loadView().members))
	node := &SavedNode{
		ID: c.session.nodeID, IsDraining: scope == ExportForSuccessor,
		Members:     slices.CompactFunc(members, func(a, b store.NodeID) bool { return a.Lineage() == b.Lineage() }),
		ClockOffset: c.session.clock.offset.Load(), PendingResets: c.bans.listPendingResets(),
	}
	c.batcher.mu.Lock()
	defer c.batcher.mu.Unlock()
	node.LastReportSeq = c.batcher.lastReportSeq
	return node
}

// restoreNode makes this node the successor of a saved one. It takes a new ID, because the
// old one may still be in use: by a draining process, or by a copy of the state directory.
func (c *coordinator) restoreNode(node *SavedNode) {
	c.session.nodeID = node.ID.NewSuccessor()
	c.session.clock.offset.Store(node.ClockOffset)
	c.bans.enqueueResets(node.PendingResets)
	c.membership.updateView(func(view *clusterView) { view.members = node.Members })
	if c.session.isHandover = node.IsDraining; !node.IsDraining {
		c.membership.deadPredecessor = node.ID
		c.batcher.restoredReport = report{From: node.ID, Seq: node.LastReportSeq + 1}
	}
}

// removeDeadPredecessor deregisters the killed process that this one replaces, which would
// otherwise delay every revocation until its membership expires.
func (m *membership) removeDeadPredecessor(ctx context.Context, list store.Membership) (store.Membership, error) {
	if _, isListed := list.FindMember(m.deadPredecessor); isListed {
		var err error
		if list, err = m.session.store.SendHeartbeat(ctx, store.Heartbeat{From: m.deadPredecessor, Leaving: true}); err != nil {
			return list, err
		}
	}
	m.deadPredecessor = 0
	return list, nil
}

// isPredecessorDraining reports whether this node has inherited usage that another process has yet to report.
func (s *storeSession) isPredecessorDraining(view *clusterView) bool {
	return s.isHandover && slices.ContainsFunc(view.members, func(id store.NodeID) bool { return id != s.nodeID && id.Lineage() == s.nodeID.Lineage() })
}

func (b *syncBatcher) listUnacknowledgedReports() (reports []SavedReport) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, activeSync := range b.active {
		if len(activeSync.report.Entries) > 0 && !activeSync.report.restoresLevel {
			reports = append(reports, SavedReport{store.Key{Rule: activeSync.ruleState.hash, Client: activeSync.slot.Client}, activeSync.report.From, activeSync.report.Seq, activeSync.report.Entries})
		}
	}
	return reports
}

// restoreReports queues the reports to be sent again, unchanged.
func (b *syncBatcher) restoreReports(reports []SavedReport) {
	for _, saved := range reports {
		if state := b.counters.rules.findConfiguredState(saved.Key.Rule); state != nil {
			slot := b.counters.NewSlot(state.newTableKey(saved.Key.Client))
			b.lockKey(slot)
			activeSync := b.activateKeyLocked(slot, state, b.counters.FindOrInsert(&slot, b.session.nowMicros()))
			activeSync.report = report{From: saved.From, Seq: saved.Seq, Entries: saved.Entries, expectsRecord: true}
			b.unlockKey(slot)
		}
	}
}

// adoptRestoredUsage follows a scan, which has synced every key that the predecessor can have
// reported. The restored usage of the other keys is then this node's own.
func (b *syncBatcher) adoptRestoredUsage() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.restoredReport = report{}
}
