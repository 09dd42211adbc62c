package route

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
)

// Protective settings are those that a client would gain from avoiding. They match like restrictions:
// an error in respond, request_headers, remove_headers, "challenge: always", and whatever forbids caching.

// isProtectiveRoute reports whether r has a protective setting.
func isProtectiveRoute(r *Route) bool {
	return r.respondsWithError() || r.requiresChallenge() || r.disablesCache() || r.restrictsCaching ||
		len(r.RequestHeaders)+len(r.RemoveHeaders) > 0
}

func (r *Route) respondsWithError() bool { return r.Respond != nil && r.Respond.Status >= 400 }

func (r *Route) requiresChallenge() bool {
	return r.Challenge != nil && *r.Challenge == config.ChallengeAlways
}

func (r *Route) disablesCache() bool { return r.Cache != nil && !r.Cache.Enabled }

// isCacheRestriction reports whether a response header forbids sharing the response, or selects a variant of it.
func isCacheRestriction(header config.Pair) bool {
	switch value := strings.ToLower(header.Value); strings.ToLower(header.Name) {
	case "cache-control", "cdn-cache-control":
		return strings.Contains(value, "private") || strings.Contains(value, "no-store")
	case "vary":
		return value != ""
	}
	return false
}

// ApplyProtectiveSettings returns Settings with the protective settings of Restrictions
// applied. The result is valid until the next call.
func (m *Match) ApplyProtectiveSettings() *Settings {
	settings := m.Settings
	for _, r := range m.Restrictions {
		// Settings has those of a route that matches exactly, unless another route overrides them.
		if !r.isProtective || len(m.requested.reroutedAliases) == 0 && m.IsSettingRoute(r) {
			continue
		}
		if settings == m.Settings { // requests share the original
			settings = &m.protected
			settings.resetTo(m.Settings)
		}
		m.applyProtectiveRoute(settings, r)
	}
	return settings
}

// IsProtectedByAlias reports whether r has protective settings, and matches only as a restriction.
func (m *Match) IsProtectedByAlias(r *Route) bool {
	return r.isProtective && slices.Contains(m.Restrictions, r) && !m.IsSettingRoute(r)
}

func (m *Match) applyProtectiveRoute(s *Settings, r *Route) {
	replacesResponse := func(other *Route) bool { return other.Redirect != nil || other.Respond != nil || other.rewrite != nil }
	if r.respondsWithError() && s.Respond == nil && s.Redirect == nil && !m.isOverridden(r, replacesResponse) {
		s.Respond, s.Rewrite = r.Respond, nil
	}
	if r.requiresChallenge() && !m.isOverridden(r, func(other *Route) bool { return other.Challenge != nil }) {
		s.Challenge = config.ChallengeAlways
	}
	if r.disablesCache() && !m.isOverridden(r, func(other *Route) bool { return other.Cache != nil }) {
		s.Cache = *r.Cache
	}
	for _, header := range r.Headers {
		setsHeader := func(other *Route) bool { return hasPair(other.Headers, header.Name) }
		if r.restrictsCaching && s.Cache.Enabled && m.isCacheRestrictionLost(r, header, setsHeader) {
			s.Cache = config.RouteCache{}
		}
	}
	if len(r.RequestHeaders)+len(r.RemoveHeaders) > 0 {
		m.applyProtectiveHeaders(s, r)
	}
}

// isCacheRestrictionLost reports whether header, of r, restricts caching and is missing from Settings because of an alias.
func (m *Match) isCacheRestrictionLost(r *Route, header config.Pair, setsHeader func(*Route) bool) bool {
	return string(m.Settings.Headers.Get(header.Name)) != header.Value && isCacheRestriction(header) && !m.isOverridden(r, setsHeader)
}

// applyProtectiveHeaders applies request_headers and remove_headers. A value may grant a privilege, so a
// request that could reach another handler than that of r only loses the client's header of that name.
func (m *Match) applyProtectiveHeaders(s *Settings, r *Route) {
	isSettingRoute := m.IsSettingRoute(r)
	isCertain := !isSettingRoute && m.matchesCertainly(r)
	if isCertain {
		s.RemoveHeaders = append(s.RemoveHeaders, r.RemoveHeaders...)
	}
	for _, header := range r.RequestHeaders {
		setsHeader := func(other *Route) bool { return hasPair(other.RequestHeaders, header.Name) }
		value := header.Value
		switch {
		case value == "" && isSettingRoute:
			if m.isOverridden(r, setsHeader) {
				continue
			}
		case value == "" && !isCertain:
		case isCertain:
			if !m.isMostSpecific(r, setsHeader) {
				continue
			}
		case s.RequestHeaders.Has(header.Name) || strings.EqualFold(header.Name, "Host"):
			continue
		default:
			value = ""
		}
		s.RequestHeaders = append(s.RequestHeaders.Without(header.Name), httpmsg.NewField(header.Name, value))
	}
}

