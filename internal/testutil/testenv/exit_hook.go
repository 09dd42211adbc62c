package testenv

import (
	"io"
	"os/exec"
	"syscall"
)

// exitHook runs a command when this process exits for any reason; a panic, a timeout and Ctrl-C all skip a test's
// cleanups. It is a shell that waits for EOF on a pipe that only this process holds open.
type exitHook struct {
	shell *exec.Cmd
	pipe  io.Closer
}

func startExitHook(command ...string) (*exitHook, error) {
	shell := exec.Command("sh", append([]string{"-c", `read -r _; "$@"`, "exit-hook"}, command...)...)
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // A separate process group does not receive Ctrl-C.
	pipe, err := shell.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &exitHook{shell: shell, pipe: pipe}, shell.Start()
}

// cancel stops the hook without running its command.
func (h *exitHook) cancel() {
	_ = h.shell.Process.Kill()
	_ = h.shell.Wait()
	h.pipe.Close()
}
