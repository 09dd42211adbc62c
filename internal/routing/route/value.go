package route

import (
	"bytes"
	"iter"
	"regexp"
	"slices"
	"strings"

	"gateway/internal/config"
	"gateway/internal/routing/phpparam"
	"gateway/internal/transport/httpmsg"
)

// valueSource is a request's parameter, header or cookie of one name.
type valueSource struct {
	param  *phpparam.Param
	header string // in lower case
	cookie phpparam.CookieName
}

// getValues yields the decoded values of source. Each is valid until the next one.
func (m *Match) getValues(source *valueSource) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) { m.visitValues(source, yield) }
}

func (m *Match) visitValues(source *valueSource, visit func([]byte) bool) {
	switch {
	case source.param != nil:
		m.Params.Values(source.param)(visit)
	case source.header != "":
		for _, field := range m.request.Header {
			if field.Is(source.header) && !visit(field.Value) {
				return
			}
		}
	default:
		for sent := range source.cookie.FindRequestValues(m.request.Header) {
			if m.cookieValue, _ = httpmsg.AppendUnescaped(m.cookieValue[:0], sent); !visit(m.cookieValue) {
				return
			}
		}
	}
}

func (m *Match) isUnreadable(source *valueSource) bool {
	return source.param != nil && m.Params.CheckReadable(source.param) != nil
}

// foldValue returns value as loose matching compares it. The result is valid until the next call.
func (m *Match) foldValue(value []byte) []byte {
	m.foldedValue = phpparam.AppendFolded(m.foldedValue[:0], value)
	return m.foldedValue
}

// valueCondition matches the values of one source against a list of alternatives.
type valueCondition struct {
	source        valueSource
	matchesAny    bool // by "*", which needs a value to be present
	matchesAbsent bool // an alternative matches the empty value
	exact, folded map[string]bool
	expressions   []*valueExpression
}

type valueExpression struct {
	strict, loose     *regexp.Regexp
	requiredSubstring []byte // folded
}

func newValueCondition(source valueSource, values []string) (*valueCondition, error) {
	c := &valueCondition{source: source, exact: map[string]bool{}, folded: map[string]bool{}}
	for _, value := range values {
		if text, isRegexp := strings.CutPrefix(value, "~"); isRegexp {
			p, err := parseRegexp(text)
			if err != nil {
				return nil, err
			}
			c.expressions = append(c.expressions, &valueExpression{p.strict, p.loose, phpparam.AppendFolded(nil, p.requiredSubstring)})
		} else {
			c.addExactValue(value)
		}
	}
	c.matchesAbsent = c.matchesListedValue(nil)
	return c, nil
}

func (c *valueCondition) addExactValue(value string) {
	if value == "*" {
		c.matchesAny = true
		return
	}
	c.exact[value], c.folded[string(phpparam.AppendFolded(nil, []byte(value)))] = true, true
}

// newParamCondition compiles an entry of a route's own params, which has no regular expressions.
func newParamCondition(pair config.Pair, names *phpparam.Names) *valueCondition {
	c, _ := newValueCondition(valueSource{param: names.Add(pair.Name, phpparam.ScalarOrArray)}, nil) // no values, so no error
	c.addExactValue(pair.Value)
	return c
}

func (c *valueCondition) matchesListedValue(value []byte) bool {
	return c.exact[string(value)] || slices.ContainsFunc(c.expressions, func(e *valueExpression) bool { return e.strict.Match(value) })
}

// matchesValueLoosely reports whether any value matches after case folding. An unreadable
// parameter matches, and one that may be in the unread body does not match yet.
func (m *Match) matchesValueLoosely(c *valueCondition) bool {
	isPresent := false
	for value := range m.getValues(&c.source) {
		isPresent = true
		if c.matchesAny || c.matchesFoldedValue(value, m.foldValue(value)) {
			return true
		}
	}
	return m.isUnreadable(&c.source) || !isPresent && c.matchesAbsent && (c.source.param == nil || !m.bodyUnread)
}

func (c *valueCondition) matchesFoldedValue(value, folded []byte) bool {
	return c.folded[string(folded)] || slices.ContainsFunc(c.expressions, func(e *valueExpression) bool {
		return bytes.Contains(folded, e.requiredSubstring) && (e.strict.Match(value) || e.loose.Match(folded))
	})
}

// matchesValuesStrictly reports whether every value of every condition matches exactly.
func (m *Match) matchesValuesStrictly(conditions []*valueCondition, mayBeAbsent bool) bool {
	for _, c := range conditions {
		isPresent := false
		for value := range m.getValues(&c.source) {
			if isPresent = true; !c.matchesAny && !c.matchesListedValue(value) {
				return false
			}
		}
		if m.isUnreadable(&c.source) || !isPresent && !mayBeAbsent && !c.matchesAbsent {
			return false
		}
	}
	return true
}

func (m *Match) matchesValuesLoosely(conditions []*valueCondition) bool {
	for _, c := range conditions {
		if !m.matchesValueLoosely(c) {
			return false
		}
	}
	return true
}
