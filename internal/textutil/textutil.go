// Package textutil holds the text conversions that the parsers of operators' files share.
package textutil

import "strings"

var (
	lineEndingReplacer = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	globEscaper        = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)
)

// NormalizeLineEndings converts CRLF and CR to LF.
func NormalizeLineEndings(text string) string { return lineEndingReplacer.Replace(text) }

// EscapeGlob returns the pattern for filepath.Glob that matches only path.
func EscapeGlob(path string) string { return globEscaper.Replace(path) }
