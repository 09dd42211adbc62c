package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
	"gateway/loadtest/traffic"
)

func TestFlagsMayPrecedeOrFollowSuiteName(t *testing.T) {
	var s session
	suite := s.parseArgs([]string{"-rounds", "9", "soak", "-duration", "30s", "-only", "^php$"})
	if suite != "soak" || s.rounds != 9 || s.duration != 30*time.Second || s.scenarioFilter.MatchString("php-tls") || !s.peerFilter.MatchString("nginx") {
		t.Errorf("got the suite %q and %+v", suite, s)
	}
}

func TestAdmissionBounds(t *testing.T) {
	clientIDs := slices.Concat(slices.Repeat([]int{1}, 500), slices.Repeat([]int{2}, 7))
	for algorithm, expected := range map[string][2]int{"fixed_window": {107, 107}, "token_bucket": {107, 157}} {
		lowerBound, upperBound := clusterWorkload{algorithm: algorithm, limit: 100, period: "min"}.computeAdmissionBounds(clientIDs, 30*time.Second)
		if [2]int{lowerBound, upperBound} != expected {
			t.Errorf("%s allows %d to %d, expected %v", algorithm, lowerBound, upperBound, expected)
		}
	}
}

func TestRatiosAreComputedPerRound(t *testing.T) {
	newProxy := func(candidate peer, micros ...time.Duration) *proxyUnderTest {
		n := &proxyUnderTest{peer: candidate}
		for _, cpu := range micros {
			n.samples = append(n.samples, roundSample{Sample: traffic.Sample{Requests: 1, Elapsed: time.Second}, cpu: cpu * time.Microsecond})
		}
		return n
	}
	var out strings.Builder
	s := &session{Report: report.Report{Out: &out}, rounds: 3}
	// The ratios are 3, 1.5 and 1; the ratio of the medians would be 1.875.
	bars := s.printResults(s.StartTable(speedColumns...), &benchmark{name: "forward"}, []*proxyUnderTest{
		newProxy(peer{}, 10, 16, 40), newProxy(newPeer(harness.NginxLua, 1.6), 30, 24, 40),
	})
	if len(bars) != 1 || bars[0].Ratio != 1.5 || s.FailureCount() != 1 || !strings.Contains(out.String(), "1.00-3.00") {
		t.Errorf("got %+v and %d failures:%s", bars, s.FailureCount(), &out)
	}
}

// The gateway's template and the benchmarks' settings must remain a valid config.
func TestGatewayRunsEveryBenchmark(t *testing.T) {
	root := harness.Harness{Context: t.Context(), Binary: testenv.BuildGateway(t)}
	for _, program := range []string{"nginx", "php-fpm", "redis-server"} {
		testenv.RequireProgram(t, program)
	}
	ok := root.RunStep("benchmarks", func(h *harness.Harness) {
		for _, bench := range listBenchmarks(startBackends(h, nil, time.Second)) {
			h.RunSubstep(bench.name, func(h *harness.Harness) {
				bench.runSetUp(h)
				bench.config.RedisSettings += "\n  timeout: 5s" // For a busy machine.
				proxy := startProxyUnderTest(h, bench, peer{proxy: harness.NewGatewayProxy("gateway", h.Binary)})
				if bench.refusalRatio == 1 {
					proxy.client.CountGetStatuses(int(bench.config.Quota), proxy.formatURL(bench.path))
				}
				proxy.verifyResponse()
			})
		}
	})
	if !ok {
		t.Error("a benchmark failed; its output is above")
	}
}

func TestCurrentNginxRunsWhereverNginxDoes(t *testing.T) {
	names, nginxCount := map[string]bool{}, 0
	for _, bench := range listBenchmarks(backends{maxLoadDuration: time.Second}) {
		if names[bench.name] {
			t.Errorf("two benchmarks are named %s", bench.name)
		}
		names[bench.name] = true
		targets := map[string][]float64{}
		for _, p := range bench.peers {
			targets[p.proxy.Name] = append(targets[p.proxy.Name], p.target)
		}
		nginxCount += len(targets[harness.Nginx.Name])
		if !slices.Equal(targets[harness.Nginx.Name], targets[harness.NginxCurrent.Name]) {
			t.Errorf("%s has the targets %v, expected the same for both nginx builds", bench.name, targets)
		}
	}
	if nginxCount == 0 {
		t.Error("no benchmark has nginx as a peer")
	}
}
