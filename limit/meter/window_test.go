package meter

import (
	"testing"
	"time"
)

func TestAFixedMonthEndsAtLocalMidnight(t *testing.T) {
	for _, c := range []struct{ zone, now, expected string }{
		{"UTC", "2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z"},
		{"UTC", "2027-12-31T23:59:59Z", "2028-01-01T00:00:00Z"},
		{"Asia/Tokyo", "2027-01-31T15:00:00Z", "2027-03-01T00:00:00+09:00"},
		{"Europe/Berlin", "2027-03-10T00:00:00Z", "2027-04-01T00:00:00+02:00"},
		{"America/Asuncion", "2023-09-20T00:00:00Z", "2023-10-01T01:00:00-03:00"}, // midnight is skipped
	} {
		zone, err := time.LoadLocation(c.zone)
		if err != nil {
			t.Fatal(err)
		}
		now, _ := time.Parse(time.RFC3339, c.now)
		m := Meter{Algorithm: FixedWindow, Period: Month.Microseconds(), Zone: zone}
		if actual := time.UnixMicro(m.getWindowEnd(now.UnixMicro())).In(zone).Format(time.RFC3339); actual != c.expected {
			t.Errorf("%+v: got %s", c, actual)
		}
	}
}
