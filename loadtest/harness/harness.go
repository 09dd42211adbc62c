// Package harness starts the processes of a load run, on loopback, and measures their resource usage.
package harness

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gateway/loadtest/traffic"
)

// Harness is one step of a run. It implements testenv.T: processes started on it are stopped when the step ends.
type Harness struct {
	// Context ends with the step, or when the run is interrupted.
	Context context.Context
	// Binary is the gateway under test.
	Binary string

	name       string
	cleanups   []func()
	background sync.WaitGroup
	failed     atomic.Bool
}

// RunStep runs step on a child Harness, stops everything that it started, and reports whether it succeeded.
func (h *Harness) RunStep(name string, step func(*Harness)) bool {
	if h.Context.Err() != nil {
		return false
	}
	ctx, cancel := context.WithCancel(h.Context)
	child := &Harness{Context: ctx, Binary: h.Binary, name: name}
	runInGoroutine(func() { step(child) })
	cancel()
	runInGoroutine(child.background.Wait)
	for _, cleanup := range slices.Backward(child.cleanups) {
		runInGoroutine(cleanup)
	}
	return !child.Failed()
}

// RunSubstep is like RunStep, but a failure also ends the calling step.
func (h *Harness) RunSubstep(name string, substep func(*Harness)) {
	if !h.RunStep(h.name+": "+name, substep) {
		h.failed.Store(true)
	}
	h.exitIfDone()
}

func (h *Harness) exitIfDone() {
	if h.Failed() || h.Context.Err() != nil {
		runtime.Goexit()
	}
}

// runInGoroutine runs f in a new goroutine, which Fatalf may exit, and waits for it.
func runInGoroutine(f func()) {
	var group sync.WaitGroup
	group.Go(f)
	group.Wait()
}

// Go runs f in the background. It must return once Context has ended.
func (h *Harness) Go(f func()) { h.background.Go(f) }

// RunConcurrently runs count calls of f concurrently, and ends the step if any of them has failed.
func (h *Harness) RunConcurrently(count int, f func(i int)) {
	var group sync.WaitGroup
	for i := range count {
		group.Go(func() { f(i) })
	}
	group.Wait()
	h.exitIfDone()
}

// Dial connects to a server until the step ends.
func (h *Harness) Dial(from netip.Addr, addr string) *traffic.Conn {
	conn, err := traffic.Dial(from, addr)
	h.RequireNoError(err)
	context.AfterFunc(h.Context, func() { conn.Close() })
	return conn
}

// Sleep waits, and ends the calling goroutine if the step ends first.
func (h *Harness) Sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-h.Context.Done():
		runtime.Goexit()
	}
}

// RequireNoError ends the calling goroutine on an error, and fails the step unless it has already ended.
func (h *Harness) RequireNoError(err error) {
	if err == nil {
		return
	}
	if h.Context.Err() != nil {
		runtime.Goexit()
	}
	h.Fatalf("%v", err)
}

// Cleanup registers f to run when the step ends, in reverse order of registration.
func (h *Harness) Cleanup(f func()) { h.cleanups = append(h.cleanups, f) }

// Failed reports whether the step has had an error.
func (h *Harness) Failed() bool { return h.failed.Load() }

// Helper implements testenv.T.
func (h *Harness) Helper() {}

// Logf prints to standard error, separately from the results.
func (h *Harness) Logf(format string, args ...any) { //nolint:forbidigo // The signature of testing.TB.
	fmt.Fprintf(os.Stderr, "%s: %s\n", h.name, fmt.Sprintf(format, args...))
}

// Errorf reports an error and continues. Only the first is printed, since many goroutines often fail alike.
func (h *Harness) Errorf(format string, args ...any) { //nolint:forbidigo // The signature of testing.TB.
	if !h.failed.Swap(true) {
		h.Logf(format, args...)
	}
}

// Fatalf reports an error and ends the step.
func (h *Harness) Fatalf(format string, args ...any) { //nolint:forbidigo // The signature of testing.TB.
	h.Errorf(format, args...)
	runtime.Goexit()
}

// Skipf is Fatalf: a load run that cannot start a program it needs has failed.
func (h *Harness) Skipf(format string, args ...any) { //nolint:forbidigo // The signature of testing.TB.
	h.Fatalf(format, args...)
}
