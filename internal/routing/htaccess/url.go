package htaccess

import (
	"bytes"
	"strings"

	"gateway/internal/transport/httpmsg"
)

func isAlphanumeric(c byte) bool { return isDigit(c) || isLetter(c) }
func isLetter(c byte) bool       { return c|0x20 >= 'a' && c|0x20 <= 'z' }
func isDigit(c byte) bool        { return c >= '0' && c <= '9' }
func isControl(c byte) bool      { return c < ' ' || c == 0x7f }

func appendPercentEncoded(dst []byte, c byte) []byte {
	const digits = "0123456789abcdef"
	return append(dst, '%', digits[c>>4], digits[c&15])
}

// escapeBytes percent-encodes the bytes of text for which needsEscape is true.
func (e *Evaluation) escapeBytes(text []byte, needsEscape func(byte) bool) []byte {
	start := len(e.arena)
	for _, c := range text {
		if needsEscape(c) {
			e.arena = appendPercentEncoded(e.arena, c)
		} else {
			e.arena = append(e.arena, c)
		}
	}
	return e.finishValue(start)
}

// escapePath is Apache's ap_escape_uri.
func (e *Evaluation) escapePath(path []byte) []byte {
	return e.escapeBytes(path, func(c byte) bool { return !isAlphanumeric(c) && strings.IndexByte("$-_.+!*'(),:;@&=/~", c) < 0 })
}

// escapeControlBytes makes text safe as a header value.
func (e *Evaluation) escapeControlBytes(text []byte) []byte { return e.escapeBytes(text, isControl) }

// hasURLScheme is Apache's ap_is_url.
func hasURLScheme(text []byte) bool {
	for i, c := range text {
		if !isAlphanumeric(c) && c != '+' && c != '-' && c != '.' {
			return c == ':' && i > 0
		}
	}
	return false
}

var rewriteSchemes = []string{
	"http://", "https://", "ws://", "wss://", "ftp://", "mailto:", "news:", "nntp://", "gopher://", "ldap://",
	"ajp://", "balancer://", "fcgi://", "scgi://", "h2://", "h2c://", "unix:",
}

// getSchemeLength returns the length of a prefix such as "https://" that mod_rewrite recognizes, or 0.
func getSchemeLength(url []byte) int {
	if len(url) == 0 || url[0] == '/' {
		return 0
	}
	for _, scheme := range rewriteSchemes {
		if httpmsg.HasPrefixFold(url, scheme) {
			return len(scheme)
		}
	}
	return 0
}

// splitOrigin splits an absolute URL before its path.
func splitOrigin(url []byte) (origin, path []byte) {
	schemeLength := getSchemeLength(url)
	if slash := bytes.IndexByte(url[schemeLength:], '/'); slash >= 0 {
		return url[:schemeLength+slash], url[schemeLength+slash:]
	}
	return url, nil
}

// qualifyURL prepends the request's scheme and host to a path. An absolute URL is returned unchanged.
func (e *Evaluation) qualifyURL(url []byte) []byte {
	if getSchemeLength(url) > 0 {
		return url
	}
	var port, slash []byte
	if serverPort := e.getServerPort(); !bytes.Equal(serverPort, e.getDefaultPort()) {
		port = e.concatenate([]byte{':'}, serverPort)
	}
	if !bytes.HasPrefix(url, []byte{'/'}) {
		slash = []byte{'/'}
	}
	return e.concatenate(e.getScheme(), []byte("://"), e.getServerName(), port, slash, url)
}

func (e *Evaluation) appendQuery(url, query []byte) []byte {
	if len(query) == 0 {
		return url
	}
	return e.concatenate(url, []byte{'?'}, query)
}

// skipsRedirect reports whether access mode ignores a redirect to location. It applies only
// one that hides an existing file, and not one that merely changes the scheme or the host.
func (e *Evaluation) skipsRedirect(location []byte) bool {
	if !e.site.AccessOnly {
		return false
	}
	location, _, _ = bytes.Cut(location, []byte{'?'})
	decoded, _ := httpmsg.AppendUnescaped(nil, location)
	return !e.isExistingFile || bytes.HasSuffix(decoded, e.request.Path) || bytes.HasSuffix(location, e.request.Path)
}
