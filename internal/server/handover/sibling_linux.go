package handover

import "syscall"

// newSiblingAttributes gives the new process this one's parent, systemd or the supervisor, which must see it exit.
func newSiblingAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Cloneflags: syscall.CLONE_PARENT}
}
