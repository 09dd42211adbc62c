package handover

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
)

// stoppedPID on the PID pipe means that the serving process has stopped without error.
const stoppedPID = 0

// supervisor is the role of the first process once it is replaced. A shell, a container runtime or a process manager
// would take its exit for the gateway's, so it remains, relays signals, and exits after its successors.
type supervisor struct {
	// pidPipe receives each later successor's PID. Only the serving process keeps it open, so EOF means that it exited.
	pidPipe *os.File
	// stopPipe carries no data. Closing it stops all successors, also if this process is killed.
	stopPipe *os.File

	servingPID atomic.Int64
	monitors   sync.WaitGroup
}

// newSupervisor also returns the successor's ends of the pipes.
func newSupervisor() (s *supervisor, pidPipe, stopPipe *os.File, err error) {
	s = new(supervisor)
	if s.pidPipe, pidPipe, err = os.Pipe(); err == nil {
		stopPipe, s.stopPipe, err = os.Pipe()
	}
	if err != nil {
		closeFiles(pidPipe)
	}
	return s, pidPipe, stopPipe, err
}

// startMonitoring calls onExit when the serving process, at first pid, exits.
func (s *supervisor) startMonitoring(pid int, onExit func()) {
	s.servingPID.Store(int64(pid))
	s.monitors.Go(func() {
		defer onExit()
		for reader := bufio.NewReader(s.pidPipe); ; s.servingPID.Store(int64(pid)) {
			if _, err := fmt.Fscanln(reader, &pid); err != nil {
				return
			}
		}
	})
	s.monitors.Go(reapChildren)
}

// reapChildren returns when this process has no children.
func reapChildren() {
	for {
		if _, err := syscall.Wait4(-1, nil, 0, nil); err != nil && !errors.Is(err, syscall.EINTR) {
			return
		}
	}
}

// Shutdown calls stopServer. If this process is the supervisor, it also relays reloadSignals to the serving
// process, stops the successors when ctx is done, and returns only after they have exited.
func (p *Process) Shutdown(ctx context.Context, reloadSignals <-chan os.Signal, stopServer func(context.Context) error) error {
	if s := p.supervisor.Load(); s != nil {
		go s.relaySignals(ctx, reloadSignals)
	}
	err := stopServer(ctx)
	s := p.supervisor.Load() // a restart may have been in progress
	if s == nil {
		if err == nil {
			_, _ = fmt.Fprintln(p.pidPipe, stoppedPID) // fails if there is no supervisor, or this process is replaced
		}
		return err
	}
	debug.FreeOSMemory()
	<-ctx.Done()
	closeFiles(s.stopPipe)
	s.monitors.Wait()
	if pid := s.servingPID.Load(); pid != stoppedPID {
		return errors.Join(err, fmt.Errorf("the gateway's serving process, %d, has failed", pid))
	}
	return err
}

func (s *supervisor) relaySignals(ctx context.Context, reloadSignals <-chan os.Signal) {
	for {
		select {
		case <-reloadSignals:
			if pid := s.servingPID.Load(); pid != stoppedPID {
				_ = syscall.Kill(int(pid), syscall.SIGHUP)
			}
		case <-ctx.Done():
			closeFiles(s.stopPipe)
			return
		}
	}
}
