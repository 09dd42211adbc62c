package socket

import "syscall"

// GetFileLimit returns RLIMIT_NOFILE, capped at 2^20.
func GetFileLimit() int64 {
	rlimit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &rlimit) // the common default applies if it fails
	return int64(min(rlimit.Cur, 1<<20))
}
