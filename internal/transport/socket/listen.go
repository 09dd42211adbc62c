package socket

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Listen listens on host:port. An empty host means all IPv4 and IPv6 addresses.
func Listen(address string) (*Listener, error) { return listen(address, false) }

// ListenSharingPort is Listen for an address that overlaps with that of old, such as
// ":80" and "127.0.0.1:80". It sets SO_REUSEPORT on both, so old can stay open meanwhile.
func ListenSharingPort(address string, old *Listener) (*Listener, error) {
	if err := old.enableReusePort(); err != nil {
		return nil, err
	}
	return listen(address, true)
}

func setReusePort(fd int) error {
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1))
}

func setRawConnReusePort(raw syscall.RawConn) (err error) {
	controlErr := raw.Control(func(fd uintptr) { err = setReusePort(int(fd)) })
	return errors.Join(controlErr, err)
}

func listen(address string, reusePort bool) (*Listener, error) {
	var config net.ListenConfig
	if reusePort {
		config.Control = func(_, _ string, raw syscall.RawConn) error { return setRawConnReusePort(raw) }
	}
	config.SetMultipathTCP(false) // it adds cost to every connection
	listener, err := config.Listen(context.Background(), "tcp", address)
	if err != nil {
		return nil, err
	}
	return NewListener(listener.(*net.TCPListener))
}
