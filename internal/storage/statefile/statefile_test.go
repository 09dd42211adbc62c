package statefile

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gateway/internal/testutil/limittest"
	"gateway/limit"
)

var startTime = limittest.StartTime

// newGateway returns a gateway with one rule of 5 a minute, and a clock fixed at now.
func newGateway(t *testing.T, algorithm limit.Algorithm, now time.Time) limittest.Cluster {
	rule := &limit.Rule{Name: "five", Algorithm: algorithm, Count: 5, Period: time.Minute, Ban: &limit.BanRule{For: time.Hour, After: 10, Factor: 2}}
	return limittest.Cluster{limittest.NewGateway(t, limit.Options{Now: func() time.Time { return now }}, rule)}
}

func saveState(t *testing.T, dir string, f limittest.Cluster) {
	t.Helper()
	if err := StartSaver(dir, f[0].Limiter, f[0].Now, slog.New(slog.DiscardHandler)).Close(); err != nil {
		t.Fatal(err)
	}
}

func loadState(t *testing.T, dir string, f limittest.Cluster) (logged string) {
	t.Helper()
	var log strings.Builder
	if err := Load(dir, f[0].Limiter, f[0].Now(), slog.New(slog.NewTextHandler(&log, nil))); err != nil {
		t.Fatal(err)
	}
	return log.String()
}

func TestCountersAndBansSurvive(t *testing.T) {
	for _, algorithm := range limittest.NonDelayingAlgorithms {
		dir := filepath.Join(t.TempDir(), "state")
		before, after := newGateway(t, algorithm, startTime), newGateway(t, algorithm, startTime.Add(time.Second))
		if logged := loadState(t, dir, before); logged != "" {
			t.Errorf("a first start logged %s", logged)
		}
		for n := range 10_000 {
			before.AssertAdmitted(t, fmt.Sprint(n), 3, 3)
		}
		before.AssertAdmitted(t, "banned", 15, 5)
		saveState(t, dir, before)

		loadState(t, dir, after)
		for n := range 10_000 {
			after.AssertAdmitted(t, fmt.Sprint(n), 3, 2)
		}
		if bans := after[0].ListBans(after[0].Now()); len(bans) != 1 || !bans[0].Until.Equal(startTime.Add(time.Hour)) {
			t.Errorf("bans: %+v", bans)
		}

		afterBanExpiry := newGateway(t, algorithm, startTime.Add(time.Hour))
		loadState(t, dir, afterBanExpiry)
		afterBanExpiry.AssertAdmitted(t, "banned", 15, 5)
		if d := afterBanExpiry[0].SendRequest("banned").Decision; d.RetryAfter != 2*time.Hour {
			t.Errorf("a repeat after a restart: %+v", d)
		}
	}
}

// The files in testdata were saved by the first release, after three requests of
// one client and the ban of another. Never write them again: users have such files.
func TestFormatOneStillLoads(t *testing.T) {
	for _, algorithm := range limittest.NonDelayingAlgorithms {
		dir, f := t.TempDir(), newGateway(t, algorithm, startTime.Add(time.Second))
		if err := os.CopyFS(dir, os.DirFS(filepath.Join("testdata", "format1", algorithm.String()))); err != nil {
			t.Fatal(err)
		}
		if logged := loadState(t, dir, f); logged != "" {
			t.Errorf("%s: logged %s", algorithm, logged)
		}
		f.AssertAdmitted(t, "client", 3, 2)
		bans := f[0].ListBans(f[0].Now())
		if len(bans) != 1 || bans[0].Rule != "five" || bans[0].Label != "203.0.113.7" || !bans[0].Until.Equal(startTime.Add(time.Hour)) {
			t.Errorf("%s: bans %+v", algorithm, bans)
		}
	}
}

func TestCountersSurviveOnlyAChangeOfAlgorithm(t *testing.T) {
	dir, before := t.TempDir(), newGateway(t, limit.TokenBucket, startTime)
	before.AssertAdmitted(t, "client", 5, 5)
	saveState(t, dir, before)
	for rule, expectedCount := range map[*limit.Rule]int{
		{Name: "five", Algorithm: limit.FixedWindow, Count: 5, Period: time.Minute}:  0,
		{Name: "five", Algorithm: limit.TokenBucket, Count: 5, Period: time.Hour}:    5,
		{Name: "other", Algorithm: limit.TokenBucket, Count: 5, Period: time.Minute}: 5,
	} {
		after := limittest.Cluster{limittest.NewGateway(t, limit.Options{Now: func() time.Time { return startTime }}, rule)}
		loadState(t, dir, after)
		after.AssertAdmitted(t, "client", 6, expectedCount)
	}
}

func TestCorruptFileIsRenamed(t *testing.T) {
	for name, c := range map[string]struct {
		corrupt func([]byte) []byte
		cause   string
	}{
		"truncated":    {func(data []byte) []byte { return data[:len(data)-40] }, "checksum"},
		"flipped bit":  {func(data []byte) []byte { data[len(data)-40] ^= 1; return data }, "checksum"},
		"empty":        {func([]byte) []byte { return nil }, "format"},
		"newer format": {func(data []byte) []byte { return bytes.Replace(data, []byte("format 1"), []byte("format 2"), 1) }, "format"},
	} {
		dir, before, after := t.TempDir(), newGateway(t, limit.FixedWindow, startTime), newGateway(t, limit.FixedWindow, startTime)
		before.AssertAdmitted(t, "client", 5, 5)
		saveState(t, dir, before)
		path := filepath.Join(dir, "counters")
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for path, data := range map[string][]byte{path: c.corrupt(data), path + ".new-1": nil} {
			if err := os.WriteFile(path, data, 0o600); err != nil {
				t.Fatal(err)
			}
		}

		logged := loadState(t, dir, after)
		after.AssertAdmitted(t, "client", 6, 5)
		remainingFiles, _ := filepath.Glob(path + "*")
		if len(remainingFiles) != 1 || remainingFiles[0] != path+".damaged" || !strings.Contains(logged, remainingFiles[0]) || !strings.Contains(logged, c.cause) {
			t.Errorf("%s: left %v and logged %s", name, remainingFiles, logged)
		}
	}
}

func TestFileIsPrivate(t *testing.T) {
	dir := t.TempDir()
	saveState(t, dir, newGateway(t, limit.FixedWindow, startTime))
	if info, err := os.Stat(filepath.Join(dir, "counters")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("%v, %v", info, err)
	}
}

// FuzzDecode gives each input a valid checksum, so that it reaches the gob decoder.
func FuzzDecode(f *testing.F) {
	rule := &limit.Rule{Name: "five", Algorithm: limit.SlidingLog, Count: 5, Period: time.Minute}
	l := limit.New(limit.Options{})
	l.SetRules(startTime, []*limit.Rule{rule})
	l.TakeQuota(startTime, []limit.Charge{{Rule: rule}})
	var file bytes.Buffer
	if err := encodeState(&file, l, startTime, 1); err != nil {
		f.Fatal(err)
	}
	f.Add(file.Bytes()[len(formatHeader) : file.Len()-sha256.Size])
	f.Fuzz(func(t *testing.T, body []byte) {
		data := append([]byte(formatHeader), body...)
		sum := sha256.Sum256(data)
		if snapshots, _, err := decodeState(append(data, sum[:]...)); err != nil && snapshots != nil {
			t.Errorf("%d parts were read of a damaged file: %v", len(snapshots), err)
		}
	})
}
