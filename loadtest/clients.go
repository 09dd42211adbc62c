package main

import (
	"net/http"
	"net/netip"
	"sync"
	"time"

	"gateway/loadtest/harness"
	"gateway/loadtest/traffic"
)

// clientResults holds the latencies and errors of legitimate clients.
type clientResults struct {
	latencies  traffic.Latencies // failures included
	errorCount int64
}

func (v clientResults) p95() time.Duration { return v.latencies.Percentile(95) }

// simulateClients runs ten clients, each in its own /24, that request path about every two seconds on a new
// connection. The schedule does not depend on the response times.
func simulateClients(h *harness.Harness, addr, path string, duration time.Duration) (results clientResults) {
	// interval is not a multiple of pageDuration, or every request would arrive at the same phase of the workers' cycle.
	const clientCount, interval = 10, 181 * time.Millisecond
	var mutex sync.Mutex
	h.RunConcurrently(max(1, int(duration/interval)), func(i int) {
		h.Sleep(time.Duration(i) * interval)
		start := time.Now()
		status := fetchStatus(makeLoopbackAddr(200, i%clientCount), addr, traffic.FormatRequest(path, ""))
		elapsed := time.Since(start)

		mutex.Lock()
		defer mutex.Unlock()
		results.latencies = append(results.latencies, elapsed)
		if status != http.StatusOK {
			results.errorCount++
		}
	})
	return results
}

// fetchStatus sends one request on a new connection, and returns 0 if it gets no response.
func fetchStatus(from netip.Addr, addr string, request []byte) int {
	response, err := traffic.SendOnce(from, addr, request)
	if err != nil {
		return 0
	}
	return response.StatusCode()
}
