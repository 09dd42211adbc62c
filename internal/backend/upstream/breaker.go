package upstream

import (
	"sync"
	"sync/atomic"
	"time"
)

// maxReopenDuration separates the probes of an open breaker, so that a recovery is detected within a second.
const maxReopenDuration = 500 * time.Millisecond

// BreakerState is one of a breaker's three states.
type BreakerState int32

const (
	// BreakerClosed admits requests.
	BreakerClosed BreakerState = iota
	// BreakerOpen admits no request until its open duration has elapsed.
	BreakerOpen
	// BreakerHalfOpen has one probe in flight.
	BreakerHalfOpen
)

func (s BreakerState) String() string { return [...]string{"closed", "open", "half-open"}[s] }

// circuitBreaker decides when a failing server receives no requests, and when it is probed again.
// It is safe for concurrent use. It starts closed, and must be configured before use.
type circuitBreaker struct {
	// Every request reads these two, without the lock.
	state               atomic.Int32
	consecutiveFailures atomic.Int64

	mu                  sync.Mutex
	threshold           int64
	initialOpenDuration time.Duration
	halfOpenAt          time.Time
}

// configureThresholds sets how many consecutive failures open the breaker, and the initial open duration.
func (b *circuitBreaker) configureThresholds(failures int, openDuration time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.threshold, b.initialOpenDuration = int64(failures), openDuration
}

func (b *circuitBreaker) getState() BreakerState { return BreakerState(b.state.Load()) }

// recordSuccess resets the count of consecutive failures.
func (b *circuitBreaker) recordSuccess() {
	if b.consecutiveFailures.Load() != 0 {
		b.consecutiveFailures.Store(0)
	}
}

// recordFailures counts n failures and reports whether they opened the breaker.
// Failures that arrive while it is not closed are ignored.
func (b *circuitBreaker) recordFailures(now time.Time, n int64) (opened bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.getState() != BreakerClosed || b.consecutiveFailures.Add(n) < b.threshold {
		return false
	}
	b.openUntilProbe(now, b.initialOpenDuration)
	return true
}

// getTimeUntilHalfOpen returns how much longer the breaker stays open.
func (b *circuitBreaker) getTimeUntilHalfOpen(now time.Time) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.getState() != BreakerOpen {
		return 0
	}
	return max(0, b.halfOpenAt.Sub(now))
}

// tryHalfOpen reports whether the open duration has elapsed. If so, the breaker is
// half-open, and the caller must call close or reopen.
func (b *circuitBreaker) tryHalfOpen(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !now.Before(b.halfOpenAt) && b.state.CompareAndSwap(int32(BreakerOpen), int32(BreakerHalfOpen))
}

// reopen opens the breaker again, until the next probe.
func (b *circuitBreaker) reopen(now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.getState() == BreakerHalfOpen {
		b.openUntilProbe(now, min(b.initialOpenDuration, maxReopenDuration))
	}
}

// close admits requests again, and reports whether the state changed.
func (b *circuitBreaker) close() (changed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.consecutiveFailures.Store(0)
	return BreakerState(b.state.Swap(int32(BreakerClosed))) != BreakerClosed
}

func (b *circuitBreaker) openUntilProbe(now time.Time, openDuration time.Duration) {
	b.halfOpenAt = now.Add(openDuration)
	b.state.Store(int32(BreakerOpen))
}
