package logutil

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// QuoteUnprintable returns text unchanged if all of it is printable, and as a quoted
// Go string otherwise, so that a client's text cannot send escape sequences to a terminal.
func QuoteUnprintable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return text
	}
	return strconv.Quote(text)
}
