package route

import (
	"bytes"
	"fmt"
	"slices"

	"gateway/internal/routing/phpparam"
	"gateway/internal/transport/httpmsg"
)

const (
	restPrefix     = "wp-json"
	batchRouteName = "/batch/v1"
	// maxSitePathLength exceeds the 100 characters that WordPress stores for the path of a site.
	maxSitePathLength = 128
)

var (
	slash       = []byte{'/'}
	restSegment = []byte("/" + restPrefix)
)

// wordPressRouter follows WP::parse_request and WP_REST_Server::serve_batch_request_v1.
type wordPressRouter struct {
	route                  *Route
	batchPath, batchMethod *phpparam.Param
	envelope               *phpparam.Param
	forms                  wordPressForms
}

func newWordPressRouter(r *Route, names *phpparam.Names) *wordPressRouter {
	names.AddEnvelope("requests[*][body]")
	return &wordPressRouter{
		route: r, batchPath: names.Add("requests[*][path]", phpparam.Scalar), batchMethod: names.Add("requests[*][method]", phpparam.Scalar),
		envelope: names.Add("_envelope", phpparam.ScalarOrArray), forms: newWordPressForms(names),
	}
}

func (w *wordPressRouter) addAliases(m *Match, s *aliasSet) error {
	m.wordPress = w
	if !m.hasBodyParams { // WordPress reads _envelope only from the query.
		m.hasEnvelopeParam = m.hasParam(w.envelope)
	}
	for _, alias := range s.aliases {
		w.addPathInfoAliases(m, s, alias)
	}
	w.addRequestURIAlias(m, s)
	w.addNetworkSiteAliases(m, s)
	for _, alias := range s.aliases {
		if before, restRoute, found := bytes.Cut(alias, restSegment[1:]); found {
			m.isRESTRequest = true
			w.addRESTAliases(m, s, before, restRoute)
		}
	}
	for _, alias := range s.aliases {
		prefix, isBatch := cutSuffixFold(trimIgnoredSuffix(alias), batchRouteName)
		isNew := func() bool {
			return !slices.ContainsFunc(m.batchPrefixes, func(other []byte) bool { return bytes.Equal(other, prefix) })
		}
		if isBatch && bytes.HasSuffix(prefix, restSegment) && len(prefix) <= len(w.route.PresetPrefix)+maxSitePathLength && isNew() {
			m.batchPrefixes = append(m.batchPrefixes, prefix)
		}
	}
	if len(m.batchPrefixes) == 0 {
		return nil
	}
	return w.addBatchAliases(m, s)
}

// addPathInfoAliases handles the scripts other than index.php that route their PATH_INFO, such as wp-blog-header.php.
func (w *wordPressRouter) addPathInfoAliases(m *Match, s *aliasSet, path []byte) {
	script, pathInfo, found := cutScript(path)
	if !found || len(pathInfo) == 0 {
		return
	}
	nameIndex := bytes.LastIndexByte(script, '/')
	if httpmsg.HasPrefixFold(script[nameIndex:], "/wp-") {
		m.addJoinedAlias(s, script[:nameIndex], pathInfo)
	}
}

// addRequestURIAlias adds what is left of REQUEST_URI without each occurrence of PATH_INFO. WordPress routes that if
// PATH_INFO is blank or ends in index.php. It differs from the other aliases only in the latter case, or with dot segments.
func (w *wordPressRouter) addRequestURIAlias(m *Match, s *aliasSet) {
	_, pathInfo, _ := cutScript(s.aliases[0])
	pathInfo = cutAtAny(pathInfo, "?")
	if !hasIndexSuffix(trimIgnoredSuffix(pathInfo)) && !bytes.Contains(m.cleaner.decoded, []byte("/.")) {
		return
	}
	rawPath, _ := m.request.SplitTarget()
	remainder := bytes.ReplaceAll(rawPath, bytes.ReplaceAll(pathInfo, []byte("%"), []byte("%25")), nil)
	remainder, _ = httpmsg.AppendUnescaped([]byte{'/'}, bytes.TrimLeft(remainder, "/"))
	remainder, _ = cutPrefixFold(remainder, w.route.PresetPrefix)
	m.addAlias(s, m.commitAlias(appendMergingSlashes(m.aliasBuffer, slices.Concat([]byte(w.route.PresetPrefix), slash, remainder))))
}

