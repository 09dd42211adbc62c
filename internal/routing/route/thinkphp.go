package route

import (
	"bytes"
	"errors"
	"slices"
	"strings"
)

const (
	// maxDispatchSegments covers the application, the controller and the action.
	maxDispatchSegments = 3
	// maxAncestorDepth is the most segments of a route that is matched as a prefix.
	maxAncestorDepth = 8
)

var (
	errAmbiguousTag   = errors.New("a controller or action name has an HTML tag with a quote, comment or nested tag")
	errTooManyAliases = errors.New("the request has more than 256 path aliases, or 512 KB of them")
)

// thinkPHPRouter follows think\Route and think\route\dispatch\Controller of ThinkPHP 8. Which
// alias is real depends on the application's routes, so only restrictions match them.
type thinkPHPRouter struct {
	route                *Route
	actionsAfterVariable []string
}

// thinkPHPBuffers hold paths with the prefix of the preset.
type thinkPHPBuffers struct{ routed, dispatched, variant []byte }

func (t *thinkPHPRouter) addAliases(m *Match, s *aliasSet) error {
	if m.hasBodyParams { // ThinkPHP reads s only from the query.
		return nil
	}
	for _, alias := range s.aliases {
		if path, isMounted := cutPrefixFold(alias, t.route.PresetPrefix); isMounted {
			if err := t.addPathInfoAliases(m, s, path); err != nil {
				return err
			}
		}
	}
	for value := range m.Params.Values(t.route.pathParam) { // with its empty segments
		if err := t.addPathInfoAliases(m, s, value); err != nil {
			return err
		}
	}
	return nil
}

func (t *thinkPHPRouter) addPathInfoAliases(m *Match, s *aliasSet, pathInfo []byte) (err error) {
	b, start := &m.thinkPHP, len(t.route.PresetPrefix)
	pathInfo, _ = cutSuffixFold(trimIgnoredSuffix(pathInfo), t.route.RouteParam.Suffix)
	b.routed = append(append(append(b.routed[:0], t.route.PresetPrefix...), '/'), bytes.Trim(pathInfo, "/|")...)
	for i := start; i < len(b.routed); i++ {
		if b.routed[i] == '|' {
			b.routed[i] = '/'
		}
	}
	t.addWithAncestors(m, s, b.routed)
	if b.dispatched, err = appendDispatchedPath(append(b.dispatched[:0], b.routed[:start]...), b.routed[start:]); err != nil {
		return err
	}
	if !bytes.Equal(b.dispatched, b.routed) {
		t.addWithAncestors(m, s, b.dispatched)
	}
	if bytes.Count(b.dispatched[start:], slash) < maxDispatchSegments { // the default action of /application/controller
		b.dispatched = append(b.dispatched, "/index"...)
		m.addLooseAlias(s, b.dispatched)
	}
	// The controller is the first segment, or the second one after an application's name.
	for range 2 {
		if start < len(b.dispatched) {
			segment, rest := cutSegment(b.dispatched[start:])
			t.addControllerAliases(m, s, b.dispatched[:start+1], segment, rest)
			start += 1 + len(segment)
		}
	}
	if m.hasTooManyAliases(s) {
		return errTooManyAliases
	}
	return nil
}

// addControllerAliases adds the variants of a name that select the same class, as userInfo does for user_info.
func (t *thinkPHPRouter) addControllerAliases(m *Match, s *aliasSet, before, name, after []byte) {
	if !slices.ContainsFunc(name, func(c byte) bool { return c < 'a' && (c < '0' || c > '9') }) {
		return
	}
	b := &m.thinkPHP
	for _, separator := range [...]string{"", "_", "-"} {
		b.variant = append(appendJoinedWords(append(b.variant[:0], before...), name, separator), after...)
		t.addWithAncestors(m, s, b.variant)
	}
	if stem := cutAtAny(name, "."); len(stem) > 0 && len(stem) < len(name) { // An application's name ends at a dot.
		b.variant = append(append(append(b.variant[:0], before...), stem...), after...)
		t.addWithAncestors(m, s, b.variant)
	}
}

// appendJoinedWords splits name as Str::studly does, and joins its words with separator. A backslash is a dot.
func appendJoinedWords(dst, name []byte, separator string) []byte {
	isAtBoundary := false
	for _, c := range name {
		previous := dst[len(dst)-1]
		switch {
		case c == '_' || c == '-' || c == ' ':
			isAtBoundary = true
			continue
		case c == '\\':
			c = '.'
		case c != '.' && previous != '/' && previous != '.' && (isAtBoundary || 'A' <= c && c <= 'Z'):
			dst = append(dst, separator...)
		}
		dst, isAtBoundary = append(dst, c), false
	}
	return dst
}

// addWithAncestors adds path and its prefixes, since a route or an action takes further segments as parameters.
func (t *thinkPHPRouter) addWithAncestors(m *Match, s *aliasSet, path []byte) {
	m.addLooseAlias(s, path)
	end := len(t.route.PresetPrefix)
	for depth := 0; depth < maxAncestorDepth && end < len(path); depth++ {
		segment, _ := cutSegment(path[end:])
		// The regular expression of a route with a variable may end within a segment.
		for _, action := range t.actionsAfterVariable {
			if rest, found := cutPrefixFold(segment, action); found && len(rest) > 0 && depth > 0 {
				m.addLooseAlias(s, path[:end+1+len(action)])
			}
		}
		if end += 1 + len(segment); len(segment) > 0 && end < len(path) {
			m.addLooseAlias(s, path[:end])
		}
	}
}

// appendDispatchedPath appends path as controller dispatch reads it: without HTML tags, and with index for a missing name.
func appendDispatchedPath(dst, path []byte) (_ []byte, err error) {
	for index := 0; index < maxDispatchSegments && (index < 2 || len(path) > 0); index++ {
		var segment []byte
		if len(path) > 0 {
			segment, path = cutSegment(path)
		}
		if len(segment) == 0 || string(segment) == "0" { // empty() in PHP
			dst = append(dst, "/index"...)
		} else if dst, err = appendWithoutTags(append(dst, '/'), segment); err != nil {
			return dst, err
		}
	}
	return append(dst, path...), nil
}

// appendWithoutTags is PHP's strip_tags. It returns errAmbiguousTag for a tag whose end depends on its content.
func appendWithoutTags(dst, text []byte) ([]byte, error) {
	isInTag := false
	for _, c := range text {
		switch {
		case isInTag && strings.IndexByte(`<"'!?`, c) >= 0:
			return dst, errAmbiguousTag
		case c == '<' || isInTag:
			isInTag = c != '>'
		case c != 0:
			dst = append(dst, c)
		}
	}
	return dst, nil
}

// listSegmentsAfterWildcard returns "edit" if a restriction has a path such as /posts/*/edit.
func (t *Table) listSegmentsAfterWildcard() (segments []string) {
	for _, r := range t.routes {
		for _, p := range r.patterns {
			if index := slices.Index(p.segments, "*"); index >= 0 && r.hasRestrictions() {
				if last := p.segments[len(p.segments)-1]; last != "*" && last != "" && !slices.Contains(segments, last) {
					segments = append(segments, last)
				}
			}
		}
	}
	return segments
}
