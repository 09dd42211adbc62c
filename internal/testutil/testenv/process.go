package testenv

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Command describes how to run a server.
type Command struct {
	Program string   // a name for RequireProgram, or a path
	Args    []string // without the program
	Env     []string // NAME=value, added to the test's environment
	Dir     string   // the working directory; a new one if empty
	// Addr is where the server listens: host:port or unix:PATH.
	Addr string
	// Ready reports from the output since the latest start whether the server is
	// up. If it is nil, the server is up once Addr, if any, accepts a connection.
	Ready func(output string) bool
}

// Process is a server in a process group of its own, so that Kill, Pause and
// Resume reach its workers too.
type Process struct {
	Command

	t        T
	logPath  string
	cmd      *exec.Cmd
	exited   chan struct{}
	killHook *exitHook // nil once the group has been killed
}

// StartProcess runs a server and waits until it is ready. Its output is shown if the test fails.
func StartProcess(t T, command Command) *Process {
	t.Helper()
	command.Program = RequireProgram(t, command.Program)
	tempDir := CreateTempDir(t)
	if command.Dir == "" {
		command.Dir = tempDir
	}
	// A gateway's default state_dir is private to this Process, and survives Restart.
	command.Env = append([]string{"STATE_DIRECTORY=", "XDG_STATE_HOME=" + filepath.Join(tempDir, "state")}, command.Env...)
	p := &Process{Command: command, t: t, logPath: filepath.Join(tempDir, "output.log")}
	WriteFile(t, p.logPath, "")
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("output of %s:\n%s", p, getSuffix(p.ReadLog(), 8<<10))
		}
	})
	p.Restart()
	return p
}

// Restart kills the server if it is running, starts it with the same address
// and directory, and waits until it is ready.
func (p *Process) Restart() {
	p.t.Helper()
	p.Kill()
	logOffset := len(p.ReadLog())
	p.startCommand()
	WaitUntil(p.t, p.String()+" to be ready", func() bool {
		if !p.IsRunning() {
			p.t.Fatalf("%s exited during startup (%v):\n%s", p, p.cmd.ProcessState, p.ReadLog()[logOffset:])
		}
		if p.Ready != nil {
			return p.Ready(p.ReadLog()[logOffset:])
		}
		return p.Addr == "" || AcceptsConnections(p.Addr)
	})
}

func (p *Process) startCommand() {
	p.t.Helper()
	output, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_APPEND, 0)
	requireNoError(p.t, err)
	defer output.Close()

	cmd := exec.Command(p.Program, p.Args...)
	cmd.Dir, cmd.Env = p.Dir, append(os.Environ(), p.Env...)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	requireNoError(p.t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // The outcome is in cmd.ProcessState.
		close(exited)
	}()
	p.cmd, p.exited = cmd, exited
	p.killHook, err = startExitHook("kill", "-KILL", strconv.Itoa(-p.Pid()))
	requireNoError(p.t, err)
}

// Kill sends SIGKILL to the server and its workers, as a crash would.
func (p *Process) Kill() {
	p.t.Helper()
	if p.killHook == nil {
		return
	}
	p.signalGroup(syscall.SIGKILL)
	<-p.exited
	p.killHook.cancel()
	p.killHook = nil
	if p.Addr != "" {
		// Workers hold the listening socket, and may outlive their master by a moment.
		WaitUntil(p.t, p.String()+" to stop listening", func() bool { return !AcceptsConnections(p.Addr) })
	}
}

// Stop sends SIGTERM, waits for the server to exit and returns its exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait waits for the server to exit and returns its exit code, which is -1 after a fatal signal.
func (p *Process) Wait() int {
	p.t.Helper()
	WaitUntil(p.t, p.String()+" to exit", func() bool { return !p.IsRunning() })
	return p.cmd.ProcessState.ExitCode()
}

// Pause sends SIGSTOP to the server and its workers: the kernel still accepts connections, but nothing responds.
func (p *Process) Pause() { p.signalGroup(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() { p.signalGroup(syscall.SIGCONT) }

// Signal sends a signal to the main process only.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	requireNoError(p.t, p.cmd.Process.Signal(signal))
}

func (p *Process) signalGroup(signal syscall.Signal) {
	if err := syscall.Kill(-p.Pid(), signal); err != nil && !errors.Is(err, syscall.ESRCH) {
		p.t.Errorf("signal %s: %v", p, err)
	}
}

// Pid is the id of the main process and of its process group.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// IsRunning reports whether the main process is alive.
func (p *Process) IsRunning() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// ReadLog returns all that the server has printed, over all its restarts.
func (p *Process) ReadLog() string { return ReadFile(p.t, p.logPath) }

// WaitForLog waits until the server has printed text.
func (p *Process) WaitForLog(text string) {
	p.t.Helper()
	WaitUntil(p.t, p.String()+" to print "+strconv.Quote(text), func() bool { return strings.Contains(p.ReadLog(), text) })
}

// URL returns the http URL of a path on the server.
func (p *Process) URL(path string) string { return "http://" + p.Addr + path }

func (p *Process) String() string {
	return strings.TrimSpace(filepath.Base(p.Program) + " " + p.Addr)
}

// AcceptsConnections reports whether something listens on host:port or unix:PATH.
func AcceptsConnections(addr string) bool {
	conn, err := dial(addr)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func dial(addr string) (net.Conn, error) {
	if path, ok := strings.CutPrefix(addr, "unix:"); ok {
		return net.DialTimeout("unix", path, WaitTimeout)
	}
	return net.DialTimeout("tcp", addr, WaitTimeout)
}

// Result is the outcome of a program that has exited.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

// RunCommand runs a program until it exits, for ten minutes at most. A non-zero exit code does not fail the test.
func RunCommand(t T, command Command, stdin string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, RequireProgram(t, command.Program), command.Args...)
	cmd.Dir, cmd.Env = command.Dir, append(os.Environ(), command.Env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	cmd.WaitDelay = WaitTimeout
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
}

// MustRunCommand runs a program until it exits and returns its standard output. A non-zero exit code fails the test.
func MustRunCommand(t T, command Command) string {
	t.Helper()
	result := RunCommand(t, command, "")
	if result.ExitCode != 0 {
		t.Fatalf("%s %q exited with %d:\n%s%s", command.Program, command.Args, result.ExitCode, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

func getSuffix(text string, n int) string { return text[max(0, len(text)-n):] }
