package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
	"gateway/loadtest/traffic"
)

func init() { registerSuite("fleet", (*session).runFleetSuite) }

const clusterSize = 3

const clusterConfig = `redis: redis://%s
trusted_proxies: 127.0.0.1
upstreams: {site: {http: %q}}
routes: [{path: /*, limits: [{rate: %s, algorithm: %s}]}]
`

// clusterWorkload is traffic that is distributed evenly over gateways which share one limit.
type clusterWorkload struct {
	name               string
	algorithm          string
	limit              int
	period             string // a key of periods
	clientCount        int
	requestCount       int
	maxCallsPerRequest float64 // to Redis, per request
}

var periods = map[string]time.Duration{"min": time.Minute, "day": 24 * time.Hour}

func (run clusterWorkload) formatRate() string { return fmt.Sprintf("%d/%s", run.limit, run.period) }

// runFleetSuite measures the Redis calls per request of a shared limit, and checks the admitted count against the
// limit.
func (s *session) runFleetSuite(h *harness.Harness) {
	s.PrintNote("Scripts is the calls that Redis counted, heartbeats included. One may carry several keys, which the gateways count. " +
		"Per request takes the larger.")
	table := s.StartTable(
		report.Column{Title: "Traffic", Width: -11}, report.Column{Title: "Limit", Width: -24},
		report.Column{Title: "Requests", Width: 8}, report.Column{Title: "Req/s", Width: 7},
		report.Column{Title: "Admitted", Width: 8}, report.Column{Title: "Limit allows", Width: 17}, report.Column{Width: -4},
		report.Column{Title: "Scripts", Width: 7}, report.Column{Title: "Keys", Width: 7}, report.Column{Title: "Per request", Width: 11},
		report.Column{Title: "Target", Width: 6, IsTarget: true}, report.Column{Width: -6, IsTarget: true},
	)
	for _, run := range []clusterWorkload{
		// 75,000 is the smallest limit at which three gateways guarantee at most one call per 100 requests.
		{"hot-window", "fixed_window", 75_000, "day", 1, s.scaleCount(80_000), 0.01},
		{"hot-bucket", "token_bucket", 75_000, "day", 1, s.scaleCount(80_000), 0.01},
		{"zipf-window", "fixed_window", 100, "day", 100_000, s.scaleCount(400_000), 0.05},
		{"zipf-bucket", "token_bucket", 100, "min", 100_000, s.scaleCount(400_000), 0.1},
	} {
		s.runScenario(h, table, run.name, func(h *harness.Harness) { s.runClusterWorkload(h, table, run) })
	}
}

func (s *session) runClusterWorkload(h *harness.Harness, table *report.Table, run clusterWorkload) {
	redis, backend := testenv.StartRedis(h), h.StartBackend(testenv.CreateTempDir(h))
	config := fmt.Sprintf(clusterConfig, redis.Addr, backend.Addr, run.formatRate(), run.algorithm)
	gateways, admins := startCluster(h, config)
	clientIDs := run.generateClientIDs()
	avoidMidnight(h, time.Minute)

	scripts, start := h.CountRedisCalls(redis), time.Now()
	admitted := sendAcrossGateways(h, gateways, clientIDs)
	elapsed := time.Since(start)
	scripts = h.CountRedisCalls(redis) - scripts
	var keys int64
	for _, admin := range admins {
		keys += admin.GetMetric("gateway_store_calls_total")
		if failures := admin.GetMetric("gateway_store_failures_total"); failures > 0 {
			h.Logf("%d Redis calls of a gateway failed, so the limit may not have been exact", failures)
		}
	}

	lowerBound, upperBound := run.computeAdmissionBounds(clientIDs, elapsed)
	perRequest := float64(max(scripts, keys)) / float64(run.requestCount)
	table.PrintRow(run.name, run.formatRate()+" "+run.algorithm,
		report.FormatCount(run.requestCount), report.FormatCount(float64(run.requestCount)/elapsed.Seconds()),
		report.FormatCount(admitted), report.FormatCount(lowerBound)+"-"+report.FormatCount(upperBound), s.RecordCheck(lowerBound <= admitted && admitted <= upperBound),
		report.FormatCount(scripts), report.FormatCount(keys), fmt.Sprintf("%.4f", perRequest), fmt.Sprint("≤ ", run.maxCallsPerRequest), s.RecordTarget(perRequest <= run.maxCallsPerRequest))
}

// startCluster starts gateways on one config, and waits until each has the full membership list.
func startCluster(h *harness.Harness, config string) (gateways []*testenv.GatewayProcess, admins []*harness.Admin) {
	for range clusterSize {
		admin := h.NewAdmin()
		gateways, admins = append(gateways, h.StartGateway(admin.FormatConfig()+config)), append(admins, admin)
	}
	waitForMembership(h, admins)
	return gateways, admins
}

func waitForMembership(h *harness.Harness, admins []*harness.Admin) {
	for _, admin := range admins {
		testenv.WaitUntil(h, "the gateways to discover each other", func() bool {
			return admin.GetMetric("gateway_store_up") == 1 && admin.GetMetric("gateway_gateways") == clusterSize
		})
	}
}

// avoidMidnight waits for the next day if the present one, and so a day's fixed window, ends within the margin.
func avoidMidnight(h *harness.Harness, margin time.Duration) {
	if remaining := time.Until(time.Now().Truncate(24 * time.Hour).Add(24 * time.Hour)); remaining < margin {
		h.Sleep(remaining + time.Second)
	}
}

// generateClientIDs returns the client of each request, drawn from a Zipf distribution with exponent 1.1.
func (run clusterWorkload) generateClientIDs() []int {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, uint64(run.clientCount-1))
	clientIDs := make([]int, run.requestCount)
	for i := range clientIDs {
		clientIDs[i] = int(zipf.Uint64())
	}
	return clientIDs
}

// computeAdmissionBounds returns the valid range of the admitted count. It is a single value for a small fixed window;
// a token bucket also refills during the run, and a large limit may admit up to 1% less.
func (run clusterWorkload) computeAdmissionBounds(clientIDs []int, elapsed time.Duration) (lowerBound, upperBound int) {
	floor, ceiling := run.limit, run.limit
	if run.limit >= 10_000 {
		floor -= run.limit / 100
	}
	if run.algorithm == "token_bucket" {
		ceiling += int(float64(run.limit) * elapsed.Seconds() / periods[run.period].Seconds())
	}
	sent := map[int]int{}
	for _, client := range clientIDs {
		sent[client]++
	}
	for _, count := range sent {
		lowerBound, upperBound = lowerBound+min(count, floor), upperBound+min(count, ceiling)
	}
	return lowerBound, upperBound
}

// sendAcrossGateways sends one request per entry of clientIDs to one of the gateways, and returns how many were admitted.
func sendAcrossGateways(h *harness.Harness, gateways []*testenv.GatewayProcess, clientIDs []int) int {
	var next, admitted atomic.Int64
	h.RunConcurrently(traffic.Connections/len(gateways)*len(gateways), func(i int) {
		conn := h.Dial(traffic.AnySource, gateways[i%len(gateways)].Addr)
		for n := next.Add(1); n <= int64(len(clientIDs)); n = next.Add(1) {
			response, err := conn.Do(formatForwardedRequest(makeAddr(10, clientIDs[n-1]), "/"))
			h.RequireNoError(err)
			switch status := response.StatusCode(); status {
			case http.StatusOK:
				admitted.Add(1)
			case http.StatusTooManyRequests:
			default:
				h.Fatalf("a gateway returned status %d", status)
			}
		}
	})
	return int(admitted.Load())
}
