package httpcache

import (
	"bytes"
	"cmp"
	"net/http"
	"time"

	"gateway/internal/backend/conditional"
	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
)

// freshness holds what a response states about its reuse. The route's settings are applied
// at each lookup, so that a reload takes effect on the stored entries.
type freshness struct {
	receivedAt time.Time
	initialAge time.Duration
	lifetime   time.Duration // unspecified means the route's ttl

	staleWhileRevalidate, staleIfError time.Duration // or unspecified
	mustRevalidate                     bool
	hasSharedMaxAge                    bool // it implies proxy-revalidate (RFC 9111, section 5.2.2.10)
}

// evaluateResponse returns the freshness of a response, or why it must not be stored.
func evaluateResponse(status int, header httpmsg.Header, settings config.RouteCache, requestedAt, now time.Time) (freshness, Reason) {
	d := parseDirectives(header, "Cache-Control")
	if reason := findProhibition(status, header, &d); reason != ReasonNone {
		return freshness{}, reason
	}
	targeted := parseDirectives(header, "CDN-Cache-Control")
	isTargeted := targeted.isPresent && !targeted.isMalformed
	if isTargeted {
		if d = targeted; d.noStore || d.private {
			return freshness{}, ReasonNoStore
		}
	}
	f := freshness{
		receivedAt: now, staleWhileRevalidate: d.staleWhileRevalidate, staleIfError: d.staleIfError,
		mustRevalidate: d.mustRevalidate, hasSharedMaxAge: d.sharedMaxAge != unspecified,
	}
	date, hasDate := conditional.ParseDate(header.Get("Date"))
	if !hasDate {
		date = now.Unix()
	}
	noCache := d.noCache || !d.isPresent && header.HasToken("Pragma", "no-cache")
	switch {
	case noCache:
		f.staleWhileRevalidate, f.staleIfError = 0, 0
	case f.hasSharedMaxAge:
		f.lifetime = d.sharedMaxAge
	case d.maxAge != unspecified || isTargeted:
		f.lifetime = d.maxAge
	default:
		f.lifetime = parseExpires(header, date)
	}
	f.initialAge = parseAge(header, now.Sub(requestedAt))
	if f.lifetime != unspecified {
		f.initialAge = max(f.initialAge, clampSeconds(now.Unix()-date-1)) // Date is truncated to a second
	}

	switch {
	case f.lifetime == unspecified && settings.TTL == 0:
		return f, ReasonNoLifetime
	case f.lifetime > f.initialAge:
		return f, ReasonNone
	case !isCacheableByDefault(status):
		return f, ReasonStatus
	case f.lifetime == unspecified || f.staleWhileRevalidate > 0 || f.staleIfError > 0 || header.Has("ETag") || header.Has("Last-Modified"):
		return f, ReasonNone
	}
	return f, ReasonNoCache
}

// findProhibition applies the rules that no setting and no other header overrides.
func findProhibition(status int, header httpmsg.Header, d *directives) Reason {
	switch {
	case header.Has("Set-Cookie"):
		return ReasonSetCookie
	case header.Has("X-Gateway-User") || header.Has("X-Gateway-Tier"):
		return ReasonUser
	case d.private:
		return ReasonPrivate
	case d.noStore || string(header.Get("X-Accel-Expires")) == "0" || header.HasToken("Surrogate-Control", "no-store"):
		return ReasonNoStore
	case header.HasToken("Vary", "*"):
		return ReasonVary
	case header.Has("X-Accel-Redirect"):
		return ReasonStream
	case status < http.StatusOK || status == http.StatusPartialContent || status == http.StatusNotModified ||
		status == http.StatusTooManyRequests || d.mustUnderstand && http.StatusText(status) == "":
		return ReasonStatus
	}
	return ReasonNone
}

// findAddedProhibition returns why fields that the gateway adds to a response forbid storing it, if they do.
func findAddedProhibition(header httpmsg.Header) Reason {
	switch d, targeted := parseDirectives(header, "Cache-Control"), parseDirectives(header, "CDN-Cache-Control"); {
	case d.private:
		return ReasonPrivate
	case d.noStore || !targeted.isMalformed && (targeted.noStore || targeted.private):
		return ReasonNoStore
	case header.HasToken("Vary", "*"):
		return ReasonVary
	}
	return ReasonNone
}

// isCacheableByDefault reports whether status is stored without an explicit lifetime. The list
// is that of RFC 9110, section 15.1, less the statuses that describe the request and not the resource.
func isCacheableByDefault(status int) bool {
	switch status {
	case http.StatusOK, http.StatusNonAuthoritativeInfo, http.StatusNoContent, http.StatusMultipleChoices,
		http.StatusMovedPermanently, http.StatusPermanentRedirect, http.StatusNotFound, http.StatusGone:
		return true
	}
	return false
}

// isTransientFailure reports whether status says nothing about the resource, so that its entry stays.
func isTransientFailure(status int) bool {
	return status == http.StatusTooManyRequests || status >= http.StatusInternalServerError && status < 600
}

// parseExpires returns the lifetime that Expires gives, relative to date. An invalid value gives 0.
func parseExpires(header httpmsg.Header, date int64) time.Duration {
	if !header.Has("Expires") {
		return unspecified
	}
	value, err := header.GetUnique("Expires")
	if expires, ok := conditional.ParseDate(value); ok && err == nil {
		return clampSeconds(expires - date)
	}
	return 0
}

// parseAge returns the corrected Age value (RFC 9111, section 4.2.3), or 0 if there is no valid one.
func parseAge(header httpmsg.Header, responseDelay time.Duration) time.Duration {
	first, _, _ := bytes.Cut(header.Get("Age"), []byte{','})
	if age, ok := parseDeltaSeconds(httpmsg.TrimSpace(first)); ok {
		return age + responseDelay
	}
	return 0
}

func (f *freshness) getAge(now time.Time) time.Duration {
	return f.initialAge + max(now.Sub(f.receivedAt), 0)
}

func (f *freshness) getLifetime(settings config.RouteCache) time.Duration {
	if f.lifetime == unspecified {
		return settings.TTL
	}
	return f.lifetime
}

// wasEverFresh is false for a response that each request must revalidate.
func (f *freshness) wasEverFresh(settings config.RouteCache) bool {
	return f.getLifetime(settings) > f.initialAge
}

// getStaleWindow returns how long after expiry the response may be served. explicit is
// its stale-while-revalidate or stale-if-error, which replaces the route's stale.
func (f *freshness) getStaleWindow(explicit time.Duration, settings config.RouteCache) time.Duration {
	switch {
	case f.mustRevalidate && !settings.IgnoreMustRevalidate:
		return 0
	case explicit != unspecified:
		return explicit
	case !f.wasEverFresh(settings) || f.hasSharedMaxAge && !settings.IgnoreMustRevalidate:
		return 0
	}
	return settings.Stale
}

// isUsable reports whether the response is fresh at now, or within the stale window for explicit.
func (f *freshness) isUsable(explicit time.Duration, settings config.RouteCache, now time.Time) bool {
	return f.getAge(now)-f.getLifetime(settings) < f.getStaleWindow(explicit, settings)
}

// getRetention returns for how long the entry is worth its memory. 0 means until it is evicted.
func (f *freshness) getRetention(settings config.RouteCache) time.Duration {
	const minRetention, maxRetention = time.Minute, 7 * 24 * time.Hour
	window := cmp.Or(max(f.staleWhileRevalidate, f.staleIfError, settings.Stale), minRetention)
	if retention := max(f.getLifetime(settings)-f.initialAge, 0) + window; retention < maxRetention {
		return retention
	}
	return 0
}
