package main

import (
	"cmp"
	"fmt"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
	"gateway/loadtest/traffic"
)

func init() { registerSuite("scaling", (*session).runScalingSuite) }

const (
	// The gateway responds itself, since an upstream would compete with it for the two cores.
	scalingConfig = "trusted_proxies: 127.0.0.1\nroutes: [{path: /*, respond: 200, limits: [{rate: %d/day}]}]\n"

	scalingConnectionCount, scalingBatchSize = 32, 250
	// minScalingEfficiency is the target for one process on two cores, relative to two processes that share no memory.
	minScalingEfficiency = 0.9
)

// scalingWorkload is a stream of requests that all get the same status.
type scalingWorkload struct {
	name           string
	clientCount    int
	quota          int // per client and day
	expectedStatus int
}

// runScalingSuite compares a gateway on one core with one on two cores. Two gateways with one core each are the
// control: they share the hardware and the generator in the same way, but have no lock or cache line in common.
func (s *session) runScalingSuite(h *harness.Harness) {
	s.duration = cmp.Or(s.duration, time.Second)
	s.PrintNote(fmt.Sprintf("Medians of %d rounds of %v, with %d connections and %d pipelined requests on each. "+
		"Efficiency is requests per CPU second, relative to two processes.", s.rounds, s.duration, scalingConnectionCount, scalingBatchSize))
	table := s.StartTable(
		report.Column{Title: "Scenario", Width: -12}, report.Column{Title: "Gateway", Width: -24},
		report.Column{Title: "Req/s", Width: 9}, report.Column{Title: "CPU ns", Width: 6},
		report.Column{Title: "Cores used", Width: 10}, report.Column{Title: "By generator", Width: 12},
		report.Column{Title: "Speedup", Width: 7}, report.Column{Title: "Efficiency", Width: 10},
		report.Column{Title: "Target", Width: 7, IsTarget: true}, report.Column{Width: -6, IsTarget: true},
	)
	for _, workload := range []scalingWorkload{
		{"refuse-one", 1, 1, http.StatusTooManyRequests},
		{"admit-one", 1, 500_000_000, http.StatusOK},
		{"admit-many", s.scaleCount(100_000), 1_000_000, http.StatusOK},
	} {
		s.runScenario(h, table, workload.name, func(h *harness.Harness) { s.runScalingWorkload(h, table, workload) })
	}
}

// deployment is one or two gateway processes, and their measurements.
type deployment struct {
	title    string
	gateways []*testenv.Process
	samples  []scalingSample
}

type scalingSample struct{ requestsPerSecond, gatewayCores, generatorCores float64 }

func (s scalingSample) getCPUNanos() float64 { return 1e9 * s.gatewayCores / s.requestsPerSecond }

func (s *session) runScalingWorkload(h *harness.Harness, table *report.Table, workload scalingWorkload) {
	first, last := h.SelectTwoCores()
	bothCores, batches := first+","+last, workload.formatBatches()
	pinned := workload.startGateway(h, first, "")
	oneCore := &deployment{title: "one core", gateways: []*testenv.Process{pinned}}
	twoProcesses := &deployment{title: "two processes, two cores", gateways: []*testenv.Process{pinned, workload.startGateway(h, last, "")}}
	twoCores := &deployment{title: "one process, two cores", gateways: []*testenv.Process{workload.startGateway(h, bothCores, "")}}
	deployments := []*deployment{oneCore, twoProcesses, twoCores}
	for _, d := range deployments {
		workload.sendLoad(h, d.gateways, batches, s.duration/2) // A warm-up.
	}
	for round := range s.rounds {
		for index := range deployments {
			d := deployments[(round+index)%len(deployments)]
			d.samples = append(d.samples, workload.sendLoad(h, d.gateways, batches, s.duration))
		}
	}

	for _, d := range deployments {
		computeMedianOf := func(readValue func(round int) float64) float64 {
			values := make([]float64, s.rounds)
			for round := range values {
				values[round] = readValue(round)
			}
			return computeMedian(values)
		}
		efficiency := computeMedianOf(func(i int) float64 { return twoProcesses.samples[i].getCPUNanos() / d.samples[i].getCPUNanos() })
		cells := []string{
			workload.name, d.title,
			report.FormatCount(computeMedianOf(func(i int) float64 { return d.samples[i].requestsPerSecond })),
			report.FormatCount(computeMedianOf(func(i int) float64 { return d.samples[i].getCPUNanos() })),
			fmt.Sprintf("%.2f", computeMedianOf(func(i int) float64 { return d.samples[i].gatewayCores })),
			fmt.Sprintf("%.2f", computeMedianOf(func(i int) float64 { return d.samples[i].generatorCores })),
			report.FormatRatio(computeMedianOf(func(i int) float64 { return d.samples[i].requestsPerSecond / oneCore.samples[i].requestsPerSecond })),
			report.FormatRatio(efficiency),
		}
		if d == twoCores {
			cells = append(cells, "≥ "+report.FormatRatio(minScalingEfficiency), s.RecordTarget(efficiency >= minScalingEfficiency))
		}
		table.PrintRow(cells...)
	}
	if s.profileDir != "" {
		workload.writeProfile(h, first, batches, filepath.Join(s.profileDir, workload.name+"-1.pprof"))
		workload.writeProfile(h, bothCores, batches, filepath.Join(s.profileDir, workload.name+"-2.pprof"))
	}
}

