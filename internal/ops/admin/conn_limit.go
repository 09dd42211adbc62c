package admin

import (
	"net"
	"net/http"
	"sync"
	"time"

	"gateway/internal/transport/fairshare"
	"gateway/internal/transport/socket"
)

// maxConnections bounds the connections of the admin listener, and separately those of the control socket.
const maxConnections = 256

// limitedConn is a connection that counts towards maxConnections.
type limitedConn struct {
	conn  net.Conn
	claim fairshare.Claim
}

// Evict implements fairshare.Owner.
func (c *limitedConn) Evict() { _ = c.conn.Close() }

// IsExpendable implements fairshare.Owner.
func (c *limitedConn) IsExpendable(time.Time) bool { return false }

// newConnLimiter returns an http.Server.ConnState hook that charges each connection to its peer in pool.
func newConnLimiter(pool *fairshare.Pool) func(net.Conn, http.ConnState) {
	var conns sync.Map // net.Conn to *limitedConn
	return func(conn net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			c := &limitedConn{conn: conn}
			conns.Store(conn, c)
			c.claim.Open(pool, fairshare.NewClient(socket.AddrPort(conn.RemoteAddr()).Addr().As16()), c, 1)
		case http.StateClosed, http.StateHijacked:
			c, _ := conns.LoadAndDelete(conn)
			c.(*limitedConn).claim.Close()
		}
	}
}
