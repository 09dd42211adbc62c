//go:build !(linux && (amd64 || arm64)) || portable

package socket

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// netFD wraps a connection from package net.
type netFD struct {
	stream
	writeIdleTimeout time.Duration
	writeObserver    WriteObserver
}

type stream interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

// bytesPerWriteDeadline is how much must be written within each writeIdleTimeout.
const bytesPerWriteDeadline = 32 << 10

func (f *netFD) Write(p []byte) (written int, err error) {
	if f.writeObserver != nil {
		f.writeObserver.OnWriteBlocked() // package net does not report whether a write waits
	}
	if f.writeIdleTimeout == 0 {
		return f.stream.Write(p)
	}
	for written < len(p) && err == nil {
		var n int
		_ = f.SetWriteDeadline(time.Now().Add(f.writeIdleTimeout))
		n, err = f.stream.Write(p[written:min(written+bytesPerWriteDeadline, len(p))])
		written += n
	}
	return written, err
}

// WriteMore is Write, because MSG_MORE is specific to Linux.
func (f *netFD) WriteMore(p []byte) (int, error) { return f.Write(p) }

// WriteBeforeRead is Write, and releases buffer. Only the optimized implementation batches writes.
func (f *netFD) WriteBeforeRead(p []byte, buffer Buffer) error {
	defer releaseBuffer(buffer)
	_, err := f.Write(p)
	return err
}

func (f *netFD) markDrained() {}

// SendQuickAck does nothing, because TCP_QUICKACK is specific to Linux.
func (c *Conn) SendQuickAck() {}

// SendFile writes length bytes of file from offset.
func (c *Conn) SendFile(file *os.File, offset, length int64) (int64, error) {
	sent, err := io.CopyN(c, io.NewSectionReader(file, offset, length), length)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return sent, err
}

// IsDisconnected reports, without waiting, whether the peer has closed its side.
func (f *netFD) IsDisconnected() bool {
	n, err := f.peekByte()
	return n <= 0 && !errors.Is(err, syscall.EAGAIN)
}

// IsReusable reports whether an idle connection is still open and has nothing to read.
func (f *netFD) IsReusable() bool {
	_, err := f.peekByte()
	return errors.Is(err, syscall.EAGAIN)
}

// HasPeerReadAll returns false, because SIOCOUTQ is specific to Linux.
func (f *netFD) HasPeerReadAll() bool { return false }

func (f *netFD) peekByte() (n int, err error) {
	raw, err := f.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) { n, _, err = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK) })
	return n, errors.Join(controlErr, err)
}

// Abort closes with a TCP reset, so that the peer cannot mistake a partial transfer for a complete
// one.
func (f *netFD) Abort() {
	if tcp, ok := f.stream.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = f.Close()
}

// Listener accepts TCP connections.
type Listener struct{ tcpListener *net.TCPListener }

// NewListener takes ownership of tcpListener.
func NewListener(tcpListener *net.TCPListener) (*Listener, error) { return &Listener{tcpListener}, nil }

// DuplicateFile returns a descriptor of the socket, for another process.
func (l *Listener) DuplicateFile() (*os.File, error) {
	return DuplicateFile(l.tcpListener)
}

func (l *Listener) enableReusePort() error {
	raw, err := l.tcpListener.SyscallConn()
	if err != nil {
		return err
	}
	return setRawConnReusePort(raw)
}

// Addr returns the address listened on.
func (l *Listener) Addr() netip.AddrPort { return AddrPort(l.tcpListener.Addr()) }

// Close stops listening, and makes Accept return net.ErrClosed.
func (l *Listener) Close() error { return l.tcpListener.Close() }

// Accept waits for the next connection.
func (l *Listener) Accept() (*Conn, error) { return wrapConn(l.tcpListener.Accept()) }

func dialUnix(path string) (*Conn, error) {
	conn, err := net.Dial("unix", path)
	if errors.Is(err, syscall.EAGAIN) {
		return nil, ErrBacklogFull
	}
	return wrapConn(conn, err)
}

func dialTCP(address netip.AddrPort, timeout time.Duration) (*Conn, error) {
	return wrapConn(net.DialTimeout("tcp", address.String(), timeout))
}

func wrapConn(conn net.Conn, err error) (*Conn, error) {
	if err != nil {
		return nil, err
	}
	return &Conn{netFD: netFD{stream: conn.(stream)}, peer: AddrPort(conn.RemoteAddr()), local: AddrPort(conn.LocalAddr())}, nil
}
