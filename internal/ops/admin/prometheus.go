package admin

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"gateway/internal/ops/metrics"
)

func (s *Server) newPrometheusHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

// collector takes a new snapshot on each scrape. Every label value comes from the config
// in use or from a fixed list, except the one client of each bound that was reached.
type collector struct{ server *Server }

// Describe sends nothing, which tells the registry that the set of series changes.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	snapshot := c.server.sources.Metrics.Snapshot()
	status := c.server.buildStatus(snapshot)
	status.Bans = c.server.sources.Limiter.CountBans(time.Now())
	metricSink(out).collectRequestMetrics(&snapshot.Totals)
	metricSink(out).collectLimitMetrics(status.Limits)
	metricSink(out).collectStoreMetrics(&status)
	metricSink(out).collectUpstreamMetrics(status.Upstreams)
	metricSink(out).collectOverloadMetrics(&status)
	metricSink(out).collectCacheMetrics(status.Cache)
	metricSink(out).collectBoundMetrics(status.Bounds)
	metricSink(out).collectProcessMetrics(&status)
}

// A metricSink receives the series of one scrape.
type metricSink chan<- prometheus.Metric

// A seriesEmitter sends one series of a metric, given its value and the values of its labels.
type seriesEmitter func(value float64, labels ...string)

func (s metricSink) newEmitter(kind prometheus.ValueType, name, help string, labels []string) seriesEmitter {
	description := prometheus.NewDesc("gateway_"+name, help, labels, nil)
	return func(value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(description, kind, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(description, err)
		}
		s <- metric
	}
}

func (s metricSink) newCounter(name, help string, labels ...string) seriesEmitter {
	return s.newEmitter(prometheus.CounterValue, name, help, labels)
}

func (s metricSink) newGauge(name, help string, labels ...string) seriesEmitter {
	return s.newEmitter(prometheus.GaugeValue, name, help, labels)
}

func (s metricSink) collectRequestMetrics(totals *metrics.Totals) {
	requests := s.newCounter("requests_total", "Requests, by what the gateway did with them.", "outcome")
	requests(float64(totals.Requests.Admitted), "admitted")
	requests(float64(totals.Requests.Refused), "refused")
	requests(float64(totals.Requests.Rejected), "rejected")

	responses := s.newCounter("responses_total", "Responses, by class of status.", "class")
	responses(float64(totals.Responses[0]), "none")
	for class := 1; class < len(totals.Responses); class++ {
		responses(float64(totals.Responses[class]), strconv.Itoa(class)+"xx")
	}
	s.newCounter("response_bytes_total", "Bytes of response bodies sent.")(float64(totals.BytesSent))
	s.newCounter("untrusted_forwarding_total", "Requests whose forwarding headers were dropped.")(float64(totals.UntrustedForwarding))

	decided := s.newCounter("decisions_total", "Requests under a limit, by where they were decided.", "tier")
	decided(float64(totals.Decided.InMemory), "memory")
	decided(float64(totals.Decided.InStore), "store")

	outcomes := s.newCounter("outcomes_total", "Requests, each under one outcome.", "outcome")
	for _, outcome := range totals.Outcomes.ListCounts() {
		outcomes(float64(outcome.Count), outcome.Name)
	}
	unavailable := s.newCounter("unavailable_total", "The gateway's own 503 responses.", "reason")
	for reason, count := range buildUnavailableCounts(totals) {
		unavailable(float64(count), reason)
	}
	s.emitHistogram("request_duration_seconds", "Time from a request's headers to the end of its response.", &totals.Latency)
	s.emitHistogram("upstream_duration_seconds", "Time for which a request occupied a worker.", &totals.UpstreamTime)
	s.emitHistogram("queue_duration_seconds", "Time for which a queued request waited for a worker.", &totals.QueueTime)
	s.emitHistogram("local_duration_seconds", "Duration of the requests that needed no worker.", &totals.LocalTime)
}

func (s metricSink) emitHistogram(name, help string, histogram *metrics.Histogram) {
	buckets := make(map[float64]uint64, len(metrics.LatencyBounds))
	var cumulativeCount uint64
	for i, bound := range metrics.LatencyBounds {
		cumulativeCount += histogram.Buckets[i]
		buckets[bound.Seconds()] = cumulativeCount
	}
	s <- prometheus.MustNewConstHistogram(prometheus.NewDesc("gateway_"+name, help, nil, nil), histogram.Count(), histogram.Seconds, buckets)
}

