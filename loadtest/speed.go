package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gateway/loadtest/harness"
	"gateway/loadtest/report"
	"gateway/loadtest/traffic"
)

func init() { registerSuite("speed", (*session).runSpeedSuite) }

var speedColumns = []report.Column{
	{Title: "Scenario", Width: -13}, {Title: "Proxy", Width: -13}, {Title: "Req/s", Width: 7}, {Title: "CPU µs", Width: 6},
	{Title: "p99", Width: 8}, {Title: "429s", Width: 4}, {Title: "Body", Width: 8}, {Title: "Redis", Width: 6},
	{Title: "Ratio", Width: 6}, {Title: "Range", Width: 11}, {Title: "Target", Width: 7, IsTarget: true}, {Width: -6, IsTarget: true},
}

// runSpeedSuite runs every registered benchmark on the gateway and its peers.
func (s *session) runSpeedSuite(h *harness.Harness) {
	s.duration = cmp.Or(s.duration, time.Second).Round(time.Second)
	if s.duration == 0 {
		h.Fatalf("wrk, ab and h2load run for whole seconds")
	}
	benchmarks := listBenchmarks(startBackends(h, h.IsolateProxyCore(), time.Duration(s.rounds+1)*s.duration+profileDuration))
	s.PrintNote(fmt.Sprintf("Medians of %d rounds of %v with %d requests in flight. Peers: %s.",
		s.rounds, s.duration, traffic.Connections, formatPeerVersions(h, benchmarks)))
	s.PrintNote("CPU is the time of the proxy and its Redis, and Redis is the number of calls, both per request. " +
		"Ratio is the gateway's requests per CPU second over the peer's; for half-load, its p99 over the peer's.")

	table := s.StartTable(speedColumns...)
	var bars []report.Bar
	for _, bench := range benchmarks {
		s.runScenario(h, table, bench.name, func(h *harness.Harness) {
			bench.runSetUp(h)
			proxies := s.startProxies(h, bench)
			s.runRounds(h, bench, proxies)
			bars = append(bars, s.printResults(table, bench, proxies)...)
			if s.profileDir != "" {
				s.writeProfile(h, bench)
			}
		})
	}
	if s.chartPath != "" {
		h.RequireNoError(os.WriteFile(s.chartPath, []byte(s.RenderChart(bars)), 0o644))
	}
}

// formatPeerVersions lists the version of each program that is a peer in benchmarks.
func formatPeerVersions(h *harness.Harness, benchmarks []*benchmark) string {
	versions := map[string]string{} // by program
	for _, bench := range benchmarks {
		for _, candidate := range bench.peers {
			switch proxy := candidate.proxy; {
			case proxy.IsGateway() || versions[proxy.Program] != "":
			case proxy.IsInstalled():
				versions[proxy.Program] = h.GetVersion(proxy)
			default:
				versions[proxy.Program] = proxy.Program + " is not installed (see `make peers`)"
			}
		}
	}
	return strings.Join(slices.Sorted(maps.Values(versions)), ", ")
}

// startProxies starts the gateway, which comes first in the result, and its peers.
func (s *session) startProxies(h *harness.Harness, bench *benchmark) []*proxyUnderTest {
	proxies := []*proxyUnderTest{startProxyUnderTest(h, bench, peer{proxy: harness.NewGatewayProxy("gateway", h.Binary)})}
	if s.baselineBinary != "" {
		proxies = append(proxies, startProxyUnderTest(h, bench, peer{proxy: harness.NewGatewayProxy("baseline", s.baselineBinary)}))
	}
	for _, candidate := range bench.peers {
		if candidate.proxy.IsInstalled() && s.peerFilter.MatchString(candidate.proxy.Name) {
			proxies = append(proxies, startProxyUnderTest(h, bench, candidate))
		}
	}
	return proxies
}

// runRounds interleaves the proxies in rotating order, so that drift in the machine's speed affects them equally.
func (s *session) runRounds(h *harness.Harness, bench *benchmark, proxies []*proxyUnderTest) {
	generator := bench.generator
	for _, proxy := range proxies {
		proxy.warmUp = proxy.runGenerator(bench.generator, time.Second)
		proxy.verifyResponse()
		if bench.isHalfLoad { // The last proxy, a peer, sets the rate for all.
			generator = traffic.NewPacedGenerator(proxy.warmUp.RequestsPerSecond() / 2)
		}
	}
	for round := range s.rounds {
		for index := range proxies {
			proxies[(round+index)%len(proxies)].measureRound(generator, s.duration)
		}
	}
	for _, proxy := range proxies {
		proxy.verifyResponse()
		if bench.verifyGateway != nil && proxy.isSubject() {
			bench.verifyGateway(h, proxy)
		}
	}
}

// printResults prints a row for each proxy, and returns the bars for the chart.
func (s *session) printResults(table *report.Table, bench *benchmark, proxies []*proxyUnderTest) (bars []report.Bar) {
	table.PrintRow(append([]string{bench.name}, proxies[0].formatCells()...)...)
	for _, peer := range proxies[1:] {
		ratios := make([]float64, s.rounds)
		for i, gatewaySample := range proxies[0].samples {
			ratios[i] = peer.samples[i].cpuMicrosPerRequest() / gatewaySample.cpuMicrosPerRequest()
			if bench.isHalfLoad {
				ratios[i] = gatewaySample.P99.Seconds() / peer.samples[i].P99.Seconds()
			}
		}
		ratio := computeMedian(ratios)
		cells := []string{report.FormatRatio(ratio), fmt.Sprintf("%.2f-%.2f", slices.Min(ratios), slices.Max(ratios))}
		switch {
		case peer.target == 0:
		case bench.isHalfLoad && peer.computeMedianP99() > peer.warmUp.P99:
			// The p99 exceeds that at full load, so the generator or the machine dominates it and biases the ratio towards 1.
			cells = append(cells, fmt.Sprintf("≤ %.2fx", peer.target), s.RecordVerdict(false, "", "UNSURE"))
		case bench.isHalfLoad:
			cells = append(cells, fmt.Sprintf("≤ %.2fx", peer.target), s.RecordTarget(ratio <= peer.target))
		default:
			cells = append(cells, fmt.Sprintf("≥ %.2fx", peer.target), s.RecordTarget(ratio >= peer.target))
		}
		table.PrintRow(slices.Concat([]string{""}, peer.formatCells(), cells)...)
		if !bench.isHalfLoad {
			bars = append(bars, report.Bar{Peer: peer.proxy.Title, Workload: bench.title, Ratio: ratio, Target: peer.target})
		}
	}
	return bars
}

// writeProfile profiles a separate gateway process, so that the measured one needs no admin listener.
func (s *session) writeProfile(h *harness.Harness, bench *benchmark) {
	proxy := startProxyUnderTest(h, bench, peer{proxy: harness.NewGatewayProxy("gateway", h.Binary), isProfiled: true})
	proxy.runGenerator(bench.generator, time.Second)
	writeCPUProfile(h, proxy.admin, filepath.Join(s.profileDir, bench.name+".pprof"), func() { proxy.runGenerator(bench.generator, profileDuration) })
}

func computeMedian(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}
