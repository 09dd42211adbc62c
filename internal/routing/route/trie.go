package route

import "strings"

// entry is one combination of a route's hosts and paths.
type entry struct {
	route   *Route
	pattern *pattern
	// hostRank is 0 for any host, and higher for a more specific host pattern.
	hostRank int
	index    int // among all entries of the table
}

// node is a trie node for one lower-case path segment. Each host pattern has its own trie.
type node struct {
	children map[string]*node
	wildcard *node
	exact    entryList // match a path that ends at this node
	prefixes entryList // match every path that reaches this node
}

func (n *node) insert(e *entry) {
	for _, segment := range e.pattern.segments {
		if segment != "" {
			n = n.getOrAddChild(strings.ToLower(segment))
		}
	}
	if e.pattern.isPrefix {
		n.prefixes.addEntry(e)
	} else {
		n.exact.addEntry(e)
	}
}

func (n *node) getOrAddChild(segment string) *node {
	if segment != "*" {
		return getOrAddNode(&n.children, segment)
	}
	if n.wildcard == nil {
		n.wildcard = new(node)
	}
	return n.wildcard
}

func getOrAddNode(nodes *map[string]*node, name string) *node {
	if *nodes == nil {
		*nodes = make(map[string]*node)
	}
	if (*nodes)[name] == nil {
		(*nodes)[name] = new(node)
	}
	return (*nodes)[name]
}

// lookupPath is a path that is being looked up in a trie.
type lookupPath struct {
	original   []byte
	normalized []byte // in lower case, with exactly one trailing slash
}

// addTrieCandidates adds the entries under n that match path. rest is the suffix of its
// normalized form that remains to be traversed.
func (m *Match) addTrieCandidates(candidates *candidateSet, n *node, rest []byte, path *lookupPath) {
	for n != nil {
		m.addListCandidates(candidates, &n.prefixes, path)
		if len(rest) == 0 {
			m.addListCandidates(candidates, &n.exact, path)
			return
		}
		if n.children == nil && n.wildcard == nil {
			break
		}
		var segment []byte
		segment, rest = cutSegment(rest)
		if n.wildcard != nil {
			m.addTrieCandidates(candidates, n.wildcard, rest, path)
		}
		n = n.children[string(segment)]
	}
}

// candidateSet holds the entries whose host and path match some alias.
type candidateSet struct {
	entries []*entry
	bitmap  []uint64 // by entry.index
}

func (c *candidateSet) reset() {
	for _, e := range c.entries {
		c.bitmap[e.index/64] = 0
	}
	c.entries = c.entries[:0]
}

func (c *candidateSet) addMatching(entries []*entry, path *lookupPath) {
	for _, e := range entries {
		word, bit := e.index/64, uint64(1)<<(uint(e.index)%64)
		if word >= len(c.bitmap) {
			c.bitmap = append(c.bitmap, make([]uint64, word+1-len(c.bitmap))...)
		}
		if c.bitmap[word]&bit == 0 && e.pattern.matchesLoosely(path) {
			c.bitmap[word] |= bit
			c.entries = append(c.entries, e)
		}
	}
}

// HasHostRoutes reports whether a route names the request's host.
func (m *Match) HasHostRoutes() bool { return len(m.hostTries) > 0 }
