package admin

import (
	"testing"

	"gateway/internal/logutil"
)

func TestBansText(t *testing.T) {
	address := Ban{Key: "192.0.2.1", Label: "192.0.2.1", SecondsLeft: 3600}
	unprintable := Ban{Key: "#ab", Label: "a\tb\n\x1b[2J\xff", Limit: "login", SecondsLeft: 61}
	for expected, bans := range map[string]Bans{
		"No bans.\n": {},

		"KEY         LIMIT      LEFT\n" +
			"192.0.2.1   (manual)   1h0m0s\n" +
			"and 1,200 more; search for one, or raise --max\n": {Total: 1201, Bans: []Ban{address}},

		"KEY   LIMIT   LEFT   CLIENT\n" +
			`#ab   login   1m1s   "a\tb\n\x1b[2J\xff"` + "\n": {Total: 1, Bans: []Ban{unprintable}},
	} {
		if actual := bans.FormatText(); actual != expected {
			t.Errorf("got:\n%sexpected:\n%s", actual, expected)
		}
	}
}

func TestPrintableTextIsNotQuoted(t *testing.T) {
	const text = `zoë@example.com 用户 "quoted"`
	if actual := logutil.QuoteUnprintable(text); actual != text {
		t.Errorf("logutil.QuoteUnprintable(%s) = %s", text, actual)
	}
}
