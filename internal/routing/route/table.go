// Package route finds the routes that a request matches.
//
// An application may route several paths to the same handler, such as /login and
// /index.php/login. These are the path aliases of a request. A restriction
// matches loosely: if any alias matches, ignoring case and a trailing slash. An
// exemption matches strictly: only if every alias matches exactly. Settings match
// the cleaned request path alone, except for the protective ones.
package route

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"gateway/internal/config"
	"gateway/internal/routing/iprange"
	"gateway/internal/routing/phpparam"
)

// Table holds a config's routes. It is safe for concurrent use.
type Table struct {
	anyHost   node
	hosts     map[string]*node
	wildcards map[string]*node // by suffix, such as .example.com

	routes      []*Route
	entryCount  int
	defaults    Settings
	names       *phpparam.Names
	methodParam *phpparam.Param // _method
}

// New builds the table, adding to names the parameters that its routes read.
func New(cfg *config.Config, names *phpparam.Names) (*Table, error) {
	t := &Table{defaults: newDefaultSettings(cfg), names: names, methodParam: names.Add("_method", phpparam.Scalar)}
	hasCache := slices.ContainsFunc(cfg.Routes, func(r *config.Route) bool { return r.Cache != nil && r.Cache.Enabled })
	for _, source := range cfg.Routes {
		r := t.newRoute(source)
		r.restrictsCaching = hasCache && slices.ContainsFunc(r.Headers, isCacheRestriction)
		r.isProtective = isProtectiveRoute(r)
		if err := cmp.Or(r.compileConditions(names), t.insertRoute(r, cfg.Upstreams)); err != nil {
			return nil, fmt.Errorf("%s: %w", r.Origin, err)
		}
		t.routes = append(t.routes, r)
	}
	// Any alias can cancel the override of a protective setting.
	hasProtectiveRoute := slices.ContainsFunc(t.routes, func(r *Route) bool { return r.isProtective })
	for _, r := range t.routes {
		r.pathParamAffectsRestrictions = r.RouteParam != nil && (hasProtectiveRoute || t.hasRestrictionUnder(r.RouteParam.Prefix))
		r.application, r.listConditions = t.newApplication(r), r.findListConditions()
	}
	return t, nil
}

// Defaults returns the settings of a request that matches no route.
func (t *Table) Defaults() *Settings { return &t.defaults }

func (t *Table) newRoute(source *config.Route) *Route {
	r := &Route{Route: source, Index: len(t.routes), only: iprange.NewSet(source.Only), exempt: iprange.NewSet(source.Exempt)}
	if source.RouteParam != nil {
		r.pathParam = t.names.Add(source.RouteParam.Name, phpparam.Scalar)
	}
	if source.Redirect != nil {
		if template := newTemplate(r, source.Redirect.To); len(template.parts) > 1 {
			r.redirect = template
		}
	}
	for _, target := range source.Rewrite {
		r.rewrite = append(r.rewrite, newTemplate(r, target))
	}
	if hasSettings(source) {
		settings := t.defaults
		settings.applyRoute(r)
		r.settings = &settings
	}
	return r
}

func (r *Route) compileConditions(names *phpparam.Names) error {
	r.own.methods = r.Methods
	for _, pair := range r.Params {
		r.own.params = append(r.own.params, newParamCondition(pair, names))
	}
	var whenErr, unlessErr error
	r.when, whenErr = newConditions(r.When, names)
	r.unless, unlessErr = newConditions(r.Unless, names)
	return cmp.Or(whenErr, unlessErr)
}

func (t *Table) insertRoute(r *Route, upstreams []*config.Upstream) error {
	for _, path := range addPathsWithoutFrontController(defaultIfEmpty(r.ListMatchedPaths(), "/*"), upstreams) {
		p, err := parsePattern(path)
		if err != nil {
			return err
		}
		r.patterns = append(r.patterns, p)
		r.own.paths = r.patterns
		for _, host := range defaultIfEmpty(r.Hosts, "") {
			root, rank := t.getOrAddTrie(host)
			root.insert(&entry{route: r, pattern: p, hostRank: rank, index: t.entryCount})
			t.entryCount++
		}
	}
	return nil
}

func defaultIfEmpty(list []string, defaultValue string) []string {
	if len(list) == 0 {
		return []string{defaultValue}
	}
	return list
}

// addPathsWithoutFrontController returns paths, plus /login for /index.php/login.
// It adds nothing for /index.php/*, which is how a config denies such URLs.
func addPathsWithoutFrontController(paths []string, upstreams []*config.Upstream) []string {
	all := slices.Clone(paths)
	for _, path := range paths {
		for _, upstream := range upstreams {
			rest, ok := strings.CutPrefix(path, upstream.BasePath+"/"+cmp.Or(upstream.Index, directoryIndex)+"/")
			if ok && rest != "*" && !slices.Contains(all, upstream.BasePath+"/"+rest) {
				all = append(all, upstream.BasePath+"/"+rest)
			}
		}
	}
	return all
}

func (t *Table) getOrAddTrie(host string) (root *node, rank int) {
	if host == "" {
		return &t.anyHost, 0
	}
	if suffix, ok := strings.CutPrefix(host, "*"); ok {
		return getOrAddNode(&t.wildcards, suffix), len(suffix)
	}
	return getOrAddNode(&t.hosts, host), math.MaxInt
}

// appendHostTries appends the tries that match host, exactly or by a wildcard.
func (t *Table) appendHostTries(hostTries []*node, host []byte) []*node {
	if root := t.hosts[string(host)]; root != nil {
		hostTries = append(hostTries, root)
	}
	const maxHostLength = 253 // RFC 1035; bounds the lookups for a host with many labels
	for host = host[max(0, len(host)-maxHostLength):]; t.wildcards != nil && len(host) > 0; {
		dot := bytes.IndexByte(host[1:], '.')
		if dot < 0 {
			break
		}
		host = host[1+dot:]
		if root := t.wildcards[string(host)]; root != nil {
			hostTries = append(hostTries, root)
		}
	}
	return hostTries
}

func (t *Table) hasRestrictionUnder(prefix string) bool {
	for _, r := range t.routes {
		for _, p := range r.patterns {
			if r.hasRestrictions() && !p.matchesAll() && p.mayMatchUnder(prefix) {
				return true
			}
		}
	}
	return false
}
