package conditional

import (
	"bytes"
	"time"

	"gateway/internal/transport/httpmsg"
)

// The three formats of RFC 9110, section 5.6.7, without the zone, which is always GMT.
const (
	fixedDateLayout = "Mon, 02 Jan 2006 15:04:05"
	rfc850Layout    = "Monday, 02-Jan-06 15:04:05"
	asctimeLayout   = "Mon Jan _2 15:04:05 2006"
)

// ParseDate returns an HTTP date as Unix seconds. Unlike http.ParseTime it rejects
// other zones and field widths: RFC 9111 treats an invalid Expires as expired.
func ParseDate(text []byte) (seconds int64, ok bool) {
	const zone = " GMT"
	layout, expectedLength := asctimeLayout, len(asctimeLayout)
	if comma := bytes.IndexByte(text, ','); comma >= 0 {
		if len(text) < len(zone) || !httpmsg.EqualFold(text[len(text)-len(zone):], zone) {
			return 0, false
		}
		text = text[:len(text)-len(zone)]
		layout, expectedLength = fixedDateLayout, len(fixedDateLayout)
		if comma > len("Mon") {
			layout, expectedLength = rfc850Layout, comma+len(rfc850Layout)-len("Monday")
		}
	}
	if len(text) != expectedLength {
		return 0, false
	}
	date, err := time.Parse(layout, string(text))
	if err != nil {
		return 0, false
	}
	if layout == rfc850Layout {
		// A two-digit year is the latest one that is at most 50 years ahead.
		lastYear := time.Now().Year() + 50
		date = date.AddDate(lastYear-(lastYear-date.Year())%100-date.Year(), 0, 0)
	}
	return date.Unix(), true
}
