package metrics

import (
	"bytes"
	"strings"
)

const (
	maxPathGroupBytes   = 160
	maxParamNameBytes   = 32
	maxExtensionBytes   = 6
	minIdentifierBytes  = 20
	minIdentifierDigits = 3
)

// appendPathGroup appends the name that URLs which differ only by identifiers and query values have in
// common, such as "example.com/product/{id}?page=". The result is at most maxPathGroupBytes long.
func appendPathGroup(dst, host, path, query []byte) []byte {
	end := len(dst) + maxPathGroupBytes
	appendBounded := func(text []byte) { dst = append(dst, text[:min(len(text), end-len(dst))]...) }
	appendBounded(host[:min(len(host), maxPathGroupBytes/2)])
	for len(path) > 0 && len(dst) < end {
		length, digitCount := 1, 0 // path[0] is the slash
		for ; length < len(path) && path[length] != '/'; length++ {
			if path[length]-'0' <= 9 {
				digitCount++
			}
		}
		segment := path[:length]
		if path = path[length:]; digitCount > 0 {
			if extension := findExtension(segment); isIdentifier(length-1-len(extension), digitCount) {
				appendBounded([]byte("/{id}"))
				segment = extension
			}
		}
		appendBounded(segment)
	}
	if name := findFirstParamName(query); name != nil {
		appendBounded([]byte("?"))
		appendBounded(name)
	}
	return dst
}

// isIdentifier matches numbers, UUIDs, hashes, dates and tokens, but not names such as "v2" and "oauth2".
func isIdentifier(length, digitCount int) bool {
	return digitCount >= length || digitCount >= minIdentifierDigits || length >= minIdentifierBytes
}

// findExtension returns a final ".html" or the like, or nil.
func findExtension(segment []byte) []byte {
	if index := bytes.LastIndexByte(segment, '.'); index > 0 && len(segment)-index <= maxExtensionBytes && isName(segment[index+1:]) {
		return segment[index:]
	}
	return nil
}

// findFirstParamName returns the first parameter's name and its "=", which tell apart the pages of a
// front controller. It returns nil if the name may itself be a value.
func findFirstParamName(query []byte) []byte {
	index := bytes.IndexByte(query[:min(len(query), maxParamNameBytes)], '=')
	if index <= 0 || !isName(query[:index]) {
		return nil
	}
	return query[:index+1]
}

func isName(text []byte) bool {
	for _, c := range text {
		if c|0x20-'a' > 'z'-'a' && c != '_' && c != '-' {
			return false
		}
	}
	return true
}

// findPrefixLength returns the length of a path group's host and first segment, with the "/" or "?" that
// follows it. For a path with one segment, the prefix ends at its first slash.
func findPrefixLength(group []byte) int {
	rootLength := bytes.IndexByte(group, '/') + 1
	for i := rootLength; i < len(group)-1; i++ {
		if group[i] == '/' || group[i] == '?' {
			return i + 1
		}
	}
	return rootLength
}

func splitPathGroup(group string) (host, path string) {
	index := max(strings.IndexByte(group, '/'), 0)
	return group[:index], group[index:]
}
