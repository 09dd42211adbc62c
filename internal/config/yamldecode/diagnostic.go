package yamldecode

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxDiagnosticCount bounds the diagnostics that FormatDiagnostics returns.
const maxDiagnosticCount = 100

// Diagnostic is one error or warning.
type Diagnostic struct {
	File      string
	Line      int
	Path      string // such as routes[2].upstream; empty for the whole file
	Message   string
	IsWarning bool
}

// String returns "FILE:LINE: [warning: ][PATH: ]MESSAGE".
func (d Diagnostic) String() string {
	text := fmt.Sprintf("%s:%d: ", d.File, d.Line)
	if d.IsWarning {
		text += "warning: "
	}
	if d.Path != "" {
		text += d.Path + ": "
	}
	return text + d.Message
}

// FormatDiagnostics returns one line per distinct diagnostic, ordered by file and line.
func FormatDiagnostics(diagnostics []Diagnostic, format func(Diagnostic) string) []string {
	sorted := slices.Compact(slices.SortedStableFunc(slices.Values(diagnostics), func(a, b Diagnostic) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	}))
	var lines []string
	for i, diagnostic := range sorted {
		if i == maxDiagnosticCount {
			return append(lines, fmt.Sprintf("and %d more", len(sorted)-i))
		}
		lines = append(lines, format(diagnostic))
	}
	return lines
}

// SuggestName returns the remedy for a name that is not in knownNames.
func SuggestName(name string, knownNames []string) string {
	const maxListedNames = 12
	switch closest := FindClosestName(name, knownNames); {
	case closest != "":
		return fmt.Sprintf("did you mean %q?", closest)
	case len(knownNames) == 0:
		return "none is defined"
	case len(knownNames) > maxListedNames:
		return "see docs/configuration.md"
	}
	return "use " + joinAlternatives(knownNames)
}

// FindClosestName returns the element of knownNames with the smallest edit
// distance to name, or "" if none is close enough to suggest a typo.
func FindClosestName(name string, knownNames []string) string {
	const maxComparedLength = 64
	name = strings.ToLower(name[:min(len(name), maxComparedLength)])
	best, bestDistance := "", min(3, 1+len(name)/4)+1
	for _, candidate := range knownNames {
		distance := levenshtein.ComputeDistance(name, strings.ToLower(candidate))
		if distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// joinAlternatives formats names as "a, b or c".
func joinAlternatives(names []string) string {
	last := len(names) - 1
	if last == 0 {
		return names[0]
	}
	return strings.Join(names[:last], ", ") + " or " + names[last]
}
