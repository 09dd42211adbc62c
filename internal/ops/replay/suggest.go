package replay

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"gateway/internal/config"
)

// demandEstimator measures one client's demand. A token bucket of at least peak per period
// and at least burst would have refused it nothing.
type demandEstimator struct {
	// peak is its highest demand in one period. A period starts with its first request after the last one ended.
	peak int64
	// burst is the highest level of a bucket that drained at its peak so far.
	burst int64

	periodStart, last int64 // in Unix nanoseconds
	inPeriod          int64
	level             float64
}

func (e *demandEstimator) addRequest(now time.Time, cost int64, period time.Duration) {
	nanos := now.UnixNano()
	if nanos < e.last { // The log rewound.
		e.periodStart, e.last, e.level = 0, nanos, 0
	}
	if nanos-e.periodStart >= int64(period) {
		e.periodStart, e.inPeriod = nanos, 0
	}
	drained := float64(e.peak) * float64(nanos-e.last) / float64(period)
	e.level, e.last = max(e.level-drained, 0)+float64(cost), nanos
	e.inPeriod += cost
	e.peak, e.burst = max(e.peak, e.inPeriod), max(e.burst, int64(math.Ceil(e.level)))
}

// A histogram counts clients by a value. Values are rounded up to three digits, which bounds its size.
type histogram map[int64]int64

func (h histogram) addValue(value int64) { h[roundUp(value, 1000)]++ }

// roundUp keeps as many leading digits as stay below bound.
func roundUp(value, bound int64) int64 {
	unit := int64(1)
	for value > bound*unit {
		unit *= 10
	}
	return (value + unit - 1) / unit * unit
}

func (h histogram) countClients() (clients int64) {
	for _, count := range h {
		clients += count
	}
	return clients
}

// findMaxExcluding returns the highest value excluding the n highest clients.
func (h histogram) findMaxExcluding(n int64) int64 {
	for _, value := range slices.Backward(slices.Sorted(maps.Keys(h))) {
		if n -= h[value]; n < 0 {
			return value
		}
	}
	return 0
}

// buildBars groups the values by 1, 2, 5, 10, 20 and so on, from the first group in use to the last.
func (h histogram) buildBars() []Bar {
	bars := []Bar{}
	bar := Bar{From: 1, To: 1}
	for _, value := range slices.Sorted(maps.Keys(h)) {
		for value > bar.To {
			if bar.Clients > 0 || len(bars) > 0 {
				bars = append(bars, bar)
			}
			bar = Bar{From: bar.To + 1, To: getNextBarBound(bar.To)}
		}
		bar.Clients += h[value]
	}
	if bar.Clients > 0 {
		bars = append(bars, bar)
	}
	return bars
}

func getNextBarBound(step int64) int64 {
	lead := step
	for lead >= 10 {
		lead /= 10
	}
	if lead == 2 {
		return step / 2 * 5
	}
	return step * 2
}

// suggestBucket returns a token bucket that admits all but the busiest clients, or nil if there were none.
func suggestBucket(peaks, bursts histogram, period time.Duration) *Suggestion {
	clients := peaks.countClients()
	if clients == 0 {
		return nil
	}
	var outliers int64
	basis := "With fewer than ten clients, none is left out:"
	if clients >= 10 {
		outliers = (clients + 99) / 100
		basis = fmt.Sprintf("Without the busiest 1%% of clients (%d of %d),", outliers, clients)
	}
	peak, burst := peaks.findMaxExcluding(outliers), bursts.findMaxExcluding(outliers)
	withMargin := func(value int64) int64 { return roundUp((3*value+1)/2, 100) }
	return &Suggestion{
		Rate:  config.Rate{Count: withMargin(peak), Period: period}.String(),
		Burst: withMargin(burst),
		Rule: fmt.Sprintf("%s the highest peak is %s and the largest burst %d. The suggestion is 1.5 times each, rounded up.",
			basis, config.Rate{Count: peak, Period: period}, burst),
	}
}
