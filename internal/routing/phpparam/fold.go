package phpparam

import (
	"bytes"
	"slices"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// AppendFolded appends value without the differences that a database collation
// ignores: case, accents, invisible characters and surrounding spaces.
func AppendFolded(dst, value []byte) []byte {
	if slices.ContainsFunc(value, func(c byte) bool { return c >= utf8.RuneSelf }) {
		value = cases.Fold().Bytes(norm.NFKD.Bytes(value))
	}
	start := len(dst)
	for len(value) > 0 {
		r, size := utf8.DecodeRune(value)
		value = value[size:]
		switch {
		case r >= ' ' && r <= '~':
			dst = append(dst, byte(unicode.ToLower(r)))
		case unicode.IsSpace(r):
			dst = append(dst, ' ')
		case unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf, unicode.Cc):
		case baseLetters[r] != "":
			dst = append(dst, baseLetters[r]...)
		default:
			dst = utf8.AppendRune(dst, r)
		}
	}
	return append(dst[:start], bytes.Trim(dst[start:], " ")...)
}

// baseLetters maps the letters that Unicode does not decompose to their ASCII equivalents.
var baseLetters = map[rune]string{'ø': "o", 'ł': "l", 'đ': "d", 'ð': "d", 'ħ': "h", 'ı': "i", 'æ': "ae", 'œ': "oe"}

// AppendParam appends a parameter's value as a limit key: folded, and reduced to
// its digits if digits is true.
func AppendParam(dst, value []byte, digits bool) []byte {
	start := len(dst)
	dst = AppendFolded(dst, value)
	if !digits {
		return dst
	}
	digitsOnly := slices.DeleteFunc(dst[start:], func(c byte) bool { return c < '0' || c > '9' })
	return dst[:start+len(digitsOnly)]
}
