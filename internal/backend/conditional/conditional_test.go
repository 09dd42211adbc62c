package conditional

import (
	"net/http"
	"testing"
	"time"
)

func TestParseDate(t *testing.T) {
	const expected = 1577934245
	for text, isValid := range map[string]bool{
		"Thu, 02 Jan 2020 03:04:05 GMT":    true,
		"THU, 02 JAN 2020 03:04:05 gmt":    true,
		"Thursday, 02-Jan-20 03:04:05 GMT": true,
		"Thu Jan  2 03:04:05 2020":         true,
		"Thu, 02 Jan 2020 03:04:05 UTC":    false,
		"Thu, 02 Jan 2020 3:04:05 GMT":     false,
		"Thu, 02 Jan 20 03:04:05 GMT":      false,
		"0":                                false,
	} {
		if seconds, ok := ParseDate([]byte(text)); ok != isValid || ok && seconds != expected {
			t.Errorf("%q: got %d, %v", text, seconds, ok)
		}
	}
}

func FuzzParseDate(f *testing.F) {
	f.Add("Thursday, 02-Jan-70 03:04:05 GMT")
	f.Fuzz(func(t *testing.T, text string) {
		if seconds, ok := ParseDate([]byte(text)); ok {
			if again, _ := ParseDate([]byte(time.Unix(seconds, 0).UTC().Format(http.TimeFormat))); again != seconds {
				t.Errorf("%q is %d, and %d after formatting", text, seconds, again)
			}
		}
	})
}
