package config

import (
	"regexp"
	"strings"
)

// Placeholder is the variable part of a TemplatePart. Values from 1 to 9 are the
// capture groups of the path's regular expression.
type Placeholder uint8

// The placeholders that are not capture groups.
const (
	PlaceholderNone Placeholder = 0
	PlaceholderURI  Placeholder = iota + 9
	PlaceholderPath
	PlaceholderQuery
	PlaceholderHost
)

// IsCapture reports whether p is the number of a capture group.
func (p Placeholder) IsCapture() bool { return p >= 1 && p <= 9 }

// TemplatePart is literal text, followed by a placeholder unless it is the last part.
type TemplatePart struct {
	Literal     string
	Placeholder Placeholder
}

var (
	placeholderPattern = regexp.MustCompile(`\{(uri|path|query|host|[1-9])\}`)
	placeholdersByName = map[string]Placeholder{"uri": PlaceholderURI, "path": PlaceholderPath, "query": PlaceholderQuery, "host": PlaceholderHost}
)

// ParseTemplate splits the target of a redirect or a rewrite. Other text in braces is literal.
func ParseTemplate(text string) []TemplatePart {
	var parts []TemplatePart
	start := 0
	for _, match := range placeholderPattern.FindAllStringIndex(text, -1) {
		name := strings.Trim(text[match[0]:match[1]], "{}")
		placeholder, isNamed := placeholdersByName[name]
		if !isNamed {
			placeholder = Placeholder(name[0] - '0')
		}
		parts, start = append(parts, TemplatePart{text[start:match[0]], placeholder}), match[1]
	}
	return append(parts, TemplatePart{Literal: text[start:]})
}
