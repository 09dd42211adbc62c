package meter

import (
	"cmp"
	"slices"
)

// Log is a sliding log: each charge, with the time at which it expires.
type Log struct {
	Entries   []Entry `json:"Marks"` // sorted by At, which is unique
	FirstLive int     `json:"First"` // entries before this index have expired
}

func (l *Log) getLiveEntries() []Entry { return l.Entries[l.FirstLive:] }

func (m *Meter) getEntryExpiry(now int64) int64 {
	expiry := now + m.Period
	if m.Resolution > 1 {
		expiry += m.Resolution - 1 - (expiry-1)%m.Resolution
	}
	return expiry
}

// sumLiveEntries drops the expired entries and returns the total of the others.
func sumLiveEntries(u *Usage, now int64) float64 {
	for l := u.Log; u.Amount > 0 && l.Entries[l.FirstLive].At <= now; l.FirstLive++ {
		u.Amount -= l.Entries[l.FirstLive].Amount
	}
	return u.Amount
}

func addToLog(u *Usage, entry Entry) {
	if u.Log == nil {
		u.Log = new(Log)
	}
	l := u.Log
	if len(l.Entries) == cap(l.Entries) && 2*l.FirstLive >= len(l.Entries) {
		l.Entries, l.FirstLive = l.Entries[:copy(l.Entries, l.getLiveEntries())], 0
	}
	i, found := len(l.Entries), false
	if i > l.FirstLive && l.Entries[i-1].At >= entry.At {
		i, found = slices.BinarySearchFunc(l.getLiveEntries(), entry.At, func(m Entry, at int64) int { return cmp.Compare(m.At, at) })
		i += l.FirstLive
	}
	switch {
	case found && l.Entries[i].Amount+entry.Amount > 0:
		u.Amount += entry.Amount
		l.Entries[i].Amount += entry.Amount
	case found:
		u.Amount -= l.Entries[i].Amount
		l.Entries = slices.Delete(l.Entries, i, i+1)
	case entry.Amount > 0:
		u.Amount += entry.Amount
		l.Entries = slices.Insert(l.Entries, i, entry)
	}
}

func getLogTimeAtLevel(u *Usage, level float64) int64 {
	live := u.Log.getLiveEntries()
	if level > 0 {
		remaining := u.Amount
		for _, entry := range live {
			if remaining -= entry.Amount; remaining <= level {
				return entry.At
			}
		}
	}
	return live[len(live)-1].At
}
