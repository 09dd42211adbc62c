// Package meter implements the five rate-limiting algorithms. It has no clock, lock or
// I/O: a Meter reads and updates a Usage at the time that it is given.
//
// Times are Unix microseconds and amounts are float64. Both are exact in a Lua number,
// so the Redis script computes identical results. A clock that steps backwards frees
// no quota.
package meter

import "time"

// Algorithm is how a Meter counts.
type Algorithm uint8

// The algorithms. Their numbers are part of the stored formats.
const (
	TokenBucket Algorithm = iota
	LeakyBucket
	FixedWindow
	SlidingWindow
	SlidingLog
)

// String returns the algorithm's name in the config file.
func (a Algorithm) String() string {
	return [...]string{"token_bucket", "leaky_bucket", "fixed_window", "sliding_window", "sliding_log"}[a]
}

// IsBucket reports whether usage drains at a constant rate.
func (a Algorithm) IsBucket() bool { return a <= LeakyBucket }

// Meter measures usage against one limit.
type Meter struct {
	Algorithm  Algorithm
	Period     int64
	Limit      float64        // the maximum usage: a count, or a bucket's capacity
	Rate       float64        // the amount that a bucket drains per Period
	Resolution int64          // if set, a log rounds timestamps up to a multiple of it
	Zone       *time.Location // aligns fixed windows; nil means UTC
}

// Usage is the usage of one key. The zero value is no usage. The JSON tags in this
// package are memcached's stored format.
type Usage struct {
	// At is when the window ends, or when the bucket was last charged.
	At int64 `json:"At"`
	// Amount is the window's count, the log's total, or the bucket's debt at At multiplied
	// by the period, which keeps it an integer.
	Amount float64 `json:"Amount"`
	// Previous is the count of the window before a sliding window. The buckets neither
	// read nor write it.
	Previous float64 `json:"Previous"`
	// Log holds a sliding log's entries.
	Log *Log `json:"Log"`
}

// Entry is an amount of usage with its timestamp. A negative amount is a refund.
type Entry struct {
	At     int64   `json:"At"`
	Amount float64 `json:"Amount"`
}

// Negate returns the entry that refunds e.
func (e Entry) Negate() Entry { return Entry{At: e.At, Amount: -e.Amount} }

// GetTimestamp returns the Entry.At for usage at now: the end of its window, its expiry
// from the log, or now itself for a bucket.
func (m *Meter) GetTimestamp(now int64) int64 {
	switch m.Algorithm {
	case FixedWindow, SlidingWindow:
		return m.getWindowEnd(now)
	case SlidingLog:
		return m.getEntryExpiry(now)
	default:
		return now
	}
}

// GetLevel returns the usage that counts against the limit at now.
func (m *Meter) GetLevel(u *Usage, now int64) float64 {
	switch m.Algorithm {
	case FixedWindow, SlidingWindow:
		return m.getWindowLevel(u, now)
	case SlidingLog:
		return sumLiveEntries(u, now)
	default:
		return m.getDebt(u, now) / float64(m.Period)
	}
}

// Charge adds amount at now, regardless of the limit. Adding the negation of the
// returned entry refunds it.
func (m *Meter) Charge(u *Usage, now int64, amount float64) Entry {
	entry := Entry{At: u.At, Amount: amount}
	inWindow := (m.Algorithm == FixedWindow || m.Algorithm == SlidingWindow) && now < u.At && !u.isEmpty()
	if !inWindow {
		entry.At = m.GetTimestamp(now)
	}
	m.AddEntry(u, entry)
	if m.Algorithm == LeakyBucket {
		entry.At = m.getDrainEndTime(u, 0)
	}
	return entry
}

// AddEntry adds a timestamped entry, or subtracts a refund.
func (m *Meter) AddEntry(u *Usage, entry Entry) {
	switch m.Algorithm {
	case FixedWindow, SlidingWindow:
		m.addToWindow(u, entry)
	case SlidingLog:
		addToLog(u, entry)
	default:
		m.addToBucket(u, entry)
	}
}

// GetTimeAtLevel returns the earliest time, not before now, at which usage is at most level.
func (m *Meter) GetTimeAtLevel(u *Usage, now int64, level float64) int64 {
	level = max(level, 0)
	if m.GetLevel(u, now) <= level {
		return now
	}
	switch m.Algorithm {
	case FixedWindow, SlidingWindow:
		return m.getWindowTimeAtLevel(u, level)
	case SlidingLog:
		return getLogTimeAtLevel(u, level)
	default:
		return m.getBucketTimeAtLevel(u, level)
	}
}

// GetResetTime returns the reset time reported to clients: the end of the window, or else
// the time at which usage reaches zero.
func (m *Meter) GetResetTime(u *Usage, now int64) int64 {
	switch m.Algorithm {
	case FixedWindow, SlidingWindow:
		return max(u.At, now)
	case SlidingLog:
		return m.GetTimeAtLevel(u, now, 0)
	default:
		return max(m.getBucketTimeAtLevel(u, 0), now)
	}
}

// ListEntries returns the unexpired usage, oldest first, as input for AddEntry.
func (m *Meter) ListEntries(u *Usage, now int64) []Entry { return m.AppendEntries(nil, u, now) }

// AppendEntries appends the result of ListEntries to dst.
func (m *Meter) AppendEntries(dst []Entry, u *Usage, now int64) []Entry {
	level := m.GetLevel(u, now)
	switch {
	case level == 0:
		return dst
	case m.Algorithm.IsBucket():
		return append(dst, Entry{At: now, Amount: level})
	case m.Algorithm == SlidingLog:
		return append(dst, u.Log.getLiveEntries()...)
	case u.Previous > 0:
		return append(dst, Entry{At: u.At - m.Period, Amount: u.Previous}, Entry{At: u.At, Amount: u.Amount})
	default:
		return append(dst, Entry{At: u.At, Amount: u.Amount})
	}
}

func (u *Usage) isEmpty() bool { return u.Amount == 0 && u.Previous == 0 }
