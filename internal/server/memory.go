package server

import (
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// Percentages of memoryLimit.totalBytes.
const (
	// runtimeMemoryPercent is the Go runtime's soft limit. The rest is for the binary and for socket buffers.
	runtimeMemoryPercent = 85
	// shedMemoryPercent is the live memory above which connections are evicted whatever their claims.
	shedMemoryPercent = 70
)

const memoryCheckInterval = 100 * time.Millisecond

// memoryLimit is the memory that the process may use.
type memoryLimit struct {
	totalBytes int64
	// isExplicit is false if totalBytes is the machine's memory, which other programs use too.
	isExplicit bool
}

// getMemoryLimit reads the limit once, and applies it to the Go runtime.
var getMemoryLimit = sync.OnceValue(func() memoryLimit {
	const fallbackBytes = 4 << 30
	limit := memoryLimit{totalBytes: fallbackBytes}
	if machineBytes, err := memlimit.FromSystem(); err == nil {
		limit.totalBytes = int64(machineBytes)
	}
	if cgroupBytes, err := memlimit.FromCgroup(); err == nil && cgroupBytes < uint64(limit.totalBytes) {
		limit = memoryLimit{totalBytes: int64(cgroupBytes), isExplicit: true}
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit.getPercentage(runtimeMemoryPercent))
	} else if runtimeBytes := debug.SetMemoryLimit(-1); runtimeBytes != math.MaxInt64 { // -1 only reads it
		limit = memoryLimit{totalBytes: min(runtimeBytes/runtimeMemoryPercent*100, limit.totalBytes), isExplicit: true}
	}
	return limit
})

func (l memoryLimit) getPercentage(percent int64) int64 { return l.totalBytes / 100 * percent }

// getConnectionBytes returns the bound on the memory of all client connections.
func (l memoryLimit) getConnectionBytes() int64 {
	if l.isExplicit {
		return l.totalBytes / 2
	}
	return l.totalBytes / 4
}

// getMaxUnsentBytes returns the bound on a socket's unsent data, which counts towards a cgroup's limit.
// Without a limit it returns 0, since the kernel then bounds all sockets together (tcp_mem).
func (l memoryLimit) getMaxUnsentBytes() int {
	if l.isExplicit {
		return 128 << 10
	}
	return 0
}

// limitBufferSize returns buffers.total, or less if the temporary files would be held in memory.
func (s *Server) limitBufferSize(totalBytes int64) int64 {
	maxBytes := getMemoryLimit().totalBytes / 8
	if totalBytes <= maxBytes || !isMemoryFileSystem(os.TempDir()) {
		return totalBytes
	}
	s.Log.Warn("buffers.total is reduced because temporary files use memory; set TMPDIR to a directory on disk",
		"directory", os.TempDir(), "bytes", maxBytes)
	return maxBytes
}

// newMemoryMonitor returns a task that calls shedMemory while the live heap and the stacks exceed maxBytes.
func newMemoryMonitor(maxBytes int64, shedMemory func()) func() {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/gc/cycles/total:gc-cycles"},
	}
	var nextCycle uint64
	return func() {
		metrics.Read(samples)
		liveBytes, cycle := samples[0].Value.Uint64()+samples[1].Value.Uint64(), samples[2].Value.Uint64()
		if liveBytes > uint64(maxBytes) && cycle >= nextCycle {
			shedMemory()
			nextCycle = cycle + 2 // a sync.Pool keeps the released buffers for two cycles
		}
	}
}
