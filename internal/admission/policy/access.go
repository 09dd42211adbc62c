package policy

import (
	"net/http"
	"strconv"
	"time"

	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
)

// addressAction is what the top-level exempt and deny lists specify for an address.
type addressAction uint8

const (
	actionNone addressAction = iota
	actionExempt
	actionDeny
)

// CheckAddress applies the top-level deny and exempt lists, and the operator's bans.
func (p *Policy) CheckAddress(rc *RequestContext, now time.Time) Verdict {
	action, _ := p.addressActions.Lookup(rc.ClientAddr)
	if action == actionDeny {
		return Verdict{Kind: Forbidden}
	}
	if ttl := p.state.limiter.GetAddressBanTTL(now, rc.IPKey); ttl > 0 {
		return Verdict{Kind: Limited, Banned: true, RetryAfter: ttl}
	}
	rc.addressExempt = action == actionExempt
	return Verdict{}
}

// checkRouteAccess applies deny, only and internal of the matching routes.
func checkRouteAccess(rc *RequestContext) Verdict {
	for _, r := range rc.Match.Restrictions {
		if r.ForbidsClient(rc.ClientAddr) {
			return Verdict{Kind: Forbidden}
		}
		if r.Internal {
			return Verdict{Kind: NotFound}
		}
	}
	return Verdict{}
}

// needsHTTPSRedirect ignores X-Forwarded-Proto under tls.client_ca, since that proxy has shown no certificate.
func (p *Policy) needsHTTPSRedirect(rc *RequestContext) bool {
	return p.RedirectsToHTTPS && (!rc.HTTPS || (!rc.Request.TLS && p.config.TLS.ClientCA != nil))
}

// redirectToHTTPS sets rc.Redirect if the access rules allow the request. It charges
// no limit, since the request that follows the redirect is charged.
func (p *Policy) redirectToHTTPS(rc *RequestContext) Verdict {
	request := rc.Request
	if verdict := checkRouteAccess(rc); verdict.Kind != Admitted {
		return verdict
	}
	if len(request.Host) == 0 {
		return Verdict{Kind: BadRequest, Reason: "the request has no Host header"}
	}
	origin := "https://" + string(httpmsg.StripPort(request.Host))
	if p.HTTPSPort != 443 {
		origin += ":" + strconv.Itoa(int(p.HTTPSPort))
	}
	status := http.StatusPermanentRedirect // unlike 301, it preserves the method and body
	if request.MethodIs("GET") || request.MethodIs("HEAD") {
		status = http.StatusMovedPermanently
	}
	rc.Redirect = &config.Redirect{Status: status, To: origin + string(request.Target)}
	return Verdict{}
}

// isAllowedPreflight reports whether the request is a preflight from one of its route's cors origins.
func (rc *RequestContext) isAllowedPreflight() bool {
	cors := rc.Settings.CORS
	return len(cors) > 0 && rc.Request.IsPreflight() && cors.MatchOrigin(rc.Request.Header.Get("Origin")) != ""
}
