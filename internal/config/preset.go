package config

import (
	"cmp"
	"embed"
	"regexp"
	"slices"
	"strings"

	"gateway/internal/config/yamldecode"
)

//go:embed presets/*.yaml
var presetFiles embed.FS

var presetNames = []string{"wordpress", "laravel", "symfony", "thinkphp"}

var presetType = newKeywordType("a preset", presetNames)

// expandPresets inserts each preset's routes before the route that uses it.
func (l *loader) expandPresets(root yamldecode.Section) {
	useCounts := map[string]int{}
	namedLimits := map[string]*rawLimit{}
	for _, r := range l.routes {
		useCounts[r.Preset]++
		for _, d := range r.limits {
			// A limit on a route with a preset overrides only that site's limit.
			if d.Name != "" && r.Preset == "" {
				namedLimits[d.Name] = d
			}
		}
	}
	var expanded []*rawRoute
	for _, r := range l.routes {
		if r.Preset != "" {
			routes := l.decodePresetRoutes(r, root.Has("session"))
			r.replaceLimits(routes, namedLimits, useCounts[r.Preset] > 1)
			expanded = append(expanded, routes...)
		}
		expanded = append(expanded, r)
	}
	l.routes = expanded
}

// decodePresetRoutes returns the routes of parent's preset, mounted under its hosts and path.
func (l *loader) decodePresetRoutes(parent *rawRoute, keepSession bool) []*rawRoute {
	prefix, ok := parent.findPresetPrefix()
	if !ok {
		return nil
	}
	prefix = cmp.Or(prefix, l.findBasePath(parent))
	text, err := presetFiles.ReadFile("presets/" + parent.Preset + ".yaml")
	if err != nil {
		parent.source.Locate("preset").ReportError(err.Error())
		return nil
	}
	root, ok := l.session.ParseDocument(parent.Origin.File, text)
	if !ok {
		return nil
	}
	var routes []*rawRoute
	yamldecode.NewStructType(l.declareRoute).IntoList(&routes).Decode(root)
	for _, r := range routes {
		r.mountUnder(parent, prefix)
		if keepSession {
			r.Session = nil
		}
	}
	return routes
}

// findBasePath returns the base_path of the route's upstream, or of the only one.
func (l *loader) findBasePath(r *rawRoute) string {
	for _, u := range l.config.Upstreams {
		if u.Name == r.Upstream || len(l.config.Upstreams) == 1 {
			return u.BasePath
		}
	}
	return ""
}

// findPresetPrefix returns the path prefix at which the route's application is served.
func (r *rawRoute) findPresetPrefix() (string, bool) {
	r.source.ForbidFields("cannot be used with a preset, which takes only host and path", "methods", "params", "when", "unless")
	if len(r.Paths) == 0 {
		return "", true
	}
	prefix, ok := strings.CutSuffix(r.Paths[0], "/*")
	if !ok || len(r.Paths) > 1 || strings.Contains(prefix, "*") || strings.HasPrefix(prefix, "~") {
		r.source.Locate("path").ReportError("a preset needs one path prefix, that of its application; write /* or /blog/*")
		return "", false
	}
	return prefix, true
}

func (r *rawRoute) mountUnder(parent *rawRoute, prefix string) {
	r.Origin = parent.Origin
	r.Origin.Preset = parent.Preset
	r.Hosts, r.PresetPrefix = parent.Hosts, prefix
	for i, pattern := range r.Paths {
		if strings.HasPrefix(pattern, "~") {
			r.Paths[i] = strings.Replace(pattern, "^", "^"+regexp.QuoteMeta(prefix), 1)
		} else {
			r.Paths[i] = prefix + pattern
		}
	}
	if r.RouteParam != nil {
		r.RouteParam.Prefix = prefix + r.RouteParam.Prefix
	}
	for _, d := range r.limits {
		d.source = yamldecode.Section{Value: parent.source.Locate("preset")}
	}
}

// replaceLimits replaces the preset limits in routes with configured limits of
// the same name. An override defined on r moves to the preset's route. If
// hasMultipleSites, names get a site suffix, so that each site has its own counters.
func (r *rawRoute) replaceLimits(routes []*rawRoute, namedLimits map[string]*rawLimit, hasMultipleSites bool) {
	var overrides []*rawLimit
	for _, route := range routes {
		for i, d := range route.limits {
			if overrideIndex := slices.IndexFunc(r.limits, func(other *rawLimit) bool { return other.Name == d.Name }); overrideIndex >= 0 {
				overrides = append(overrides, r.limits[overrideIndex])
				*d.Limit, d.source, d.isValid = *r.limits[overrideIndex].Limit, r.limits[overrideIndex].source, r.limits[overrideIndex].isValid
			} else if shared, ok := namedLimits[d.Name]; ok {
				route.limits[i] = shared
				continue
			}
			if hasMultipleSites {
				d.presetName = d.Name
				d.Name = sanitizeName(d.Name + "@" + joinSorted(r.Hosts) + strings.TrimSuffix(joinSorted(r.Paths), "/*"))
			}
		}
	}
	r.limits = slices.DeleteFunc(r.limits, func(d *rawLimit) bool { return slices.Contains(overrides, d) })
}
