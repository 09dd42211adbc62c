package config

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// ListSocketWarnings names the upstreams' sockets that do not exist. They are not
// among Warnings, since a server may start after the gateway.
func (c *Config) ListSocketWarnings() (warnings []string) {
	for _, u := range c.Upstreams {
		for _, server := range u.Servers {
			if _, err := os.Stat(server.Address); server.Network == "unix" && errors.Is(err, fs.ErrNotExist) {
				warnings = append(warnings, "warning: upstreams."+u.Name+": the socket "+server.Address+
					" does not exist on this machine; check the path, and that the server is running")
			}
		}
	}
	return warnings
}

// warnAboutIneffectiveSettings reports settings that do not do what their author expects.
func (l *loader) warnAboutIneffectiveSettings(r *rawRoute) {
	if r.source.Has("deny") && !r.Deny {
		r.source.Locate("deny").ReportWarning("false does not cancel another route's deny; add unless to that route")
	}
	if r.source.Has("internal") && !r.Internal {
		r.source.Locate("internal").ReportWarning("false does not cancel another route's internal; add unless to that route")
	}
	// A route that names no upstream may match requests for any of them.
	candidates := l.config.Upstreams
	if u := l.upstreams[r.Upstream]; u != nil {
		candidates = []*Upstream{u.Upstream}
	}
	if len(candidates) == 0 || slices.ContainsFunc(candidates, func(u *Upstream) bool { return !u.PHP && !u.Static }) {
		return
	}
	if r.StripPrefix != nil && *r.StripPrefix != "" {
		r.source.Locate("strip_prefix").ReportWarning("applies only to http upstreams; use the upstream's base_path")
	}
	for _, header := range r.RequestHeaders {
		if !isValidFastCGIHeader(header.Name) {
			r.source.Locate("request_headers").ReportWarning("PHP never receives the header %s; use only letters, digits and -", header.Name)
		}
	}
	for _, d := range r.limits {
		for _, part := range d.Key {
			if part.Kind == KeyHeader && (!isValidFastCGIHeader(part.Name) || part.Name == "proxy") {
				d.source.Locate("key").ReportWarning("PHP never receives the header %s; write its name as clients send it, with - instead of _ and no HTTP_ prefix", part.Name)
			}
		}
	}
}

func isValidFastCGIHeader(name string) bool {
	return strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}
