package limit

import (
	"math"
	"slices"
	"time"

	"gateway/internal/syncutil"
	"gateway/limit/meter"
	"gateway/limit/store"
	"gateway/localcache"
)

const snapshotSize = 1024 // counters or bans

// Snapshot is a part of a Limiter's state, to be persisted across a restart.
type Snapshot struct {
	Counters []SavedCounter
	Bans     []store.Ban
	Node     *SavedNode // set in the last snapshot of an export, with a shared store
}

// SavedCounter is the state of one key. It replaces any earlier one.
type SavedCounter struct {
	Key     store.Key
	Entries []meter.Entry // all usage admitted by this node

	// The other fields are set only with a shared store.
	Unreported    []meter.Entry
	RetryAt       int64
	SharedEmptyAt int64
}

// ExportScope selects what ExportSnapshots writes.
type ExportScope uint8

// The scopes.
const (
	// ExportAll is the whole state.
	ExportAll ExportScope = iota
	// ExportModified is what has changed since the previous such export, or since TrackChanges.
	ExportModified
	// ExportForSuccessor is the whole state, for a process that takes over while this one
	// drains. It omits the usage that this one will still report.
	ExportForSuccessor
)

// TrackChanges must precede the first ExportModified, which must then be called regularly:
// an expired counter's row is not reused until its last change has been exported.
func (l *Limiter) TrackChanges() {
	l.counters.tracksChanges.Store(true)
	l.bans.takeModifiedRecords()
}

// exportBuffer backs the counters of one snapshot. It is reused because exports run continuously,
// and their garbage would let the heap grow to twice the size of the table.
type exportBuffer struct {
	counters []SavedCounter
	entries  []meter.Entry
}

var exportBufferPool syncutil.Pool[exportBuffer]

func (b *exportBuffer) reset() { b.counters, b.entries = b.counters[:0], b.entries[:0] }

// listEntries is m.ListEntries, with a result that is valid until reset.
func (b *exportBuffer) listEntries(m *meter.Meter, usage *meter.Usage, now int64) []meter.Entry {
	start := len(b.entries)
	b.entries = m.AppendEntries(b.entries, usage, now)
	return slices.Clip(b.entries[start:])
}

// ExportSnapshots passes the counters and bans in scope to write, in snapshots of about
// snapshotSize items, concurrently with requests. It stops at the first error.
// A snapshot's Counters are valid only until write returns.
func (l *Limiter) ExportSnapshots(now time.Time, scope ExportScope, write func(Snapshot) error) error {
	at, node, view := l.clock.toMicros(now), (*SavedNode)(nil), new(clusterView)
	if l.coordinator != nil {
		node, view = l.coordinator.beginExport(scope), l.coordinator.membership.loadView()
	}
	walk := l.counters.Walk
	if scope == ExportModified {
		walk = l.counters.WalkAccessed
	}
	buffer := exportBufferPool.Get()
	defer exportBufferPool.Put(buffer)
	buffer.reset()
	err := walk(func(key localcache.Key, c *counter) {
		if key.Group&violationBit != 0 || (scope == ExportModified && c.flags&flagModified == 0) {
			return
		}
		state := l.counters.getRuleState(key)
		saved := c.exportState(buffer, state.compiled.Load(), view, scope, at)
		if scope == ExportModified {
			c.flags &^= flagModified
		} else if saved.isEmpty() {
			return
		}
		saved.Key = store.Key{Rule: state.hash, Client: key.Client}
		buffer.counters = append(buffer.counters, saved)
	}, func() error {
		if len(buffer.counters) < snapshotSize {
			return nil
		}
		defer buffer.reset()
		return write(Snapshot{Counters: buffer.counters})
	})
	if err != nil {
		return err
	}
	for bans := range slices.Chunk(l.exportBans(scope, at), snapshotSize) {
		if err := write(Snapshot{Bans: bans}); err != nil {
			return err
		}
	}
	if node != nil && scope != ExportForSuccessor {
		node.Reports = l.coordinator.batcher.listUnacknowledgedReports()
	}
	return write(Snapshot{Counters: buffer.counters, Node: node})
}

