package http1client

import (
	"slices"
	"sync"
	"time"

	"gateway/internal/transport/socket"
)

// maxIdleConns bounds the connections kept to one server. They are attributed to no
// client, so they must fit in the eighth of the file limit that clients cannot use.
var maxIdleConns = int(min(1024, socket.GetFileLimit()/16))

const maxIdleTime = 30 * time.Second

// idlePool is a stack of idle connections. The newest is reused first, so that excess ones expire.
type idlePool struct {
	mu       sync.Mutex
	conns    []*conn
	isClosed bool
}

// popNewest returns nil if the pool is empty.
func (p *idlePool) popNewest() (c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.conns) - 1; last >= 0 {
		c, p.conns[last], p.conns = p.conns[last], nil, p.conns[:last]
	}
	return c
}

// pushConn closes c if the pool is full or closed.
func (p *idlePool) pushConn(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isClosed || len(p.conns) >= maxIdleConns {
		c.socket.Abort()
		return
	}
	p.conns = append(p.conns, c)
}

func (p *idlePool) closeStaleConns(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = slices.DeleteFunc(p.conns, func(c *conn) bool {
		isStale := p.isClosed || now.Sub(c.idleSince) > maxIdleTime || !c.socket.Raw.IsReusable()
		if isStale {
			c.socket.Abort()
		}
		return isStale
	})
}

func (p *idlePool) close() {
	p.mu.Lock()
	p.isClosed = true
	p.mu.Unlock()
	p.closeStaleConns(time.Time{})
}
