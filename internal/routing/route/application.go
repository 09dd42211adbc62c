package route

import (
	"bytes"
	"slices"

	"gateway/internal/routing/phpparam"
	"gateway/internal/transport/httpmsg"
)

// application is the router of a preset's application. It adds the aliases that route_param cannot declare.
type application interface {
	// addAliases runs after route_param has added its aliases. An error means 400.
	addAliases(m *Match, s *aliasSet) error
}

// newApplication returns nil unless r has the route_param of a preset.
func (t *Table) newApplication(r *Route) application {
	switch {
	case r.RouteParam == nil:
	case r.Origin.Preset == "wordpress":
		return newWordPressRouter(r, t.names)
	case r.Origin.Preset == "thinkphp":
		return &thinkPHPRouter{route: r, actionsAfterVariable: t.listSegmentsAfterWildcard()}
	}
	return nil
}

// addJoinedAlias adds the concatenation of parts as an alias.
func (m *Match) addJoinedAlias(s *aliasSet, parts ...[]byte) {
	buffer := m.aliasBuffer
	for _, part := range parts {
		buffer = append(buffer, part...)
	}
	m.addAlias(s, m.commitAlias(buffer))
}

// addLooseAlias copies path to the aliases that only restrictions match, unless hasTooManyAliases.
func (m *Match) addLooseAlias(s *aliasSet, path []byte) {
	isEqual := func(existing []byte) bool { return bytes.Equal(existing, path) }
	if !m.hasTooManyAliases(s) && !slices.ContainsFunc(s.aliases, isEqual) && !slices.ContainsFunc(s.looseAliases, isEqual) {
		alias := m.commitAlias(append(m.aliasBuffer, path...))
		s.looseAliases = append(s.looseAliases, alias)
		m.addCandidates(s, alias)
	}
}

func (m *Match) hasTooManyAliases(s *aliasSet) bool {
	const maxLooseAliases, maxAliasBytes = 256, 512 << 10
	return len(s.looseAliases) > maxLooseAliases || len(m.aliasBuffer) > maxAliasBytes
}

// CountOperations returns how many times the request invokes the restrictions that isSelected accepts, which is
// at least 1. It is more for a WordPress batch, and for several matching values of a parameter with a * index.
func (m *Match) CountOperations(isSelected func(*Route) bool) int {
	batchCount, valueCount := 0, 0
	isRestricted := func(path []byte) bool {
		return slices.ContainsFunc(m.Restrictions, func(r *Route) bool { return isSelected(r) && m.matchesAlias(r.patterns, path) })
	}
	for aliases := range slices.Chunk(m.batchPaths, max(1, len(m.batchPrefixes))) {
		if slices.ContainsFunc(aliases, isRestricted) {
			batchCount++
		}
	}
	for _, r := range m.Restrictions {
		if len(r.listConditions) > 0 && isSelected(r) {
			valueCount += m.countMatchingValues(r.listConditions)
		}
	}
	return max(1, batchCount, valueCount)
}

// MayRepeatOperations reports whether CountOperations could exceed 1 for restriction.
func (m *Match) MayRepeatOperations(restriction *Route) bool {
	return len(m.batchPaths) > 1 || len(restriction.listConditions) > 0
}

func (m *Match) countMatchingValues(conditions []*valueCondition) (count int) {
	for _, c := range conditions {
		if m.isUnreadable(&c.source) {
			return phpparam.MaxListLength
		}
		for value := range m.getValues(&c.source) {
			if c.matchesAny || c.matchesFoldedValue(value, m.foldValue(value)) {
				count++
			}
		}
	}
	return count
}

// findListConditions returns the conditions of r on parameters with a * index.
func (r *Route) findListConditions() []*valueCondition {
	conditions := slices.Clone(r.own.params)
	for _, c := range r.when {
		conditions = append(conditions, c.params...)
	}
	return slices.DeleteFunc(conditions, func(c *valueCondition) bool { return !c.source.param.IsList() })
}

// cutPrefixFold is bytes.CutPrefix, ignoring the case of ASCII letters.
func cutPrefixFold(text []byte, prefix string) ([]byte, bool) {
	if !httpmsg.HasPrefixFold(text, prefix) {
		return text, false
	}
	return text[len(prefix):], true
}

// cutAtAny returns text up to the first of characters.
func cutAtAny(text []byte, characters string) []byte {
	if index := bytes.IndexAny(text, characters); index >= 0 {
		return text[:index]
	}
	return text
}
