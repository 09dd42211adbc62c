//go:build linux && (amd64 || arm64) && !portable

package socket

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func dialUnix(path string) (*Conn, error) {
	var sockaddr [unix.SizeofSockaddrUnix]byte
	if copy(sockaddr[2:len(sockaddr)-1], path) < len(path) {
		return nil, unix.ENAMETOOLONG
	}
	conn, err := connectSocket(unix.AF_UNIX, sockaddr[:], noDeadline)
	if errors.Is(err, unix.EAGAIN) {
		return nil, ErrBacklogFull
	}
	return conn, err
}

func dialTCP(address netip.AddrPort, timeout time.Duration) (*Conn, error) {
	var sockaddr [unix.SizeofSockaddrInet6]byte
	binary.BigEndian.PutUint16(sockaddr[2:], address.Port())
	family, ip := unix.AF_INET6, address.Addr().As16()
	if address.Addr().Is4() {
		family = unix.AF_INET
		copy(sockaddr[4:], ip[12:])
	} else {
		copy(sockaddr[8:], ip[:])
	}
	conn, err := connectSocket(family, sockaddr[:], monoNow()+monoTime(timeout))
	if err == nil {
		conn.peer = address
		conn.enableTCPOption(unix.TCP_NODELAY)
	}
	return conn, err
}

// connectSocket writes family into sockaddr, and connects a new socket to it.
func connectSocket(family int, sockaddr []byte, deadline monoTime) (*Conn, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|socketFlags, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	conn := &Conn{netFD: netFD{fd: fd}}
	binary.NativeEndian.PutUint16(sockaddr, uint16(family))
	for err == nil {
		switch _, _, errno := syscall.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&sockaddr[0])), uintptr(len(sockaddr))); errno {
		case 0:
			return conn, nil
		case unix.EINPROGRESS: // retry before waiting: a loopback connection is already established
		case unix.EALREADY:
			err = conn.waitWritable(deadline)
		default:
			err = errno
		}
	}
	_ = conn.Close()
	return nil, err
}
