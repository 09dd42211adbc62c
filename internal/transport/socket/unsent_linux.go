//go:build linux && (amd64 || arm64) && !portable

package socket

import "golang.org/x/sys/unix"

// LimitUnsentBytes makes writes block while the kernel holds maxBytes that it has not sent yet,
// where it would otherwise buffer megabytes. Call it before the connection is shared.
func (c *Conn) LimitUnsentBytes(maxBytes int) {
	_ = unix.SetsockoptInt(c.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxBytes) // it fails only on a unix socket
}
