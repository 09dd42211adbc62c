package metrics

import (
	"net/http"

	"gateway/internal/admission/policy"
)

// Outcomes counts every request exactly once.
type Outcomes struct {
	// Served requests got a response below 500 from an upstream, a file or a route.
	Served uint64 `json:"served"`
	// Cached requests got a fresh or stale response from the cache.
	Cached     uint64 `json:"cached"`
	Challenged uint64 `json:"challenged"`
	// Refused requests were over a limit, or banned.
	Refused uint64 `json:"refused"`
	// Denied requests were malformed, or not allowed by an access rule.
	Denied uint64 `json:"denied"`
	// Dropped requests found the queue full, or left it without a worker.
	Dropped uint64 `json:"dropped"`
	// Failed requests got any other 5xx status, from the upstream or the gateway.
	Failed uint64 `json:"failed"`
}

// NamedCount is a counter with the name under which the API shows it.
type NamedCount struct {
	Name  string
	Count uint64
}

// ListCounts returns the counters in display order.
func (o Outcomes) ListCounts() []NamedCount {
	return []NamedCount{
		{"served", o.Served}, {"cached", o.Cached}, {"challenged", o.Challenged}, {"refused", o.Refused},
		{"denied", o.Denied}, {"dropped", o.Dropped}, {"failed", o.Failed},
	}
}

// Add adds other to o.
func (o *Outcomes) Add(other Outcomes) {
	o.Served += other.Served
	o.Cached += other.Cached
	o.Challenged += other.Challenged
	o.Refused += other.Refused
	o.Denied += other.Denied
	o.Dropped += other.Dropped
	o.Failed += other.Failed
}

func (o *Outcomes) countRequest(service *policy.Service, kind policy.Kind, status int) {
	switch reason := service.Unavailable; {
	case kind == policy.Limited:
		o.Refused++
	case kind != policy.Admitted && kind != policy.Failed:
		o.Denied++
	case service.IsCached:
		o.Cached++
	case reason == policy.ReasonChallenge:
		o.Challenged++
	case reason == policy.ReasonQueueFull, reason == policy.ReasonQueueTimeout, status == 0 && service.WasQueued && service.WorkerTime == 0:
		o.Dropped++
	case reason != "", status >= http.StatusInternalServerError: // a fallback page may have another status
		o.Failed++
	case status == http.StatusForbidden && service.WorkerTime == 0:
		o.Denied++
	default:
		o.Served++
	}
}

// UnavailableReasons lists the causes of the gateway's own 503 responses, in the order of Totals.Unavailable.
var UnavailableReasons = [...]policy.UnavailableReason{
	policy.ReasonChallenge, policy.ReasonQueueFull, policy.ReasonQueueTimeout, policy.ReasonUpstreamDown, policy.ReasonBuffersFull,
}