// startGateway starts a gateway on a list of cores, and admits one request of the first client.
func (w scalingWorkload) startGateway(h *harness.Harness, cores, extraConfig string) *testenv.Process {
	gateway := h.StartGateway(extraConfig+fmt.Sprintf(scalingConfig, w.quota), "taskset", "-c", cores)
	if status := fetchStatus(traffic.AnySource, gateway.Addr, formatForwardedRequest(makeAddr(10, 0), "/")); status != http.StatusOK {
		h.Fatalf("the first request got status %d, expected 200", status)
	}
	return gateway.Process
}

// formatBatches returns batches of scalingBatchSize requests, which together cover every client.
func (w scalingWorkload) formatBatches() [][]byte {
	batches := make([][]byte, (w.clientCount+scalingBatchSize-1)/scalingBatchSize)
	for i := range len(batches) * scalingBatchSize {
		batches[i%len(batches)] = append(batches[i%len(batches)], formatForwardedRequest(makeAddr(10, i%w.clientCount), "/")...)
	}
	return batches
}

// sendLoad sends batches round-robin for duration, on connections that are divided evenly among gateways.
func (w scalingWorkload) sendLoad(h *harness.Harness, gateways []*testenv.Process, batches [][]byte, duration time.Duration) (sample scalingSample) {
	h.RunSubstep("load", func(h *harness.Harness) {
		pipelines := make([]*traffic.Pipeline, scalingConnectionCount)
		for i := range pipelines {
			pipelines[i] = traffic.NewPipeline(h.Dial(traffic.AnySource, gateways[i%len(gateways)].Addr))
		}
		readGatewayCPU := func() (total time.Duration) {
			for _, gateway := range gateways {
				total += h.ReadCPUTime(gateway)
			}
			return total
		}
		var batchCount atomic.Int64
		gatewayCPU, generatorCPU, start := readGatewayCPU(), readOwnCPUTime(h), time.Now()
		h.RunConcurrently(len(pipelines), func(i int) {
			for time.Since(start) < duration && h.Context.Err() == nil {
				h.RequireNoError(pipelines[i].SendBatch(batches[int(batchCount.Add(1))%len(batches)], scalingBatchSize, w.expectedStatus))
			}
		})
		seconds := time.Since(start).Seconds()
		sample = scalingSample{
			requestsPerSecond: float64(batchCount.Load()*scalingBatchSize) / seconds,
			generatorCores:    (readOwnCPUTime(h) - generatorCPU).Seconds() / seconds,
			gatewayCores:      (readGatewayCPU() - gatewayCPU).Seconds() / seconds,
		}
	})
	return sample
}

func readOwnCPUTime(h *harness.Harness) time.Duration {
	var usage syscall.Rusage
	h.RequireNoError(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// writeProfile profiles a separate gateway process, so that the measured ones need no admin listener.
func (w scalingWorkload) writeProfile(h *harness.Harness, cores string, batches [][]byte, path string) {
	admin := h.NewAdmin()
	gateways := []*testenv.Process{w.startGateway(h, cores, admin.FormatConfig())}
	w.sendLoad(h, gateways, batches, time.Second/2)
	writeCPUProfile(h, admin, path, func() { w.sendLoad(h, gateways, batches, profileDuration) })
}
