package main

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"sync/atomic"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
	"gateway/loadtest/traffic"
)

func init() { registerSuite("flood", (*session).runFloodSuite) }

const (
	phpWorkers         = 8
	crawlerConnections = 200
	pageDuration       = 50 * time.Millisecond

	// slowPageScript occupies a worker for pageDuration, and prints the elapsed nanoseconds.
	slowPageScript = `<?php $start = hrtime(true); usleep(50000); echo hrtime(true) - $start;`
)

// crawlerPattern assigns source addresses to a crawler's connections.
type crawlerPattern struct {
	name       string
	sourceAddr func(connection int) netip.Addr
	hasTarget  bool // whether the gateway has targets for it
}

var crawlerPatterns = []crawlerPattern{
	{"10-addresses", func(i int) netip.Addr { return makeLoopbackAddr(1, i%10) }, true},
	{"one-network", func(i int) netip.Addr { return makeAddr(127, 1<<16+1+i) }, true},
	{"200-networks", func(i int) netip.Addr { return makeLoopbackAddr(1, i) }, false},
}

// floodResult holds the measurements of one proxy during a flood.
type floodResult struct {
	clientResults
	baselineMedian    time.Duration // the clients' median latency before the flood
	workerUtilization float64       // the fraction of the workers' time spent running the script
}

// runFloodSuite measures the latency of legitimate clients while a crawler that stays under every limit saturates the
// workers.
func (s *session) runFloodSuite(h *harness.Harness) {
	s.duration = cmp.Or(s.duration, 7*time.Second)
	s.PrintNote(fmt.Sprintf("%d PHP workers, a 50 ms page and %d crawling connections, for %v. The gateway's targets: "+
		"a p95 of at most twice the unloaded median and a tenth of nginx's, no errors, and workers 95%% busy.", phpWorkers, crawlerConnections, s.duration))
	table := s.StartTable(
		report.Column{Title: "Crawler", Width: -12}, report.Column{Title: "Proxy", Width: -13},
		report.Column{Title: "Unloaded", Width: 8}, report.Column{Title: "Client p50", Width: 11},
		report.Column{Title: "Client p95", Width: 11}, report.Column{Title: "Errors", Width: 7},
		report.Column{Title: "Workers busy", Width: 12}, report.Column{Width: -6, IsTarget: true},
	)
	for _, pattern := range crawlerPatterns {
		s.runScenario(h, table, pattern.name, func(h *harness.Harness) {
			nginx := s.runFlood(h, harness.Nginx, pattern) // always runs, since a target refers to it
			table.PrintRow(nginx.formatCells(pattern.name, harness.Nginx.Name)...)
			for _, proxy := range []harness.Proxy{harness.NginxCurrent, harness.HAProxy} {
				if proxy.IsInstalled() && s.peerFilter.MatchString(proxy.Name) {
					table.PrintRow(s.runFlood(h, proxy, pattern).formatCells("", proxy.Name)...)
				}
			}
			gateway := s.runFlood(h, harness.NewGatewayProxy("gateway", h.Binary), pattern)
			row := gateway.formatCells("", "gateway")
			if pattern.hasTarget {
				row = append(row, s.RecordTarget(gateway.meetsTargets(nginx)))
			}
			table.PrintRow(row...)
		})
	}
}

func (f floodResult) meetsTargets(nginx floodResult) bool {
	return f.p95() <= 2*f.baselineMedian && 10*f.p95() <= nginx.p95() && f.errorCount == 0 && f.workerUtilization >= 0.95
}

func (f floodResult) formatCells(pattern, proxy string) []string {
	return []string{
		pattern, proxy, report.FormatDuration(f.baselineMedian), report.FormatDuration(f.latencies.Percentile(50)), report.FormatDuration(f.p95()),
		fmt.Sprintf("%d of %d", f.errorCount, len(f.latencies)), fmt.Sprintf("%.1f%%", 100*f.workerUtilization),
	}
}

func (s *session) runFlood(h *harness.Harness, proxy harness.Proxy, pattern crawlerPattern) (result floodResult) {
	h.RunSubstep(proxy.Name, func(h *harness.Harness) {
		server := h.StartProxy(proxy, startPHPSite(h, map[string]string{"index.php": slowPageScript}))
		result.baselineMedian = simulateClients(h, server.Addr, "/index.php", time.Second).latencies.Percentile(50)

		var busyNanos atomic.Int64
		for i := range crawlerConnections {
			h.Go(func() { crawlSite(h, pattern.sourceAddr(i), server.Addr, &busyNanos) })
		}
		h.Sleep(1500 * time.Millisecond) // Until every connection has received a response.
		before, start := busyNanos.Load(), time.Now()
		result.clientResults = simulateClients(h, server.Addr, "/index.php", s.duration)
		crawlerNanos := float64(busyNanos.Load() - before)
		clientNanos := float64(len(result.latencies)-int(result.errorCount)) * float64(pageDuration)
		result.workerUtilization = (crawlerNanos + clientNanos) / float64(phpWorkers*time.Since(start))
	})
	return result
}

// startPHPSite starts PHP-FPM, and returns the config of a proxy that serves files.
func startPHPSite(h *harness.Harness, files map[string]string) harness.ProxyConfig {
	php := testenv.StartPHPFPM(h, testenv.PHPOptions{Workers: phpWorkers})
	return harness.ProxyConfig{PHP: php.Addr, Root: testenv.CreateSite(h, files), Workers: phpWorkers}
}

// crawlSite sends requests back to back, and adds the worker time of each to busyNanos.
func crawlSite(h *harness.Harness, from netip.Addr, addr string, busyNanos *atomic.Int64) {
	conn, request := h.Dial(from, addr), traffic.FormatRequest("/index.php", "")
	for {
		response, err := conn.Do(request)
		h.RequireNoError(err)
		if response.StatusCode() == http.StatusOK {
			nanos, err := strconv.ParseInt(string(response.Body()), 10, 64)
			h.RequireNoError(err)
			busyNanos.Add(nanos)
		}
		if response.ConnectionClose() {
			conn.Close()
			conn = h.Dial(from, addr)
		}
	}
}
