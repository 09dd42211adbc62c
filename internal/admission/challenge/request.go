package challenge

import (
	"bytes"
	"slices"
	"strconv"

	"gateway/internal/transport/httpmsg"
)

// These names are also in solver.js.
const (
	// SolutionPath receives a POST with the solution in SolutionHeader.
	SolutionPath   = "/.well-known/gateway-clearance"
	SolutionHeader = "X-Gateway-Solution"
	// CookieName is the name of the clearance cookie.
	CookieName = "gateway_clearance"
	// skipParam is appended to the query by a browser that cannot get a clearance, and waits in the queue instead.
	skipParam = "gateway_queue=1"
)

// FormatCookie returns the Set-Cookie value for a clearance.
func FormatCookie(clearance []byte, isHTTPS bool) string {
	cookie := CookieName + "=" + string(clearance) + "; Path=/; HttpOnly; SameSite=Lax; Max-Age=" + strconv.Itoa(int(ClearanceTTL.Seconds()))
	if isHTTPS {
		cookie += "; Secure"
	}
	return cookie
}

// RequestTokens holds what Extract removed from a request. It stops allocating when reused.
type RequestTokens struct {
	// Clearance is the value of the last clearance cookie, not yet verified, or nil.
	Clearance []byte
	// SkipsChallenge means that the client asks to wait in the queue instead of solving a challenge.
	SkipsChallenge bool

	otherCookies []byte // backs the edited Cookie fields
}

// Extract removes the clearance cookie and skipParam from request, so that routes, the cache and the application never see them.
func (r *RequestTokens) Extract(request *httpmsg.Request) {
	r.Clearance, r.SkipsChallenge, r.otherCookies = nil, false, r.otherCookies[:0]
	if target, found := bytes.CutSuffix(request.Target, []byte(skipParam)); found {
		if end, queryStart := len(target)-1, bytes.IndexByte(target, '?'); queryStart >= 0 && (queryStart == end || target[end] == '&') {
			request.Target, r.SkipsChallenge = target[:end], true
		}
	}
	for i := len(request.Header) - 1; i >= 0; i-- {
		if field := &request.Header[i]; field.Is("Cookie") && bytes.Contains(field.Value, []byte(CookieName+"=")) {
			if field.Value = r.removeClearance(field.Value); len(field.Value) == 0 {
				request.Header = slices.Delete(request.Header, i, i+1)
			}
		}
	}
}

func (r *RequestTokens) removeClearance(cookies []byte) []byte {
	start, keptCount := len(r.otherCookies), 0
	for pair := range bytes.SplitSeq(cookies, []byte{';'}) {
		if value, found := bytes.CutPrefix(httpmsg.TrimSpace(pair), []byte(CookieName+"=")); found {
			r.Clearance = value
			continue
		}
		if keptCount++; keptCount > 1 {
			r.otherCookies = append(r.otherCookies, ';')
		}
		r.otherCookies = append(r.otherCookies, pair...)
	}
	return httpmsg.TrimSpace(r.otherCookies[start:])
}

// nonBrowserMarkers appear in the user agents of feed readers and crawlers that start with "Mozilla/".
var nonBrowserMarkers = [][]byte{[]byte("(compatible"), []byte("compatible;"), []byte("http://"), []byte("https://")}

// IsBrowserNavigation reports whether request is a browser's GET for a top-level page, which can be repeated after a challenge.
func IsBrowserNavigation(request *httpmsg.Request) bool {
	header := request.Header
	userAgent := header.Get("User-Agent")
	if !request.MethodIs("GET") || !bytes.HasPrefix(userAgent, []byte("Mozilla/")) || !bytes.HasPrefix(header.Get("Accept"), []byte("text/html")) {
		return false
	}
	// Browsers send Sec-Fetch-Dest only to secure origins. A frame may have no access to cookies.
	if destination := header.Get("Sec-Fetch-Dest"); destination != nil && string(destination) != "document" || header.Has("X-Requested-With") && destination == nil {
		return false
	}
	return !slices.ContainsFunc(nonBrowserMarkers, func(marker []byte) bool { return bytes.Contains(userAgent, marker) })
}

// IsSameOriginPost reports whether request is a POST from a page of its own origin. No other may
// be repeated after a challenge, since the repetition would carry the site's SameSite cookies.
func IsSameOriginPost(request *httpmsg.Request) bool {
	if !request.MethodIs("POST") {
		return false
	}
	if site := request.Header.Get("Sec-Fetch-Site"); site != nil {
		return string(site) == "same-origin"
	}
	_, host, found := bytes.Cut(request.Header.Get("Origin"), []byte("://"))
	return found && bytes.EqualFold(host, request.Host)
}
