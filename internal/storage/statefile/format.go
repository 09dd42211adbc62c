package statefile

import (
	"gateway/limit"
	"gateway/limit/meter"
	"gateway/limit/store"
)

// These types define format 1. gob matches fields by name and silently skips
// unknown ones, so renaming a field here loses data in existing files.
type (
	snapshotV1 struct {
		Counters []counterV1
		Bans     []banV1
		// The first release skips the remaining fields, and those after Marks.
		Node         *nodeV1
		FirstJournal uint64 // the number of the first journal that follows the file
	}
	counterV1 struct {
		Key                    keyV1
		Marks                  []entryV1
		Unreported             []entryV1
		RetryAt, SharedEmptyAt int64
	}
	nodeV1 struct {
		ID                         store.NodeID
		IsDraining                 bool
		Members                    []store.NodeID
		ClockOffset, LastReportSeq int64
		Reports                    []reportV1
		PendingResets              []keyV1
	}
	reportV1 struct {
		Key     keyV1
		From    store.NodeID
		Seq     int64
		Entries []entryV1
	}
	keyV1 struct {
		Rule   uint64
		Client [16]byte
	}
	entryV1 struct {
		At     int64
		Amount float64
	}
	banV1 struct {
		Rule                   string
		Client                 [16]byte
		Label                  string
		Level                  int
		Until, Forget, Changed int64
	}
)

// counterBuffer backs the Counters of one snapshotV1.
type counterBuffer struct {
	counters []counterV1
	entries  []entryV1
}

func (b *counterBuffer) convertEntries(entries []meter.Entry) []entryV1 {
	start := len(b.entries)
	for _, entry := range entries {
		b.entries = append(b.entries, entryV1(entry))
	}
	return b.entries[start:]
}

// convertSnapshot returns a value that is valid until the next call.
func (b *counterBuffer) convertSnapshot(snapshot limit.Snapshot) snapshotV1 {
	b.counters, b.entries = b.counters[:0], b.entries[:0]
	for _, c := range snapshot.Counters {
		b.counters = append(b.counters, counterV1{keyV1(c.Key), b.convertEntries(c.Entries), b.convertEntries(c.Unreported), c.RetryAt, c.SharedEmptyAt})
	}
	return snapshotV1{
		Node:     newNodeV1(snapshot.Node),
		Counters: b.counters,
		Bans: mapSlice(snapshot.Bans, func(b store.Ban) banV1 {
			return banV1{Rule: b.Rule, Client: b.Client, Label: b.Label, Level: b.Level, Until: b.Until, Forget: b.RetainUntil, Changed: b.UpdatedAt}
		}),
	}
}

func (s snapshotV1) toSnapshot() limit.Snapshot {
	return limit.Snapshot{
		Node: s.Node.toSavedNode(),
		Counters: mapSlice(s.Counters, func(c counterV1) limit.SavedCounter {
			return limit.SavedCounter{
				Key: store.Key(c.Key), Entries: toEntries(c.Marks), Unreported: toEntries(c.Unreported), RetryAt: c.RetryAt, SharedEmptyAt: c.SharedEmptyAt,
			}
		}),
		Bans: mapSlice(s.Bans, func(b banV1) store.Ban {
			return store.Ban{Rule: b.Rule, Client: b.Client, Label: b.Label, Level: b.Level, Until: b.Until, RetainUntil: b.Forget, UpdatedAt: b.Changed}
		}),
	}
}

func newNodeV1(node *limit.SavedNode) *nodeV1 {
	if node == nil {
		return nil
	}
	return &nodeV1{
		ID: node.ID, IsDraining: node.IsDraining, Members: node.Members, ClockOffset: node.ClockOffset, LastReportSeq: node.LastReportSeq,
		Reports: mapSlice(node.Reports, func(r limit.SavedReport) reportV1 {
			return reportV1{keyV1(r.Key), r.From, r.Seq, newEntriesV1(r.Entries)}
		}),
		PendingResets: mapSlice(node.PendingResets, func(key store.Key) keyV1 { return keyV1(key) }),
	}
}

func (n *nodeV1) toSavedNode() *limit.SavedNode {
	if n == nil {
		return nil
	}
	return &limit.SavedNode{
		ID: n.ID, IsDraining: n.IsDraining, Members: n.Members, ClockOffset: n.ClockOffset, LastReportSeq: n.LastReportSeq,
		Reports: mapSlice(n.Reports, func(r reportV1) limit.SavedReport {
			return limit.SavedReport{Key: store.Key(r.Key), From: r.From, Seq: r.Seq, Entries: toEntries(r.Entries)}
		}),
		PendingResets: mapSlice(n.PendingResets, func(key keyV1) store.Key { return store.Key(key) }),
	}
}

func newEntriesV1(entries []meter.Entry) []entryV1 {
	return mapSlice(entries, func(e meter.Entry) entryV1 { return entryV1(e) })
}

func toEntries(entries []entryV1) []meter.Entry {
	return mapSlice(entries, func(e entryV1) meter.Entry { return meter.Entry(e) })
}

func mapSlice[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
