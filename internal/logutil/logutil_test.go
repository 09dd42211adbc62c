package logutil

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestThrottleLimitsEachMessageSeparately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output strings.Builder
		log := NewThrottledLogger(slog.New(slog.NewTextHandler(&output, nil)), time.Second, 2)
		for range 5 {
			log.With("upstream", "site").Warn("first")
		}
		log.Warn("second")
		time.Sleep(time.Second)
		log.Warn("first")
		for text, expected := range map[string]int{"msg=first": 3, "msg=second": 1, "msg=first suppressed=3": 1} {
			if count := strings.Count(output.String(), text); count != expected {
				t.Errorf("%q appears %d times, expected %d:\n%s", text, count, expected, &output)
			}
		}
	})
}

func TestQuoteUnprintable(t *testing.T) {
	for text, expected := range map[string]string{"/café": "/café", "a\x1b[2J": `"a\x1b[2J"`, "\xff": `"\xff"`} {
		if actual := QuoteUnprintable(text); actual != expected {
			t.Errorf("QuoteUnprintable(%q) = %s, expected %s", text, actual, expected)
		}
	}
}
