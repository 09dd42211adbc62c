//go:build !linux

package traffic

import (
	"time"

	"golang.org/x/sys/unix"
)

func poll(sockets []unix.PollFd, wait time.Duration) {
	_, _ = unix.Poll(sockets, int(wait.Milliseconds()))
}