func (l *Limiter) exportBans(scope ExportScope, now int64) []store.Ban {
	if scope == ExportModified {
		return l.bans.takeModifiedRecords()
	}
	return l.bans.filterRecords(func(ban store.Ban) bool { return ban.RetainUntil > now })
}

func (saved *SavedCounter) isEmpty() bool {
	return len(saved.Entries) == 0 && len(saved.Unreported) == 0 && saved.RetryAt == 0 && saved.SharedEmptyAt == 0
}

func (c *counter) exportState(buffer *exportBuffer, compiled *compiledRule, view *clusterView, scope ExportScope, now int64) (saved SavedCounter) {
	if compiled.rule == nil {
		return saved
	}
	localMeter, unreportedMeter := newOutageMeter(compiled, view), compiled.newPerNodeMeter(int(c.nodeCount))
	saved.Entries = buffer.listEntries(&localMeter, &c.localUsage, now)
	if scope != ExportForSuccessor || view.storeDown {
		saved.Unreported = buffer.listEntries(&unreportedMeter, &c.unreported, now)
	}
	if c.retryAt > now && c.revision == compiled.revision {
		saved.RetryAt = c.retryAt
	}
	if compiled.Meter.Algorithm.IsBucket() && c.getSharedEmptyAt() > now {
		saved.SharedEmptyAt = c.getSharedEmptyAt()
	}
	return saved
}

// ImportSnapshots loads snapshots from ExportSnapshots, oldest first. Call it once, after
// SetRules and before Start. Counters of unknown rules are dropped, unless only the algorithm differs.
func (l *Limiter) ImportSnapshots(now time.Time, snapshots []Snapshot) {
	var node *SavedNode
	for _, snapshot := range snapshots {
		if snapshot.Node != nil {
			node = snapshot.Node
		}
	}
	if l.coordinator != nil && node != nil {
		l.coordinator.restoreNode(node)
	}
	at := l.clock.toMicros(now)
	for _, snapshot := range snapshots {
		for i := range snapshot.Counters {
			saved := snapshot.Counters[i]
			switch {
			case l.coordinator == nil:
				saved = SavedCounter{Key: saved.Key, Entries: saved.Entries}
			case node == nil:
				saved.Unreported = saved.Entries // a standalone gateway saved it
			}
			l.importCounter(&saved, at)
		}
		for _, ban := range snapshot.Bans {
			l.bans.mergeRecord(ban, at)
		}
	}
	if l.coordinator != nil && node != nil {
		l.coordinator.batcher.restoreReports(node.Reports)
	}
	l.migrateSavedUsage(snapshots, at)
}

func (l *Limiter) importCounter(saved *SavedCounter, now int64) {
	state := l.counters.rules.findConfiguredState(saved.Key.Rule)
	if state == nil {
		return
	}
	compiled, slot := state.compiled.Load(), l.counters.NewSlot(state.newTableKey(saved.Key.Client))
	l.counters.Lock(slot.Shard())
	defer l.counters.Unlock(slot.Shard())
	latest := compiled.Meter.GetTimestamp(now) // in case the clock was set back
	if l.coordinator != nil {
		// The store's time is unknown until the first heartbeat, so nothing is clamped or expired.
		latest, now = math.MaxInt64, 0
	}
	c := l.counters.FindOrInsert(&slot, now)
	*c = counter{retryAt: saved.RetryAt, revision: compiled.revision}
	addEntries := func(usage *meter.Usage, entries []meter.Entry) {
		for _, entry := range entries {
			entry.At = min(entry.At, latest)
			compiled.Meter.AddEntry(usage, entry)
		}
	}
	addEntries(&c.localUsage, saved.Entries)
	if compiled.Meter.Algorithm.IsBucket() {
		c.setSharedEmptyAt(saved.SharedEmptyAt)
	}
	if len(saved.Unreported) > 0 {
		addEntries(&c.unreported, saved.Unreported)
		c.flags, c.nodeCount = flagRestored, uint8(l.coordinator.membership.loadView().countNodes())
	}
}
