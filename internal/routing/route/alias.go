package route

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"gateway/internal/transport/httpmsg"
)

const directoryIndex = "index.php"

// aliasSet is the aliases of the requested path, or those of the rewrite targets.
type aliasSet struct {
	aliases         [][]byte // the path itself first
	looseAliases    [][]byte // restrictions match these too, but exemptions need not
	reroutedAliases [][]byte // those of aliases that come from a parameter or from dot segments
	canonical       []byte
	indexScript     []byte // of a directory; restrictions match it, but it is not an alias
	candidates      candidateSet
	bodyMayAddAlias bool // by route_param
}

func (s *aliasSet) reset() {
	s.aliases, s.looseAliases, s.indexScript = s.aliases[:0], s.looseAliases[:0], nil
	s.reroutedAliases = s.reroutedAliases[:0]
	s.candidates.reset()
}

// PathAliases returns the paths that the application may route the request as.
func (m *Match) PathAliases() [][]byte {
	return slices.Concat(m.requested.aliases, m.requested.looseAliases, m.rewritten.aliases, m.rewritten.looseAliases)
}

// AppendCanonicalPath appends the canonical form of the request's aliases,
// excluding those that come from parameters.
func (m *Match) AppendCanonicalPath(dst []byte) []byte {
	return AppendLoosePath(dst, m.requested.canonical)
}

func (m *Match) addAlias(s *aliasSet, path []byte) {
	if len(path) == 0 {
		path = httpmsg.ViewBytes("/")
	}
	if !slices.ContainsFunc(s.aliases, func(existing []byte) bool { return bytes.Equal(existing, path) }) {
		s.aliases = append(s.aliases, path)
		m.addCandidates(s, path)
	}
}

// addReroutedAlias adds an alias that may select another handler than the path does.
func (m *Match) addReroutedAlias(s *aliasSet, path []byte) {
	count := len(s.aliases)
	m.addAlias(s, path)
	s.reroutedAliases = append(s.reroutedAliases, s.aliases[count:]...)
}

// normalizePath returns path for a lookup. The result is valid until the next call.
func (m *Match) normalizePath(path []byte) lookupPath {
	m.scratch = append(appendNormalized(m.scratch[:0], path), '/')
	return lookupPath{original: path, normalized: m.scratch}
}

func (m *Match) addCandidates(s *aliasSet, path []byte) {
	lookup := m.normalizePath(path)
	rest := lookup.normalized[:len(lookup.normalized)-1]
	m.addTrieCandidates(&s.candidates, &m.table.anyHost, rest, &lookup)
	for _, root := range m.hostTries {
		m.addTrieCandidates(&s.candidates, root, rest, &lookup)
	}
}

// refreshCandidates repeats the lookups, after the body has added parameters.
func (m *Match) refreshCandidates(s *aliasSet) {
	for _, alias := range s.aliases {
		m.addCandidates(s, alias)
	}
	for _, alias := range s.looseAliases {
		m.addCandidates(s, alias)
	}
	if s.indexScript != nil {
		m.addCandidates(s, s.indexScript)
	}
}

// commitAlias stores buffer, which extends m.aliasBuffer, and returns the appended bytes.
func (m *Match) commitAlias(buffer []byte) []byte {
	added := buffer[len(m.aliasBuffer):len(buffer):len(buffer)]
	m.aliasBuffer = buffer
	return added
}

func (m *Match) addPathAliases(s *aliasSet, path, script []byte) {
	s.canonical = m.addScriptAliases(s, path)

	// A directory index is the same resource as its directory, so it can match
	// restrictions, but is not an alias that exemptions must match.
	if bytes.HasPrefix(script, path) && bytes.LastIndexByte(script, '/') == len(path)-1 {
		s.indexScript = m.commitAlias(append(m.aliasBuffer, script...))
		m.addCandidates(s, script)
	}
}

