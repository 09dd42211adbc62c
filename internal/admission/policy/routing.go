package policy

import (
	"net/netip"
	"slices"

	"gateway/internal/routing/docroot"
	"gateway/internal/routing/htaccess"
	"gateway/internal/routing/route"
	"gateway/internal/transport/httpmsg"
)

// upstreamRoot is what routing needs to know about an upstream.
type upstreamRoot struct {
	root            *docroot.Root
	frontController string
	isHTTP          bool
	mask            upstreamSet
	htaccessSite    *htaccess.Site // nil if it applies no .htaccess files
}

// routeRequest finds the request's settings, restrictions, and script or file.
// An error means 400, and contains none of the client's text.
func (p *Policy) routeRequest(rc *RequestContext) error {
	rc.Match.Client = rc
	if err := p.routes.Match(&rc.Match, rc.Request); err != nil {
		return err
	}
	rc.Path, rc.Query, rc.Settings = rc.Match.Path, rc.Match.Query, rc.Match.Settings
	rc.UpstreamName, rc.Redirect = rc.Settings.Upstream, rc.Settings.Redirect
	upstream := p.upstreamRoots[rc.UpstreamName]
	rc.Root, rc.upstreamMask, rc.htaccessSite = upstream.root, upstream.mask, upstream.htaccessSite
	rc.rewriteText = rc.rewriteText[:0]
	rc.locateTarget()
	if err := rc.Match.FindRestrictions(rc.Root.BasePath(), upstream.frontController, rc.Target.ScriptName); err != nil {
		return err
	}
	return p.applyRouteTargets(rc)
}

// GetAddress implements route.Client.
func (rc *RequestContext) GetAddress() netip.Addr { return rc.ClientAddr }

func (rc *RequestContext) locateTarget() {
	if rc.Settings.Cache.Enabled { // a system call would be a tenth of the cost of a hit
		rc.Root.LocateRecent(&rc.Target, rc.Path, rc.DecidedAt)
	} else {
		rc.Root.Locate(&rc.Target, rc.Path)
	}
	rc.isStatic = rc.Target.Kind == docroot.File && (rc.Request.MethodIs("GET") || rc.Request.MethodIs("HEAD"))
}

// SelectUpstream points UpstreamName, Root and Target at another upstream, for a fallback.
func (p *Policy) SelectUpstream(rc *RequestContext, name string) {
	rc.UpstreamName, rc.Root = name, p.upstreamRoots[name].root
	rc.undoHtaccess()
	rc.Root.Locate(&rc.Target, rc.Path)
	p.applyFallbackHtaccess(rc)
}

// RouteInternal points Path, Query, Root and Target at the target of an
// X-Accel-Redirect. Nothing is charged and no restriction applies, since the
// application chose the file. Settings gain those of the internal route.
func (p *Policy) RouteInternal(rc *RequestContext, target []byte) error {
	request := *rc.Request
	request.Method, request.Target = httpmsg.ViewBytes("GET"), slices.Clone(target)
	match := route.Match{Client: rc}
	if err := p.routes.Match(&match, &request); err != nil {
		return err
	}
	// A route may keep the protected files under another upstream's root. Otherwise they are
	// under the root of the upstream that responded, which may be the fallback.
	if name := match.Settings.Upstream; name != rc.Settings.Upstream && p.upstreamRoots[name].root != nil {
		rc.Root = p.upstreamRoots[name].root
	}
	rc.Path, rc.Query, rc.Settings = match.Path, match.Query, match.MergeInternalSettings(rc.Settings)
	rc.Root.LocateInternal(&rc.Target, rc.Path)
	return nil
}

// FreezeRoots makes routing use a one-time listing of each document root. It
// is for replay, and makes the Policy unsafe for concurrent use.
func (p *Policy) FreezeRoots() {
	p.isReplaying = true
	p.state.htaccessCache.Freeze()
	for _, upstream := range p.upstreamRoots {
		upstream.root.Freeze()
	}
}
