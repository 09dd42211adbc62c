package statefile

import (
	"bytes"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/testutil/limittest"
	"gateway/limit"
)

// withSaver runs test with a gateway whose Saver has written its base file.
func withSaver(t *testing.T, keyCount int, test func(t *testing.T, dir string, f limittest.Cluster)) {
	synctest.Test(t, func(t *testing.T) {
		dir, f := t.TempDir(), newGateway(t, limit.SlidingLog, startTime)
		for n := range keyCount {
			f.AssertAdmitted(t, fmt.Sprint(n), 1, 1)
		}
		saver := StartSaver(dir, f[0].Limiter, f[0].Now, slog.New(slog.DiscardHandler))
		defer func() {
			if err := saver.Close(); err != nil || len(listJournals(dir)) > 0 {
				t.Errorf("Close returned %v and left the journals %v", err, listJournals(dir))
			}
		}()
		time.Sleep(10 * time.Second)
		synctest.Wait()
		test(t, dir, f)
	})
}

// loadAfterKill waits for a save, and loads a copy of dir, after modify has changed it.
func loadAfterKill(t *testing.T, dir string, modify func(copied string)) (f limittest.Cluster, logged string) {
	t.Helper()
	time.Sleep(time.Second)
	synctest.Wait()
	copied, f := t.TempDir(), newGateway(t, limit.SlidingLog, startTime)
	if err := os.CopyFS(copied, os.DirFS(dir)); err != nil {
		t.Fatal(err)
	}
	modify(copied)
	return f, loadState(t, copied, f)
}

type fileVersion struct{ size, modifiedAt int64 }

func listFileVersions(t *testing.T, dir string) (versions map[string]fileVersion, totalSize int64) {
	synctest.Wait()
	entries, _ := os.ReadDir(dir)
	versions = map[string]fileVersion{}
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			t.Fatal(err)
		}
		versions[entry.Name()], totalSize = fileVersion{info.Size(), info.ModTime().UnixNano()}, totalSize+info.Size()
	}
	return versions, totalSize
}

func TestOnlyChangesAreWritten(t *testing.T) {
	withSaver(t, 20_000, func(t *testing.T, dir string, f limittest.Cluster) {
		before, sizeBefore := listFileVersions(t, dir)
		time.Sleep(time.Minute)
		if idle, _ := listFileVersions(t, dir); !maps.Equal(idle, before) {
			t.Errorf("an idle gateway changed %v to %v", before, idle)
		}
		f.AssertAdmitted(t, "7", 5, 4)
		time.Sleep(time.Minute)
		if after, size := listFileVersions(t, dir); after[fileName] != before[fileName] || size == sizeBefore || size > sizeBefore+2048 {
			t.Errorf("one key changed %v to %v", before, after)
		}
	})
}

func TestJournalKeepsEveryKindOfChange(t *testing.T) {
	withSaver(t, 3, func(t *testing.T, dir string, f limittest.Cluster) {
		g := f[0]
		f.AssertAdmitted(t, "banned", 15, 5)
		refunded := g.SendRequest("refunded")
		g.AddUsage(g.Now(), g.SendRequest("0"), 2)
		time.Sleep(time.Second)
		g.RefundCharge(g.Now(), refunded)
		if err := g.ResetClient(g.Now(), limit.ParseClient("1")); err != nil {
			t.Fatal(err)
		}
		for n := range 1000 { // these would reuse the rows of the empty counters
			f.AssertAdmitted(t, fmt.Sprint("new ", n), 1, 1)
		}
		restored, _ := loadAfterKill(t, dir, func(string) {})
		for client, expected := range map[string]int{"0": 1, "1": 5, "2": 4, "refunded": 5, "new 999": 4} {
			restored.AssertAdmitted(t, client, 6, expected)
		}
		if count := restored[0].CountBans(startTime); count != 1 {
			t.Errorf("%d bans, expected 1", count)
		}
	})
}

