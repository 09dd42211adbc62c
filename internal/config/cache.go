package config

import (
	"net/netip"
	"time"
)

// Cache configures the response cache that all routes share.
type Cache struct {
	Size      int64          // bytes of memory
	MaxObject int64          // bytes of the largest body that is stored
	PurgeFrom []netip.Prefix // clients that may send PURGE and BAN; empty means none

	// These extend the built-in lists. A name that ends in "*" is a prefix.
	IgnoreCookies, IgnoreParams, AllowHeaders []string
}

// RouteCache says how the responses of a route are cached. The zero value disables caching.
type RouteCache struct {
	Enabled bool
	// TTL is the freshness lifetime of a response that states none. Zero leaves such a response uncached.
	TTL time.Duration
	// Stale is how long an expired response may be served during a refresh, a failure or an overload.
	Stale                time.Duration
	IgnoreMustRevalidate bool
}
