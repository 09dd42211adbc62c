package meter

import (
	"cmp"
	"math"
	"time"
)

// A fixed window counts until its end. A sliding window adds the window before
// it, weighted by how much of that one lies within the last period.

const (
	hour = int64(time.Hour / time.Microsecond)
	week = 7 * 24 * hour
	// 1970 began on a Thursday, and weeks begin on Mondays.
	epochOffsetFromMonday = 3 * 24 * hour
)

// Month is the average length of a month. As the period of a fixed window it selects calendar months.
const Month = 2_629_746 * time.Second

func (m *Meter) getWindowEnd(now int64) int64 {
	if m.Algorithm == FixedWindow && m.Period == Month.Microseconds() {
		return findMonthEnd(now, cmp.Or(m.Zone, time.UTC))
	}
	offset := m.getZoneOffset(now)
	local := now + offset
	if m.Period%week == 0 {
		local += epochOffsetFromMonday
	}
	elapsed := local % m.Period
	if elapsed < 0 {
		elapsed += m.Period
	}
	end := now - elapsed + m.Period
	if m.Period <= hour {
		return end
	}
	// If the UTC offset changes before end, the window still ends at the same local time,
	// unless the transition skips that time.
	endOffset := m.getZoneOffset(end)
	if adjustedEnd := end + offset - endOffset; adjustedEnd > now && m.getZoneOffset(adjustedEnd) == endOffset {
		return adjustedEnd
	}
	return end
}

func findMonthEnd(now int64, zone *time.Location) int64 {
	year, month, _ := time.UnixMicro(now).In(zone).Date()
	end := time.Date(year, month+1, 1, 0, 0, 0, 0, zone)
	if end.Day() != 1 { // a transition skips midnight, and Date chose the time before it
		_, end = end.ZoneBounds()
	}
	return end.UnixMicro()
}

func (m *Meter) getZoneOffset(at int64) int64 {
	if m.Zone == nil || m.Algorithm != FixedWindow {
		return 0
	}
	_, seconds := time.UnixMicro(at).In(m.Zone).Zone()
	return int64(seconds) * 1e6
}

func (m *Meter) getWindowLevel(u *Usage, now int64) float64 {
	remaining, period := float64(u.At-now), float64(m.Period)
	switch {
	case remaining > 0:
		return u.Amount + u.Previous*min(remaining, period)/period
	case m.Algorithm == SlidingWindow && remaining > -period:
		return u.Amount * (remaining + period) / period
	default:
		return 0
	}
}

func (m *Meter) addToWindow(u *Usage, entry Entry) {
	sliding := m.Algorithm == SlidingWindow
	switch {
	case entry.At == u.At:
		u.Amount = max(u.Amount+entry.Amount, 0)
	case sliding && entry.At == u.At-m.Period:
		u.Previous = max(u.Previous+entry.Amount, 0)
	case entry.Amount <= 0:
	case sliding && entry.At == u.At+m.Period:
		*u = Usage{At: entry.At, Amount: entry.Amount, Previous: u.Amount}
	case entry.At > u.At || u.isEmpty():
		*u = Usage{At: entry.At, Amount: entry.Amount}
	}
}

func (m *Meter) getWindowTimeAtLevel(u *Usage, level float64) int64 {
	period := float64(m.Period)
	switch {
	case m.Algorithm == FixedWindow:
		return u.At
	case u.Amount > level:
		return u.At + m.Period - int64(math.Floor(level*period/u.Amount))
	default:
		return u.At - int64(math.Floor((level-u.Amount)*period/u.Previous))
	}
}
