package traffic

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// poll waits to the microsecond, and keeps Go's own poller from waking for the same sockets.
// A signal ends the wait early, and the caller polls again.
func poll(sockets []unix.PollFd, wait time.Duration) {
	timeout := unix.NsecToTimespec(wait.Nanoseconds())
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(unsafe.SliceData(sockets))), uintptr(len(sockets)), uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
}
