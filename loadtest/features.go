package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
	"gateway/loadtest/traffic"
)

func init() { registerSuite("features", (*session).runFeaturesSuite) }

// feature is a scenario that runs at baseSize and at ten times baseSize.
type feature struct {
	name     string
	unit     string // of the size
	baseSize int
	// measure starts a gateway, and measures the same operations in the same order at either size.
	measure func(*featureRun)
}

// Upper bounds on the cost ratio between ten times baseSize and baseSize. They allow for noise and CPU cache misses.
const (
	constantGrowth = 3  // for an operation whose cost must not depend on the size
	linearGrowth   = 15 // for one whose cost may be proportional to it
)

// runFeaturesSuite times the operations that the speed suite omits, at a typical size and at ten times that size.
func (s *session) runFeaturesSuite(h *harness.Harness) {
	table := s.StartTable(
		report.Column{Title: "Feature", Width: -22}, report.Column{Title: "Base size", Width: 20},
		report.Column{Title: "Time", Width: 8}, report.Column{Title: "CPU", Width: 8},
		report.Column{Title: "Time at 10x", Width: 11}, report.Column{Title: "CPU at 10x", Width: 10}, report.Column{Title: "Memory at 10x", Width: 13},
		report.Column{Title: "Growth", Width: 6}, report.Column{Title: "Target", Width: 6, IsTarget: true}, report.Column{Width: -6, IsTarget: true},
	)
	for _, f := range slices.Concat(listBasicFeatures(), s.listRoutingFeatures(), s.listStatefulFeatures()) {
		s.runScenario(h, table, f.name, func(h *harness.Harness) {
			baseCosts, largeCosts := f.measureCosts(h, f.baseSize, s.scale), f.measureCosts(h, 10*f.baseSize, s.scale/3)
			for i, base := range baseCosts {
				large := largeCosts[i]
				growth := large.wall.Seconds() / base.wall.Seconds()
				if base.cpu > 0 {
					growth = large.cpu.Seconds() / base.cpu.Seconds()
				}
				table.PrintRow(strings.TrimSpace(f.name+" "+base.name), report.FormatCount(f.baseSize)+" "+f.unit,
					report.FormatDuration(base.wall), base.formatCPU(), report.FormatDuration(large.wall), large.formatCPU(), large.formatMemory(),
					fmt.Sprintf("%.1fx", growth), fmt.Sprintf("≤ %.0fx", base.maxGrowth), s.RecordTarget(growth <= base.maxGrowth))
			}
		})
	}
	s.PrintNote("Time is the median for one operation, and CPU the gateway's mean. Growth compares CPU, or else time. " +
		"A fill is pipelined, and its time is the mean for one request.")
}

// operationCost is the cost of one operation. cpu and memory are zero if no gateway process was measured.
type operationCost struct {
	name      string // empty for a feature's only operation
	maxGrowth float64
	wall, cpu time.Duration
	memory    int64 // resident bytes afterwards
}

func (c operationCost) formatCPU() string {
	if c.cpu == 0 {
		return ""
	}
	return report.FormatDuration(c.cpu)
}

func (c operationCost) formatMemory() string {
	if c.memory == 0 {
		return ""
	}
	return report.FormatSize(c.memory)
}

func (f feature) measureCosts(h *harness.Harness, size int, iterationScale float64) []operationCost {
	run := &featureRun{size: size, iterationScale: iterationScale}
	h.RunSubstep(fmt.Sprint(size, " ", f.unit), func(h *harness.Harness) {
		run.Harness = h
		f.measure(run)
	})
	return run.costs
}

// featureRun is the run of a feature at one size.
type featureRun struct {
	*harness.Harness
	size           int
	iterationScale float64
	costs          []operationCost
}

func (r *featureRun) scaleIterations(iterations int) int {
	return max(1, int(float64(iterations)*r.iterationScale))
}

// measureOperation records the cost of operation, whose index ranges from 0 to scaleIterations(iterations) inclusive.
// The last index runs first, as a warm-up. gateway may be nil.
func (r *featureRun) measureOperation(name string, maxGrowth float64, iterations int, gateway *testenv.Process, operation func(index int)) {
	latencies := make(traffic.Latencies, r.scaleIterations(iterations))
	operation(len(latencies))
	r.recordCost(name, maxGrowth, len(latencies), gateway, func() time.Duration {
		for index := range latencies {
			start := time.Now()
			operation(index)
			latencies[index] = time.Since(start)
		}
		return latencies.Percentile(50)
	})
}

// recordCost calls runOperations, which runs operationCount operations and returns the time of one. gateway may be nil.
func (r *featureRun) recordCost(name string, maxGrowth float64, operationCount int, gateway *testenv.Process, runOperations func() time.Duration) {
	cost := operationCost{name: name, maxGrowth: maxGrowth}
	if gateway == nil {
		cost.wall = runOperations()
	} else {
		cpuBefore := r.ReadCPUTime(gateway)
		cost.wall = runOperations()
		cost.cpu, cost.memory = (r.ReadCPUTime(gateway)-cpuBefore)/time.Duration(operationCount), r.ReadMemoryUsage(gateway)
	}
	r.costs = append(r.costs, cost)
}

// measureFill pipelines the requests with indexes from 0 to size-1, each of which must get 200, and records the cost of one.
func (r *featureRun) measureFill(gateway *testenv.Process, formatRequest func(index int) []byte) {
	const connectionCount, batchSize = 16, 100
	r.recordCost("fill", constantGrowth, r.size, gateway, func() time.Duration {
		start := time.Now()
		r.RunConcurrently(connectionCount, func(connection int) {
			pipeline := traffic.NewPipeline(r.Dial(traffic.AnySource, gateway.Addr))
			var requests []byte
			for first := connection * batchSize; first < r.size; first += connectionCount * batchSize {
				requestCount := min(batchSize, r.size-first)
				requests = requests[:0]
				for i := range requestCount {
					requests = append(requests, formatRequest(first+i)...)
				}
				r.RequireNoError(pipeline.SendBatch(requests, requestCount, http.StatusOK))
			}
		})
		return time.Since(start) / time.Duration(r.size)
	})
}

// measureReload records the cost of `gateway reload`.
func (r *featureRun) measureReload(gateway *testenv.GatewayProcess) {
	r.measureOperation("reload", linearGrowth, 6, gateway.Process, func(int) { runControlCommand(r.Harness, gateway, "reload") })
}

// permuteIndex maps consecutive indexes to distinct, distant indexes below size, by a prime stride.
func (r *featureRun) permuteIndex(index int) int { return index * 104_729 % r.size }

// runControlCommand runs a command such as reload or purge on gateway, and ends the step if it fails.
func runControlCommand(h *harness.Harness, gateway *testenv.GatewayProcess, command string, args ...string) {
	if result := gateway.RunCommand(command, args...); result.ExitCode != 0 {
		h.Fatalf("gateway %s exited with %d: %s", command, result.ExitCode, result.Stderr)
	}
}
