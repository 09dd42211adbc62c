//go:build linux && (amd64 || arm64) && !portable

package socket

import (
	"net"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const socketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

// Listener accepts TCP connections, for one goroutine at a time.
type Listener struct {
	netFD   netFD
	address netip.AddrPort
}

// NewListener takes ownership of tcpListener.
func NewListener(tcpListener *net.TCPListener) (*Listener, error) {
	defer tcpListener.Close()
	if _, err := getSharedPoller(); err != nil { // create it before descriptors can run out
		return nil, err
	}
	fd, err := duplicateDescriptor(tcpListener)
	if err != nil {
		return nil, err
	}
	l := &Listener{netFD: netFD{fd: fd}, address: AddrPort(tcpListener.Addr())}
	// Accepted sockets inherit TCP_NODELAY. TCP_DEFER_ACCEPT keeps a connection in the kernel, for up to a
	// second, until it has data to read.
	l.netFD.enableTCPOption(unix.TCP_NODELAY)
	l.netFD.enableTCPOption(unix.TCP_DEFER_ACCEPT)
	return l, nil
}

func (l *Listener) enableReusePort() error {
	l.netFD.controlMu.Lock()
	defer l.netFD.controlMu.Unlock()
	if l.netFD.closed.Load() {
		return net.ErrClosed
	}
	return setReusePort(l.netFD.fd)
}

// Addr returns the address listened on.
func (l *Listener) Addr() netip.AddrPort { return l.address }

// Close stops listening, and makes Accept return net.ErrClosed.
func (l *Listener) Close() error {
	l.netFD.controlMu.Lock()
	if p, err := getSharedPoller(); err == nil && !l.netFD.closed.Load() {
		// Closing leaves the socket in the epoll set while another process has it open.
		_ = p.setEvents(unix.EPOLL_CTL_DEL, l.netFD.fd, 0)
	}
	l.netFD.controlMu.Unlock()
	return l.netFD.Close()
}

// DuplicateFile returns a descriptor of the socket, for another process. It must not be concurrent with Close.
func (l *Listener) DuplicateFile() (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(l.netFD.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	return os.NewFile(uintptr(fd), "listener"), nil
}

// Accept waits for the next connection.
func (l *Listener) Accept() (*Conn, error) {
	l.netFD.readMu.Lock()
	defer l.netFD.readMu.Unlock()
	for !l.netFD.closed.Load() {
		// Polling first is cheaper: accept allocates a socket even when the backlog is empty.
		if !l.netFD.pollEvents(unix.POLLIN) {
			if err := l.netFD.waitReadable(); err != nil {
				return nil, err
			}
			continue
		}
		switch fd, peer, errno := syscallWithAddress(unix.SYS_ACCEPT4, uintptr(l.netFD.fd), socketFlags); errno {
		case 0:
			conn := &Conn{netFD: netFD{fd: int(fd)}, peer: peer, local: l.address}
			if l.address.Addr().IsUnspecified() {
				_, conn.local, _ = syscallWithAddress(unix.SYS_GETSOCKNAME, fd, 0)
			}
			return conn, nil
		case unix.EAGAIN:
		default:
			return nil, os.NewSyscallError("accept", errno)
		}
	}
	return nil, net.ErrClosed
}

// syscallWithAddress makes a system call that returns an IPv4 or IPv6 address.
func syscallWithAddress(trap, fd, flags uintptr) (uintptr, netip.AddrPort, syscall.Errno) {
	var raw [unix.SizeofSockaddrInet6]byte
	size := uint32(len(raw))
	result, _, errno := syscall.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)), flags, 0, 0)
	ip := netip.AddrFrom4([4]byte(raw[4:8]))
	if size == unix.SizeofSockaddrInet6 {
		ip = netip.AddrFrom16([16]byte(raw[8:24])).Unmap()
	}
	return result, netip.AddrPortFrom(ip, uint16(raw[2])<<8|uint16(raw[3])), errno
}
