package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"gateway/internal/config/yamldecode"
)

// resolveRoutes runs the steps that depend on all routes, and stores them in the config.
func (l *loader) resolveRoutes(root yamldecode.Section) {
	l.expandPresets(root)
	l.assignLimitNames()
	l.validateSameNameLimits()
	l.decodeSkips()
	l.chooseDefaultUpstream()
	for _, r := range l.routes {
		for _, d := range r.limits {
			r.Limits = append(r.Limits, d.Limit)
		}
		if r.Preset == "thinkphp" {
			l.enablePathInfo(r)
		}
		l.config.Routes = append(l.config.Routes, r.Route)
	}
	if len(l.session.Errors) == 0 {
		l.warnAboutUpstreams(root)
		l.warnAboutRoutes()
	}
}

func (l *loader) validateSameNameLimits() {
	firstByName := map[string]*rawLimit{}
	for _, r := range l.routes {
		for _, d := range r.limits {
			other, isDuplicate := firstByName[d.Name]
			switch {
			case !d.isValid:
			case !isDuplicate:
				firstByName[d.Name] = d
			case !reflect.DeepEqual(d.Limit, other.Limit):
				d.source.Locate("name").ReportError("%s differs from the limit of that name %s; equal names share a counter, so make them the same, or rename one",
					strconv.Quote(d.Name), describeLocation(other.source.Value, d.source.File()))
			}
		}
	}
}

// describeLocation returns "on line N", followed by the file of v if that is not currentFile.
func describeLocation(v yamldecode.Value, currentFile string) string {
	location := "on line " + strconv.Itoa(v.Line())
	if v.File() != currentFile {
		location += " of " + v.File()
	}
	return location
}

// decodeSkips decodes each route's skip, which needs the names of all limits.
// The name that a limit has in its preset selects that limit on every site.
func (l *loader) decodeSkips() {
	l.limitsBySkipName = map[string][]string{}
	for _, r := range l.routes {
		for _, d := range r.limits {
			l.limitsBySkipName[d.Name] = []string{d.Name}
			if d.presetName != "" {
				l.limitsBySkipName[d.presetName] = append(l.limitsBySkipName[d.presetName], d.Name)
			}
		}
	}
	for _, r := range l.routes {
		r.source.DecodeDeferred("skip")
	}
}

func (l *loader) parseSkipName(name string) ([]string, error) {
	if limitNames, ok := l.limitsBySkipName[name]; ok {
		return limitNames, nil
	}
	if closest := yamldecode.FindClosestName(name, slices.Sorted(maps.Keys(l.limitsBySkipName))); closest != "" {
		return nil, fmt.Errorf("is not the name of a limit; did you mean %q?", closest)
	}
	return nil, errors.New("is not the name of a limit; give the limit that name")
}

func (l *loader) chooseDefaultUpstream() {
	c := l.config
	hasHostRoute := slices.ContainsFunc(l.routes, func(r *rawRoute) bool { return len(r.Hosts) > 0 })
	if len(c.Upstreams) == 1 && !hasHostRoute {
		c.DefaultUpstream = c.Upstreams[0].Name
		l.upstreams[c.DefaultUpstream].isUsed = true
	}
}

// enablePathInfo sets path_info, from which ThinkPHP reads its route, unless the
// upstream sets it explicitly.
func (l *loader) enablePathInfo(r *rawRoute) {
	u := l.upstreams[cmp.Or(r.Upstream, l.config.DefaultUpstream)]
	if u != nil && u.PHP && !u.source.Has("path_info") {
		u.PathInfo = true
	}
}
