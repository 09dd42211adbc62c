package spool

import (
	"sync/atomic"
	"time"

	"gateway/internal/transport/fairshare"
)

// workerCheckInterval is how often a throttled writer checks whether its worker is needed.
const workerCheckInterval = 100 * time.Millisecond

// WorkerPool is the workers that write to pipes. A pipe is throttled while it cannot
// buffer more, so that its worker runs only as fast as its client reads.
type WorkerPool interface {
	// AddThrottledCount changes the number of workers whose pipe is throttled.
	AddThrottledCount(delta int64)
	// IsWorkerNeeded reports whether throttled pipes deprive a client other than this one.
	IsWorkerNeeded(client [16]byte) bool
}

type throttleState struct {
	isThrottled atomic.Bool // written under Pipe.mu
	nextCheckAt time.Time
}

func (p *Pipe) setThrottled(isThrottled bool) {
	if p.Workers == nil || p.throttle.isThrottled.Swap(isThrottled) == isThrottled {
		return
	}
	if isThrottled {
		p.Workers.AddThrottledCount(1)
	} else {
		p.Workers.AddThrottledCount(-1)
	}
}

// waitWhileThrottled waits for the reader. If the worker is needed, it first evicts the
// heaviest client's bodies, or this one if buffering would remain impossible.
func (p *Pipe) waitWhileThrottled() {
	p.setThrottled(true)
	if now := time.Now(); p.Workers != nil && !now.Before(p.throttle.nextCheckAt) {
		p.throttle.nextCheckAt = now.Add(workerCheckInterval)
		r := &p.reservation
		if p.Workers.IsWorkerNeeded(r.client) && (p.diskFailed || !r.reclaimLowPriority(pageSize)) {
			r.budget.pool.RecordRefusal(fairshare.NewClient(r.client))
			p.abortTransfer()
			return
		}
	}
	p.waitForReader(workerCheckInterval)
}

// Evict implements fairshare.Owner.
func (p *Pipe) Evict() {
	go func() { // the caller may hold mu
		p.mu.Lock()
		defer p.mu.Unlock()
		p.abortTransfer()
	}()
}

// IsExpendable implements fairshare.Owner. Evicting a throttled pipe also frees a worker.
func (p *Pipe) IsExpendable(time.Time) bool { return p.throttle.isThrottled.Load() }

// abortTransfer makes reads and writes fail. A response that has been read completely stays complete.
func (p *Pipe) abortTransfer() {
	if len(p.pages) > 0 || p.finalErr == nil {
		p.finalErr = ErrFull
	}
	p.discardContent()
	p.readable.Notify()
}
