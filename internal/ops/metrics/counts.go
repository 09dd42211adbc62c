package metrics

import "time"

// Traffic counts requests by what the gateway did with them.
type Traffic struct {
	// Admitted requests passed every limit.
	Admitted uint64 `json:"admitted"`
	// Refused requests were over a limit, or banned.
	Refused uint64 `json:"refused"`
	// Rejected requests were denied, malformed or unroutable.
	Rejected uint64 `json:"rejected"`
}

func (t *Traffic) add(other Traffic) {
	t.Admitted += other.Admitted
	t.Refused += other.Refused
	t.Rejected += other.Rejected
}

// Decisions counts one limit's decisions by result.
type Decisions struct {
	Admitted uint64 `json:"admitted"`
	Refused  uint64 `json:"refused"`
	// DryRun counts the requests that the limit would have refused.
	DryRun uint64 `json:"dry_run"`
}

func (d *Decisions) add(other Decisions) {
	d.Admitted += other.Admitted
	d.Refused += other.Refused
	d.DryRun += other.DryRun
}

// Total is the number of decisions.
func (d Decisions) Total() uint64 { return d.Admitted + d.Refused + d.DryRun }

// Decided counts decisions by where they were made.
type Decided struct {
	InMemory uint64 `json:"in_memory"`
	InStore  uint64 `json:"in_store"`
}

func (d *Decided) recordDecision(remote bool) {
	if remote {
		d.InStore++
	} else {
		d.InMemory++
	}
}

func (d *Decided) add(other Decided) {
	d.InMemory += other.InMemory
	d.InStore += other.InStore
}

// Totals is what the recorder counts about all requests.
type Totals struct {
	Requests Traffic
	Outcomes Outcomes
	// Unavailable is indexed like UnavailableReasons.
	Unavailable [len(UnavailableReasons)]uint64
	// Decided counts each request under a limit once: in the store if any of its limits called the store.
	Decided Decided
	// Responses is indexed by the first digit of the status. Zero is for no response.
	Responses [6]uint64
	BytesSent uint64
	// UntrustedForwarding counts requests whose forwarding headers were dropped.
	UntrustedForwarding uint64
	Latency             Histogram
	// UpstreamTime has the requests that used a worker, QueueTime those that waited for one, and LocalTime all others.
	UpstreamTime, QueueTime, LocalTime Histogram
}

func (t *Totals) add(other *Totals) {
	t.Requests.add(other.Requests)
	t.Decided.add(other.Decided)
	for class, count := range other.Responses {
		t.Responses[class] += count
	}
	t.BytesSent += other.BytesSent
	t.UntrustedForwarding += other.UntrustedForwarding
	t.Latency.add(&other.Latency)
	t.UpstreamTime.add(&other.UpstreamTime)
	t.QueueTime.add(&other.QueueTime)
	t.LocalTime.add(&other.LocalTime)
	t.Outcomes.Add(other.Outcomes)
	for i, count := range other.Unavailable {
		t.Unavailable[i] += count
	}
}

// LatencyBounds are the inclusive upper bounds of a Histogram's buckets.
var LatencyBounds = [...]time.Duration{
	250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 15 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 75 * time.Millisecond,
	100 * time.Millisecond, 150 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, 750 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second,
	10 * time.Second, 30 * time.Second, time.Minute,
}

// Histogram counts durations. Its last bucket holds those above every bound.
type Histogram struct {
	Buckets [len(LatencyBounds) + 1]uint64
	// Seconds is the sum. A time.Duration would overflow within days under many long streams.
	Seconds float64
	maximum time.Duration
}

func (h *Histogram) observe(elapsed time.Duration) {
	bucket := 0
	for bucket < len(LatencyBounds) && elapsed > LatencyBounds[bucket] {
		bucket++
	}
	h.Buckets[bucket]++
	h.maximum = max(h.maximum, elapsed)
	h.Seconds += float64(elapsed) * 1e-9
}

func (h *Histogram) add(other *Histogram) {
	for bucket, count := range other.Buckets {
		h.Buckets[bucket] += count
	}
	h.Seconds += other.Seconds
	h.maximum = max(h.maximum, other.maximum)
}

// Count is the number of durations observed.
func (h *Histogram) Count() uint64 {
	var total uint64
	for _, count := range h.Buckets {
		total += count
	}
	return total
}

// Quantile estimates the q-quantile, for q from 0 to 1, by linear interpolation
// within a bucket. It is zero for an empty histogram.
func (h *Histogram) Quantile(q float64) time.Duration {
	rank := q * float64(h.Count())
	if rank == 0 {
		return 0
	}
	var lower time.Duration
	for bucket, upper := range LatencyBounds {
		count := float64(h.Buckets[bucket])
		if rank <= count {
			return min(lower+time.Duration(float64(upper-lower)*rank/count), h.maximum)
		}
		rank -= count
		lower = upper
	}
	return lower
}
