package route

import (
	"net/netip"
	"slices"
	"strings"

	"gateway/internal/config"
	"gateway/internal/routing/iprange"
	"gateway/internal/routing/phpparam"
	"gateway/internal/transport/httpmsg"
)

// Client is what the ip and client conditions need to know about a request's sender.
type Client interface {
	GetAddress() netip.Addr
	IsClientKind(kind config.ClientKind) bool
}

// condition is a route's own methods and params, or one element of its when or unless.
type condition struct {
	paths    PathSet
	methods  methodList
	params   []*valueCondition
	headers  []*valueCondition // cookies included
	prefixes []netip.Prefix    // nil matches every client
	ranges   *iprange.Set
	clients  []config.ClientKind
}

type methodList []string

func (methods methodList) matchesMethod(method []byte) bool {
	for _, expected := range methods {
		if httpmsg.EqualFold(method, expected) || expected == "GET" && httpmsg.EqualFold(method, "HEAD") {
			return true
		}
	}
	return len(methods) == 0
}

func newConditions(sources []*config.Condition, names *phpparam.Names) ([]*condition, error) {
	var conditions []*condition
	for _, source := range sources {
		c := &condition{methods: source.Methods, prefixes: source.Ranges, ranges: iprange.NewSet(source.Ranges), clients: source.Clients}
		var err error
		if c.paths, err = NewPathSet(source.Paths); err != nil {
			return nil, err
		}
		addValues := func(target *[]*valueCondition, from valueSource, values []string) {
			if err == nil {
				*target = append(*target, nil)
				(*target)[len(*target)-1], err = newValueCondition(from, values)
			}
		}
		for _, param := range source.Params {
			addValues(&c.params, valueSource{param: names.Add(param.Name, phpparam.ScalarOrArray)}, param.Values)
		}
		for _, header := range source.Headers {
			addValues(&c.headers, valueSource{header: strings.ToLower(header.Name)}, header.Values)
		}
		for _, cookie := range source.Cookies {
			name, isPrefix := strings.CutSuffix(cookie.Name, "*")
			addValues(&c.headers, valueSource{cookie: phpparam.CookieName{Name: name, Prefix: isPrefix}}, cookie.Values)
		}
		if err != nil {
			return nil, err
		}
		conditions = append(conditions, c)
	}
	return conditions, nil
}

func (m *Match) matchesClient(c *condition) bool {
	return (c.prefixes == nil || c.ranges.Contains(m.Client.GetAddress())) &&
		(len(c.clients) == 0 || slices.ContainsFunc(c.clients, func(kind config.ClientKind) bool { return m.Client.IsClientKind(kind) }))
}

// matchesSettings reports whether the settings of r apply, given that its path matches. They depend on the cleaned
// path, the request's own method and the query, and never on the body.
func (m *Match) matchesSettings(r *Route, isPreflight bool) bool {
	method := m.request.Method
	if r.CORS != nil && isPreflight && !slices.Contains(r.Methods, "OPTIONS") {
		method = m.request.Header.Get("Access-Control-Request-Method")
	}
	holds := func(c *condition) bool {
		return (len(c.paths) == 0 || c == &r.own || c.paths.MatchesStrictly(m.Path)) && m.holdsExactly(c, method)
	}
	return holds(&r.own) && (len(r.when) == 0 || slices.ContainsFunc(r.when, holds)) && !slices.ContainsFunc(r.unless, holds)
}

// holdsExactly reports whether c holds for method and every value that has been read, apart from its paths.
func (m *Match) holdsExactly(c *condition, method []byte) bool {
	return c.methods.matchesMethod(method) && m.matchesValuesStrictly(c.headers, false) && m.matchesValuesStrictly(c.params, false) && m.matchesClient(c)
}

// matchesRestriction matches r loosely, and its unless strictly. If the unread body could
// change the result, it returns false and sets NeedsBody.
func (m *Match) matchesRestriction(s *aliasSet, r *Route) bool {
	if !m.holdsLoosely(&r.own) || len(r.when) > 0 && !m.anyHoldsLoosely(s, r.when) {
		return false
	}
	for _, c := range r.unless {
		if m.holdsStrictly(s, c, r.patterns) {
			return false
		}
	}
	return true
}

// matchesExemption matches r strictly, and its unless loosely. If the unread body could
// change the result, it returns true and sets NeedsBody.
func (m *Match) matchesExemption(s *aliasSet, r *Route) bool {
	holds := func(c *condition) bool { return m.holdsStrictly(s, c, nil) }
	return holds(&r.own) && (len(r.when) == 0 || slices.ContainsFunc(r.when, holds)) && !m.anyHoldsLoosely(s, r.unless)
}

