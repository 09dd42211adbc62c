package accesslog

import (
	"bytes"
	"strings"
	"time"
)

// A timeParser caches the last timestamp, which consecutive lines usually share.
type timeParser struct {
	text []byte
	time time.Time
}

func (p *timeParser) parseTime(record *Record, text []byte) error {
	if len(text) == 0 || !bytes.Equal(text, p.text) {
		parsed, err := parseTimestamp(text)
		// Limits count in nanoseconds since 1970, which overflow in 2262.
		if err != nil || parsed.Year() < 1970 || parsed.Year() > 2200 {
			return errTime
		}
		p.text, p.time = append(p.text[:0], text...), parsed
	}
	record.Time, record.Precise = p.time, bytes.IndexByte(text, '.') >= 0 || p.time.Nanosecond() != 0
	return nil
}

func parseTimestamp(text []byte) (time.Time, error) {
	if bytes.IndexByte(text, ':') < 0 {
		return parseUnixTime(text)
	}
	return time.Parse(detectTimeLayout(text), string(text))
}

// detectTimeLayout picks the combined format's layout or one of ISO 8601's.
func detectTimeLayout(text []byte) string {
	if bytes.IndexByte(text, '/') >= 0 {
		return combinedTimeLayout
	}
	layout := time.RFC3339
	if sign := bytes.LastIndexAny(text, "+-"); sign == len(text)-len("+0000") {
		layout = "2006-01-02T15:04:05-0700"
	}
	if bytes.IndexByte(text, ' ') >= 0 {
		layout = strings.Replace(layout, "T", " ", 1)
	}
	return layout
}
