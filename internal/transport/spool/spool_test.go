package spool

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

var clientA, clientB = [16]byte{1}, [16]byte{2}

func newTestBudget(total, perClient int64) *Budget {
	return NewBudget(total, perClient, slog.New(slog.DiscardHandler))
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func assertBudgetEmpty(t *testing.T, budget *Budget) {
	t.Helper()
	if budget.UsedBytes() != 0 || len(budget.bytesByClient) != 0 {
		t.Errorf("%d bytes of %d clients are still reserved", budget.UsedBytes(), len(budget.bytesByClient))
	}
}

func TestBufferKeepsBodiesOfEverySize(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	budget := newTestBudget(1<<30, 1<<30)
	var buffer Buffer
	for _, size := range []int{0, 1, 4096, 4097, MaxInMemorySize - 1, MaxInMemorySize, MaxInMemorySize + 1, 1 << 20} {
		body := randomBytes(size)
		buffer.Open(budget, clientA)
		if err := buffer.Fill(iotest.DataErrReader(bytes.NewReader(body)), int64(size)); err != nil {
			t.Fatalf("%d bytes: %v", size, err)
		}
		actual, err := io.ReadAll(io.NewSectionReader(&buffer, 0, 1<<30))
		if err != nil || !bytes.Equal(actual, body) || budget.UsedBytes() != int64(size) {
			t.Errorf("%d bytes: read %d back with error %v, and %d are claimed", size, len(actual), err, budget.UsedBytes())
		}
		if remaining, _ := os.ReadDir(dir); len(remaining) > 0 {
			t.Errorf("%d bytes: the file %s was not unlinked", size, remaining[0].Name())
		}
	}
	buffer.Release()
	buffer.Release()
	assertBudgetEmpty(t, budget)
}

func TestBufferEnforcesLimits(t *testing.T) {
	budget := newTestBudget(1500, 1000)
	fillBuffer := func(client [16]byte, size int, limit int64) (*Buffer, error) {
		buffer := new(Buffer)
		buffer.Open(budget, client)
		return buffer, buffer.Fill(bytes.NewReader(randomBytes(size)), limit)
	}
	firstBuffer, _ := fillBuffer(clientA, 900, 900)
	for _, test := range []struct {
		name     string
		client   [16]byte
		size     int
		limit    int64
		expected error
	}{
		{"over the size limit", clientB, 101, 100, ErrTooLarge},
		{"over the per-client budget", clientA, 101, 1000, ErrFull},
		{"over the total budget", clientB, 601, 1000, ErrFull},
		{"exactly the total budget", clientB, 600, 1000, nil},
	} {
		buffer, err := fillBuffer(test.client, test.size, test.limit)
		if !errors.Is(err, test.expected) {
			t.Errorf("%s: got %v, expected %v", test.name, err, test.expected)
		}
		buffer.Release()
	}
	firstBuffer.Release()
	assertBudgetEmpty(t, budget)
}

func TestBufferReturnsErrFullWithoutTempDirectory(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	var buffer Buffer
	buffer.Open(newTestBudget(1<<30, 1<<30), clientA)
	defer buffer.Release()
	if err := buffer.Fill(bytes.NewReader(randomBytes(1<<20)), 1<<30); !errors.Is(err, ErrFull) || !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("got %v, expected ErrFull with its cause", err)
	}
}

// startWriter writes body in chunks of random size. The returned channel is closed when it finishes.
func startWriter(pipe *Pipe, body []byte) <-chan struct{} {
	written := make(chan struct{})
	go func() {
		defer close(written)
		for random := rand.New(rand.NewPCG(1, 2)); len(body) > 0; {
			n, err := pipe.Write(body[:min(len(body), 1+random.IntN(100_000))])
			if err != nil {
				return
			}
			body = body[n:]
		}
		pipe.CloseWithError(io.EOF)
	}()
	return written
}

