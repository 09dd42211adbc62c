package route

import (
	"bytes"
	"cmp"
	"slices"

	"gateway/internal/routing/phpparam"
	"gateway/internal/transport/httpmsg"
)

// Match is the routing state of one request. It is filled in by Table.Match,
// FindRestrictions and, if NeedsBody, AddBodyParams. A reused Match does not allocate.
type Match struct {
	// Client must be set before Table.Match if any route has an ip or client condition.
	Client Client

	Path, Query []byte // Path is decoded and clean; Query is as sent
	Settings    *Settings
	Params      phpparam.Params

	// Restrictions are the routes with restrictions that match loosely, in the config's order.
	Restrictions []*Route
	// Exemptions are the routes with exemptions that match strictly. While
	// NeedsBody is true, they are provisional.
	Exemptions []*Route
	// targetRestrictions are those of Restrictions that match only a rewrite target,
	// and targetExemptions are the exemptions that apply to them.
	targetRestrictions, targetExemptions []*Route
	// NeedsBody reports whether parameters in the body could change those lists.
	NeedsBody bool

	table          *Table
	request        *httpmsg.Request
	cleaner        Cleaner
	hostTries      []*node  // the tries that match the request's host
	settingEntries []*entry // the sources of Settings, least specific first
	merged         Settings
	protected      Settings // see ApplyProtectiveSettings

	requested, rewritten      aliasSet
	basePath, frontController string
	// bodyMayAddCandidates reports that a lookup used an index of parameter values.
	bodyMayAddCandidates     bool
	cookieValue, foldedValue []byte
	bodyUnread               bool   // the body may have parameters that are not in Params yet
	aliasBuffer              []byte // backs the aliases that are not substrings of Path
	rewriteTarget            []byte
	rewriteCleaner           Cleaner
	scratch                  []byte

	hasBodyParams bool
	batchPaths    [][]byte // for each request in a WordPress batch, one alias under each of batchPrefixes
	batchPrefixes [][]byte
	batchMethod   *phpparam.Param // nil unless the request is a batch
	thinkPHP      thinkPHPBuffers

	wordPress                       *wordPressRouter // nil unless the preset matches
	isRESTRequest, hasEnvelopeParam bool
}

// Match resets m for req, and sets its Path and Settings. An error means 400.
func (t *Table) Match(m *Match, req *httpmsg.Request) error {
	raw, query := req.SplitTarget()
	path, err := m.cleaner.Clean(raw)
	if err != nil {
		return err
	}
	// Some servers and frameworks truncate a target at "#" and others do not.
	if bytes.IndexByte(req.Target, '#') >= 0 {
		return ErrFragment
	}
	m.table, m.request, m.Path, m.Query = t, req, path, query
	m.Params.Reset(t.names, query)
	m.hostTries, m.aliasBuffer = m.hostTries[:0], m.aliasBuffer[:0]
	m.bodyMayAddCandidates, m.hasBodyParams, m.batchMethod = false, false, nil
	m.batchPaths, m.batchPrefixes = m.batchPaths[:0], m.batchPrefixes[:0]
	m.wordPress, m.isRESTRequest, m.hasEnvelopeParam = nil, false, false
	m.requested.reset()
	m.rewritten.reset()
	if t.hosts != nil || t.wildcards != nil {
		m.scratch = AppendHost(m.scratch[:0], req.Host)
		m.hostTries = t.appendHostTries(m.hostTries, m.scratch)
	}
	m.addAlias(&m.requested, path)
	isPreflight := req.IsPreflight()
	m.resolveSettings(isPreflight)
	if cors := m.Settings.CORS; isPreflight && cors.MatchOrigin(req.Header.Get("Origin")) == "" {
		// The upstream gets this preflight. It must not get the settings of a route whose restrictions exclude OPTIONS.
		m.resolveSettings(false)
		m.merged.resetTo(m.Settings)
		m.Settings, m.merged.CORS = &m.merged, cors
	}
	return nil
}

// resolveSettings sets Settings. If isPreflight, routes with cors match by the method that the request announces.
func (m *Match) resolveSettings(isPreflight bool) {
	m.settingEntries = m.settingEntries[:0]
	for _, e := range m.requested.candidates.entries {
		r := e.route
		if r.settings != nil && e.pattern.matchesStrictly(m.Path) && m.matchesSettings(r, isPreflight) {
			m.settingEntries = append(m.settingEntries, e)
		}
	}
	switch len(m.settingEntries) {
	case 0:
		m.Settings = &m.table.defaults
	case 1:
		m.Settings = m.settingEntries[0].route.settings
	default:
		slices.SortFunc(m.settingEntries, compareSpecificity)
		m.merged.resetTo(&m.table.defaults)
		m.Settings = &m.merged
		for _, e := range m.settingEntries {
			m.merged.applyRoute(e.route)
		}
	}
}

