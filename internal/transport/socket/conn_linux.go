//go:build linux && (amd64 || arm64) && !portable

package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// netFD is a non-blocking socket. Its system calls never block, so they use RawSyscall and bypass the
// scheduler. It registers with the poller only when it first has to wait, and its deadlines fail only
// calls that would block.
type netFD struct {
	fd int
	// Every use of fd holds one of these mutexes. Close acquires all three.
	readMu, writeMu, controlMu sync.Mutex
	closed                     atomic.Bool
	pollDesc                   atomic.Pointer[pollDesc]

	readDeadline, writeDeadline atomic.Int64 // monoTime
	writeIdleTimeout            time.Duration
	writeObserver               WriteObserver

	// drained means that the last read emptied the socket, so the next read waits before its system call.
	drained       bool
	pollsWritable bool
	unsent        []byte // what a deferredWrite left unwritten
}

func (f *netFD) markDrained() { f.drained = true }

func (f *netFD) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	f.readMu.Lock()
	defer f.readMu.Unlock()
	// An EOF that arrived with the last bytes raises no further event, so do not wait for one.
	if desc := f.pollDesc.Load(); f.drained && (desc == nil || !desc.peerClosed.Load()) {
		_ = f.waitReadable() // an error recurs in the loop below
	}
	for !f.closed.Load() {
		n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(f.fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
		switch {
		case errno == unix.EAGAIN:
			if err := f.waitReadable(); err != nil {
				return 0, err
			}
		case errno != 0:
			return 0, os.NewSyscallError("read", errno)
		case n == 0:
			return 0, io.EOF
		default:
			f.drained = int(n) < len(p)
			return int(n), nil
		}
	}
	return 0, net.ErrClosed
}

func (f *netFD) Write(p []byte) (int, error) { return f.writeWithFlags(p, unix.MSG_NOSIGNAL) }

// WriteMore is Write with MSG_MORE: p shares a packet with the write or CloseWrite that must follow
// immediately.
func (f *netFD) WriteMore(p []byte) (int, error) {
	return f.writeWithFlags(p, unix.MSG_NOSIGNAL|unix.MSG_MORE)
}

func (f *netFD) writeWithFlags(p []byte, flags uintptr) (written int, err error) {
	f.writeMu.Lock()
	defer f.writeMu.Unlock()
	for idleDeadline := noDeadline; written < len(p) && err == nil; {
		if f.closed.Load() {
			return written, net.ErrClosed
		}
		switch n, errno := f.sendOnce(p[written:], flags); errno {
		case 0:
			written, idleDeadline = written+n, noDeadline
		case unix.EAGAIN:
			err = f.waitWritable(f.getWriteDeadline(&idleDeadline))
		default:
			err = os.NewSyscallError("write", errno)
		}
	}
	return written, err
}

// sendOnce makes one system call. The caller holds writeMu, and p is not empty.
func (f *netFD) sendOnce(p []byte, flags uintptr) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(f.fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags, 0, 0)
	return max(int(n), 0), errno
}

// SendFile writes length bytes of file from offset, without copying them through the process.
func (f *netFD) SendFile(file *os.File, offset, length int64) (sent int64, err error) {
	f.writeMu.Lock()
	defer f.writeMu.Unlock()
	for idleDeadline := noDeadline; sent < length && err == nil; {
		if f.closed.Load() {
			return sent, net.ErrClosed
		}
		switch n, sendErr := unix.Sendfile(f.fd, int(file.Fd()), &offset, int(min(length-sent, 1<<30))); {
		case errors.Is(sendErr, unix.EAGAIN):
			err = f.waitWritable(f.getWriteDeadline(&idleDeadline))
		case errors.Is(sendErr, unix.EINTR):
		case sendErr != nil:
			err = os.NewSyscallError("sendfile", sendErr)
		case n == 0:
			err = io.ErrUnexpectedEOF
		default:
			sent, idleDeadline = sent+int64(n), noDeadline
		}
	}
	return sent, err
}

// getWriteDeadline returns the deadline of a blocked write. With writeIdleTimeout it is *idleDeadline,
// which is initialized if unset.
func (f *netFD) getWriteDeadline(idleDeadline *monoTime) monoTime {
	if f.writeIdleTimeout == 0 {
		return monoTime(f.writeDeadline.Load())
	}
	if *idleDeadline == noDeadline {
		*idleDeadline = monoNow() + monoTime(f.writeIdleTimeout)
	}
	return *idleDeadline
}

func (f *netFD) waitReadable() error {
	desc := f.pollDesc.Load()
	if desc == nil {
		var err error
		if desc, err = f.registerWithPoller(false); err != nil {
			return err
		}
	}
	return f.waitForEvent(&desc.readWaiter, monoTime(f.readDeadline.Load()))
}

func (f *netFD) waitWritable(deadline monoTime) error {
	if f.writeObserver != nil {
		f.writeObserver.OnWriteBlocked()
	}
	desc, err := f.registerWithPoller(true)
	if err != nil {
		return err
	}
	return f.waitForEvent(&desc.writeWaiter, deadline)
}

func (f *netFD) waitForEvent(eventWaiter *waiter, deadline monoTime) error {
	if f.closed.Load() {
		return net.ErrClosed
	}
	if !eventWaiter.waitUntil(deadline) {
		return os.ErrDeadlineExceeded
	}
	return nil
}

