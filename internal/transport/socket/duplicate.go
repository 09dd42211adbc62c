package socket

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func duplicateDescriptor(source syscall.Conn) (duplicate int, err error) {
	raw, err := source.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) { duplicate, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return duplicate, errors.Join(controlErr, err)
}

// DuplicateFile duplicates source's descriptor. A listener's File method does not fit: passing
// its result to a child process sets blocking mode, which all copies of the descriptor share.
func DuplicateFile(source syscall.Conn) (*os.File, error) {
	fd, err := duplicateDescriptor(source)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "duplicate"), nil
}
