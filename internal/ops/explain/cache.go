package explain

import (
	"gateway/internal/admission/policy"
	"gateway/internal/backend/httpcache"
	"gateway/internal/config"
	"gateway/internal/logutil"
	"gateway/internal/routing/docroot"
)

// addCache says whether the request would use the response cache. It adds nothing if no route has one.
func (r *report) addCache() {
	if !r.cfg.UsesCache() {
		return
	}
	rc := &r.rc
	settings, upstream := rc.Settings.Cache, r.cfg.Upstream(rc.UpstreamName)
	bypass := httpcache.NewRules(r.cfg).FindBypass(rc.BuildCacheRequest(nil))
	switch {
	case !settings.Enabled:
		r.addRow("Cache", "not used: it is off for this route")
	case r.verdict.Kind != policy.Admitted || rc.Redirect != nil || upstream == nil || upstream.PHP && rc.Target.Kind != docroot.Script:
		r.addRow("Cache", "not used: the request does not reach the application")
	case bypass.Reason != httpcache.ReasonNone:
		r.addRow("Cache", "bypassed: "+describeBypass(bypass))
	case settings.TTL == 0:
		r.addRow("Cache", "used; a response is stored if its headers give it a lifetime")
	default:
		r.addRow("Cache", "used; a response is stored for "+config.FormatDuration(settings.TTL)+" unless its headers say otherwise")
	}
}

func describeBypass(bypass httpcache.Bypass) string {
	name := logutil.QuoteUnprintable(string(bypass.Name))
	switch bypass.Reason {
	case httpcache.ReasonMethod:
		return "only GET and HEAD are cached"
	case httpcache.ReasonBody:
		return "the request has a body"
	case httpcache.ReasonMethodOverride:
		return "the request overrides its method"
	case httpcache.ReasonCookie:
		return "the cookie " + name + " is not in cache.ignore_cookies"
	case httpcache.ReasonAuthorization:
		return "the request has " + name
	default:
		return "the header " + name + " may change the response; see cache.allow_headers"
	}
}
