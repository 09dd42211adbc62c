package admin

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/backend/fairqueue"
	"gateway/internal/backend/upstream"
	"gateway/internal/ops/metrics"
	"gateway/limit"
)

// Status is the response of /api/status. Counts are cumulative since process start unless documented otherwise.
type Status struct {
	Version       string `json:"version"`
	UptimeSeconds int64  `json:"uptime_seconds"`
	// Warnings are sentences about what needs an operator's attention now.
	Warnings []string `json:"warnings"`
	// Incidents are the first Warnings: those about what affects clients.
	Incidents []string `json:"incidents"`

	Requests   metrics.Traffic  `json:"requests"`
	Outcomes   metrics.Outcomes `json:"outcomes"`
	Decided    metrics.Decided  `json:"decided"`
	LastMinute LastMinute       `json:"last_minute"`
	Limits     []Limit          `json:"limits"`
	Upstreams  []Upstream       `json:"upstreams"`
	Store      Store            `json:"store"`
	Counters   Counters         `json:"counters"`
	Buffers    Buffers          `json:"buffers"`
	Bounds     []Bound          `json:"bounds"`
	Bans       int              `json:"bans"`
	Cache      *Cache           `json:"cache,omitempty"` // nil if no route has a cache
	Challenges Challenges       `json:"challenges"`
	Cluster    *Cluster         `json:"cluster,omitempty"` // nil without a reachable store
	// Unavailable counts the gateway's own 503 responses by reason.
	Unavailable map[string]uint64 `json:"unavailable"`

	Reloads             metrics.Reloads `json:"reloads"`
	UntrustedForwarding uint64          `json:"untrusted_forwarding"`
	DroppedLogLines     uint64          `json:"dropped_log_lines"`
	Panics              uint64          `json:"panics"`
	BanEvictions        uint64          `json:"ban_evictions"`
}

// Challenges counts the proof-of-work challenges.
type Challenges struct {
	Issued uint64 `json:"issued"`
	Solved uint64 `json:"solved"`
	// Difficulty is the current work relative to the minimum.
	Difficulty int `json:"difficulty"`
}

// LastMinute is the recent traffic.
type LastMinute struct {
	Requests metrics.Traffic  `json:"requests"`
	Decided  metrics.Decided  `json:"decided"`
	Latency  Latency          `json:"latency_ms"`
	Outcomes metrics.Outcomes `json:"outcomes"`
	// UpstreamTime covers the requests that used a worker, QueueTime those that waited for one, and LocalTime all others.
	UpstreamTime Latency `json:"upstream_ms"`
	QueueTime    Latency `json:"queue_ms"`
	LocalTime    Latency `json:"local_ms"`
}

// Latency is in milliseconds, estimated from the histogram. It is zero without requests.
type Latency struct {
	Count uint64  `json:"count"`
	P50   float64 `json:"p50"`
	P95   float64 `json:"p95"`
	P99   float64 `json:"p99"`
}

// Limit is a configured limit with its statistics.
type Limit struct {
	Name string `json:"name"`
	// Rule is a readable summary of the limit.
	Rule   string `json:"rule"`
	DryRun bool   `json:"dry_run"`
	// Scale is the fraction of its rate that it now admits: below 1 only if it is adaptive.
	Scale float64 `json:"scale"`
	metrics.Limit
}

// Upstream is the load on one upstream. Workers is zero if it has no cap, or no usable server.
type Upstream struct {
	Name      string `json:"name"`
	Workers   int    `json:"workers"`
	Busy      int    `json:"busy"`
	Queued    int    `json:"queued"`
	QueueSize int    `json:"queue_size"`
	// Dropped and TimedOut count the requests that the queue rejected.
	Dropped    uint64           `json:"dropped"`
	TimedOut   uint64           `json:"timed_out"`
	Servers    []UpstreamServer `json:"servers"`
	Overloaded bool             `json:"overloaded"`
	// SharesWorkers means that an earlier upstream has the same workers and queue, and so the same values.
	SharesWorkers bool `json:"shares_workers,omitzero"`
	// Classes is in descending priority.
	Classes []QueueClass `json:"classes"`
}

// QueueClass is the part of a queue that one class of clients uses.
type QueueClass struct {
	Name   string `json:"name"`
	Queued int    `json:"queued"`
	// Requests have entered the queue, and WaitSeconds is the total wait of those that have left it.
	Requests    uint64  `json:"requests"`
	WaitSeconds float64 `json:"wait_seconds"`
}

// UpstreamServer is one address of an upstream.
type UpstreamServer struct {
	Address string `json:"address"`
	Busy    int    `json:"busy"`
	// Breaker is closed, open or half-open.
	Breaker string `json:"breaker"`
	// Opened counts the times that the breaker has opened.
	Opened uint64 `json:"opened"`
	// Error is why the breaker opened, unless it is closed.
	Error string `json:"error,omitempty"`
}

// Store is the state of the shared store.
type Store struct {
	// Kind is redis, memcached or none.
	Kind     string `json:"kind"`
	Up       bool   `json:"up"`
	Gateways int    `json:"gateways"`
	Calls    uint64 `json:"calls"`
	Failures uint64 `json:"failures"`
}

// Counters is the state of the table of counters in memory.
type Counters struct {
	Keys      int    `json:"keys"`
	MaxKeys   int    `json:"max_keys"`
	Evictions uint64 `json:"evictions"`
}

