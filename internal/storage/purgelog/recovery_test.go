package purgelog_test

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/storage/purgelog"
)

// recordingLog is a Log for virtual time. It keeps the appended records, and Read returns none.
type recordingLog struct {
	mutex   sync.Mutex
	records []string
}

func (l *recordingLog) Append(_ context.Context, records []string) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, text := range records {
		_, record, _ := strings.Cut(text, " ")
		l.records = append(l.records, record)
	}
	return nil
}

func (l *recordingLog) Read(_ context.Context, cursor string) (purgelog.Batch, error) {
	time.Sleep(10 * time.Millisecond)
	return purgelog.Batch{Cursor: "1", HasGap: cursor == ""}, nil
}

func (l *recordingLog) Close() error { return nil }

// process is a Replicator on a recordingLog.
type process struct {
	*purgelog.Replicator
	log            partitionedLog
	published      recordingLog
	fullPurgeCount atomic.Int64
}

func startProcess(stateDirectory string) *process {
	p := &process{}
	p.log.Log = &p.published
	p.Replicator = purgelog.Start(&p.log, purgelog.Options{
		Apply: func(string) { p.fullPurgeCount.Add(1) }, Logger: slog.New(slog.DiscardHandler), StateDirectory: stateDirectory,
	})
	return p
}

func (p *process) stopAndAssertPublished(t *testing.T, expected ...string) {
	t.Helper()
	if p.Stop(); !slices.Equal(p.published.records, expected) {
		t.Errorf("the process published %q, expected %q", p.published.records, expected)
	}
}

func TestOnlyUnpublishedRecordsMakeTheNextProcessPurgeEverything(t *testing.T) {
	directory := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		first := startProcess(directory)
		first.Publish("a")
		first.stopAndAssertPublished(t, "a")

		second := startProcess(directory)
		second.log.isCutOff.Store(true)
		second.Publish("b")
		second.stopAndAssertPublished(t)

		startProcess(directory).stopAndAssertPublished(t, "")
		startProcess(directory).stopAndAssertPublished(t)
		startProcess("").stopAndAssertPublished(t, "")
	})
	if entries, err := os.ReadDir(directory); err != nil || len(entries) != 0 {
		t.Errorf("the state directory has %v (error %v), expected no files", entries, err)
	}
}

func TestRecordsOfADrainingProcessAreAdopted(t *testing.T) {
	directory := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		draining, successor := startProcess(directory), startProcess(directory)
		draining.log.isCutOff.Store(true)
		for _, record := range []string{"a", "b"} {
			draining.Publish(record)
			time.Sleep(2 * time.Second)
		}
		draining.stopAndAssertPublished(t)
		successor.stopAndAssertPublished(t, "", "")
		if count := successor.fullPurgeCount.Load(); count != 3 {
			t.Errorf("the successor purged its own cache %d times, expected once at start and once for each record", count)
		}
	})
}

func TestStopRetriesDuringAShortOutage(t *testing.T) {
	directory := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		p := startProcess(directory)
		p.log.isCutOff.Store(true)
		p.Publish("a")
		time.AfterFunc(4*time.Second, func() { p.log.isCutOff.Store(false) })
		p.stopAndAssertPublished(t, "a")
	})
}

func TestOnlyALongOutagePurgesEverything(t *testing.T) {
	directory := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		p := startProcess(directory)
		defer p.Stop()
		for _, c := range []struct {
			outage        time.Duration
			expectedCount int64
		}{{700 * time.Millisecond, 0}, {700 * time.Millisecond, 0}, {2 * time.Second, 1}, {700 * time.Millisecond, 0}} {
			p.fullPurgeCount.Store(0)
			p.log.isCutOff.Store(true)
			time.Sleep(c.outage)
			if p.log.isCutOff.Store(false); p.fullPurgeCount.Load() != 0 {
				t.Errorf("the cache was purged during an outage of %v", c.outage)
			}
			if time.Sleep(time.Second); p.fullPurgeCount.Load() != c.expectedCount {
				t.Errorf("an outage of %v caused %d purges, expected %d", c.outage, p.fullPurgeCount.Load(), c.expectedCount)
			}
		}
	})
}

func TestOptionalRecordsAreBounded(t *testing.T) {
	directory := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		p := startProcess(directory)
		p.TryPublish(strings.Repeat("a", 4<<10))
		for range 1000 {
			p.TryPublish("a")
		}
		p.stopAndAssertPublished(t, slices.Repeat([]string{"a"}, 50)...)

		p = startProcess(directory)
		p.log.isCutOff.Store(true)
		for range 2 * purgelog.MaxRecords {
			time.Sleep(25 * time.Millisecond)
			p.TryPublish("b")
		}
		p.log.isCutOff.Store(false)
		p.stopAndAssertPublished(t, slices.Repeat([]string{"b"}, purgelog.MaxBatch)...)
	})
}
