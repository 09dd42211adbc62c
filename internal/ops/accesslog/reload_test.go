package accesslog

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
)

func TestConcurrentCommitsLoseNoLine(t *testing.T) {
	directory := t.TempDir()
	outputs := make([]config.AccessLog, 20)
	for i := range outputs {
		outputs[i] = config.AccessLog{Path: filepath.Join(directory, fmt.Sprint(i)), JSON: i%2 == 1}
	}
	w := openWriter(t, outputs[0])
	const writerCount, linesPerWriter = 4, 2000
	var writers sync.WaitGroup
	var writtenCount atomic.Int64
	commitDue := make(chan struct{}, writerCount*linesPerWriter)
	for range writerCount {
		writers.Go(func() {
			for range linesPerWriter {
				w.Write(newSampleEntry())
				if writtenCount.Add(1)%300 == 0 {
					commitDue <- struct{}{}
				}
			}
		})
	}
	for i := range outputs[1:] {
		<-commitDue
		preparePlan(t, w, &outputs[i+1]).Commit()
	}
	writers.Wait()
	// Each file must hold only lines in its own format.
	testenv.WaitUntil(t, "every line to be written", func() bool {
		lineCount := 0
		for _, output := range outputs {
			lineCount += strings.Count(testenv.ReadFile(t, output.Path), formatTestLine(newSampleEntry(), output.JSON))
		}
		return lineCount == writerCount*linesPerWriter
	})
	if count := w.DroppedCount(); count != 0 {
		t.Errorf("dropped %d lines", count)
	}
}

func TestTurningOffFlushesBufferedLines(t *testing.T) {
	path := filepath.Join(t.TempDir(), "access.log")
	w := openWriter(t, config.AccessLog{Path: path})
	w.Write(newSampleEntry())
	preparePlan(t, w, nil).Commit()
	w.Write(newSampleEntry())
	w.Close()
	if text := testenv.ReadFile(t, path); text != formatTestLine(newSampleEntry(), false) || w.IsEnabled() || w.DroppedCount() != 0 {
		t.Errorf("log %q, enabled %t, dropped %d", text, w.IsEnabled(), w.DroppedCount())
	}
}

func TestAbortKeepsTheCurrentOutput(t *testing.T) {
	path := filepath.Join(t.TempDir(), "access.log")
	w := openWriter(t, config.AccessLog{Path: path})
	for _, settings := range []*config.AccessLog{nil, {Path: path, JSON: true}, {Path: path + ".new"}} {
		preparePlan(t, w, settings).Abort()
		w.Write(newSampleEntry())
	}
	w.Close()
	if text := testenv.ReadFile(t, path); text != strings.Repeat(formatTestLine(newSampleEntry(), false), 3) {
		t.Errorf("the log has %q", text)
	}
}

func TestDroppedCountSurvivesCommit(t *testing.T) {
	w := openWriter(t, config.AccessLog{Path: "/dev/full"})
	w.Write(newSampleEntry())
	preparePlan(t, w, &config.AccessLog{Path: filepath.Join(t.TempDir(), "access.log")}).Commit()
	w.Write(newSampleEntry())
	w.Close()
	if count := w.DroppedCount(); count != 1 {
		t.Errorf("dropped %d lines, expected 1", count)
	}
}

func TestBlockedOutputDoesNotStallItsReplacement(t *testing.T) {
	pipe, path := createNamedPipe(t), filepath.Join(t.TempDir(), "access.log")
	openReader(t, pipe) // It never reads.
	w := openWriter(t, config.AccessLog{Path: pipe})
	oversized := newSampleEntry()
	oversized.Request.Target = []byte("/" + strings.Repeat("x", 2<<20)) // larger than a pipe's buffer
	w.Write(oversized)
	preparePlan(t, w, &config.AccessLog{Path: path}).Commit()
	w.Write(newSampleEntry())
	testenv.WaitUntil(t, "the line in the new file", func() bool { return testenv.ReadFile(t, path) == formatTestLine(newSampleEntry(), false) })
	w.Close()
	testenv.WaitUntil(t, "the blocked line to be counted", func() bool { return w.DroppedCount() == 1 })
}
