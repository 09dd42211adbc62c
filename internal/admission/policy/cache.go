package policy

import (
	"time"

	"gateway/internal/admission/challenge"
	"gateway/internal/backend/httpcache"
	"gateway/internal/transport/httpmsg"
)

// CloneForRefresh returns a GET that is routed like the client's request. It restores the clearance, which routes may match.
func (rc *RequestContext) CloneForRefresh() *httpmsg.Request {
	request := rc.Request.Clone()
	request.Method = httpmsg.ViewBytes("GET")
	if clearance := rc.challengeTokens.Clearance; clearance != nil {
		request.Header = append(request.Header, httpmsg.NewField("Cookie", challenge.CookieName+"="+string(clearance)))
	}
	return request
}

// RouteRefreshRequest runs routing and the .htaccess files alone, for a request that the gateway repeats itself to refresh a cache entry.
func (p *Policy) RouteRefreshRequest(rc *RequestContext, now time.Time) error {
	rc.DecidedAt = now
	if err := p.routeRequest(rc); err != nil {
		return err
	}
	rc.Settings = rc.Match.ApplyProtectiveSettings()
	return p.applyRefreshHtaccess(rc)
}

// BuildCacheRequest returns the routed request as the response cache keys it, with its Scope appended to buffer.
// The scope must hold everything that routing passes to the upstream, since a route may depend on more than the URL.
func (rc *RequestContext) BuildCacheRequest(buffer []byte) httpcache.Request {
	scope := append(append(buffer, rc.UpstreamName...), 0)
	if rc.Root != nil {
		// The script's path includes the release directory, so a deploy that switches a symbolic link starts afresh.
		scope = append(append(scope, rc.Target.ScriptFilename...), 0)
	}
	for _, param := range rc.BuildScriptParams() {
		scope = append(append(append(append(scope, param.Name...), 0), param.Value...), 0)
	}
	scope = append(append(rc.Settings.RequestHeaders.AppendTo(scope), rc.Settings.StripPrefix...), 0)
	return httpcache.Request{
		Request: rc.Request, HTTPS: rc.HTTPS, Settings: rc.Settings.Cache, Compress: rc.Settings.Compress,
		Scope: append(scope, rc.Path...), Query: rc.Query, RouteHeader: rc.Settings.Headers,
	}
}