func compareSpecificity(a, b *entry) int {
	return cmp.Or(
		cmp.Compare(a.hostRank, b.hostRank),
		cmp.Compare(len(a.pattern.literalPrefix), len(b.pattern.literalPrefix)),
		cmp.Compare(a.route.Index, b.route.Index),
	)
}

// ListSettingRoutes returns the routes that contributed to Settings, least specific first.
func (m *Match) ListSettingRoutes() []*Route {
	routes := make([]*Route, len(m.settingEntries))
	for i, e := range m.settingEntries {
		routes[i] = e.route
	}
	return routes
}

// IsSettingRoute reports whether r contributed to Settings.
func (m *Match) IsSettingRoute(r *Route) bool {
	return slices.ContainsFunc(m.settingEntries, func(e *entry) bool { return e.route == r })
}

// MergeInternalSettings returns a copy of base, overridden by the matching internal routes.
func (m *Match) MergeInternalSettings(base *Settings) *Settings {
	var settings Settings
	settings.resetTo(base)
	for _, e := range m.settingEntries {
		if e.route.Internal {
			settings.applyRoute(e.route)
		}
	}
	return &settings
}

// FindRestrictions sets Restrictions and Exemptions. basePath and frontController
// are the upstream's, and script is the SCRIPT_NAME that the path resolves to, if
// any. An error means 400.
func (m *Match) FindRestrictions(basePath, frontController string, script []byte) error {
	m.bodyUnread = m.request.ContentLength != 0 && phpparam.DeclaresParams(m.request.Header)
	m.basePath, m.frontController = basePath, frontController
	m.addPathAliases(&m.requested, m.Path, script)
	m.addUnresolvedAliases()
	return m.classifyCandidates()
}

// AddRewriteTarget adds the restrictions of a rewrite's target, after FindRestrictions. path
// is decoded and clean, and script is its SCRIPT_NAME, if any. path and query must
// stay unchanged until the request ends. An error means 400.
func (m *Match) AddRewriteTarget(path, query, script []byte) error {
	m.Params.AddQuery(query)
	m.addAlias(&m.rewritten, path)
	m.addPathAliases(&m.rewritten, path, script)
	// The target's query is the operator's, so the aliases that it adds do not cancel an override.
	reroutedCount := len(m.requested.reroutedAliases)
	err := m.classifyCandidates()
	m.requested.reroutedAliases = m.requested.reroutedAliases[:reroutedCount]
	return err
}

// GetExemptions returns the exemptions that apply to the limits of restriction. An exemption
// of the requested path does not cover a restriction that matches only a rewrite target.
func (m *Match) GetExemptions(restriction *Route) []*Route {
	if slices.Contains(m.targetRestrictions, restriction) {
		return m.targetExemptions
	}
	return m.Exemptions
}

// AddBodyParams recomputes Restrictions and Exemptions after Params.ReadBody.
func (m *Match) AddBodyParams() error {
	m.bodyUnread, m.hasBodyParams = false, true
	if m.bodyMayAddCandidates {
		m.refreshCandidates(&m.requested)
		m.refreshCandidates(&m.rewritten)
	}
	return m.classifyCandidates()
}

// classifyCandidates fills Restrictions and Exemptions from the candidates.
func (m *Match) classifyCandidates() error {
	m.Restrictions, m.targetRestrictions, m.NeedsBody = m.Restrictions[:0], m.targetRestrictions[:0], false
	if err := m.classifyAliasSet(&m.requested, &m.Exemptions); err != nil {
		return err
	}
	if requestedCount := len(m.Restrictions); len(m.rewritten.aliases) > 0 {
		if err := m.classifyAliasSet(&m.rewritten, &m.targetExemptions); err != nil {
			return err
		}
		m.targetRestrictions = append(m.targetRestrictions, m.Restrictions[requestedCount:]...)
	}
	m.NeedsBody = m.NeedsBody || m.bodyUnread && m.bodyMayAddCandidates
	if len(m.Restrictions) > 1 {
		slices.SortFunc(m.Restrictions, func(a, b *Route) int { return cmp.Compare(a.Index, b.Index) })
	}
	return nil
}

// classifyAliasSet adds the restrictions of s to Restrictions, and stores its exemptions in exemptions.
func (m *Match) classifyAliasSet(s *aliasSet, exemptions *[]*Route) error {
	*exemptions = (*exemptions)[:0]
	if err := m.addParamAliases(s); err != nil {
		return err
	}
	for _, e := range s.candidates.entries {
		r := e.route
		if r.hasRestrictions() && !slices.Contains(m.Restrictions, r) && m.matchesRestriction(s, r) {
			m.Restrictions = append(m.Restrictions, r)
		}
		if r.hasExemptions() && !slices.Contains(*exemptions, r) && m.matchesExemption(s, r) {
			*exemptions = append(*exemptions, r)
		}
	}
	return nil
}
