package spool

import (
	"bytes"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// stalledSource returns its content, and then blocks until it is interrupted.
type stalledSource struct {
	io.Reader
	stall *io.PipeReader
}

func newStalledSource(size int) stalledSource {
	stall, _ := io.Pipe()
	return stalledSource{io.MultiReader(bytes.NewReader(randomBytes(size)), stall), stall}
}

func (s stalledSource) InterruptRead() { _ = s.stall.Close() }

func TestUploadEvictsOnlyAHeavierClient(t *testing.T) {
	for _, test := range []struct {
		stalledSize, newSize int
		expectStalledEvicted bool
	}{{1 << 20, 1000, true}, {700 << 10, 500 << 10, true}, {200 << 10, 900 << 10, false}} {
		synctest.Test(t, func(t *testing.T) {
			budget := newTestBudget(1<<20, 1<<20)
			fillBuffer := func(client [16]byte, source io.Reader) error {
				var buffer Buffer
				buffer.Open(budget, client)
				defer buffer.Release()
				return buffer.Fill(source, 1<<30)
			}
			stalled, stalledErr := newStalledSource(test.stalledSize), make(chan error, 1)
			go func() { stalledErr <- fillBuffer(clientA, stalled) }()
			synctest.Wait()
			newErr := fillBuffer(clientB, stalledSource{bytes.NewReader(randomBytes(test.newSize)), newStalledSource(0).stall})
			stalled.InterruptRead()
			if err := <-stalledErr; errors.Is(err, ErrFull) != test.expectStalledEvicted || (newErr == nil) != test.expectStalledEvicted {
				t.Errorf("%+v: the stalled upload got %v, and the new one %v", test, err, newErr)
			}
			assertBudgetEmpty(t, budget)
		})
	}
}

type testWorkerPool struct {
	throttledCount atomic.Int64
	isNeeded       atomic.Bool
}

func (w *testWorkerPool) AddThrottledCount(delta int64) { w.throttledCount.Add(delta) }
func (w *testWorkerPool) IsWorkerNeeded([16]byte) bool  { return w.isNeeded.Load() }

func TestThrottledPipeIsEvictedOnlyWhenItsWorkerIsNeeded(t *testing.T) {
	for _, perClient := range []int64{1 << 20, 8 << 20} {
		synctest.Test(t, func(t *testing.T) {
			budget, workers := newTestBudget(4<<20, perClient), new(testWorkerPool)
			pipe := NewPipe(budget, clientA)
			pipe.Workers = workers
			written := startWriter(pipe, randomBytes(8<<20))
			if time.Sleep(time.Minute); isClosed(written) || workers.throttledCount.Load() != 1 {
				t.Fatalf("perClient %d: the writer is not throttled", perClient)
			}
			workers.isNeeded.Store(true)
			<-written
			if _, err := pipe.ReadWithTimeout(make([]byte, 1), time.Second); !errors.Is(err, ErrFull) || workers.throttledCount.Load() != 0 {
				t.Errorf("perClient %d: the reader got %v, and throttledCount is %d", perClient, err, workers.throttledCount.Load())
			}
			assertBudgetEmpty(t, budget)
		})
	}
}

func TestThrottledPipeEvictsAHeavierClientsResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget, workers, body := newTestBudget(4<<20, 4<<20), new(testWorkerPool), randomBytes(1<<20)
		heavy, light := NewPipe(budget, clientA), NewPipe(budget, clientB)
		<-startWriter(heavy, randomBytes(3<<20))
		workers.isNeeded.Store(true)
		light.Workers = workers
		<-startWriter(light, body)
		if actual, _ := readSlowly(t, light, budget, 0); !bytes.Equal(actual, body) {
			t.Errorf("the light client read %d of %d bytes", len(actual), len(body))
		}
		if _, err := heavy.ReadWithTimeout(make([]byte, 1), time.Second); !errors.Is(err, ErrFull) {
			t.Errorf("the heavy client got %v, expected ErrFull", err)
		}
		light.Close()
		assertBudgetEmpty(t, budget)
	})
}
