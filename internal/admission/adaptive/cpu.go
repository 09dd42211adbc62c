package adaptive

import (
	"fmt"
	"os"
)

// saturationThreshold is the busy fraction of all cores from which the host counts as saturated.
const saturationThreshold = 0.95

// cpuTimes are the host's clock ticks since it started.
type cpuTimes struct{ busy, idle uint64 }

// CPUMonitor measures the host's CPU utilization. The zero value is ready. It is not safe for concurrent use.
type CPUMonitor struct{ previous cpuTimes }

// IsSaturated reports whether the CPU was saturated since the previous call. Without /proc/stat it returns false.
func (m *CPUMonitor) IsSaturated() bool {
	text, err := os.ReadFile("/proc/stat")
	if err != nil {
		return false
	}
	previous := m.previous
	m.previous = parseCPUTimes(string(text))
	return m.previous.isSaturatedSince(previous)
}

// parseCPUTimes returns zero if the text is not that of /proc/stat.
func parseCPUTimes(text string) cpuTimes {
	var user, nice, system, idle, ioWait, irq, softIRQ, steal uint64
	if _, err := fmt.Sscanf(text, "cpu %d %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &ioWait, &irq, &softIRQ, &steal); err != nil {
		return cpuTimes{}
	}
	// Work at a lowered priority, such as a backup, yields to the site.
	return cpuTimes{busy: user + system + irq + softIRQ + steal, idle: nice + idle + ioWait}
}

func (t cpuTimes) isSaturatedSince(before cpuTimes) bool {
	busy, idle := float64(t.busy)-float64(before.busy), float64(t.idle)-float64(before.idle)
	return before.busy > 0 && busy > 0 && busy >= saturationThreshold*(busy+idle)
}
