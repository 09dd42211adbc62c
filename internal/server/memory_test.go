package server

import (
	"math"
	"runtime"
	"runtime/debug"
	"testing"
)

func TestMemoryMonitorShedsOncePerTwoCollections(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	shedCount := 0
	checkBelowLimit, checkAboveLimit := newMemoryMonitor(math.MaxInt64, func() { t.Error("memory was shed below the limit") }), newMemoryMonitor(1, func() { shedCount++ })
	for _, expected := range []int{1, 1, 2, 2, 3} {
		runtime.GC()
		checkBelowLimit()
		if checkAboveLimit(); shedCount != expected {
			t.Fatalf("shedCount is %d, expected %d", shedCount, expected)
		}
	}
}
