package config

import (
	"slices"
	"strings"

	"gateway/internal/config/yamldecode"
)

func (l *loader) warnAboutUpstreams(root yamldecode.Section) {
	if len(l.upstreams) == 0 {
		root.ReportWarning("there are no upstreams, so no request is forwarded; add one")
	}
	for _, upstream := range l.config.Upstreams {
		switch u := l.upstreams[upstream.Name]; {
		case u.isUsed:
		case len(l.upstreams) == 1:
			u.source.ReportWarning("gets no requests, since a single upstream is not the default if any route has a host; add upstream: %s to a route", u.Name)
		default:
			u.source.ReportWarning("gets no requests; add upstream: %s to a route", u.Name)
		}
	}
}

func (l *loader) warnAboutRoutes() {
	// The hosts on which an IP limit covers every request; "" means all hosts.
	limitedHosts := map[string]bool{}
	hasGlobal := false
	for _, r := range l.routes {
		hasGlobal = hasGlobal || slices.ContainsFunc(r.Limits, func(d *Limit) bool { return d.hasKeyKind(KeyGlobal) })
		if r.matchesAllRequests() && r.hasIPLimit() {
			for _, host := range r.listHostsOrWildcard() {
				limitedHosts[host] = true
			}
		}
	}
	for _, r := range l.routes {
		if r.Origin.Preset != "" {
			continue
		}
		hasUnlimitedHost := slices.ContainsFunc(r.listHostsOrWildcard(), func(host string) bool { return !limitedHosts[host] })
		if hasUnlimitedHost && !limitedHosts[""] && !r.hasIPLimit() {
			r.warnAboutClientControlledKeys()
		}
		if r.Fallback != nil && r.Fallback.WhenRefused > 0 && !hasGlobal {
			r.source.Locate("fallback").ReportWarning("when_refused counts only refusals by global limits, and there is none; add a limit with key: global")
		}
		r.warnAboutTrailingSlashes()
		l.warnAboutIneffectiveSettings(r)
	}
}

func (r *Route) listHostsOrWildcard() []string {
	if len(r.Hosts) == 0 {
		return []string{""}
	}
	return r.Hosts
}

// hasIPLimit reports whether the route enforces a limit keyed by ip alone.
func (r *Route) hasIPLimit() bool {
	return slices.ContainsFunc(r.Limits, func(d *Limit) bool {
		return !d.DryRun && len(d.Key) == 1 && d.hasKeyKind(KeyIP)
	})
}

func (r *rawRoute) warnAboutClientControlledKeys() {
	for _, d := range r.limits {
		if d.hasKeyKind(KeyBearer, KeyHeader, KeyCookie, KeyParam) {
			d.source.Locate("key").ReportWarning("the client controls this key and gets a new quota with each value; add a limit with key: ip")
		}
	}
}

// warnAboutTrailingSlashes reports paths like /api/, which is a prefix match in nginx.
func (r *rawRoute) warnAboutTrailingSlashes() {
	for _, path := range r.Paths {
		if len(path) > 1 && path[0] == '/' && strings.HasSuffix(path, "/") {
			r.source.Locate("path").ReportWarning("a path is exact, even with a trailing slash; end it with /* for a prefix match")
		}
	}
}
