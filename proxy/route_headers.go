package proxy

import (
	"bytes"
	"net/http"

	"gateway/internal/transport/httpmsg"
)

// applyRouteHeaders applies remove_headers, cors and headers. The gateway's own fields override the route's.
func (w *responseWriter) applyRouteHeaders(r *response) {
	settings := w.rc.Settings
	for _, name := range settings.RemoveHeaders {
		w.header = w.header.Without(name)
	}
	if len(settings.CORS) > 0 {
		w.applyCORS(settings.CORS)
	}
	fields := settings.Headers
	if len(fields) == 0 {
		return
	}
	if !mayReplaceCachePolicy(fields, w.header, r.status) {
		w.routeFields = w.routeFields[:0]
		for _, field := range fields {
			if !isCachePolicyField(field) {
				w.routeFields = append(w.routeFields, field)
			}
		}
		fields = w.routeFields
	}
	if r.isLocal {
		w.addMissingFields(fields)
	} else {
		w.replaceFields(fields)
	}
}

func isCachePolicyField(field httpmsg.Field) bool {
	return field.Is("Cache-Control") || field.Is("Expires") || field.Is("CDN-Cache-Control") || field.Is("Surrogate-Control")
}

// mayReplaceCachePolicy reports whether the route's Cache-Control and related fields apply to a response. They
// may always forbid storing it, but never make an error, a temporary redirect or a personal response cacheable.
func mayReplaceCachePolicy(route, response httpmsg.Header, status int) bool {
	switch isLasting := status < 300 || status == http.StatusNotModified || status == http.StatusMovedPermanently || status == http.StatusPermanentRedirect; {
	case route.HasToken("Cache-Control", "no-store"):
		return true
	case response.HasToken("Cache-Control", "no-store"):
		return false
	case !isLasting && !route.HasToken("Cache-Control", "no-cache"):
		return false
	}
	return isPrivate(route) || !isPrivate(response) && (!response.Has("Set-Cookie") || route.HasToken("Cache-Control", "no-cache"))
}

func isPrivate(header httpmsg.Header) bool {
	for _, field := range header {
		if field.Is("Cache-Control") && (httpmsg.ListHasToken(field.Value, "private") || bytes.Contains(field.Value, []byte("private="))) {
			return true
		}
	}
	return false
}
