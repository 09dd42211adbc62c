// Package botverify recognizes crawlers by their user agents, and verifies
// search crawlers by forward-confirmed reverse DNS, off the request path.
package botverify

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	lookupTimeout = 5 * time.Second
	// maxLookups bounds the lookups in flight, and maxNetworkLookups those for one /16 or IPv6 /32.
	maxLookups, maxNetworkLookups = 64, 4
	// maxHostNames bounds the PTR records of one address that are followed.
	maxHostNames = 3
	// maxResults bounds the verified results, and separately the others, so false claims cannot evict a real crawler.
	maxResults = 16384

	verifiedTTL, falseClaimTTL = 24 * time.Hour, time.Hour
	// retryInterval follows a DNS failure, during which the previous result stays in use.
	retryInterval = 30 * time.Second
)

// Status is what is known about a client's claim to be a search crawler.
type Status uint8

// The statuses.
const (
	NotClaimed Status = iota
	Pending           // not looked up yet, or DNS is failing
	Verified
	FalseClaim
)

type claim struct {
	address netip.Addr
	engine  *searchEngine
}

type result struct {
	status    Status
	expiresAt time.Time
}

// Verifier caches the results of lookups. It is safe for concurrent use, and must be closed.
type Verifier struct {
	resolver atomic.Pointer[net.Resolver]
	ctx      context.Context
	cancel   context.CancelFunc
	lookups  sync.WaitGroup

	mu                   sync.Mutex
	verified, unverified map[claim]result
	inFlight             []claim
}

// NewVerifier returns a Verifier that uses the system's resolver.
func NewVerifier() *Verifier {
	v := &Verifier{verified: map[claim]result{}, unverified: map[claim]result{}}
	v.ctx, v.cancel = context.WithCancel(context.Background())
	v.SetResolver("")
	return v
}

// SetResolver selects the DNS server at host:port, or the system's resolver if address is empty.
func (v *Verifier) SetResolver(address string) {
	resolver := net.DefaultResolver
	if address != "" {
		resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		}}
	}
	v.resolver.Store(resolver)
}

// Close cancels the lookups in flight and waits for them.
func (v *Verifier) Close() {
	v.mu.Lock()
	v.cancel()
	v.mu.Unlock()
	v.lookups.Wait()
}

// CheckClient returns the cached status without blocking. If that is missing or expired, it starts a lookup.
func (v *Verifier) CheckClient(address netip.Addr, userAgent []byte, now time.Time) Status {
	c := claim{address, findClaimedEngine(userAgent)}
	if c.engine == nil {
		return NotClaimed
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	cached := v.findResult(c)
	if !now.Before(cached.expiresAt) && v.canStartLookup(c) {
		v.inFlight = append(v.inFlight, c)
		v.lookups.Go(func() { v.storeResult(c, v.lookUpClaim(c), now) })
	}
	return cached.status
}

func (v *Verifier) findResult(c claim) result {
	if cached, ok := v.verified[c]; ok {
		return cached
	}
	if cached, ok := v.unverified[c]; ok {
		return cached
	}
	return result{status: Pending}
}

func (v *Verifier) canStartLookup(c claim) bool {
	network, _ := c.address.Prefix(min(c.address.BitLen()/2, 32))
	networkCount := 0
	for _, other := range v.inFlight {
		if network.Contains(other.address) {
			networkCount++
		}
	}
	return v.ctx.Err() == nil && len(v.inFlight) < maxLookups && networkCount < maxNetworkLookups && !slices.Contains(v.inFlight, c)
}

// lookUpClaim returns Pending if DNS gave no definite answer.
func (v *Verifier) lookUpClaim(c claim) Status {
	ctx, cancel := context.WithTimeout(v.ctx, lookupTimeout)
	defer cancel()
	resolver := v.resolver.Load()
	hosts, err := resolver.LookupAddr(ctx, c.address.String())
	hasFailed := isTemporaryFailure(err)
	for _, host := range hosts[:min(len(hosts), maxHostNames)] {
		host = strings.ToLower(host)
		if !slices.ContainsFunc(c.engine.hostSuffixes, func(suffix string) bool { return strings.HasSuffix(host, suffix) }) {
			continue
		}
		addresses, err := resolver.LookupNetIP(ctx, "ip", host)
		if slices.ContainsFunc(addresses, func(address netip.Addr) bool { return address.Unmap() == c.address }) {
			return Verified
		}
		hasFailed = hasFailed || isTemporaryFailure(err)
	}
	if hasFailed {
		return Pending
	}
	return FalseClaim
}

func isTemporaryFailure(err error) bool {
	dnsErr, ok := errors.AsType[*net.DNSError](err)
	return err != nil && (!ok || !dnsErr.IsNotFound)
}

func (v *Verifier) storeResult(c claim, status Status, now time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.inFlight = slices.DeleteFunc(v.inFlight, func(other claim) bool { return other == c })
	ttl := falseClaimTTL
	switch status {
	case Pending:
		status, ttl = v.findResult(c).status, retryInterval
	case Verified:
		ttl = verifiedTTL
	case NotClaimed, FalseClaim:
	}
	delete(v.verified, c)
	delete(v.unverified, c)
	results := v.unverified
	if status == Verified {
		results = v.verified
	}
	if len(results) >= maxResults {
		for evicted := range results { // map order is random
			delete(results, evicted)
			break
		}
	}
	results[c] = result{status, now.Add(ttl)}
}
