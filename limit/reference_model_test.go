package limit_test

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"gateway/limit"
)

// referenceModel is an ideal single limiter that shares no code with the real one. It
// checks a key's complete history, within timeTolerance.
type referenceModel struct {
	algorithm                               limit.Algorithm
	period, timeTolerance                   float64 // seconds
	count, size, cost                       float64
	overAdmitTolerance, underAdmitTolerance float64 // the documented error bounds
}

// outcome is the result of one request. Times are seconds on the store's clock.
type outcome struct {
	at         float64 // arrival time or, for a leaky bucket, the end of the delay
	allowed    bool
	refundedAt float64 // zero if the charge was kept
}

// history is a sorted list of request times.
type history []float64

func (h history) countBetween(from, to float64) float64 {
	return float64(max(sort.SearchFloat64s(h, to)-sort.SearchFloat64s(h, from), 0))
}

func filterTimes(outcomes []outcome, keep func(outcome) bool) (h history) {
	for _, o := range outcomes {
		if keep(o) {
			h = append(h, o.at)
		}
	}
	return h
}

func (m *referenceModel) windowStart(at float64) float64 {
	return float64(int64(at/m.period)) * m.period
}

// computeDebts returns a bucket's debt just after each request.
func (m *referenceModel) computeDebts(h history) []float64 {
	debts := make([]float64, len(h))
	for i, at := range h {
		if debts[i] = m.cost; i > 0 {
			debts[i] += max(debts[i-1]-(at-h[i-1])*m.count/m.period, 0)
		}
	}
	return debts
}

// checkOutcomes returns an error for the first request that the model would have decided differently.
func (m *referenceModel) checkOutcomes(outcomes []outcome) error {
	slices.SortFunc(outcomes, func(a, b outcome) int { return cmp.Compare(a.at, b.at) })
	return cmp.Or(m.checkNoOverAdmission(outcomes), m.checkNoUnderAdmission(outcomes))
}

// checkNoOverAdmission checks a lower bound on the usage at each admitted request.
func (m *referenceModel) checkNoOverAdmission(outcomes []outcome) error {
	stored := filterTimes(outcomes, func(o outcome) bool { return o.allowed && o.refundedAt == 0 })
	debts := m.computeDebts(stored)
	for i, at := range stored {
		start, upTo := m.windowStart(at-m.timeTolerance), stored[:i+1]
		current := upTo.countBetween(start+m.timeTolerance, start+m.period-m.timeTolerance) * m.cost
		used, size := current, m.size
		switch m.algorithm {
		case limit.SlidingWindow:
			weight := max(1-(at+m.timeTolerance-start)/m.period, 0)
			used += weight * upTo.countBetween(start-m.period+m.timeTolerance, start-m.timeTolerance) * m.cost
		case limit.SlidingLog:
			used = upTo.countBetween(at-m.period+m.timeTolerance, at+1) * m.cost
		case limit.LeakyBucket:
			size = m.cost // start times are evenly spaced
			fallthrough
		case limit.TokenBucket:
			used = debts[i] - m.timeTolerance*m.count/m.period
		}
		if used > size+m.overAdmitTolerance+1e-6 {
			return fmt.Errorf("over-admission at %s: usage reached %.2f of %g", formatTimestamp(at), used, size)
		}
	}
	return nil
}

// checkNoUnderAdmission checks an upper bound on the usage at each refused request.
func (m *referenceModel) checkNoUnderAdmission(outcomes []outcome) error {
	charged := filterTimes(outcomes, func(o outcome) bool { return o.allowed })
	debts := m.computeDebts(charged)
	anyRefund := slices.ContainsFunc(outcomes, func(o outcome) bool { return o.refundedAt > 0 })
	for _, refusal := range outcomes {
		if refusal.allowed {
			continue
		}
		early, late := refusal.at-m.timeTolerance, refusal.at+m.timeTolerance
		existing := charged
		if anyRefund {
			existing = filterTimes(outcomes, func(o outcome) bool { return o.allowed && (o.refundedAt == 0 || o.refundedAt > early) })
			debts = m.computeDebts(existing)
		}
		start := m.windowStart(early)
		used := existing.countBetween(start-m.timeTolerance, late) * m.cost
		switch m.algorithm {
		case limit.SlidingWindow:
			used += (1 - (early-start)/m.period) * existing.countBetween(start-m.period-m.timeTolerance, start+m.timeTolerance) * m.cost
		case limit.SlidingLog:
			used = existing.countBetween(early-m.period, late) * m.cost
		case limit.LeakyBucket: // the queue is full if its last slot is that far ahead
			used = (existing.countBetween(early, late+m.size*m.period/m.count) + 1) * m.cost
		case limit.TokenBucket:
			used = existing.countBetween(early, late) * m.cost
			if i := sort.SearchFloat64s(existing, early) - 1; i >= 0 {
				used += max(debts[i]-(early-existing[i])*m.count/m.period, 0)
			}
		}
		if used+m.cost+m.underAdmitTolerance <= m.size {
			return fmt.Errorf("under-admission at %s: refused with usage at %.2f of %g", formatTimestamp(refusal.at), used, m.size)
		}
	}
	return nil
}

func toSeconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

func formatTimestamp(at float64) string {
	return time.UnixMicro(int64(at * 1e6)).UTC().Format("04:05.000")
}