func TestJournalIsCompacted(t *testing.T) {
	const keyCount = 30_000
	withSaver(t, keyCount, func(t *testing.T, dir string, f limittest.Cluster) {
		for range 10 {
			for n := range keyCount {
				f[0].RefundCharge(startTime, f[0].SendRequest(fmt.Sprint(n)))
			}
			time.Sleep(time.Second)
			if versions, size := listFileVersions(t, dir); size > versions[fileName].size+minCompactionSize {
				t.Fatalf("files: %v", versions)
			}
		}
		f.AssertAdmitted(t, "7", 1, 1)
		restored, _ := loadAfterKill(t, dir, func(string) {})
		restored.AssertAdmitted(t, "7", 5, 3)
		restored.AssertAdmitted(t, "8", 5, 4)
	})
}

func TestIncompleteFrameLosesOnlyItself(t *testing.T) {
	withSaver(t, 0, func(t *testing.T, dir string, f limittest.Cluster) {
		f.AssertAdmitted(t, "client", 2, 2)
		time.Sleep(time.Second)
		f.AssertAdmitted(t, "client", 1, 1)
		restored, logged := loadAfterKill(t, dir, func(copied string) {
			path := formatJournalPath(copied, listJournals(copied)[0])
			versions, _ := listFileVersions(t, copied)
			if err := os.Truncate(path, versions[filepath.Base(path)].size-1); err != nil {
				t.Fatal(err)
			}
		})
		if restored.AssertAdmitted(t, "client", 5, 3); !strings.Contains(logged, "incomplete frame") {
			t.Errorf("logged %q", logged)
		}
	})
}

// The first release replaces the base file and leaves the journals, which are then outdated.
func TestJournalIsIgnoredBesideAFileOfTheFirstRelease(t *testing.T) {
	withSaver(t, 0, func(t *testing.T, dir string, f limittest.Cluster) {
		f.AssertAdmitted(t, "client", 1, 1)
		restored, _ := loadAfterKill(t, dir, func(copied string) {
			_ = os.Remove(filepath.Join(copied, fileName)) // CopyFS fails if it remains
			if err := os.CopyFS(copied, os.DirFS(filepath.Join("testdata", "format1", "sliding_log"))); err != nil {
				t.Fatal(err)
			}
		})
		restored.AssertAdmitted(t, "client", 5, 2)
	})
}

func TestImportReadsExactlyOneExport(t *testing.T) {
	old, successor := newGateway(t, limit.SlidingLog, startTime), newGateway(t, limit.SlidingLog, startTime)
	old.AssertAdmitted(t, "client", 3, 3)
	var stream bytes.Buffer
	if err := Export(&stream, old[0].Limiter, startTime); err != nil {
		t.Fatal(err)
	}
	if err := Import(bytes.NewReader(stream.Bytes()[:stream.Len()-frameHeaderSize]), successor[0].Limiter, startTime); err == nil {
		t.Error("a truncated export was accepted")
	}
	stream.WriteString("next message")
	if err := Import(&stream, successor[0].Limiter, startTime); err != nil || stream.String() != "next message" {
		t.Errorf("Import returned %v and left %q", err, &stream)
	}
	successor.AssertAdmitted(t, "client", 5, 2)
}

func FuzzReadFrames(f *testing.F) {
	var journal bytes.Buffer
	if _, err := writeFrame(&journal, limit.Snapshot{Counters: make([]limit.SavedCounter, 1), Node: &limit.SavedNode{ID: 1}}); err != nil {
		f.Fatal(err)
	}
	f.Add([]byte{1, 0, 0, 0})
	f.Fuzz(func(t *testing.T, suffix []byte) {
		if snapshots, err := readFrames(bytes.NewReader(append(bytes.Clone(journal.Bytes()), suffix...))); len(snapshots) == 0 || snapshots[0].Node.ID != 1 {
			t.Errorf("the valid first frame was lost: %v", err)
		}
	})
}
