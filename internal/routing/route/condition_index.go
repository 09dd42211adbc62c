package route

import (
	"math"
	"net/netip"
	"slices"

	"github.com/gaissmai/bart"
)

const (
	// maxUnindexedEntries is how many entries of one list are scanned before further ones are indexed.
	maxUnindexedEntries = 16
	// maxIndexedPrefixes bounds the memory that one entry takes in an index.
	maxIndexedPrefixes = 1024
	gramLength         = 4
)

// entryList holds the entries of one trie node. Thousands of routes may share a path and
// differ only in a value or an address, so those are indexed by it.
type entryList struct {
	scanned   []*entry
	byValue   []*valueIndex
	byAddress *bart.Table[[]*entry]
}

// valueIndex finds the entries that could match a value of source.
type valueIndex struct {
	source valueSource
	exact  map[string][]*entry // by folded value
	// grams indexes regular expressions by some bytes of their required substring.
	grams map[[gramLength]byte][]*entry
	all   []*entry
	// dependsOnBody is true if a parameter in the body could select a restriction or an exemption.
	dependsOnBody bool
}

// addEntry indexes e by its most selective necessary condition, if it has one.
func (l *entryList) addEntry(e *entry) {
	if len(l.scanned) < maxUnindexedEntries {
		l.scanned = append(l.scanned, e)
		return
	}
	conditions, prefixes := e.route.own.params, []netip.Prefix(nil)
	if when := e.route.when; len(when) == 1 {
		conditions, prefixes = slices.Concat(conditions, when[0].params, when[0].headers), when[0].prefixes
	}
	var best *valueCondition
	lowestCount := math.MaxInt
	for _, c := range conditions {
		if !c.isIndexable() {
			continue
		}
		if count := l.getOrAddIndex(c.source).countCollisions(c); count < lowestCount {
			best, lowestCount = c, count
		}
	}
	switch {
	case len(prefixes) > 0 && len(prefixes) <= maxIndexedPrefixes && l.countAddressCollisions(prefixes[0]) < lowestCount:
		l.addByAddress(e, prefixes)
	case best != nil:
		l.getOrAddIndex(best.source).addEntry(e, best)
	default:
		l.scanned = append(l.scanned, e)
	}
}

func (c *valueCondition) isIndexable() bool {
	hasShortSubstring := func(e *valueExpression) bool { return len(e.requiredSubstring) < gramLength }
	return !c.matchesAny && !c.matchesAbsent && !slices.ContainsFunc(c.expressions, hasShortSubstring)
}

func (l *entryList) getOrAddIndex(source valueSource) *valueIndex {
	for _, index := range l.byValue {
		if index.source == source {
			return index
		}
	}
	index := &valueIndex{source: source, exact: map[string][]*entry{}, grams: map[[gramLength]byte][]*entry{}}
	l.byValue = append(l.byValue, index)
	return index
}

func (l *entryList) countAddressCollisions(prefix netip.Prefix) int {
	if l.byAddress == nil {
		return 0
	}
	entries, _ := l.byAddress.Get(prefix)
	return len(entries)
}

func (l *entryList) addByAddress(e *entry, prefixes []netip.Prefix) {
	if l.byAddress == nil {
		l.byAddress = new(bart.Table[[]*entry])
	}
	for _, prefix := range prefixes {
		entries, _ := l.byAddress.Get(prefix)
		l.byAddress.Insert(prefix, append(entries, e))
	}
}

// countCollisions returns the number of entries that share an index key with c.
func (x *valueIndex) countCollisions(c *valueCondition) (count int) {
	for value := range c.folded {
		count += len(x.exact[value])
	}
	for _, expression := range c.expressions {
		count += len(x.grams[x.findRarestGram(expression.requiredSubstring)])
	}
	return count
}

func (x *valueIndex) findRarestGram(text []byte) [gramLength]byte {
	rarest := [gramLength]byte(text)
	for ; len(text) >= gramLength; text = text[1:] {
		if gram := [gramLength]byte(text); len(x.grams[gram]) < len(x.grams[rarest]) {
			rarest = gram
		}
	}
	return rarest
}

func (x *valueIndex) addEntry(e *entry, c *valueCondition) {
	for value := range c.folded {
		x.exact[value] = append(x.exact[value], e)
	}
	for _, expression := range c.expressions {
		gram := x.findRarestGram(expression.requiredSubstring)
		x.grams[gram] = append(x.grams[gram], e)
	}
	x.all = append(x.all, e)
	x.dependsOnBody = x.dependsOnBody || x.source.param != nil && (e.route.hasRestrictions() || e.route.hasExemptions())
}

// addListCandidates adds the entries of l that match path, omitting indexed ones whose condition cannot hold.
func (m *Match) addListCandidates(candidates *candidateSet, l *entryList, path *lookupPath) {
	candidates.addMatching(l.scanned, path)
	if len(l.scanned) >= maxUnindexedEntries {
		m.addIndexedCandidates(candidates, l, path)
	}
}

func (m *Match) addIndexedCandidates(candidates *candidateSet, l *entryList, path *lookupPath) {
	for _, index := range l.byValue {
		m.bodyMayAddCandidates = m.bodyMayAddCandidates || index.dependsOnBody
		if m.isUnreadable(&index.source) {
			candidates.addMatching(index.all, path)
			continue
		}
		for value := range m.getValues(&index.source) {
			folded := m.foldValue(value)
			candidates.addMatching(index.exact[string(folded)], path)
			for ; len(index.grams) > 0 && len(folded) >= gramLength; folded = folded[1:] {
				candidates.addMatching(index.grams[[gramLength]byte(folded)], path)
			}
		}
	}
	if l.byAddress == nil {
		return
	}
	address := m.Client.GetAddress()
	for bits := address.BitLen(); bits >= 0; { // from the longest matching prefix to the shortest
		prefix, entries, found := l.byAddress.LookupPrefixLPM(netip.PrefixFrom(address, bits))
		if !found {
			return
		}
		candidates.addMatching(entries, path)
		bits = prefix.Bits() - 1
	}
}
