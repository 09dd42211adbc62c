package config

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"gateway/internal/config/yamldecode"
)

const (
	defaultCacheSize      = 256 << 20
	defaultCacheMaxObject = 2 << 20
	defaultCacheStale     = time.Hour
	minCacheSize          = 1 << 20
)

// UsesCache reports whether any route enables the response cache.
func (c *Config) UsesCache() bool {
	return slices.ContainsFunc(c.Routes, func(r *Route) bool { return r.Cache != nil && r.Cache.Enabled })
}

var (
	cacheNameType = yamldecode.NewTextType(newRegexpParser(`[^\s*;,=&]+\*?`,
		"is not a name or a prefix; write it like consent or consent_*, and several as a list"))
	cacheHeaderType = yamldecode.NewTextType(func(text string) (string, error) {
		_, err := parseHeaderName(strings.TrimSuffix(text, "*"))
		return text, err
	})
)

// newCacheDecoder returns the decoder of the top-level cache, which is easily mistaken for a route's.
func (l *loader) newCacheDecoder(c *Cache) yamldecode.Decoder {
	decoder := l.declareCache(c).NewDecoder()
	return yamldecode.Decoder{BuildSchema: decoder.BuildSchema, Decode: func(v yamldecode.Value) {
		if v.IsMapping() {
			decoder.Decode(v)
		} else {
			v.ReportError("takes settings such as size here; cache: true or a duration belongs in a route")
		}
	}}
}

func (l *loader) declareCache(c *Cache) yamldecode.Mapping {
	return yamldecode.Mapping{Finish: c.finishDecoding, Fields: yamldecode.Fields{
		"size": sizeType.Into(&c.Size).
			Describe("Memory for cached responses."),
		"max_object": sizeType.Into(&c.MaxObject).
			Describe("Size of the largest response body that is stored."),
		"purge_from": l.newRangesDecoder(&c.PurgeFrom).
			Describe("IP ranges that may send PURGE and BAN requests."),
		"ignore_cookies": cacheNameType.IntoList(&c.IgnoreCookies).
			Describe("Further cookies that do not change a page. A final * matches a prefix."),
		"ignore_params": cacheNameType.IntoList(&c.IgnoreParams).
			Describe("Further query parameters that do not change a page. A final * matches a prefix."),
		"allow_headers": cacheHeaderType.IntoList(&c.AllowHeaders).
			Describe("Further request headers that do not make a request bypass the cache. A final * matches a prefix."),
	}}
}

func (c *Cache) finishDecoding(s yamldecode.Section) {
	switch {
	case !s.IsValid("size", "max_object"):
	case c.Size < minCacheSize:
		s.Locate("size").ReportError("is below the minimum of 1MB; write it like 256MB")
	case s.Has("max_object") && c.MaxObject > c.Size/2:
		s.Locate("max_object").ReportError("is more than half of size; lower it, or raise size")
	}
	c.MaxObject = min(c.MaxObject, c.Size/2)
	if slices.ContainsFunc(c.PurgeFrom, func(p netip.Prefix) bool { return p.Bits() == 0 }) {
		s.Locate("purge_from").ReportWarning("lets every client empty the cache; list only the application's servers")
	}
}

// newRouteCacheDecoder returns the decoder of a route's cache: a boolean, a duration or a mapping.
func newRouteCacheDecoder(target **RouteCache) yamldecode.Decoder {
	longForm := yamldecode.NewStructType(declareRouteCache).Into(target)
	shortForm := yamldecode.NewScalarType(parseRouteCache, func() yamldecode.Schema {
		return yamldecode.Schema{AnyOf: []yamldecode.Schema{boolType.BuildSchema(), durationType.BuildSchema()}}
	}).IntoPointer(target)
	return yamldecode.Decoder{
		Decode: func(v yamldecode.Value) {
			if v.IsMapping() {
				longForm.Decode(v)
			} else {
				shortForm.Decode(v)
			}
		},
		BuildSchema: func() yamldecode.Schema {
			return yamldecode.Schema{AnyOf: []yamldecode.Schema{longForm.BuildSchema(), shortForm.BuildSchema()}}
		},
	}
}

func parseRouteCache(text string) (RouteCache, error) {
	if isEnabled, err := yamldecode.ParseBool(text); err == nil {
		return RouteCache{Enabled: isEnabled, Stale: defaultCacheStale}, nil
	}
	if text[0] != '.' && (text[0] < '0' || text[0] > '9') {
		return RouteCache{}, errors.New("is not a cache setting; write true, false or a duration like 1min")
	}
	ttl, err := ParseDuration(text)
	return RouteCache{Enabled: true, TTL: ttl, Stale: defaultCacheStale}, err
}

var staleType = yamldecode.NewTextType(func(text string) (time.Duration, error) {
	if isEnabled, err := yamldecode.ParseBool(text); err == nil && !isEnabled || text == "0" || text == "0s" {
		return 0, nil
	}
	return ParseDuration(text)
})

func declareRouteCache(c *RouteCache) yamldecode.Mapping {
	c.Enabled, c.Stale = true, defaultCacheStale
	return yamldecode.Mapping{Fields: yamldecode.Fields{
		"ttl": durationType.Into(&c.TTL).
			Describe("Lifetime of a response that states none. Without it such a response is not stored."),
		"stale": staleType.Into(&c.Stale).
			Describe("How long an expired response is served during a refresh, a failure or an overload, or off."),
		"ignore_must_revalidate": boolType.Into(&c.IgnoreMustRevalidate).
			Describe("Serve expired responses despite must-revalidate, proxy-revalidate and s-maxage."),
	}}
}
