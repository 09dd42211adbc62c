package fairqueue

import (
	"math"
	"sync/atomic"
	"time"
)

const (
	// A queue that has not been empty for two requests' time is overloaded, within these bounds.
	minStandingTime, maxStandingTime = 500 * time.Millisecond, 3 * time.Second
	// An overload ends after recoveryTime in which demand stays below recoveryUtilization of the slots.
	recoveryTime        = 5 * time.Second
	recoveryUtilization = 0.7
	// cpuBoundTickCount is how many ticks in a row the workers must saturate the CPU to be an overload.
	cpuBoundTickCount = 2
	// minCPUBoundTime is the mean request time below which a saturated CPU is no overload: a challenge would take longer.
	minCPUBoundTime = 20 * time.Millisecond
	// priorityIdleTimeout is how long CPU stays reserved after the last request of a higher class.
	priorityIdleTimeout = 10 * time.Second
	// If lowSlotLimit lowers the throughput below this fraction, the workers are not what saturates
	// the CPU. The limit is then lifted for limitRetryInterval.
	minLimitedThroughput = 0.65
	limitRetryInterval   = 30 * time.Second
)

// CPULoad describes the host on which the workers run. The zero value means that it is unknown.
type CPULoad struct {
	CoreCount   int
	IsSaturated bool // since the previous tick
}

// overloadDetector decides whether the upstream is overloaded. The Queue's lock guards all but its atomics.
type overloadDetector struct {
	isOverloaded   atomic.Bool
	challengeCount atomic.Int64 // since the last tick

	congestedSince time.Time // when the queue was last empty; frozen during an overload
	lastHighDemand time.Time
	// challengeCost is the worker time for which a challenged request counts. It never falls during an
	// overload: pages get faster once challenges relieve the CPU, which must not end the overload.
	challengeCost time.Duration

	lastTick       time.Time
	workSinceTick  time.Duration
	cpuBoundTicks  int
	lastPriorityAt time.Time // of the last request above the low class
	// lowSlotLimit bounds the running requests of the low class, to leave CPU for the other classes.
	lowSlotLimit int
	// unlimitedThroughput is the requests per second just before lowSlotLimit was imposed.
	unlimitedThroughput float64
	completedSinceTick  int
	nextLimitAttempt    time.Time
}

// IsOverloaded reports whether requests keep waiting, or would if none were challenged.
func (q *Queue) IsOverloaded() bool { return q.overload.isOverloaded.Load() }

// RecordChallenge counts a request that was challenged instead of queued as demand.
func (q *Queue) RecordChallenge() { q.overload.challengeCount.Add(1) }

// detectStandingQueue starts an overload, and returns true, if requests have kept waiting.
func (q *Queue) detectStandingQueue(now time.Time) bool {
	threshold := max(minStandingTime, min(2*q.stagger.typicalTime, maxStandingTime))
	isStanding := q.waitingCount > 0 && now.Sub(q.nonEmptySince) >= threshold
	if isStanding {
		q.markOverloaded(q.nonEmptySince, now)
	}
	return isStanding
}

func (q *Queue) markOverloaded(since, now time.Time) {
	o := &q.overload
	if !o.isOverloaded.Swap(true) {
		o.congestedSince, o.challengeCost = since, 0
	}
	o.lastHighDemand, o.challengeCost = now, max(o.challengeCost, q.stagger.typicalTime, time.Millisecond)
}

// Tick updates the overload state. Call it once a second.
func (q *Queue) Tick(now time.Time, cpu CPULoad) {
	q.mu.Lock()
	defer q.mu.Unlock()
	o, slots := &q.overload, float64(q.settings.Slots)
	interval := now.Sub(o.lastTick)
	if interval <= 0 || slots == 0 {
		return
	}
	busyWorkers := float64(o.workSinceTick) / float64(interval)
	demand := busyWorkers + float64(o.challengeCount.Swap(0))*float64(o.challengeCost)/float64(interval)
	throughput := float64(o.completedSinceTick) / interval.Seconds()
	o.lastTick, o.workSinceTick, o.completedSinceTick = now, 0, 0

	// Workers that compete for the CPU slow every page, even if no request waits.
	cpuBoundWorkers := min(0.9*slots, 3*float64(cpu.CoreCount))
	if o.cpuBoundTicks++; !cpu.IsSaturated || busyWorkers < cpuBoundWorkers {
		o.cpuBoundTicks = 0
	}
	if o.cpuBoundTicks >= cpuBoundTickCount && busyWorkers >= throughput*minCPUBoundTime.Seconds() {
		q.markOverloaded(now.Add(-cpuBoundTickCount*interval), now)
	}
	switch {
	case q.detectStandingQueue(now) || !o.isOverloaded.Load():
	case demand >= recoveryUtilization*slots || cpu.CoreCount > 0 && demand >= recoveryUtilization*cpuBoundWorkers && o.cpuBoundTicks > 0:
		o.lastHighDemand = now
	case now.Sub(o.lastHighDemand) >= recoveryTime:
		o.isOverloaded.Store(false)
	}
	q.updateLowSlotLimit(now, cpu, throughput)
	q.grantSlots(now)
}

// updateLowSlotLimit lowers the limit while the CPU is saturated and a higher class is in
// use. That costs no throughput: with the CPU saturated, more workers only share it.
func (q *Queue) updateLowSlotLimit(now time.Time, cpu CPULoad, throughput float64) {
	o := &q.overload
	switch current := min(o.lowSlotLimit, q.settings.Slots); {
	case !o.isOverloaded.Load() || now.Sub(o.lastPriorityAt) > priorityIdleTimeout || now.Before(o.nextLimitAttempt):
		o.lowSlotLimit = math.MaxInt
	case current < q.settings.Slots && q.classes[Low].all.length > 0 && throughput < minLimitedThroughput*o.unlimitedThroughput:
		o.lowSlotLimit, o.nextLimitAttempt = math.MaxInt, now.Add(limitRetryInterval)
	case cpu.IsSaturated:
		if current == q.settings.Slots {
			o.unlimitedThroughput = throughput
		}
		o.lowSlotLimit = max(current/2, cpu.CoreCount, q.settings.Slots/8, 1)
	case current < q.settings.Slots:
		o.lowSlotLimit = current + max(1, current/2)
	}
}
