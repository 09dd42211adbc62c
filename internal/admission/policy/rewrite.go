package policy

import (
	"bytes"
	"slices"

	"gateway/internal/config"
	"gateway/internal/routing/docroot"
	"gateway/internal/routing/route"
	"gateway/internal/transport/httpmsg"
)

// rewriteRequest points Path, Query and Target at an internal target, and adds the
// target's restrictions to those of the requested path. The upstream, Settings and
// REQUEST_URI do not change. path is decoded and clean, and includes base_path; query
// is the complete raw query. Both are copied. An error means 400.
//
// checkAccessAndLimits must follow. It charges only the limits that have no charge yet.
func (p *Policy) rewriteRequest(rc *RequestContext, path, query []byte) error {
	// A pretty URL that is rewritten to the script that would run anyway has no new alias.
	isRedundant := rc.Target.Kind == docroot.Script && bytes.Equal(path, rc.Target.ScriptName) && bytes.Equal(query, rc.Query)
	rc.Path, rc.Query = rc.copyRewriteText(path), rc.copyRewriteText(query)
	rc.locateTarget()
	if rc.isStatic {
		p.refundDynamicCharges(rc)
	}
	if isRedundant {
		return nil
	}
	return rc.Match.AddRewriteTarget(rc.Path, rc.Query, rc.Target.ScriptName)
}

func (rc *RequestContext) copyRewriteText(text []byte) []byte {
	start := len(rc.rewriteText)
	rc.rewriteText = append(rc.rewriteText, text...)
	return slices.Clip(rc.rewriteText[start:])
}

// refundDynamicCharges removes the charges of limits that do not count static files.
func (p *Policy) refundDynamicCharges(rc *RequestContext) {
	for i := range rc.Charges {
		if c := &rc.Charges[i]; !c.Limit.Static {
			p.refundCharge(c, rc.DecidedAt)
		}
	}
	rc.Charges = slices.DeleteFunc(rc.Charges, func(c Charge) bool { return !c.Limit.Static })
}

// applyRouteTargets expands the redirect of the request's routes, or applies their rewrite. An error means 400.
func (p *Policy) applyRouteTargets(rc *RequestContext) error {
	if template := rc.Settings.RedirectTemplate; template != nil {
		rc.rewriteText = rc.Match.AppendRedirectTarget(rc.rewriteText, template)
		rc.expandedRedirect = config.Redirect{Status: rc.Redirect.Status, To: string(rc.rewriteText)}
		rc.Redirect = &rc.expandedRedirect
	}
	for i, template := range rc.Settings.Rewrite {
		path, query, err := rc.Match.ExpandRewrite(template)
		switch isLast := i == len(rc.Settings.Rewrite)-1; {
		case err != nil:
			return err
		case !isLast && !rc.Root.HasFile(&rc.probedTarget, path):
		case bytes.Equal(path, rc.Path) && bytes.Equal(query, rc.Query):
			return nil
		default:
			err = p.rewriteRequest(rc, path, query)
			rc.RouteRewrite = RouteRewrite{Template: template, Path: rc.Path, Query: rc.Query}
			return err
		}
	}
	return nil
}

// RouteRewrite is the result of a route's rewrite. Template is nil if none changed the request.
type RouteRewrite struct {
	Template    *route.Template
	Path, Query []byte
}

// BuildUpstreamRequest applies request_headers to request, and for an HTTP upstream also rewrite and
// strip_prefix. query is that of the target. The result is valid until the next call.
func (p *Policy) BuildUpstreamRequest(rc *RequestContext, request *httpmsg.Request, query []byte) *httpmsg.Request {
	settings, isRewritten := rc.Settings, rc.RouteRewrite.Template != nil
	changesTarget := (isRewritten || settings.StripPrefix != "") && p.upstreamRoots[rc.UpstreamName].isHTTP
	if !changesTarget && len(settings.RequestHeaders) == 0 {
		return request
	}
	rc.upstreamRequest = *request
	rc.upstreamRequest.Overrides = settings.RequestHeaders
	if host := settings.RequestHeaders.Get("Host"); host != nil {
		rc.upstreamRequest.Host = host
	}
	if changesTarget {
		rc.upstreamTarget = rc.appendUpstreamPath(rc.upstreamTarget[:0])
		if len(query) > 0 {
			rc.upstreamTarget = append(append(rc.upstreamTarget, '?'), query...)
		}
		rc.upstreamRequest.Target = rc.upstreamTarget
	}
	return &rc.upstreamRequest
}

func (rc *RequestContext) appendUpstreamPath(dst []byte) []byte {
	if rc.RouteRewrite.Template == nil {
		return rc.Match.AppendStrippedPath(dst, rc.Settings.StripPrefix)
	}
	path, _ := route.CutPathPrefix(rc.RouteRewrite.Path, rc.Settings.StripPrefix)
	return route.AppendEscapedPath(dst, path)
}

// rewriteBuffers is the part of a RequestContext that rewrites and redirects reuse.
type rewriteBuffers struct {
	rewriteText      []byte // backs Path and Query after a rewrite
	probedTarget     docroot.Target
	expandedRedirect config.Redirect
	upstreamRequest  httpmsg.Request
	upstreamTarget   []byte
}
