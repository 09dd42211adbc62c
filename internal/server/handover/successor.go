package handover

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// stepTimeout bounds each of the successor's two steps.
const stepTimeout = 30 * time.Second

// Successor is a process that has prepared its config. The caller must call Commit or Abort.
type Successor struct {
	PID     int
	Version string // set by SendCounters

	predecessor        *Process
	process            *os.Process
	messages, counters *os.File
	reports            *json.Decoder
	supervisor         *supervisor // nil unless the predecessor is about to become the supervisor
}

// StartSuccessor runs the binary that is now at this process's path, with the same arguments and environment,
// and waits until it has prepared its config. The files of manifest stay open.
func (p *Process) StartSuccessor(manifest Manifest) (*Successor, error) {
	s := &Successor{predecessor: p}
	err := s.startProcess(manifest)
	if err == nil {
		err = s.readReport()
	}
	if err != nil {
		s.Abort()
		return nil, err
	}
	return s, nil
}

func (s *Successor) startProcess(manifest Manifest) (err error) {
	p := s.predecessor
	pidPipe, stopPipe := p.pidPipe, p.stopPipe
	if !p.isSystemdMain && stopPipe == nil {
		if s.supervisor, pidPipe, stopPipe, err = newSupervisor(); err != nil {
			return err
		}
		defer closeFiles(pidPipe, stopPipe)
	}
	if stopPipe != nil {
		manifest.Files = slices.Concat(manifest.Files, []File{{Role: rolePIDPipe, Handle: pidPipe}, {Role: roleStopPipe, Handle: stopPipe}})
	}

	var remoteMessages, remoteCounters *os.File
	defer func() { closeFiles(remoteMessages, remoteCounters) }()
	if s.messages, remoteMessages, err = openSocketPair(); err != nil {
		return err
	}
	if remoteCounters, s.counters, err = os.Pipe(); err != nil {
		return err
	}
	files := []*os.File{os.Stdin, os.Stdout, os.Stderr, messageDescriptor: remoteMessages, counterDescriptor: remoteCounters}
	for _, file := range manifest.Files {
		files = append(files, file.Handle)
	}
	attributes := &os.ProcAttr{Env: os.Environ(), Files: files}
	if os.Getenv(successorEnv) == "" {
		attributes.Env = append(attributes.Env, successorEnv+"=1")
	}
	if s.supervisor == nil {
		attributes.Sys = newSiblingAttributes()
	}
	if s.process, err = os.StartProcess(p.executable, slices.Concat([]string{p.executable}, os.Args[1:]), attributes); err != nil {
		return err
	}
	s.PID, s.reports = s.process.Pid, json.NewDecoder(s.messages)
	_ = s.messages.SetDeadline(time.Now().Add(stepTimeout))
	_ = json.NewEncoder(s.messages).Encode(manifest) // readReport fails too, and has the cause
	return nil
}

// openSocketPair returns connected sockets, of which local supports deadlines.
func openSocketPair() (local, remote *os.File, err error) {
	syscall.ForkLock.RLock() // SOCK_CLOEXEC is not portable
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	err = syscall.SetNonblock(fds[0], true)
	return inheritDescriptor(fds[0]), inheritDescriptor(fds[1]), err
}

func (s *Successor) readReport() error {
	var received report
	switch err := s.reports.Decode(&received); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%s did not become ready within %v", s.predecessor.executable, stepTimeout)
	case err != nil:
		return fmt.Errorf("%s exited before it was ready; its output is in the gateway's log", s.predecessor.executable)
	case received.Error != "":
		return errors.New(received.Error)
	}
	s.Version = received.Version
	return nil
}

// SendCounters passes the output of export to the successor, and waits until that is ready to accept connections.
func (s *Successor) SendCounters(export func(io.Writer) error) error {
	deadline := time.Now().Add(stepTimeout)
	_, _ = s.messages.SetDeadline(deadline), s.counters.SetDeadline(deadline)
	// A successor that has exited or closed the pipe explains itself in its report.
	if err := export(s.counters); err != nil && !errors.Is(err, syscall.EPIPE) {
		return fmt.Errorf("sending the counters: %w", err)
	}
	_ = s.counters.Close()
	return s.readReport()
}

// Abort kills the successor.
func (s *Successor) Abort() {
	if s.process != nil {
		_ = s.process.Kill()
		_, _ = s.process.Wait() // fails for a sibling, which its parent reaps
		_ = s.process.Release()
	}
	closeFiles(s.messages, s.counters)
	if s.supervisor != nil {
		closeFiles(s.supervisor.pidPipe, s.supervisor.stopPipe)
	}
}

// Commit makes the successor the process that systemd or the supervisor monitors and signals.
func (s *Successor) Commit() (err error) {
	closeFiles(s.messages)
	_ = s.process.Release()
	switch p := s.predecessor; {
	case s.supervisor != nil:
		s.supervisor.startMonitoring(s.PID, p.requestStop)
		p.supervisor.Store(s.supervisor)
	case p.isSystemdMain:
		_, err = daemon.SdNotify(false, fmt.Sprintf("MAINPID=%d", s.PID))
	default:
		_, err = fmt.Fprintln(p.pidPipe, s.PID)
		closeFiles(p.pidPipe)
	}
	return err
}