func hasPair(pairs []config.Pair, name string) bool {
	return slices.ContainsFunc(pairs, func(pair config.Pair) bool { return strings.EqualFold(pair.Name, name) })
}

// isOverridden reports whether r matches exactly, and so does a more specific route for which hasSetting is true.
// Like an exemption, that route must also match the aliases that select another handler than the path does.
func (m *Match) isOverridden(r *Route, hasSetting func(*Route) bool) bool {
	index := slices.IndexFunc(m.settingEntries, func(e *entry) bool { return e.route == r })
	return index >= 0 && slices.ContainsFunc(m.settingEntries[index+1:], func(e *entry) bool {
		return e.route != r && hasSetting(e.route) && m.matchesReroutedAliases(&m.requested, e.route)
	})
}

func (m *Match) matchesReroutedAliases(s *aliasSet, r *Route) bool {
	return !slices.ContainsFunc(s.reroutedAliases, func(alias []byte) bool { return !m.matchesAlias(r.patterns, alias) })
}

// matchesCertainly reports whether the restriction r matches by more than a possible reading of the request: its
// conditions hold exactly, and its path names the handler of the requested path or of the rewrite target.
func (m *Match) matchesCertainly(r *Route) bool {
	return m.selectsHandler(&m.requested, r) || len(m.rewritten.aliases) > 0 && m.selectsHandler(&m.rewritten, r)
}

func (m *Match) selectsHandler(s *aliasSet, r *Route) bool {
	matchesPaths := func(paths PathSet) bool {
		if len(s.reroutedAliases) == 0 {
			return m.matchesAlias(paths, s.canonical) || m.matchesAlias(paths, s.aliases[0]) || s.indexScript != nil && m.matchesAlias(paths, s.indexScript)
		}
		// Only the front controller is known to route by route_param.
		return httpmsg.EqualFold(bytes.TrimSuffix(s.canonical, slash), m.basePath) && len(s.reroutedAliases) == 1 && m.matchesAlias(paths, s.reroutedAliases[0])
	}
	holds := func(c *condition) bool {
		return (len(c.paths) == 0 || matchesPaths(c.paths)) && m.holdsExactly(c, m.request.Method)
	}
	needsBody := m.NeedsBody
	mayBeExcluded := m.anyHoldsLoosely(s, r.unless)
	m.NeedsBody = needsBody
	return holds(&r.own) && (len(r.when) == 0 || slices.ContainsFunc(r.when, holds)) && !mayBeExcluded
}

// isMostSpecific reports whether r takes precedence over each other route for which hasSetting is true, among those that
// match exactly or certainly. If two paths differ only in case or a trailing slash, the exact match takes precedence.
func (m *Match) isMostSpecific(r *Route, hasSetting func(*Route) bool) bool {
	var best *entry
	for _, s := range [...]*aliasSet{&m.requested, &m.rewritten} {
		for _, e := range s.candidates.entries {
			applies := func() bool {
				return slices.Contains(m.settingEntries, e) || m.IsProtectedByAlias(e.route) && m.matchesCertainly(e.route)
			}
			if hasSetting(e.route) && (best == nil || m.compareAliasSpecificity(e, best) > 0) && applies() {
				best = e
			}
		}
	}
	return best != nil && best.route == r
}

func (m *Match) compareAliasSpecificity(a, b *entry) int {
	isSamePath := strings.EqualFold(strings.TrimSuffix(a.pattern.literalPrefix, "/"), strings.TrimSuffix(b.pattern.literalPrefix, "/"))
	if isSamePath && a.hostRank == b.hostRank && !a.pattern.isPrefix && !b.pattern.isPrefix {
		return cmp.Or(cmp.Compare(slices.Index(m.settingEntries, a), slices.Index(m.settingEntries, b)), compareSpecificity(a, b))
	}
	return compareSpecificity(a, b)
}