// registerWithPoller subscribes to read events, and to write events only if forWrite is set, since a
// socket is nearly always writable.
func (f *netFD) registerWithPoller(forWrite bool) (*pollDesc, error) {
	p, err := getSharedPoller()
	if err != nil {
		return nil, err
	}
	f.controlMu.Lock()
	defer f.controlMu.Unlock()
	desc, operation, events := f.pollDesc.Load(), unix.EPOLL_CTL_MOD, uint32(readEvents)
	switch {
	case f.closed.Load():
		return nil, net.ErrClosed
	case desc == nil:
		desc, operation = p.acquirePollDesc(f.fd), unix.EPOLL_CTL_ADD
	case f.pollsWritable || !forWrite:
		return desc, nil
	}
	if forWrite {
		events |= writeEvents
	}
	if err := p.setEvents(operation, f.fd, events); err != nil {
		return nil, err
	}
	f.pollsWritable = forWrite
	f.pollDesc.Store(desc)
	return desc, nil
}

// IsDisconnected reports, without waiting, whether the peer has closed its side.
func (f *netFD) IsDisconnected() bool { return f.pollEvents(unix.POLLRDHUP) }

// IsReusable reports whether an idle connection is still open and has nothing to read.
func (f *netFD) IsReusable() bool { return !f.pollEvents(unix.POLLIN | unix.POLLRDHUP) }

// HasPeerReadAll reports whether the peer of a unix socket has read, or discarded by closing, all that was written.
func (f *netFD) HasPeerReadAll() bool {
	f.controlMu.Lock()
	defer f.controlMu.Unlock()
	if f.closed.Load() {
		return false
	}
	var unreadBytes int32
	_, _, errno := syscall.RawSyscall(unix.SYS_IOCTL, uintptr(f.fd), unix.SIOCOUTQ, uintptr(unsafe.Pointer(&unreadBytes)))
	return errno == 0 && unreadBytes == 0
}

func (f *netFD) pollEvents(events int16) bool {
	f.controlMu.Lock()
	defer f.controlMu.Unlock()
	request, zeroTimeout := unix.PollFd{Fd: int32(f.fd), Events: events}, unix.Timespec{}
	for !f.closed.Load() {
		n, _, errno := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&request)), 1, uintptr(unsafe.Pointer(&zeroTimeout)), 0, 0, 0)
		if errno != unix.EINTR {
			return errno == 0 && n > 0
		}
	}
	return true
}

// SendQuickAck sends a pending TCP ACK immediately. Under Nagle's algorithm a server holds back the
// rest of a response until the ACK, which the kernel delays by 40 ms.
func (c *Conn) SendQuickAck() {
	c.controlMu.Lock()
	defer c.controlMu.Unlock()
	if c.peer.IsValid() && !c.closed.Load() {
		c.enableTCPOption(unix.TCP_QUICKACK)
	}
}

// enableTCPOption sets option to 1. It ignores errors, because the options only affect performance.
func (f *netFD) enableTCPOption(option uintptr) {
	enabled := int32(1)
	_, _, _ = syscall.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(f.fd), unix.IPPROTO_TCP, option, uintptr(unsafe.Pointer(&enabled)), unsafe.Sizeof(enabled), 0)
}

// CloseWrite shuts down the sending side of the connection.
func (f *netFD) CloseWrite() error {
	f.controlMu.Lock()
	defer f.controlMu.Unlock()
	if f.closed.Load() {
		return net.ErrClosed
	}
	if _, _, errno := syscall.RawSyscall(unix.SYS_SHUTDOWN, uintptr(f.fd), unix.SHUT_WR, 0); errno != 0 {
		return os.NewSyscallError("shutdown", errno)
	}
	return nil
}

// Abort closes with a TCP reset, so that the peer cannot mistake a partial transfer for a complete
// one.
func (f *netFD) Abort() {
	f.controlMu.Lock()
	if !f.closed.Load() {
		_ = unix.SetsockoptLinger(f.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	}
	f.controlMu.Unlock()
	_ = f.Close()
}

// Close unblocks any reader and writer, and waits for them before it releases the descriptor for
// reuse.
func (f *netFD) Close() error {
	f.controlMu.Lock()
	wasClosed := f.closed.Swap(true)
	f.controlMu.Unlock()
	if wasClosed {
		return net.ErrClosed
	}
	if !f.readMu.TryLock() {
		f.wakeWaiters()
		f.readMu.Lock()
	}
	if !f.writeMu.TryLock() {
		f.wakeWaiters()
		f.writeMu.Lock()
	}
	_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(f.fd), 0, 0)
	f.writeMu.Unlock()
	f.readMu.Unlock()
	return nil
}

func (f *netFD) wakeWaiters() {
	if desc := f.pollDesc.Load(); desc != nil {
		desc.readWaiter.notifier.Notify()
		desc.writeWaiter.notifier.Notify()
	}
}

func (f *netFD) SetDeadline(t time.Time) error {
	deadline := toMonoTime(t)
	f.updateDeadline(&f.readDeadline, deadline)
	f.updateDeadline(&f.writeDeadline, deadline)
	return nil
}

func (f *netFD) SetReadDeadline(t time.Time) error {
	f.updateDeadline(&f.readDeadline, toMonoTime(t))
	return nil
}

func (f *netFD) SetWriteDeadline(t time.Time) error {
	f.updateDeadline(&f.writeDeadline, toMonoTime(t))
	return nil
}

// updateDeadline stores next in deadline, and wakes the waiters if it is earlier than the previous
// one.
func (f *netFD) updateDeadline(deadline *atomic.Int64, next monoTime) {
	if previous := monoTime(deadline.Swap(int64(next))); next != noDeadline && (previous == noDeadline || next < previous) {
		f.wakeWaiters()
	}
}
