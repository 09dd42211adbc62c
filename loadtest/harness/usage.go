package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gateway/internal/testutil/testenv"
)

// ReadCPUTime returns the user and kernel CPU time of the running processes in p's process group,
// so the workers of a multi-process server are included, but not those that have exited. It reads
// each process's CPU clock, which counts nanoseconds where /proc counts ticks of 10 ms.
func (h *Harness) ReadCPUTime(p *testenv.Process) time.Duration {
	total, err := readCPUClock(p.Pid())
	h.RequireNoError(err)
	entries, err := os.ReadDir("/proc")
	h.RequireNoError(err)
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == p.Pid() {
			continue
		}
		if group, err := unix.Getpgid(pid); err == nil && group == p.Pid() {
			workerTime, _ := readCPUClock(pid) // zero if the worker has just exited
			total += workerTime
		}
	}
	return total
}

func readCPUClock(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var used unix.Timespec
	err := unix.ClockGettime(^int32(pid)<<3|schedulerClock, &used) // the id that clock_getcpuclockid(3) returns
	return time.Duration(used.Nano()), err
}

// ReadMemoryUsage returns the bytes that a process has resident, not counting its mapped files.
func (h *Harness) ReadMemoryUsage(p *testenv.Process) int64 {
	var kilobytes int64
	_, err := fmt.Sscan(readProcField(h, fmt.Sprintf("/proc/%d/status", p.Pid()), "RssAnon"), &kilobytes)
	h.RequireNoError(err)
	return kilobytes << 10
}

// ListDescriptors returns the paths, under /proc, of a process's open descriptors.
func (h *Harness) ListDescriptors(p *testenv.Process) []string {
	paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.Pid()))
	h.RequireNoError(err)
	return paths
}

// ReadSpooledBytes returns the bytes that a process has written to open, unlinked files.
func (h *Harness) ReadSpooledBytes(p *testenv.Process) (bytes int64) {
	for _, path := range h.ListDescriptors(p) {
		// A descriptor that was closed since the listing counts as zero.
		if target, _ := os.Readlink(path); strings.HasSuffix(target, " (deleted)") {
			if file, err := os.Stat(path); err == nil {
				bytes += file.Size()
			}
		}
	}
	return bytes
}