// hasIndexSuffix reports whether path ends in index.php as WordPress matches it, with any byte for the dot.
func hasIndexSuffix(path []byte) bool {
	start := len(path) - len(directoryIndex)
	return start >= 0 && bytes.HasPrefix(path[start:], []byte("index")) && bytes.HasSuffix(path, []byte("php"))
}

// addNetworkSiteAliases adds /shop/wp-json/a for /shop/?rest_route=/a, since /shop may be a site of a network.
func (w *wordPressRouter) addNetworkSiteAliases(m *Match, s *aliasSet) {
	for value := range m.Params.Values(w.route.pathParam) {
		path, isMounted := cutPrefixFold(s.aliases[0], w.route.PresetPrefix)
		if !isMounted || len(path) <= 1 || len(value) == 0 {
			return
		}
		if site, _ := cutSegment(path); bytes.IndexByte(site, '.') < 0 && string(site) != restPrefix {
			m.scratch = append(append(append(append(m.scratch[:0], w.route.PresetPrefix...), '/'), site...), restSegment...)
			text, _ := appendResolved(append(m.aliasBuffer, m.scratch...), value)
			m.addReroutedAlias(s, m.commitAlias(text))
		}
	}
}

// addRESTAliases adds the aliases of the path before + "wp-json" + restRoute.
func (w *wordPressRouter) addRESTAliases(m *Match, s *aliasSet, before, restRoute []byte) {
	site := bytes.TrimSuffix(before, slash)
	script, _, hasScript := cutScript(site)
	switch {
	case hasScript:
		// PATH_INFO may repeat the path of the site, even without a slash after it.
		site = script[:bytes.LastIndexByte(script, '/')]
	case len(site) == len(before):
		return
	case hasIndexSuffix(site):
		site = bytes.TrimSuffix(site[:len(site)-len(directoryIndex)], slash)
	}
	// The rewrite rule stops at a newline, and PATH_INFO at a question mark.
	for _, terminators := range [...]string{"\n", "\n?"} {
		cutRoute := cutAtAny(restRoute, terminators)
		if len(site)+1 == len(before) && len(cutRoute) == len(restRoute) {
			continue // the path itself
		}
		m.addJoinedAlias(s, site, restSegment, cutRoute)
		if hasScript { // WordPress may be installed in a subdirectory of its site.
			m.addJoinedAlias(s, httpmsg.ViewBytes(w.route.PresetPrefix), restSegment, cutRoute)
		}
	}
}

// addBatchAliases adds the path of each request in a batch, and its query and method.
func (w *wordPressRouter) addBatchAliases(m *Match, s *aliasSet) error {
	m.NeedsBody, s.bodyMayAddAlias = m.NeedsBody || m.bodyUnread, m.bodyUnread
	if err := m.Params.CheckReadable(w.batchPath); err != nil {
		return fmt.Errorf("the list of requests in the batch %w", err)
	}
	m.batchPaths, m.batchMethod = m.batchPaths[:0], w.batchMethod
	for url := range m.Params.Values(w.batchPath) {
		path, query := splitBatchURL(url)
		for _, prefix := range m.batchPrefixes {
			alias := m.commitAlias(appendMergingSlashes(append(m.aliasBuffer, prefix...), path))
			m.batchPaths = append(m.batchPaths, alias)
			m.addReroutedAlias(s, alias)
		}
		m.Params.AddQuery(m.commitAlias(append(m.aliasBuffer, query...)))
	}
	return nil
}

// splitBatchURL returns the path and query of url, which may have a scheme and a host.
func splitBatchURL(url []byte) (path, query []byte) {
	path, query, _ = bytes.Cut(cutAtAny(url, "#"), []byte{'?'})
	path = path[len(cutAtAny(path, "/")):]
	if bytes.HasPrefix(path, []byte("//")) {
		path = path[2+len(cutAtAny(path[2:], "/")):]
	}
	return path, query
}
