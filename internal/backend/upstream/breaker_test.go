package upstream

import (
	"testing"
	"time"
)

var startTime = time.Unix(1_700_000_000, 0)

func newBreaker(failures int, openDuration time.Duration) *circuitBreaker {
	b := new(circuitBreaker)
	b.configureThresholds(failures, openDuration)
	return b
}

func TestBreakerOpensOnlyOnConsecutiveFailures(t *testing.T) {
	b := newBreaker(3, time.Second)
	b.recordFailures(startTime, 2)
	b.recordSuccess()
	if b.recordFailures(startTime, 2) || b.getState() != BreakerClosed {
		t.Fatal("opened although a success came between the failures")
	}
	if !b.recordFailures(startTime, 1) || b.getState() != BreakerOpen {
		t.Fatal("still closed after three consecutive failures")
	}
}

func TestOpenBreakerIgnoresLateResults(t *testing.T) {
	b := newBreaker(1, time.Second)
	b.recordFailures(startTime, 1)
	b.recordSuccess()
	if b.recordFailures(startTime.Add(900*time.Millisecond), 1) || b.getState() != BreakerOpen || b.getTimeUntilHalfOpen(startTime) != time.Second {
		t.Fatalf("%v with half-open in %v, expected open with half-open in 1s", b.getState(), b.getTimeUntilHalfOpen(startTime))
	}
}

func TestProbesOfAnOpenBreakerRepeatTwiceASecond(t *testing.T) {
	b, now := newBreaker(1, 2*time.Second), startTime
	b.recordFailures(now, 1)
	for _, milliseconds := range []time.Duration{2000, 500, 500, 500, 500, 500} {
		now = now.Add(milliseconds * time.Millisecond)
		if b.tryHalfOpen(now.Add(-time.Millisecond)) {
			t.Fatalf("half-open before %d ms elapsed", milliseconds)
		}
		if !b.tryHalfOpen(now) || b.tryHalfOpen(now) || b.getState() != BreakerHalfOpen {
			t.Fatalf("expected exactly one half-open transition after %d ms", milliseconds)
		}
		b.reopen(now)
	}
	if !b.close() || b.close() {
		t.Fatal("close should report a change once")
	}
	if b.recordFailures(now, 1); b.getTimeUntilHalfOpen(now) != 2*time.Second {
		t.Fatalf("open for %v after a recovery, expected 2s", b.getTimeUntilHalfOpen(now))
	}
}

func TestLongConfiguredOpenDurationIsNotCapped(t *testing.T) {
	b := newBreaker(1, time.Minute)
	b.recordFailures(startTime, 1)
	if actual := b.getTimeUntilHalfOpen(startTime); actual != time.Minute {
		t.Fatalf("open for %v, expected 1m", actual)
	}
}
