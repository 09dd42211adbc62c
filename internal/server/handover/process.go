package handover

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
)

// Process is this process's link to its predecessor, its successor, and whatever started the gateway.
type Process struct {
	// Inherited is from the predecessor or from systemd. It is empty on an ordinary start.
	Inherited Manifest

	executable  string
	requestStop context.CancelFunc

	// The first two are nil without a predecessor, and after ReportReady.
	messages, counters *os.File

	// isSystemdMain means that systemd accepts MAINPID from this process, so no supervisor is needed.
	isSystemdMain bool
	// pidPipe and stopPipe connect a successor to the supervisor, if there is one.
	pidPipe, stopPipe *os.File
	supervisor        atomic.Pointer[supervisor] // set once this process, the first, has been replaced
}

// OpenProcess collects what this process has inherited. It calls requestStop if the supervisor stops the gateway.
func OpenProcess(requestStop context.CancelFunc) (*Process, error) {
	p := &Process{executable: findExecutable(), requestStop: requestStop}
	if os.Getenv(successorEnv) == "" {
		// NOTIFY_SOCKET alone may be inherited from a process between systemd and this one.
		p.isSystemdMain = os.Getenv("NOTIFY_SOCKET") != "" && os.Getenv("SYSTEMD_EXEC_PID") == strconv.Itoa(os.Getpid()) && os.Getpid() != 1
		for _, handle := range activation.Files(true) {
			p.Inherited.Files = append(p.Inherited.Files, File{Role: RoleActivated, Handle: handle})
		}
		return p, nil
	}

	p.messages, p.counters = inheritDescriptor(messageDescriptor), inheritDescriptor(counterDescriptor)
	if err := json.NewDecoder(p.messages).Decode(&p.Inherited); err != nil {
		return nil, fmt.Errorf("%s is set, but descriptor %d has no manifest: %w", successorEnv, messageDescriptor, err)
	}
	for i := range p.Inherited.Files {
		p.Inherited.Files[i].Handle = inheritDescriptor(firstFileDescriptor + i)
	}
	p.pidPipe, p.stopPipe = p.Inherited.TakeFile(rolePIDPipe).Handle, p.Inherited.TakeFile(roleStopPipe).Handle
	if p.isSystemdMain = p.stopPipe == nil; !p.isSystemdMain {
		go func() {
			_, _ = io.Copy(io.Discard, p.stopPipe)
			requestStop()
		}()
	}
	return p, nil
}

func inheritDescriptor(fd int) *os.File {
	syscall.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "descriptor "+strconv.Itoa(fd))
}

// findExecutable returns the path by which this process was started. Symlinks are
// not resolved, so that retargeting one selects the binary of the next restart.
func findExecutable() string {
	resolved, _ := os.Executable() // if this fails, so does StartSuccessor
	path, _ := exec.LookPath(os.Args[0])
	path, _ = filepath.Abs(path)
	resolvedInfo, _ := os.Stat(resolved)
	if info, err := os.Stat(path); err == nil && os.SameFile(info, resolvedInfo) {
		return path
	}
	return resolved
}

// HasPredecessor reports whether this process is starting in place of another.
func (p *Process) HasPredecessor() bool { return p.messages != nil }

// RequestCounters makes the predecessor suspend its limits and its admin API, and returns its counters.
func (p *Process) RequestCounters() (io.Reader, error) {
	return p.counters, json.NewEncoder(p.messages).Encode(report{})
}

// ReportFailure tells the predecessor, if there is one, why this process cannot start.
func (p *Process) ReportFailure(cause error) {
	if p.HasPredecessor() {
		_ = json.NewEncoder(p.messages).Encode(report{Error: cause.Error()})
	}
}

// ReportReady tells the predecessor, or else systemd, that this process serves requests.
func (p *Process) ReportReady(version string) error {
	if !p.HasPredecessor() {
		_, err := daemon.SdNotify(false, daemon.SdNotifyReady)
		return err
	}
	err := json.NewEncoder(p.messages).Encode(report{Version: version})
	closeFiles(p.messages, p.counters)
	p.messages, p.counters = nil, nil
	return err
}

// ReportStopping tells systemd that the gateway is stopping. A replaced process must not call it.
func (p *Process) ReportStopping() { _, _ = daemon.SdNotify(false, daemon.SdNotifyStopping) }

// closeFiles ignores nil and closed files.
func closeFiles(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
