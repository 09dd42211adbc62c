package statefile

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"gateway/internal/logutil"
	"gateway/limit"
)

const (
	// saveInterval leaves half a second for the write, so that a kill loses at most one second of usage.
	saveInterval = 500 * time.Millisecond
	// fsyncInterval bounds what a power failure loses.
	fsyncInterval = 5 * time.Second
	// The base file is rewritten once the journal exceeds both it and minCompactionSize, so
	// the bytes written are at most twice those of the changes.
	minCompactionSize       = 4 << 20
	compactionRetryInterval = 10 * time.Second
)

// Saver appends a limiter's changes to a journal. It writes nothing while there are none.
type Saver struct {
	dir     string
	limiter *limit.Limiter
	now     func() time.Time
	log     *slog.Logger
	ctx     context.Context // done once Suspend is called
	cancel  context.CancelFunc
	done    chan struct{}

	// The other fields belong to the goroutine, until done is closed.
	journal       *os.File // nil until the first change
	journalNumber uint64
	journalSize   int64
	savedNode     *limit.SavedNode
	unsyncedSince time.Time // zero if the journal has been synced

	needsCompaction  bool
	compactionResult chan error // nil unless a compaction is running
	nextCompactionAt time.Time
}

// StartSaver starts saving limiter in dir, beginning with a new base file. No other process may write to dir.
func StartSaver(dir string, limiter *limit.Limiter, now func() time.Time, log *slog.Logger) *Saver {
	s := &Saver{
		dir: dir, limiter: limiter, now: now, log: logutil.NewThrottledLogger(log, time.Minute, 1), done: make(chan struct{}),
		journalNumber: uint64(max(now().UnixMicro(), 1)), needsCompaction: true,
	}
	for _, number := range listJournals(dir) {
		s.journalNumber = max(s.journalNumber, number+1)
	}
	limiter.TrackChanges()
	s.ctx, s.cancel = context.WithCancel(context.Background())
	go s.runSaveLoop()
	return s
}

// Suspend appends the latest changes and stops. It leaves dir to another Saver.
func (s *Saver) Suspend() error {
	s.cancel()
	<-s.done
	if s.compactionResult != nil {
		s.finishCompaction(<-s.compactionResult)
	}
	return errors.Join(s.appendChanges(), s.closeJournal())
}

// Close stops, and leaves the whole state in the base file, which every release reads.
func (s *Saver) Close() error {
	if err := s.Suspend(); err == nil && !s.needsCompaction && len(listJournals(s.dir)) == 0 {
		return nil
	}
	if err := writeBase(s.ctx, s.dir, s.limiter, s.now(), s.journalNumber); err != nil {
		return fmt.Errorf("saving the counters: %w", err)
	}
	return nil
}

func (s *Saver) runSaveLoop() {
	defer close(s.done)
	ticker := time.NewTicker(saveInterval)
	defer ticker.Stop()
	for {
		if s.compactionResult == nil && s.isCompactionDue() {
			s.startCompaction()
		}
		select {
		case <-s.ctx.Done():
			return
		case err := <-s.compactionResult:
			s.finishCompaction(err)
		case <-ticker.C:
			s.logError(s.appendChanges())
		}
	}
}

func (s *Saver) logError(err error) {
	if err != nil {
		s.log.Error("cannot save the counters", "error", err)
	}
}

// appendChanges writes what has changed. After an error, only a new base file has those changes.
func (s *Saver) appendChanges() (err error) {
	now := s.now()
	_ = s.limiter.ExportSnapshots(now, limit.ExportModified, func(snapshot limit.Snapshot) error {
		if err == nil && (len(snapshot.Counters) > 0 || len(snapshot.Bans) > 0 || hasNodeChanged(s.savedNode, snapshot.Node)) {
			err = s.appendFrame(snapshot, now)
		}
		return nil // finish the export, so that the limiter can reuse expired rows
	})
	if err == nil && !s.unsyncedSince.IsZero() && now.Sub(s.unsyncedSince) >= fsyncInterval {
		err, s.unsyncedSince = s.journal.Sync(), time.Time{}
	}
	if err != nil {
		s.needsCompaction = true
		return errors.Join(err, s.closeJournal()) // its last frame may be incomplete
	}
	return nil
}

// hasNodeChanged ignores the drift of the clock offset, which every heartbeat may adjust.
func hasNodeChanged(saved, current *limit.SavedNode) bool {
	if saved == nil || current == nil {
		return current != nil
	}
	return saved.LastReportSeq != current.LastReportSeq || !slices.Equal(saved.Members, current.Members) ||
		len(saved.Reports) != len(current.Reports) || len(saved.PendingResets) != len(current.PendingResets) ||
		(time.Duration(saved.ClockOffset-current.ClockOffset)*time.Microsecond).Abs() > time.Second
}

func (s *Saver) appendFrame(snapshot limit.Snapshot, now time.Time) (err error) {
	if s.journal == nil {
		if s.journal, err = os.OpenFile(formatJournalPath(s.dir, s.journalNumber), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
			return err
		}
	}
	size, err := writeFrame(yieldingWriter{s.ctx, s.journal}, snapshot)
	if s.journalSize += int64(size); s.unsyncedSince.IsZero() {
		s.unsyncedSince = now
	}
	if err == nil && snapshot.Node != nil {
		s.savedNode = snapshot.Node
	}
	return err
}

// closeJournal makes the next change start a new journal.
func (s *Saver) closeJournal() (err error) {
	if s.journal != nil {
		err = s.journal.Close()
	}
	s.journal, s.journalNumber, s.journalSize, s.unsyncedSince = nil, s.journalNumber+1, 0, time.Time{}
	return err
}

func (s *Saver) isCompactionDue() bool {
	if s.needsCompaction || s.journalSize <= minCompactionSize {
		return s.needsCompaction && !s.now().Before(s.nextCompactionAt)
	}
	base, err := os.Stat(filepath.Join(s.dir, fileName))
	return err != nil || s.journalSize > base.Size()
}

// startCompaction writes a new base file in the background, while changes go to the journal that follows it.
func (s *Saver) startCompaction() {
	s.logError(s.closeJournal())
	result, firstJournal := make(chan error, 1), s.journalNumber
	s.compactionResult, s.needsCompaction = result, false
	go func() { result <- writeBase(s.ctx, s.dir, s.limiter, s.now(), firstJournal) }()
}

func (s *Saver) finishCompaction(err error) {
	s.compactionResult = nil
	if s.logError(err); err != nil {
		s.needsCompaction, s.nextCompactionAt = true, s.now().Add(compactionRetryInterval)
	}
}
