package socket

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"
)

// ErrBacklogFull means that a unix socket's server is running, but its listen backlog is full. A later
// Dial may succeed.
var ErrBacklogFull = errors.New("the server's listen backlog is full")

// dnsCacheTTL is how long resolved addresses are reused. FastCGI dials for every request, which must
// not cause a DNS query each time.
const dnsCacheTTL = 5 * time.Second

// Dialer connects to one server. It is safe for concurrent use.
type Dialer struct {
	network, address string
	cachedResult     atomic.Pointer[dnsResult]
}

type dnsResult struct {
	addresses  []netip.AddrPort
	resolvedAt time.Time
}

// NewDialer returns a dialer for "unix" and a path, or "tcp" and host:port.
func NewDialer(network, address string) *Dialer {
	return &Dialer{network: network, address: address}
}

// Dial opens a connection with no deadline set.
func (d *Dialer) Dial(timeout time.Duration) (*Conn, error) {
	conn, err := d.dialAnyAddress(timeout)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", d.address, err)
	}
	return conn, nil
}

func (d *Dialer) dialAnyAddress(timeout time.Duration) (*Conn, error) {
	if d.network == "unix" {
		return dialUnix(d.address)
	}
	addresses, err := d.resolveAddresses(timeout)
	for _, address := range addresses {
		var conn *Conn
		if conn, err = dialTCP(address, timeout/time.Duration(len(addresses))); err == nil {
			return conn, nil
		}
	}
	d.cachedResult.Store(nil) // the DNS records may have changed
	return nil, err
}

func (d *Dialer) resolveAddresses(timeout time.Duration) ([]netip.AddrPort, error) {
	if cached := d.cachedResult.Load(); cached != nil && time.Since(cached.resolvedAt) < dnsCacheTTL {
		return cached.addresses, nil
	}
	host, service, err := net.SplitHostPort(d.address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, err
	}
	if host == "" {
		host = "localhost"
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	result := &dnsResult{resolvedAt: time.Now()}
	for _, ip := range ips {
		result.addresses = append(result.addresses, netip.AddrPortFrom(ip.Unmap(), uint16(port)))
	}
	d.cachedResult.Store(result)
	return result.addresses, nil
}
