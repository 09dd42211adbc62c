package httpcache

import (
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// entryGCPercent is the garbage that may accumulate, as a percentage of the memory that entries use.
const entryGCPercent = 15

var gcTuning struct {
	sync.Mutex
	basePercent, currentPercent int64 // basePercent is GOGC; both are 0 before the first tuning
}

// tuneGarbageCollector applies GOGC to the heap outside the cache, and entryGCPercent to entryBytes.
// With GOGC alone a full cache would occupy twice its size. Bodies hold no pointers, so the extra cycles are cheap.
func tuneGarbageCollector(entryBytes int64) {
	const minOtherBytes = 4 << 20 // the runtime's minimum heap
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/gogc:percent"}}
	gcTuning.Lock()
	defer gcTuning.Unlock()
	metrics.Read(samples)
	if gcTuning.basePercent == 0 {
		gcTuning.basePercent = int64(samples[2].Value.Uint64())
		gcTuning.currentPercent = gcTuning.basePercent
	}
	if gcTuning.basePercent <= entryGCPercent { // GOGC=off is -1
		return
	}
	otherBytes := max(int64(samples[0].Value.Uint64()+samples[1].Value.Uint64())-entryBytes, minOtherBytes)
	percent := (gcTuning.basePercent*otherBytes + entryGCPercent*entryBytes) / (otherBytes + entryBytes)
	// Setting the percentage stops the world, so small changes are skipped.
	if change := percent - gcTuning.currentPercent; max(change, -change) > 2 || change != 0 && entryBytes == 0 {
		gcTuning.currentPercent = percent
		debug.SetGCPercent(int(percent))
	}
}