// Buffers is the memory and disk usage of buffered request and response bodies.
type Buffers struct {
	UsedBytes  int64 `json:"used_bytes"`
	TotalBytes int64 `json:"total_bytes"`
}

const noStore = "none"

// buildStatus omits Bans and Cluster, which are expensive.
func (s *Server) buildStatus(snapshot metrics.Snapshot) Status {
	now, stats, upstreams := time.Now(), s.sources.Limiter.Stats(), s.sources.Upstreams.Stats()
	status := Status{
		Version:       s.sources.Version,
		UptimeSeconds: int64(now.Sub(s.startTime).Seconds()),
		Requests:      snapshot.Requests,
		Decided:       snapshot.Decided,
		LastMinute:    buildLastMinute(&snapshot.LastMinute),
		Limits:        buildLimitStatuses(s.sources.Policy().Limits(), snapshot.Limits),
		Upstreams:     buildUpstreamStatuses(upstreams),
		Outcomes:      snapshot.Outcomes,
		Unavailable:   buildUnavailableCounts(&snapshot.Totals),
		Challenges:    Challenges(s.sources.Policy().Challenges().Stats()),
		Store: Store{
			Kind: cmp.Or(s.sources.Store, noStore), Up: isStoreUp(stats.Store),
			Gateways: stats.Gateways, Calls: stats.StoreCalls, Failures: stats.StoreFailures,
		},
		Counters:            Counters{Keys: stats.Keys, MaxKeys: stats.MaxKeys, Evictions: stats.Evictions},
		Buffers:             Buffers{UsedBytes: s.sources.Budget.UsedBytes(), TotalBytes: s.sources.Budget.TotalBytes()},
		BanEvictions:        stats.BanEvictions,
		Cache:               s.buildCacheStatus(),
		Reloads:             snapshot.Reloads,
		UntrustedForwarding: snapshot.UntrustedForwarding,
		Bounds:              s.buildBounds(now),
		DroppedLogLines:     s.sources.DroppedLogLines(),
		Panics:              snapshot.Panics,
	}
	status.Incidents = s.buildIncidents(&status, stats.Store, now)
	status.Warnings = status.buildWarnings(snapshot.LastMinute.UntrustedForwarding, upstreams)
	return status
}

func (s *Server) handleStatus(w http.ResponseWriter, r *http.Request) {
	status := s.buildStatus(s.sources.Metrics.Snapshot())
	status.Bans = s.sources.Limiter.CountBans(time.Now())
	s.addCluster(r.Context(), &status)
	writeJSON(w, http.StatusOK, status)
}

func isStoreUp(state limit.StoreState) bool {
	return state == limit.StoreUp || state == limit.StoreJoining
}

func toMilliseconds(duration time.Duration) float64 { return float64(duration.Microseconds()) / 1000 }

func newLatency(h *metrics.Histogram) Latency {
	return Latency{Count: h.Count(), P50: toMilliseconds(h.Quantile(0.5)), P95: toMilliseconds(h.Quantile(0.95)), P99: toMilliseconds(h.Quantile(0.99))}
}

func buildLastMinute(totals *metrics.Totals) LastMinute {
	return LastMinute{
		Requests: totals.Requests, Outcomes: totals.Outcomes, Decided: totals.Decided, Latency: newLatency(&totals.Latency),
		UpstreamTime: newLatency(&totals.UpstreamTime), QueueTime: newLatency(&totals.QueueTime), LocalTime: newLatency(&totals.LocalTime),
	}
}

func buildUnavailableCounts(totals *metrics.Totals) map[string]uint64 {
	counts := map[string]uint64{}
	for i, reason := range metrics.UnavailableReasons {
		counts[string(reason)] = totals.Unavailable[i]
	}
	return counts
}

func buildLimitStatuses(configured []*policy.Limit, snapshot map[string]metrics.Limit) []Limit {
	statuses := make([]Limit, len(configured))
	for i, l := range configured {
		statuses[i] = Limit{Name: l.Name, Rule: l.Summary(), DryRun: l.DryRun, Scale: l.Scale(), Limit: snapshot[l.Name]}
	}
	return statuses
}

func buildUpstreamStatuses(stats []upstream.Stats) []Upstream {
	statuses := make([]Upstream, len(stats))
	for i, u := range stats {
		statuses[i] = Upstream{
			Name: u.Name, Workers: u.Workers, Busy: u.Busy,
			Queued: u.Waiting, QueueSize: u.QueueSize, Dropped: u.Dropped, TimedOut: u.TimedOut,
			Overloaded: u.IsOverloaded, SharesWorkers: u.SharesWorkers,
		}
		for class, queue := range slices.Backward(u.Classes[:]) {
			statuses[i].Classes = append(statuses[i].Classes,
				QueueClass{Name: fairqueue.Class(class).String(), Queued: queue.Waiting, Requests: queue.Queued, WaitSeconds: queue.WaitTime.Seconds()})
		}
		for _, server := range u.Servers {
			statuses[i].Servers = append(statuses[i].Servers,
				UpstreamServer{Address: server.Address, Busy: server.Busy, Breaker: server.State.String(), Opened: server.Opened, Error: server.Error})
		}
	}
	return statuses
}
