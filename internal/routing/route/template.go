package route

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
)

// ErrDotSegment means that a capture would move a rewrite's target to another directory.
var ErrDotSegment = errors.New("the rewritten path has a dot segment")

// Template is the target of a redirect or a rewrite.
type Template struct {
	route        *Route
	parts        []config.TemplatePart
	usesCaptures bool
	usesQuery    bool
}

func newTemplate(r *Route, text string) *Template {
	t := &Template{route: r, parts: config.ParseTemplate(text)}
	for _, part := range t.parts {
		t.usesCaptures = t.usesCaptures || part.Placeholder.IsCapture()
		t.usesQuery = t.usesQuery || part.Placeholder == config.PlaceholderURI || part.Placeholder == config.PlaceholderQuery
	}
	return t
}

// Origin returns the location of the template's route.
func (t *Template) Origin() config.Origin { return t.route.Origin }

// urlPosition is the component of a URL in which a placeholder stands.
type urlPosition uint8

const (
	inHost urlPosition = iota
	inPath
	inQuery // or in the fragment
)

// findPosition returns the component in which an incomplete URL ends.
func findPosition(url []byte) urlPosition {
	if bytes.ContainsAny(url, "?#") {
		return inQuery
	}
	if scheme, rest, found := bytes.Cut(url, []byte("//")); found && bytes.IndexByte(scheme, '/') < 0 && bytes.IndexByte(rest, '/') < 0 {
		return inHost
	}
	return inPath
}

// AppendRedirectTarget appends t with its placeholders replaced. Each value is escaped
// for its position, so a request cannot change the host or add a parameter.
func (m *Match) AppendRedirectTarget(dst []byte, t *Template) []byte {
	var captures [][]byte
	if t.usesCaptures {
		captures = t.route.findCaptures(m.Path)
	}
	start := len(dst)
	for i, part := range t.parts {
		if i > 0 && t.parts[i-1].Placeholder == config.PlaceholderURI && bytes.IndexByte(dst[start:], '?') >= 0 && strings.HasPrefix(part.Literal, "?") {
			dst = append(append(dst, '&'), part.Literal[1:]...)
		} else {
			dst = append(dst, part.Literal...)
		}
		if part.Placeholder == config.PlaceholderNone {
			break
		}
		position := findPosition(dst[start:])
		if position == inHost && part.Placeholder != config.PlaceholderHost && (!part.Placeholder.IsCapture() || !t.hostContinuesAfter(i)) {
			position = inPath
		}
		dst = m.appendValue(dst, start, part.Placeholder, captures, position)
	}
	if last := len(t.parts) - 1; last > 0 && t.parts[last].Literal == "" && t.parts[last-1].Placeholder == config.PlaceholderQuery && len(m.Query) == 0 {
		dst = dst[:start+len(bytes.TrimRight(dst[start:], "?&"))]
	}
	return dst
}

// hostContinuesAfter reports whether the placeholder of part index is followed by the rest
// of a domain name, as in https://{1}.example.com/.
func (t *Template) hostContinuesAfter(index int) bool {
	next := t.parts[index+1].Literal
	if end := strings.IndexAny(next, "/?#"); end >= 0 {
		next = next[:end]
	}
	return strings.Count(next, ".") >= 2 // after one dot it would choose the domain, as in https://example.com{1}.html
}

// appendValue appends the value of placeholder to the URL that starts at dst[start].
func (m *Match) appendValue(dst []byte, start int, placeholder config.Placeholder, captures [][]byte, position urlPosition) []byte {
	var value []byte
	switch placeholder {
	case config.PlaceholderURI:
		value = m.request.Target
	case config.PlaceholderPath:
		value = m.Path
	case config.PlaceholderQuery:
		value = m.Query
	case config.PlaceholderHost:
		m.scratch = AppendHost(m.scratch[:0], m.request.Host)
		value = m.scratch
	default:
		if int(placeholder) < len(captures) {
			value = captures[placeholder]
		}
	}
	switch url := dst[start:]; {
	case position == inHost && placeholder == config.PlaceholderHost:
		return appendEscaped(dst, value, "[]:")
	case position == inHost:
		return appendEscaped(dst, value, "")
	case position == inQuery && placeholder == config.PlaceholderQuery && strings.IndexByte("?&", url[len(url)-1]) >= 0:
		return appendEscaped(dst, value, encodedURLBytes)
	case position == inQuery:
		return appendEscaped(dst, value, "/:@")
	case len(url) == 0 || findPosition(url) == inHost:
		dst = append(dst, '/')
	}
	// A second slash at the start would make the rest a host name.
	if dst[len(dst)-1] == '/' {
		value = bytes.TrimLeft(value, "/")
	}
	if placeholder == config.PlaceholderURI {
		return appendEscaped(dst, value, encodedURLBytes)
	}
	return AppendEscapedPath(dst, value)
}

