package accesslog

import (
	"bufio"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
)

func openWriter(t testing.TB, settings config.AccessLog) *Writer {
	t.Helper()
	w := NewWriter(slog.New(slog.DiscardHandler))
	t.Cleanup(w.Close)
	preparePlan(t, w, &settings).Commit()
	return w
}

func preparePlan(t testing.TB, w *Writer, settings *config.AccessLog) *Plan {
	t.Helper()
	plan, err := w.Prepare(&config.Config{AccessLog: settings})
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func TestConcurrentLinesAreNotInterleaved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "access.log")
	w := openWriter(t, config.AccessLog{Path: path})
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			for range 500 {
				w.Write(newSampleEntry())
			}
		})
	}
	group.Wait()
	expected := strings.Repeat(formatTestLine(newSampleEntry(), false), 4000)
	testenv.WaitUntil(t, "all lines, with no Close", func() bool { return testenv.ReadFile(t, path) == expected })
}

func TestReopenFollowsRotation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "access.log")
	w := openWriter(t, config.AccessLog{Path: path, JSON: true})
	line := formatTestLine(newSampleEntry(), true)
	w.Write(newSampleEntry())
	testenv.WaitUntil(t, "the first line", func() bool { return testenv.ReadFile(t, path) == line })
	if err := os.Rename(path, path+".1"); err != nil {
		t.Fatal(err)
	}
	w.Reopen()
	w.Write(newSampleEntry())
	w.Close()
	if old, current := testenv.ReadFile(t, path+".1"), testenv.ReadFile(t, path); old != line || current != line {
		t.Errorf("the old file has %q and the new one %q", old, current)
	}
}

func TestMissingDirectoryIsAnError(t *testing.T) {
	_, err := NewWriter(slog.Default()).Prepare(&config.Config{AccessLog: &config.AccessLog{Path: "/no/such/access.log"}})
	if expected := "open /no/such/access.log: no such file or directory"; err == nil || err.Error() != expected {
		t.Errorf("got %v", err)
	}
}

func TestFullDiskDropsAndCounts(t *testing.T) {
	w := openWriter(t, config.AccessLog{Path: "/dev/full"})
	for range 100 {
		w.Write(newSampleEntry())
	}
	w.Close()
	if actual := w.DroppedCount(); actual != 100 {
		t.Errorf("dropped %d lines", actual)
	}
}

func createNamedPipe(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func openReader(t *testing.T, pipe string) *os.File {
	reader, err := os.OpenFile(pipe, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { reader.Close() })
	return reader
}

func TestPipeIsWrittenOnceItHasAReader(t *testing.T) {
	pipe := createNamedPipe(t)
	w := openWriter(t, config.AccessLog{Path: pipe})
	w.Write(newSampleEntry())
	testenv.WaitUntil(t, "the line to be dropped", func() bool { return w.DroppedCount() == 1 })
	reader := openReader(t, pipe)
	w.Write(newSampleEntry())
	if actual, err := bufio.NewReader(reader).ReadString('\n'); actual != formatTestLine(newSampleEntry(), false) {
		t.Errorf("read %q, %v", actual, err)
	}
}

func TestBlockedPipeStallsNeitherWriteNorClose(t *testing.T) {
	pipe := createNamedPipe(t)
	openReader(t, pipe) // It never reads.
	w := openWriter(t, config.AccessLog{Path: pipe})
	e := newSampleEntry()
	e.Request.Target = []byte("/" + strings.Repeat("x", 16<<10))
	linesPerBuffer := uint64(maxPendingBytes / len(e.Request.Target))
	for range 3 * linesPerBuffer {
		w.Write(e)
	}
	w.Reopen()
	w.Close()
	if actual := w.DroppedCount(); actual < linesPerBuffer-64 {
		t.Errorf("dropped %d of %d lines, though two buffers hold only %d", actual, 3*linesPerBuffer, 2*linesPerBuffer)
	}
}

func TestFormattingAllocatesNothing(t *testing.T) {
	e := newSampleEntry()
	e.Request.Target = []byte("/search?q=a+b&token=x&email=A%40example.com&r=\"é\xff\u009b")
	keys := new(keyParams)
	keys.addKeyParts(config.KeyPart{Kind: config.KeyParam, Name: "email"})
	for _, asJSON := range []bool{false, true} {
		var f formatter
		if actual := testing.AllocsPerRun(100, func() { f.formatLine(e, keys, asJSON) }); actual != 0 {
			t.Errorf("JSON %v: %v allocations", asJSON, actual)
		}
	}
}

func BenchmarkWrite(b *testing.B) {
	e := newSampleEntry()
	e.Request.Header = httpmsg.Header{httpmsg.NewField("User-Agent", "ApacheBench/2.3")}
	for name, asJSON := range map[string]bool{"combined": false, "json": true} {
		b.Run(name, func(b *testing.B) {
			w := openWriter(b, config.AccessLog{Path: os.DevNull, JSON: asJSON})
			b.ReportAllocs()
			for b.Loop() {
				w.Write(e)
			}
		})
	}
}
