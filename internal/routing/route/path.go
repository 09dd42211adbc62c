package route

import (
	"bytes"
	"errors"
	"unicode/utf8"

	"gateway/internal/transport/httpmsg"
)

// Errors for an invalid request target, which gets 400.
var (
	ErrNotAbsolute = errors.New("the path does not start with a slash")
	ErrBadEscape   = errors.New("the path has a malformed percent escape")
	ErrNUL         = errors.New("the path contains a NUL byte")
	ErrAboveRoot   = errors.New("the path traverses above the root")
	ErrFragment    = errors.New("the target contains a fragment")
)

// Cleaner decodes and normalizes paths. A result is valid until the next call.
type Cleaner struct{ decoded, clean []byte }

// Clean decodes a path once, merges its slashes and resolves its dot segments.
func (c *Cleaner) Clean(raw []byte) ([]byte, error) {
	c.decoded = c.decoded[:0]
	if len(raw) == 0 || raw[0] != '/' {
		return nil, ErrNotAbsolute
	}
	if isClean(raw) {
		return raw, nil
	}
	var wellFormed, escapesRoot bool
	if c.decoded, wellFormed = httpmsg.AppendUnescaped(c.decoded, raw); !wellFormed {
		return nil, ErrBadEscape
	}
	if bytes.IndexByte(c.decoded, 0) >= 0 {
		return nil, ErrNUL
	}
	if c.clean, escapesRoot = appendResolved(c.clean[:0], c.decoded); escapesRoot {
		return nil, ErrAboveRoot
	}
	return c.clean, nil
}

func isClean(path []byte) bool {
	var previous byte
	for _, c := range path {
		if c <= '/' && (c == '%' || c == 0 || previous == '/' && c >= '.') {
			return false
		}
		previous = c
	}
	return true
}

// appendResolved appends path with slashes merged and dot segments resolved.
// A ".." at the root is dropped, and reported.
func appendResolved(dst, path []byte) (resolved []byte, escapesRoot bool) {
	root, endsInSlash := len(dst), true
	for segment := range bytes.SplitSeq(path, []byte{'/'}) {
		endsInSlash = true
		switch string(segment) {
		case "", ".":
		case "..":
			escapesRoot = escapesRoot || len(dst) == root
			dst = dst[:root+max(0, bytes.LastIndexByte(dst[root:], '/'))]
		default:
			dst, endsInSlash = append(append(dst, '/'), segment...), false
		}
	}
	if endsInSlash {
		dst = append(dst, '/')
	}
	return dst, escapesRoot
}

// appendMergingSlashes appends path with slashes merged, and dot segments kept.
func appendMergingSlashes(dst, path []byte) []byte {
	for i, c := range path {
		if c != '/' || i == 0 || path[i-1] != '/' {
			dst = append(dst, c)
		}
	}
	return dst
}

// AppendLoosePath appends path as restrictions match it: in lower case, and
// without the trailing characters that routers ignore.
func AppendLoosePath(dst, path []byte) []byte {
	if len(trimIgnoredSuffix(path)) == 0 {
		return append(dst, '/')
	}
	return appendNormalized(dst, path)
}

// appendNormalized is AppendLoosePath, but the root becomes empty.
func appendNormalized(dst, path []byte) []byte {
	return appendLower(dst, trimIgnoredSuffix(path))
}

// trimIgnoredSuffix removes trailing slashes, backslashes and whitespace. WordPress
// ignores backslashes, and "$" in a PHP pattern matches before a trailing newline.
func trimIgnoredSuffix(path []byte) []byte {
	for len(path) > 0 {
		if c := path[len(path)-1]; c != '/' && c != '\\' && c > ' ' {
			break
		}
		path = path[:len(path)-1]
	}
	return path
}

func appendLower(dst, text []byte) []byte {
	start := len(dst)
	dst = append(dst, text...)
	for i, c := range text {
		if c >= utf8.RuneSelf {
			return append(dst[:start], bytes.ToLower(text)...)
		}
		if c-'A' <= 'Z'-'A' {
			dst[start+i] = c + ('a' - 'A')
		}
	}
	return dst
}

// cutScript splits path after its first segment that ends in .php, in any case.
func cutScript(path []byte) (script, pathInfo []byte, found bool) {
	const extension = ".php"
	for index := 0; ; index++ {
		dot := bytes.IndexByte(path[index:], '.')
		if dot < 0 {
			return nil, nil, false
		}
		index += dot
		if end := index + len(extension); httpmsg.HasPrefixFold(path[index:], extension) && (end == len(path) || path[end] == '/') {
			return path[:end], path[end:], true
		}
	}
}

func cutSuffixFold(text []byte, suffix string) ([]byte, bool) {
	end := len(text) - len(suffix)
	if end < 0 || !httpmsg.EqualFold(text[end:], suffix) {
		return text, false
	}
	return text[:end], true
}

// AppendHost appends a Host header's name in lower case, without port or trailing dot.
func AppendHost(dst, host []byte) []byte {
	return appendLower(dst, bytes.TrimSuffix(httpmsg.StripPort(host), []byte{'.'}))
}
