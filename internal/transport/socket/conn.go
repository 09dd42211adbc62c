// Package socket provides connections that make as few system calls as nginx does. The *_linux.go
// files hold the optimized implementation, and portable.go an equivalent one on package net.
package socket

import (
	"net"
	"net/netip"
	"time"
)

// Conn is a TCP or unix connection, and a net.Conn.
type Conn struct {
	netFD
	peer, local netip.AddrPort
}

// SetWriteIdleTimeout makes a write fail after timeout without progress. It replaces the write
// deadline. Call it before the first write.
func (c *Conn) SetWriteIdleTimeout(timeout time.Duration) { c.writeIdleTimeout = timeout }

// WriteObserver is called by the writing goroutine before a write waits for the peer.
type WriteObserver interface{ OnWriteBlocked() }

// Buffer is pooled memory.
type Buffer interface{ Release() }

func releaseBuffer(buffer Buffer) {
	if buffer != nil {
		buffer.Release()
	}
}

// SetWriteObserver sets or, with nil, removes the observer. No write may be in progress.
func (c *Conn) SetWriteObserver(observer WriteObserver) { c.writeObserver = observer }

// InterruptRead makes blocking reads fail with a timeout, until the read deadline is set again.
func (c *Conn) InterruptRead() { _ = c.SetReadDeadline(time.Unix(1, 0)) }

// AddrPorts returns the addresses of an accepted connection.
func (c *Conn) AddrPorts() (peer, local netip.AddrPort) { return c.peer, c.local }

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.peer) }

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.local) }

// WriteThenRead writes all of request, then reads the start of the response. It skips the read that
// would return EAGAIN.
func (c *Conn) WriteThenRead(request, response []byte) (int, error) {
	c.markDrained()
	if err := c.WriteBeforeRead(request, nil); err != nil {
		return 0, err
	}
	return c.Read(response)
}

// AddrPort returns the IP address and port in addr, never IPv4-mapped, or zero if it has none.
func AddrPort(addr net.Addr) netip.AddrPort {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return unmapAddrPort(tcp.AddrPort())
	}
	return netip.AddrPort{}
}

func unmapAddrPort(address netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(address.Addr().Unmap().WithZone(""), address.Port())
}
