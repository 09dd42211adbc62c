// The race detector makes sync.Pool drop items, so allocations mean nothing under it.

//go:build !race

package statefile

import (
	"fmt"
	"io"
	"math"
	"runtime"
	"testing"

	"gateway/internal/testutil/limittest"
)

func TestExportsDoNotAllocatePerCounter(t *testing.T) {
	const counterCount = 20_000
	for _, algorithm := range limittest.NonDelayingAlgorithms {
		cluster := newGateway(t, algorithm, startTime)
		for n := range counterCount {
			cluster.AssertAdmitted(t, fmt.Sprint(n), 1, 1)
		}
		for name, export := range map[string]func() error{
			"frames":    func() error { return Export(io.Discard, cluster[0].Limiter, startTime) },
			"base file": func() error { return encodeState(io.Discard, cluster[0].Limiter, startTime, 1) },
		} {
			minBytes := uint64(math.MaxUint64) // of several runs, since a pool may be empty in some
			for range 10 {
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				if err := export(); err != nil {
					t.Fatal(err)
				}
				runtime.ReadMemStats(&after)
				minBytes = min(minBytes, after.TotalAlloc-before.TotalAlloc)
			}
			if minBytes > counterCount {
				t.Errorf("%v, %s: allocated %d bytes for %d counters, expected at most 1 each", algorithm, name, minBytes, counterCount)
			}
		}
	}
}