func (r *Route) findCaptures(path []byte) [][]byte {
	for _, p := range r.patterns {
		if p.strict == nil {
			continue
		}
		if captures := p.strict.FindSubmatch(path); captures != nil {
			return captures
		}
	}
	return nil
}

// ExpandRewrite returns the decoded, clean path and the raw query of t. The request's query is appended,
// unless t has it as a placeholder. Both are valid until the next call. An error means 400.
func (m *Match) ExpandRewrite(t *Template) (path, query []byte, err error) {
	target := m.AppendRedirectTarget(m.rewriteTarget[:0], t)
	if len(m.Query) > 0 && !t.usesQuery {
		switch {
		case bytes.IndexByte(target, '?') < 0:
			target = append(target, '?')
		case target[len(target)-1] != '?':
			target = append(target, '&')
		}
		target = append(target, m.Query...)
	}
	m.rewriteTarget = target
	path, query, _ = bytes.Cut(target, []byte{'?'})
	if path, err = m.rewriteCleaner.Clean(path); err == nil && m.rewriteCleaner.hasParentSegment() {
		err = ErrDotSegment
	}
	return path, query, err
}

// hasParentSegment reports whether the last cleaned path had a ".." segment.
func (c *Cleaner) hasParentSegment() bool {
	return bytes.Contains(c.decoded, []byte("/../")) || bytes.HasSuffix(c.decoded, []byte("/.."))
}

// AppendStrippedPath appends the request's encoded path without prefix, which must be a prefix of
// Path. It keeps the client's encoding, unless that does not start with prefix or has a dot segment.
func (m *Match) AppendStrippedPath(dst []byte, prefix string) []byte {
	raw, _ := m.request.SplitTarget()
	if rest, found := CutPathPrefix(raw, prefix); found && !m.cleaner.hasParentSegment() {
		return append(dst, rest...)
	}
	rest, _ := CutPathPrefix(m.Path, prefix)
	return AppendEscapedPath(dst, rest)
}

// CutPathPrefix removes a prefix of whole segments. The rest is path if there is no such prefix, and never empty.
func CutPathPrefix(path []byte, prefix string) (rest []byte, found bool) {
	switch rest, found := bytes.CutPrefix(path, httpmsg.ViewBytes(prefix)); {
	case found && len(rest) == 0:
		return httpmsg.ViewBytes("/"), true
	case found && rest[0] == '/':
		return rest, true
	}
	return path, false
}

// The punctuation that appendEscaped keeps in a decoded path, and in text that is already encoded.
const (
	pathBytes       = "/:@!$&'()*+,;="
	encodedURLBytes = pathBytes + "%?[]{}|^`"
)

// AppendEscapedPath appends a decoded path, percent-encoded.
func AppendEscapedPath(dst, path []byte) []byte { return appendEscaped(dst, path, pathBytes) }

// appendEscaped percent-encodes all bytes except the unreserved ones (RFC 3986) and those in kept.
func appendEscaped(dst, text []byte, kept string) []byte {
	dst = slices.Grow(dst, len(text))
	for _, c := range text {
		if c|0x20 >= 'a' && c|0x20 <= 'z' || c >= '0' && c <= '9' || strings.IndexByte("-._~", c) >= 0 || strings.IndexByte(kept, c) >= 0 {
			dst = append(dst, c)
		} else {
			dst = httpmsg.AppendPercentEscape(dst, c)
		}
	}
	return dst
}
