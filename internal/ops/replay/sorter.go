package replay

import (
	"cmp"
	"slices"
	"time"

	"gateway/internal/ops/accesslog"
)

const (
	// A sorter holds at most this much, and emits the earlier half when it is full.
	maxBufferedLines = 32_000
	maxBufferedBytes = 64 << 20

	// A log rewinds, as when rotated logs are joined newest first, once this
	// many lines in a row lie this far before the last emitted time.
	rewindLines = 50
	rewindGap   = 10 * time.Minute
)

// A sorter puts records in the order of their times. Servers write a line when
// its request ends, so a slow request's line follows those of later requests.
type sorter struct {
	out *batchChannel[*accesslog.Record] // nil marks where the log rewinds

	buffered    []bufferedRecord
	bytes       int
	addedCount  int64
	lastEmitted time.Time // the latest emitted time
	staleCount  int       // how many of the latest records lie rewindGap in the past
}

type bufferedRecord struct {
	nanos, order int64
	*accesslog.Record
}

func (s *sorter) addRecord(record *accesslog.Record) {
	s.addedCount++
	s.buffered = append(s.buffered, bufferedRecord{nanos: record.Time.UnixNano(), order: s.addedCount, Record: record})
	s.bytes += record.Size()

	if s.staleCount++; record.Time.Add(rewindGap).After(s.lastEmitted) {
		s.staleCount = 0
	}
	switch {
	case s.staleCount == rewindLines:
		s.emitEarliest(len(s.buffered)-rewindLines, len(s.buffered)-rewindLines)
		s.out.sendItem(nil)
		s.staleCount, s.lastEmitted = 0, time.Time{}
	case s.staleCount == 0 && (len(s.buffered) >= maxBufferedLines || s.bytes >= maxBufferedBytes):
		s.emitEarliest(len(s.buffered)/2, len(s.buffered))
	}
}

// flushRecords returns once every record has been decided.
func (s *sorter) flushRecords() {
	s.emitEarliest(len(s.buffered), len(s.buffered))
	s.out.closeAndWait()
}

// emitEarliest emits the emitCount earliest among the first sortCount buffered records.
func (s *sorter) emitEarliest(emitCount, sortCount int) {
	slices.SortFunc(s.buffered[:sortCount], func(a, b bufferedRecord) int {
		return cmp.Or(cmp.Compare(a.nanos, b.nanos), cmp.Compare(a.order, b.order))
	})
	for _, record := range s.buffered[:emitCount] {
		s.bytes -= record.Size()
		if record.Time.After(s.lastEmitted) {
			s.lastEmitted = record.Time
		}
		s.out.sendItem(record.Record)
	}
	s.buffered = slices.Delete(s.buffered, 0, emitCount)
}
