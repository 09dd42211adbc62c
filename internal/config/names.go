package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gateway/internal/config/yamldecode"
)

// nameCharacters are safe in a quoted header value, a log line, a metric label
// and a Redis key.
const (
	nameCharacters = `\w./*:+@~-`
	maxNameLength  = 64
)

var (
	parseName               = newRegexpParser(`[`+nameCharacters+`]{1,64}`, "is not a valid name; use up to 64 ASCII letters, digits and characters like - _ . with no space")
	unsafeCharactersPattern = regexp.MustCompile(`[^` + nameCharacters + `]+`)
)

func validateEntryName(e yamldecode.Entry) {
	if _, err := parseName(e.Name); err != nil {
		e.ReportError(err.Error())
	}
}

// assignLimitNames names each unnamed limit. A name depends on neither the count
// nor the position in the file, so a counter survives changes to both.
func (l *loader) assignLimitNames() {
	type unnamedLimit struct {
		*Limit
		params, sortKey string
	}
	var unnamedLimits []unnamedLimit
	usedNames := map[string]bool{}
	for _, r := range l.routes {
		for _, d := range r.limits {
			if d.Name != "" {
				usedNames[d.Name] = true
				continue
			}
			d.Name = deriveLimitName(r.Route, d.Limit)
			unnamedLimits = append(unnamedLimits, unnamedLimit{d.Limit, fmt.Sprint(r.Params), d.formatSortKey()})
		}
	}
	// Duplicate names get numeric suffixes, in an order independent of the file's.
	slices.SortStableFunc(unnamedLimits, func(a, b unnamedLimit) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.params, b.params),
			cmp.Compare(a.sortKey, b.sortKey), cmp.Compare(a.Rate.Count, b.Rate.Count))
	})
	duplicateCounts := map[string]int{}
	for _, u := range unnamedLimits {
		for base := u.Name; usedNames[u.Name]; {
			duplicateCounts[base]++
			u.Name = base + "~" + strconv.Itoa(duplicateCounts[base]+1)
		}
		usedNames[u.Name] = true
	}
}

// formatSortKey encodes a limit's settings other than its count. Enforced limits
// sort first, so that adding a dry run to a route does not rename them.
func (d *Limit) formatSortKey() string {
	return fmt.Sprint(d.DryRun, d.Static, d.RefundOn, d.CountOn, d.Missing, d.Ban != nil, d.Algorithm, d.Cost)
}

// deriveLimitName returns a name like POST:example.com/login:ip:15min. It omits
// the values of params, since clients see the name in response headers.
func deriveLimitName(r *Route, d *Limit) string {
	var params []string
	for _, p := range r.Params {
		params = append(params, p.Name)
	}
	unit := FormatDuration(d.Rate.Period)
	switch d.Kind {
	case LimitConcurrent:
		unit = "concurrent"
	case LimitUpstreamTime:
		unit = "time/" + unit
	case LimitRate:
	}
	parts := []string{joinSorted(r.Methods), joinSorted(r.Hosts) + cmp.Or(joinSorted(r.Paths), "/*"), joinSorted(params), joinSorted(d.listKeyNames()), unit}
	return sanitizeName(strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ":"))
}

func joinSorted(words []string) string {
	return strings.Join(slices.Sorted(slices.Values(words)), "+")
}

// sanitizeName converts text to a valid name. If that is lossy, it appends a hash
// of text to avoid collisions.
func sanitizeName(text string) string {
	name := unsafeCharactersPattern.ReplaceAllString(text, "_")
	if name == text && len(name) <= maxNameLength {
		return name
	}
	sum := sha256.Sum256([]byte(text))
	suffix := "-" + hex.EncodeToString(sum[:4])
	return name[:min(len(name), maxNameLength-len(suffix))] + suffix
}
