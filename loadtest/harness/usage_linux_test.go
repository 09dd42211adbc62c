package harness

import (
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

func TestCPUTimeIncludesWorkerProcesses(t *testing.T) {
	// The parent shell only waits; the subshell does the work and then stays alive.
	const script = `(i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done; echo done; sleep 60) & wait`
	server := testenv.StartProcess(t, testenv.Command{
		Program: "sh", Args: []string{"-c", script},
		Ready: func(output string) bool { return strings.Contains(output, "done") },
	})
	parentTime, err := readCPUClock(server.Pid())
	if err != nil {
		t.Fatal(err)
	}
	root := Harness{Context: t.Context()}
	if !root.RunStep("cpu", func(h *Harness) {
		if total := h.ReadCPUTime(server); total < 2*parentTime {
			h.Errorf("the process group used %v, expected far more than the parent's %v", total, parentTime)
		}
	}) {
		t.Fail()
	}
}
