package limit

import (
	"math"
	"sync/atomic"
	"time"
)

// clock converts a time.Time to Unix microseconds. It measures from base with the
// monotonic clock, so that setting the system clock back does not stall refills. A
// time without a monotonic reading is used as is.
type clock struct {
	base       time.Time
	baseMicros int64
	shared     bool
	offset     atomic.Int64 // the store's clock minus the local clock
}

func (c *clock) initBase(now time.Time, shared bool) {
	c.base, c.shared = now.Add(-time.Duration(now.Nanosecond())), shared
	c.baseMicros = c.base.UnixMicro()
}

func (c *clock) toMicros(now time.Time) int64 {
	elapsed := now.Sub(c.base)
	monotonic := c.baseMicros + elapsed.Microseconds()
	if c.shared {
		return monotonic + c.offset.Load()
	}
	// Follow a wall clock that was set forward, or that advanced during a suspend. elapsed
	// saturates for a time centuries before base.
	if wall := now.UnixMicro(); wall > monotonic+1e6 || elapsed == math.MinInt64 {
		return wall
	}
	return monotonic
}

// adjustOffset corrects the offset from storeNow, which the store read between sent
// and received. It picks the earliest consistent time, because a slow clock cannot
// over-admit.
func (c *clock) adjustOffset(storeNow int64, sent, received time.Time) {
	if c.toMicros(received) < storeNow || c.toMicros(sent) > storeNow {
		c.offset.Add(storeNow - c.toMicros(received))
	}
}

func toDuration(micros int64) time.Duration { return time.Duration(micros) * time.Microsecond }
