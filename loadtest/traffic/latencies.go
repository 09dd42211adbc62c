package traffic

import (
	"slices"
	"time"
)

// Latencies holds the durations of several requests.
type Latencies []time.Duration

// Percentile returns the smallest latency that percent of the latencies do not exceed, or zero if there are none.
func (t Latencies) Percentile(percent int) time.Duration {
	if len(t) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(t))[(len(t)*percent+99)/100-1]
}
