package proxy

import (
	"net/http"

	"gateway/internal/config"
)

// preflightMaxAge is the longest time, in seconds, for which Chromium caches a preflight's result.
const preflightMaxAge = "7200"

// applyCORS adds the headers of a route's cors.
func (w *responseWriter) applyCORS(origins config.Origins) {
	w.allowOrigin(origins)
	// A cache must not give one origin's response, or one without these headers, to another origin.
	if !w.header.HasToken("Vary", "Origin") {
		w.addText("Vary", "Origin")
	}
}

// allowOrigin sets the CORS headers and returns true if the request's Origin is one of origins.
func (w *responseWriter) allowOrigin(origins config.Origins) bool {
	origin := w.rc.Request.Header.Get("Origin")
	matched := origins.MatchOrigin(origin)
	if origin == nil || matched == "" {
		return false
	}
	w.header = w.header.Without("Access-Control-Allow-Origin").Without("Access-Control-Allow-Credentials")
	if matched == "*" {
		w.addText("Access-Control-Allow-Origin", "*")
	} else {
		w.addField("Access-Control-Allow-Origin", origin)
		w.addText("Access-Control-Allow-Credentials", "true")
		if !w.header.HasToken("Vary", "Origin") {
			w.addText("Vary", "Origin")
		}
	}
	w.addText("Access-Control-Expose-Headers",
		"Retry-After, RateLimit, RateLimit-Policy, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset")
	return true
}

// sendPreflightResponse allows a CORS preflight, and reports whether the request was one.
func (w *responseWriter) sendPreflightResponse(maxAgeSeconds string) bool {
	request := w.rc.Request
	method := request.Header.Get("Access-Control-Request-Method")
	if method == nil || !request.MethodIs("OPTIONS") {
		return false
	}
	w.addField("Access-Control-Allow-Methods", method)
	if names := request.Header.Get("Access-Control-Request-Headers"); names != nil {
		w.addField("Access-Control-Allow-Headers", names)
	}
	w.addText("Access-Control-Max-Age", maxAgeSeconds)
	w.send(&response{status: http.StatusNoContent, isLocal: true})
	return true
}
