//go:build !(linux && (amd64 || arm64)) || portable

package socket

// LimitUnsentBytes does nothing, because TCP_NOTSENT_LOWAT is not portable.
func (c *Conn) LimitUnsentBytes(int) {}
