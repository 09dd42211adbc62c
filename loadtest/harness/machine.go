package harness

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"gateway/internal/testutil/testenv"
)

// IsolateProxyCore reserves one core for the proxy. It pins this process, and so its children, to another core until
// the step ends, and returns the wrapper command that runs a program on the reserved core.
func (h *Harness) IsolateProxyCore() (proxyWrapper []string) {
	allowed := h.readAllowedCores()
	proxyCore, generatorCore := h.SelectTwoCores()
	setAffinity := func(list string) {
		testenv.MustRunCommand(h, testenv.Command{Program: "taskset", Args: []string{"-a", "-c", "-p", list, strconv.Itoa(os.Getpid())}})
		runtime.SetDefaultGOMAXPROCS()
	}
	setAffinity(generatorCore)
	h.Cleanup(func() { setAffinity(allowed) })
	return []string{"taskset", "-c", proxyCore}
}

// SelectTwoCores returns the numbers of the first and the last core on which this process may run.
func (h *Harness) SelectTwoCores() (first, last string) {
	allowed := h.readAllowedCores()
	cores := strings.FieldsFunc(allowed, func(c rune) bool { return c == ',' || c == '-' })
	if len(cores) < 2 {
		h.Fatalf("comparing speeds requires two cores, and only core %s is available", allowed)
	}
	return cores[0], cores[len(cores)-1]
}

func (h *Harness) readAllowedCores() string {
	return readProcField(h, "/proc/self/status", "Cpus_allowed_list")
}

// DescribeMachine describes the hardware and the toolchain, for published results.
func (h *Harness) DescribeMachine() string {
	model := runtime.GOARCH
	if name, ok := findField(testenv.ReadFile(h, "/proc/cpuinfo"), "model name"); ok {
		model = name
	}
	kernel := strings.TrimSpace(testenv.ReadFile(h, "/proc/sys/kernel/osrelease"))
	return fmt.Sprintf("%s, %d cores, Linux %s, %s", model, runtime.NumCPU(), kernel, runtime.Version())
}

// MeasureBusyCores samples /proc/stat for 300 ms and returns the CPU utilization in cores.
func (h *Harness) MeasureBusyCores() float64 {
	busyBefore, allBefore := h.readCPUTicks()
	h.Sleep(300 * time.Millisecond)
	busy, all := h.readCPUTicks()
	return float64(runtime.NumCPU()) * (busy - busyBefore) / (all - allBefore)
}

func (h *Harness) readCPUTicks() (busy, all float64) {
	var user, nice, system, idle, iowait, irq, softirq, steal float64
	_, err := fmt.Sscanf(testenv.ReadFile(h, "/proc/stat"), "cpu %f %f %f %f %f %f %f %f",
		&user, &nice, &system, &idle, &iowait, &irq, &softirq, &steal)
	h.RequireNoError(err)
	busy = user + nice + system + irq + softirq + steal
	return busy, busy + idle + iowait
}

func readProcField(h *Harness, path, name string) string {
	value, ok := findField(testenv.ReadFile(h, path), name)
	if !ok {
		h.Fatalf("%s has no %s", path, name)
	}
	return value
}

// findField reads text made of "name: value" lines.
func findField(text, name string) (value string, ok bool) {
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), true
		}
	}
	return "", false
}