func (m *Match) anyHoldsLoosely(s *aliasSet, conditions []*condition) bool {
	return slices.ContainsFunc(conditions, func(c *condition) bool {
		if len(c.paths) == 0 || m.anyAlias(s, func(alias []byte) bool { return m.matchesAlias(c.paths, alias) }) {
			return m.holdsLoosely(c)
		}
		m.NeedsBody = m.NeedsBody || s.bodyMayAddAlias
		return false
	})
}

// holdsLoosely reports whether any reading of the request satisfies c, apart from its
// paths. It sets NeedsBody if only the unread body could.
func (m *Match) holdsLoosely(c *condition) bool {
	methodMatches := c.methods.matchesMethod(m.request.Method) || m.anyMethodOverride(c.methods.matchesMethod)
	if !methodMatches && !m.bodyMayOverrideMethod(c) || !m.matchesValuesLoosely(c.headers) || !m.matchesClient(c) {
		return false
	}
	matches := methodMatches && m.matchesValuesLoosely(c.params)
	m.NeedsBody = m.NeedsBody || !matches && m.bodyUnread
	return matches
}

// holdsStrictly reports whether every reading of the request satisfies c, and sets NeedsBody if
// the unread body could refute that. If scope is not nil, aliases outside it are ignored.
func (m *Match) holdsStrictly(s *aliasSet, c *condition, scope PathSet) bool {
	isOtherMethod := func(method []byte) bool { return !c.methods.matchesMethod(method) }
	if len(c.methods) > 0 && (isOtherMethod(m.request.Method) || m.anyMethodOverride(isOtherMethod)) ||
		len(c.paths) > 0 && !m.matchesEveryAlias(s, c.paths, scope) ||
		!m.matchesValuesStrictly(c.headers, false) || !m.matchesValuesStrictly(c.params, m.bodyUnread) || !m.matchesClient(c) {
		return false
	}
	m.NeedsBody = m.NeedsBody || s.bodyMayAddAlias && len(c.paths) > 0 || m.bodyUnread && len(c.params) > 0 || m.bodyMayOverrideMethod(c)
	return true
}

func (m *Match) matchesEveryAlias(s *aliasSet, paths, scope PathSet) bool {
	isOtherPath := func(alias []byte) bool {
		return !paths.MatchesStrictly(alias) && (scope == nil || m.matchesAlias(scope, alias))
	}
	if slices.ContainsFunc(s.aliases, isOtherPath) {
		return false
	}
	// The route may match only through a loose alias. That one then has to satisfy paths, unless the path itself does.
	isInScope := func(alias []byte) bool { return m.matchesAlias(scope, alias) || paths.MatchesStrictly(alias) }
	if scope != nil && len(s.looseAliases) > 0 && !slices.ContainsFunc(s.aliases, isInScope) && slices.ContainsFunc(s.looseAliases, isOtherPath) {
		return false
	}
	// A directory's index script is covered by naming either the script or the directory.
	return scope == nil || s.indexScript == nil || !isOtherPath(s.indexScript) || paths.MatchesStrictly(s.aliases[0])
}

func (m *Match) anyAlias(s *aliasSet, predicate func(alias []byte) bool) bool {
	return slices.ContainsFunc(s.aliases, predicate) || slices.ContainsFunc(s.looseAliases, predicate) ||
		s.indexScript != nil && predicate(s.indexScript)
}

// matchesAlias matches loosely, without a trie.
func (m *Match) matchesAlias(paths PathSet, alias []byte) bool {
	path := m.normalizePath(alias)
	return slices.ContainsFunc(paths, func(p *pattern) bool { return p.matchesSegments(&path) && p.matchesLoosely(&path) })
}

// anyMethodOverride reports whether any method override of the request satisfies
// predicate. An unreadable _method parameter counts as satisfying it.
func (m *Match) anyMethodOverride(predicate func(method []byte) bool) bool {
	for _, field := range m.request.Header {
		if (field.Is("X-HTTP-Method-Override") || field.Is("X-HTTP-Method") || field.Is("X-Method-Override")) && predicate(field.Value) {
			return true
		}
	}
	return m.anyMethodValue(m.table.methodParam, predicate) || m.batchMethod != nil && m.anyMethodValue(m.batchMethod, predicate)
}

func (m *Match) anyMethodValue(param *phpparam.Param, predicate func(method []byte) bool) bool {
	for method := range m.Params.Values(param) {
		if predicate(httpmsg.TrimSpace(method)) {
			return true
		}
	}
	return m.Params.CheckReadable(param) != nil
}

// IsPlainPreflight reports whether the request is a CORS preflight with no method override,
// which an application could serve as another method.
func (m *Match) IsPlainPreflight() bool {
	return m.request.IsPreflight() && !m.anyMethodOverride(func([]byte) bool { return true })
}

// bodyMayOverrideMethod reports whether _method in the body could affect c.
// Frameworks honor it only on POST.
func (m *Match) bodyMayOverrideMethod(c *condition) bool {
	return m.bodyUnread && len(c.methods) > 0 && m.request.MethodIs("POST")
}
