package route

import (
	"net/netip"

	"gateway/internal/config"
	"gateway/internal/routing/iprange"
	"gateway/internal/routing/phpparam"
)

// Route is a configured route, ready for matching.
type Route struct {
	*config.Route
	Index int // in config.Config.Routes

	patterns     PathSet
	own          condition // the route's own paths, methods and params
	redirect     *Template // nil unless Redirect has placeholders
	rewrite      []*Template
	when, unless []*condition
	only, exempt *iprange.Set
	settings     *Settings // the defaults, overridden by this route; nil if it sets none

	isProtective     bool // see isProtectiveRoute
	restrictsCaching bool // by its headers

	pathParam *phpparam.Param // of route_param
	// pathParamAffectsRestrictions is false if no restriction could match the alias that pathParam adds.
	pathParamAffectsRestrictions bool
	application                  application
	listConditions               []*valueCondition // those on a parameter with a * index
}

// ForbidsClient reports whether the route's deny or only setting blocks client.
func (r *Route) ForbidsClient(client netip.Addr) bool {
	return r.Deny || r.only != nil && !r.only.Contains(client)
}

// ExemptsClient reports whether client is in the route's exempt ranges.
func (r *Route) ExemptsClient(client netip.Addr) bool { return r.exempt.Contains(client) }

func (r *Route) hasRestrictions() bool {
	return len(r.Limits) > 0 || r.Deny || r.only != nil || r.Internal || r.BasicAuth != nil || r.isProtective
}

func (r *Route) hasExemptions() bool { return r.exempt != nil || len(r.Skip) > 0 }
