package httpserver

import (
	"log/slog"
	"math"
	"net"
	"net/netip"
	"time"

	"gateway/internal/transport/fairshare"
	"gateway/internal/transport/socket"
)

// Usage is an amount of the resources that all connections share. It is added to a
// fairshare.Claim, and is unrelated to the usage of rate limits.
type Usage struct {
	MemoryBytes int64
	Descriptors int64
}

// The memory that each state adds to a connection, in bytes. A keep-alive request with a
// small header, whose response is written without blocking, changes no claim.
const (
	idleConnMemory = 4 << 10
	// activeHTTP1Memory is a read buffer, a goroutine stack and baseHeaderMemory.
	activeHTTP1Memory = 20 << 10
	// baseHeaderMemory is the result of estimateHeaderMemory that needs no claim of its own.
	baseHeaderMemory = 8 << 10
	// tlsMemory is the session and one record. Each received handshake byte adds handshakeMemoryFactor.
	tlsMemory             = 24 << 10
	handshakeMemoryFactor = 3
	http2ConnMemory       = 96 << 10
	http2StreamMemory     = 32 << 10
)

// A response that waits for its client keeps its buffers, and may keep a file open.
var (
	blockedHTTP1Usage = Usage{MemoryBytes: 192 << 10, Descriptors: 1}
	blockedHTTP2Usage = Usage{MemoryBytes: 96 << 10, Descriptors: 1}
)

// estimateHeaderMemory returns the memory for the parsed and the forwarded copies of a header section.
func estimateHeaderMemory(size, fieldCount int) int64 { return int64(3*size + 160*fieldCount) }

const (
	// minExpendableAge is how long a connection must be without a request to be evicted first.
	// It protects a new connection whose first request is still in transit.
	minExpendableAge = time.Second
	// evictionTimeout is how long the use of a new descriptor waits for evicted connections to close.
	evictionTimeout = 100 * time.Millisecond
	// minShedTarget is the claimed memory that ShedMemory leaves.
	minShedTarget = 4 << 20
)

// resourcePools bounds the Usage of all connections.
type resourcePools struct {
	memory, descriptors *fairshare.Pool
	// maxUnclaimedCount is the number of connections up to which their upstream descriptors are not claimed.
	maxUnclaimedCount int64
}

func newResourcePools(log *slog.Logger) resourcePools {
	fileLimit := socket.GetFileLimit()
	return resourcePools{
		memory:      fairshare.NewPool("memory", math.MaxInt64, log),
		descriptors: fairshare.NewPool("descriptors", fileLimit*7/8, log), // the rest is for upstreams, stores and files

		maxUnclaimedCount: fileLimit / 32,
	}
}

// waitForDescriptors keeps a burst from opening descriptors faster than evicted connections close theirs.
func (p resourcePools) waitForDescriptors(usage Usage) {
	if usage.Descriptors > 0 {
		p.descriptors.WaitForCapacity(evictionTimeout)
	}
}

// SetMaxMemory bounds the memory that connections claim. There is no bound by default.
func (s *Server) SetMaxMemory(maxBytes int64) { s.pools.memory.SetCapacity(maxBytes) }

// ShedMemory evicts a quarter of the claimed memory. It is for a process that nears its memory
// limit although the claims are within their bound, since net/http's own buffers are only estimated.
func (s *Server) ShedMemory() {
	s.pools.memory.Reclaim(max(s.pools.memory.GetStats().Used*3/4, minShedTarget))
}

// GetResourceStats returns the usage and the evictions of descriptors and of memory.
func (s *Server) GetResourceStats() []fairshare.Stats {
	return []fairshare.Stats{s.pools.descriptors.GetStats(), s.pools.memory.GetStats()}
}

// resourceClaims is the Usage of one connection, or of one HTTP/2 stream from a trusted proxy.
type resourceClaims struct{ memory, descriptors fairshare.Claim }

func (c *resourceClaims) open(pools resourcePools, client fairshare.Client, owner fairshare.Owner, usage Usage) {
	c.descriptors.Open(pools.descriptors, client, owner, usage.Descriptors)
	c.memory.Open(pools.memory, client, owner, usage.MemoryBytes)
}

func (c *resourceClaims) setClient(client fairshare.Client) {
	c.memory.SetClient(client)
	c.descriptors.SetClient(client)
}

func (c *resourceClaims) addUsage(delta Usage) {
	if delta.MemoryBytes != 0 {
		c.memory.Add(delta.MemoryBytes)
	}
	if delta.Descriptors != 0 {
		c.descriptors.Add(delta.Descriptors)
	}
}

func (c *resourceClaims) close() {
	c.memory.Close()
	c.descriptors.Close()
}

// requestUsage is what one request has added to its resourceClaims.
type requestUsage struct {
	usage              Usage
	includesWriteUsage bool
}

func (r *requestUsage) addUsage(claims *resourceClaims, delta Usage) {
	r.usage = Usage{r.usage.MemoryBytes + delta.MemoryBytes, r.usage.Descriptors + delta.Descriptors}
	claims.addUsage(delta)
}

func (r *requestUsage) releaseUsage(claims *resourceClaims) {
	claims.addUsage(Usage{-r.usage.MemoryBytes, -r.usage.Descriptors})
	*r = requestUsage{}
}

// identifyPeer returns the client that connections from address are attributed to.
func (s *Settings) identifyPeer(address netip.Addr) fairshare.Client {
	client := fairshare.NewClient(address.As16())
	client.IsProxy = s.IsTrustedProxy != nil && s.IsTrustedProxy(address)
	return client
}

// markWaiting records that the connection has no complete request, unless that is already recorded.
func (c *connection) markWaiting() { c.waitingSince.CompareAndSwap(0, time.Now().UnixNano()) }

func (c *connection) markServing() {
	if c.waitingSince.Load() != 0 { // a load is cheaper than a store
		c.waitingSince.Store(0)
	}
}

// IsExpendable implements fairshare.Owner.
func (c *connection) IsExpendable(now time.Time) bool {
	since := c.waitingSince.Load()
	return since != 0 && now.Sub(time.Unix(0, since)) >= minExpendableAge
}

// Evict implements fairshare.Owner.
func (c *connection) Evict() {
	if c.isEvicted.Swap(true) {
		return // by the other pool
	}
	go func() { // closing waits for a blocked write, whose goroutine may be the caller
		if c.waitingSince.Load() == 0 {
			c.socket.Abort()
		} else {
			_ = c.socket.Close()
		}
		c.claims.descriptors.Add(-1) // the request releases any others when it ends
	}()
}

// handshakeMeter claims memory for the input of a TLS handshake, which crypto/tls buffers.
type handshakeMeter struct {
	net.Conn
	memory *fairshare.Claim // nil after the handshake
}

func (m *handshakeMeter) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p)
	if m.memory != nil {
		m.memory.Add(int64(n) * handshakeMemoryFactor)
	}
	return n, err
}