// addUnresolvedAliases adds the requested path with its dot segments. The upstream
// receives the raw path, and frameworks route /search/../x to /search.
func (m *Match) addUnresolvedAliases() {
	if decoded := m.cleaner.decoded; bytes.Contains(decoded, []byte("/.")) {
		unresolved := m.commitAlias(appendMergingSlashes(m.aliasBuffer, decoded))
		m.addReroutedAlias(&m.requested, unresolved)
		m.addScriptAliases(&m.requested, unresolved)
	}
}

// addScriptAliases adds the aliases of a path that contains a script name, and returns the canonical one.
func (m *Match) addScriptAliases(s *aliasSet, path []byte) []byte {
	if bytes.IndexByte(path, '.') < 0 {
		return path
	}
	script, pathInfo, found := cutScript(path)
	if !found {
		return m.addPrefixAlias(s, path, cmp.Or(m.frontController, directoryIndex))
	}
	m.addAlias(s, script)
	directory, isIndex := cutSuffixFold(script, "/"+directoryIndex)
	if base := len(m.basePath); httpmsg.HasPrefixFold(script, m.basePath) && len(script) > base && httpmsg.EqualFold(script[base+1:], m.frontController) {
		directory, isIndex = script[:base], true
	}
	if !isIndex {
		return script
	}
	canonical := m.commitAlias(append(append(m.aliasBuffer, directory...), pathInfo...))
	m.addAlias(s, canonical)
	return canonical
}

// addPrefixAlias adds /login for /index.phplogin. Symfony, and therefore Laravel,
// strips the front controller as a string prefix and restores the slash.
func (m *Match) addPrefixAlias(s *aliasSet, path []byte, frontController string) []byte {
	directory, rest, found := bytes.Cut(path, httpmsg.ViewBytes(frontController))
	if !found || !bytes.HasSuffix(directory, []byte{'/'}) {
		return path
	}
	canonical := m.commitAlias(append(append(m.aliasBuffer, directory...), rest...))
	m.addAlias(s, canonical)
	return canonical
}

// addParamAliases adds the aliases that route_param declares.
func (m *Match) addParamAliases(s *aliasSet) error {
	s.bodyMayAddAlias = false
	for _, e := range s.candidates.entries {
		r := e.route
		if r.pathParam == nil || !m.matchesRestriction(s, r) {
			continue
		}
		if err := m.Params.CheckReadable(r.pathParam); err != nil {
			return fmt.Errorf("the parameter %s %w", r.RouteParam.Name, err)
		}
		for value := range m.Params.Values(r.pathParam) {
			if len(value) > 0 {
				m.addParamValueAliases(s, r.RouteParam.Prefix, value)
			}
		}
		m.addSuffixAliases(s, r.RouteParam.Suffix)
		s.bodyMayAddAlias = m.bodyUnread
		m.NeedsBody = m.NeedsBody || m.bodyUnread && r.pathParamAffectsRestrictions
		if r.application != nil {
			if err := r.application.addAliases(m, s); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Match) addParamValueAliases(s *aliasSet, prefix string, value []byte) {
	text, _ := appendResolved(append(m.aliasBuffer, prefix...), value)
	m.addReroutedAlias(s, m.commitAlias(text))
	if bytes.Contains(value, []byte("/.")) {
		m.addReroutedAlias(s, m.commitAlias(appendMergingSlashes(append(append(m.aliasBuffer, prefix...), '/'), bytes.TrimLeft(value, "/"))))
	}
}

func (m *Match) addSuffixAliases(s *aliasSet, suffix string) {
	if suffix == "" {
		return
	}
	for _, alias := range s.aliases {
		if stem, ok := cutSuffixFold(trimIgnoredSuffix(alias), suffix); ok {
			m.addAlias(s, stem)
		}
	}
	s.canonical, _ = cutSuffixFold(trimIgnoredSuffix(s.canonical), suffix)
}