func (s metricSink) collectOverloadMetrics(status *Status) {
	s.newCounter("challenges_issued_total", "Challenge pages sent.")(float64(status.Challenges.Issued))
	s.newCounter("challenges_solved_total", "Solutions exchanged for a clearance.")(float64(status.Challenges.Solved))
	s.newGauge("challenge_difficulty", "The work of a challenge, relative to the minimum.")(float64(status.Challenges.Difficulty))
	overloaded := s.newGauge("upstream_overloaded", "1 while requests keep waiting for a worker.", "upstream")
	queued := s.newGauge("queue_class_queued", "Requests waiting for a worker.", "upstream", "class")
	requests := s.newCounter("queue_class_requests_total", "Requests that entered the queue.", "upstream", "class")
	wait := s.newCounter("queue_class_wait_seconds_total", "Total wait of the requests that left the queue.", "upstream", "class")
	for i := range status.Upstreams {
		u := &status.Upstreams[i]
		overloaded(boolToFloat(u.Overloaded), u.Name)
		for _, class := range u.Classes {
			queued(float64(class.Queued), u.Name, class.Name)
			requests(float64(class.Requests), u.Name, class.Name)
			wait(class.WaitSeconds, u.Name, class.Name)
		}
	}
}

func (s metricSink) collectLimitMetrics(limits []Limit) {
	decisions := s.newCounter("limit_decisions_total", "A limit's decisions. dry_run is what it would have refused.", "limit", "decision")
	remote := s.newCounter("limit_store_decisions_total", "A limit's decisions that waited for the shared store.", "limit")
	scale := s.newGauge("limit_scale", "The fraction of its rate that a limit admits; below 1 only if it is adaptive.", "limit")
	for i := range limits {
		l := &limits[i]
		decisions(float64(l.Decisions.Admitted), l.Name, "admitted")
		decisions(float64(l.Decisions.Refused), l.Name, "refused")
		decisions(float64(l.Decisions.DryRun), l.Name, "dry_run")
		remote(float64(l.Decided.InStore), l.Name)
		scale(l.Scale, l.Name)
	}
}

func (s metricSink) collectStoreMetrics(status *Status) {
	s.newCounter("store_calls_total", "Calls to the shared store about keys.")(float64(status.Store.Calls))
	s.newCounter("store_failures_total", "Failures of the shared store.")(float64(status.Store.Failures))
	if status.Store.Kind != noStore {
		s.newGauge("store_up", "Whether the shared store is reachable.")(boolToFloat(status.Store.Up))
	}
	s.newGauge("gateways", "Gateways that share the limits, this one included.")(float64(status.Store.Gateways))
	s.newGauge("keys", "Counters held in memory.")(float64(status.Counters.Keys))
	s.newGauge("max_keys", "Maximum number of counters in memory.")(float64(status.Counters.MaxKeys))
	s.newCounter("key_evictions_total", "Counters evicted from a full table.")(float64(status.Counters.Evictions))
	s.newGauge("bans", "Active bans.")(float64(status.Bans))
	s.newCounter("ban_evictions_total", "Bans that ended early because the table was full.")(float64(status.BanEvictions))
}

func (s metricSink) collectUpstreamMetrics(upstreams []Upstream) {
	workers := s.newGauge("upstream_workers", "Maximum requests in flight; 0 is unlimited.", "upstream")
	queued := s.newGauge("upstream_queued", "Requests waiting for a worker.", "upstream")
	queueRefusals := s.newCounter("upstream_queue_refusals_total", "Requests that the queue rejected.", "upstream", "reason")
	busy := s.newGauge("upstream_busy", "Requests in flight.", "upstream", "server")
	breaker := s.newGauge("breaker_state", "1 for the state that a server's breaker is in.", "upstream", "server", "state")
	opened := s.newCounter("breaker_opened_total", "Times that a server's breaker has opened.", "upstream", "server")
	for _, u := range upstreams {
		workers(float64(u.Workers), u.Name)
		queued(float64(u.Queued), u.Name)
		queueRefusals(float64(u.Dropped), u.Name, "full")
		queueRefusals(float64(u.TimedOut), u.Name, "timeout")
		for _, server := range u.Servers {
			busy(float64(server.Busy), u.Name, server.Address)
			opened(float64(server.Opened), u.Name, server.Address)
			for _, state := range []string{"closed", "half-open", "open"} {
				breaker(boolToFloat(server.Breaker == state), u.Name, server.Address, state)
			}
		}
	}
}

func (s metricSink) collectProcessMetrics(status *Status) {
	s.newGauge("build_info", "Always 1.", "version")(1, status.Version)
	reloads := s.newCounter("reloads_total", "Reloads of the config, by result.", "result")
	reloads(float64(status.Reloads.Succeeded), "succeeded")
	reloads(float64(status.Reloads.Failed), "failed")
	s.newGauge("last_reload_failed", "Whether the last reload failed, leaving the previous config in use.")(boolToFloat(status.Reloads.LastFailed))
	s.newGauge("buffer_bytes", "Bytes of bodies held in memory and on disk.")(float64(status.Buffers.UsedBytes))
	s.newGauge("buffer_max_bytes", "Maximum bytes of buffered bodies.")(float64(status.Buffers.TotalBytes))
	s.newCounter("access_log_dropped_total", "Access log lines that could not be written.")(float64(status.DroppedLogLines))
	s.newCounter("panics_total", "Recovered panics.")(float64(status.Panics))
}

func boolToFloat(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
