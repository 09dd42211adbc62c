package harness

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"gateway/internal/testutil/testenv"
)

// EnforceMemoryCap kills p, as a cgroup would, once its peak resident size exceeds maxBytes. It needs no privilege, and
// misses no peak, since the kernel records it. The returned function reports the peak so far.
func (h *Harness) EnforceMemoryCap(p *testenv.Process, maxBytes int64) (getPeakBytes func() int64) {
	var peakBytes atomic.Int64
	h.Go(func() {
		for peakBytes.Load() <= maxBytes {
			h.Sleep(10 * time.Millisecond)
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid()))
			_, value, _ := strings.Cut(string(status), "VmHWM:")
			var kilobytes int64
			if _, err := fmt.Sscan(value, &kilobytes); err != nil {
				return // the process has exited
			}
			peakBytes.Store(kilobytes << 10)
		}
		p.Signal(syscall.SIGKILL)
	})
	return peakBytes.Load
}