// readSlowly reads until EOF, and returns the body and the peak usage of budget.
func readSlowly(t *testing.T, pipe *Pipe, budget *Budget, readInterval time.Duration) (body []byte, peak int64) {
	for buffer := make([]byte, 50_000); ; time.Sleep(readInterval) {
		peak = max(peak, budget.UsedBytes())
		n, err := pipe.ReadWithTimeout(buffer, time.Minute)
		if body = append(body, buffer[:n]...); errors.Is(err, io.EOF) {
			return body, peak
		} else if err != nil || n == 0 {
			t.Fatalf("after %d bytes: %v", len(body), err)
		}
	}
}

func TestPipeDeliversEverythingWithinItsBudget(t *testing.T) {
	body := randomBytes(3 << 20)
	for name, test := range map[string]struct {
		budget                       int64
		pause                        time.Duration
		noDisk                       bool
		expectFile, expectWriterDone bool // the latter is checked before the first read
	}{
		"a fast reader creates no file":           {budget: 1 << 30},
		"a slow reader does not block the writer": {budget: 1 << 30, pause: time.Second, expectFile: true, expectWriterDone: true},
		"a small budget forces streaming":         {budget: 1 << 20, pause: time.Second, expectFile: true},
		"a zero budget forces streaming":          {budget: 0, pause: time.Second, expectFile: true},
		"a missing disk forces streaming":         {budget: 1 << 30, pause: time.Second, noDisk: true},
	} {
		t.Run(name, func(t *testing.T) {
			if test.noDisk {
				t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
			}
			synctest.Test(t, func(t *testing.T) {
				budget := newTestBudget(test.budget, test.budget)
				pipe := NewPipe(budget, clientA)
				written := startWriter(pipe, body)
				time.Sleep(test.pause)
				synctest.Wait()
				if writerDone := isClosed(written); writerDone != test.expectWriterDone {
					t.Errorf("writer done before the first read: %v", writerDone)
				}
				actual, peak := readSlowly(t, pipe, budget, test.pause)
				if !bytes.Equal(actual, body) || peak > test.budget*3/4 || pipe.fileSize > test.budget || (pipe.file != nil) != test.expectFile {
					t.Errorf("read %d bytes, peak usage %d, file %v of %d", len(actual), peak, pipe.file != nil, pipe.fileSize)
				}
				pipe.Close()
				assertBudgetEmpty(t, budget)
			})
		})
	}
}

func TestPipeStreamsAfterDiskWriteError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, body := newTestBudget(1<<30, 1<<30), randomBytes(1<<20)
		pipe := NewPipe(budget, clientA)
		var err error
		if pipe.file, err = os.Open(os.DevNull); err != nil { // for reading only
			t.Fatal(err)
		}
		startWriter(pipe, body)
		if actual, _ := readSlowly(t, pipe, budget, time.Second); !bytes.Equal(actual, body) || !pipe.diskFailed {
			t.Errorf("read %d of %d bytes; disk failed: %v", len(actual), len(body), pipe.diskFailed)
		}
		pipe.Close()
		assertBudgetEmpty(t, budget)
	})
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestPipeCloseUnblocksWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := newTestBudget(1<<20, 1<<20)
		pipe := NewPipe(budget, clientA)
		written := startWriter(pipe, randomBytes(3<<20))
		time.Sleep(time.Second)
		pipe.Close()
		<-written
		assertBudgetEmpty(t, budget)
	})
}

func TestPipeReturnsErrorAfterBufferedData(t *testing.T) {
	pipe, broken, buffer := NewPipe(newTestBudget(0, 0), clientA), errors.New("broken"), make([]byte, 10)
	defer pipe.Close()
	if n, err := pipe.ReadWithTimeout(buffer, time.Millisecond); n != 0 || err != nil {
		t.Fatalf("an empty pipe returned %d, %v", n, err)
	}
	_, _ = pipe.Write([]byte("half"))
	pipe.CloseWithError(broken)
	n, first := pipe.ReadWithTimeout(buffer, time.Second)
	if _, second := pipe.ReadWithTimeout(buffer, time.Second); n != 4 || first != nil || !errors.Is(second, broken) {
		t.Fatalf("got %d bytes and %v, then %v", n, first, second)
	}
}
