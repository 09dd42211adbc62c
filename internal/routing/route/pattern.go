package route

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"gateway/internal/transport/httpmsg"
)

// pattern is one of a route's paths.
type pattern struct {
	// segments is the pattern's key in a trie. For a regular expression, it has the
	// complete segments of the literal prefix.
	segments      []string
	isPrefix      bool   // it also matches paths with more segments
	literalPrefix string // prefix of every matching path

	strict, loose     *regexp.Regexp // nil unless it is a regular expression
	requiredSubstring []byte         // in lower case; every matching path contains it
}

// PathSet is a list of path patterns, as a route's path has them.
type PathSet []*pattern

// NewPathSet compiles paths that the config has validated.
func NewPathSet(paths []string) (PathSet, error) {
	var set PathSet
	for _, path := range paths {
		p, err := parsePattern(path)
		if err != nil {
			return nil, err
		}
		set = append(set, p)
	}
	return set, nil
}

// MatchesStrictly reports whether any pattern matches a clean path, including its case and trailing slash.
func (s PathSet) MatchesStrictly(path []byte) bool {
	return slices.ContainsFunc(s, func(p *pattern) bool { return p.matchesStrictly(path) })
}

func parsePattern(text string) (*pattern, error) {
	if expression, ok := strings.CutPrefix(text, "~"); ok {
		return parseRegexp(strings.TrimSpace(expression))
	}
	p := new(pattern)
	text, p.isPrefix = strings.CutSuffix(text, "/*")
	p.segments = strings.Split(text, "/")[1:]
	p.literalPrefix, _, _ = strings.Cut(text, "*")
	return p, nil
}

func parseRegexp(expression string) (*pattern, error) {
	tree, treeErr := syntax.Parse(expression, syntax.Perl)
	strict, strictErr := regexp.Compile(expression)
	loose, looseErr := regexp.Compile("(?is)" + expression) // s lets ".*" match a decoded newline
	if err := cmp.Or(treeErr, strictErr, looseErr); err != nil {
		return nil, fmt.Errorf("path ~%s: %w", expression, err)
	}
	p := &pattern{isPrefix: true, strict: strict, loose: loose}
	parts := []*syntax.Regexp{tree}
	if tree.Op == syntax.OpConcat {
		parts = tree.Sub
	}
	for i, part := range parts {
		if part.Op != syntax.OpLiteral {
			continue
		}
		literal := string(part.Rune)
		if i == 1 && parts[0].Op == syntax.OpBeginText && literal[0] == '/' {
			p.literalPrefix = literal
			p.segments = strings.Split(literal[:strings.LastIndexByte(literal, '/')], "/")[1:]
		}
		if requiredSubstring := appendNormalized(nil, []byte(literal)); len(requiredSubstring) > len(p.requiredSubstring) {
			p.requiredSubstring = requiredSubstring
		}
	}
	return p, nil
}

func (p *pattern) matchesAll() bool { return p.isPrefix && len(p.segments) == 0 && p.strict == nil }

// matchesStrictly matches a clean path, including its case and trailing slash.
func (p *pattern) matchesStrictly(path []byte) bool {
	if p.strict != nil {
		return p.strict.Match(path)
	}
	for _, expected := range p.segments {
		if len(path) == 0 {
			return false
		}
		var segment []byte
		segment, path = cutSegment(path)
		if expected != string(segment) && (expected != "*" || len(segment) == 0) {
			return false
		}
	}
	return p.isPrefix || len(path) == 0
}

// matchesSegments reports whether path would reach the pattern's trie node.
func (p *pattern) matchesSegments(path *lookupPath) bool {
	rest := path.normalized[:len(path.normalized)-1]
	for _, expected := range p.segments {
		if expected == "" {
			continue
		}
		if len(rest) == 0 {
			return false
		}
		var segment []byte
		if segment, rest = cutSegment(rest); expected != "*" && !bytes.EqualFold(segment, httpmsg.ViewBytes(expected)) {
			return false
		}
	}
	return p.isPrefix || len(rest) == 0
}

// matchesLoosely completes the match of a path that reached the pattern's trie node.
func (p *pattern) matchesLoosely(path *lookupPath) bool {
	if p.loose == nil {
		return true
	}
	// Ignoring case can also lose a match, as with [^a-z], so the original path is tried too.
	return bytes.Contains(path.normalized, p.requiredSubstring) &&
		(p.strict.Match(path.original) || p.loose.Match(path.normalized[:max(1, len(path.normalized)-1)]) || p.loose.Match(path.normalized))
}

// mayMatchUnder reports whether the pattern could match prefix or a path below it.
func (p *pattern) mayMatchUnder(prefix string) bool {
	literalPrefix, prefix := strings.ToLower(p.literalPrefix), strings.ToLower(prefix)
	return strings.HasPrefix(literalPrefix, prefix) || strings.HasPrefix(prefix, literalPrefix)
}

// cutSegment splits "/a/b" into "a" and "/b".
func cutSegment(path []byte) (segment, rest []byte) {
	for i := 1; i < len(path); i++ {
		if path[i] == '/' {
			return path[1:i], path[i:]
		}
	}
	return path[1:], nil
}
