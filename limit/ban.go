package limit

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"gateway/limit/meter"
	"gateway/limit/store"
	"gateway/localcache"
)

// BanRule configures the automatic ban of a client that is refused repeatedly.
type BanRule struct {
	For    time.Duration
	After  int64         // refusals in one period that trigger the ban; at least 1
	Factor float64       // multiplies For on each repeat; up to 1 means no escalation
	Max    time.Duration // zero means 24 hours; never less than For
}

// Ban is an active ban.
type Ban struct {
	Rule   string // empty for a manual ban
	Client Client
	Range  netip.Prefix // valid only for the ban of a range, whose first address is Client
	Label  string       // the key as shown to operators; never empty
	Until  time.Time
	Level  int // 1 for a first ban, 2 for a repeat, and so on
}

const (
	// violationBit is set in the Group of table keys that count violations (refusals) instead of usage.
	violationBit   = 1 << 31
	maxLabelLength = 128
)

// buildNextBan returns the ban that follows last, which may be the zero Ban. A ban is a
// repeat if it starts within Max of the end of last.
func (b *BanRule) buildNextBan(last store.Ban, now int64) store.Ban {
	ban := store.Ban{Level: 1, UpdatedAt: max(now, last.UpdatedAt+1)}
	if now < last.RetainUntil {
		ban.Level += last.Level
	}
	maxDuration := max(cmp.Or(b.Max, 24*time.Hour), b.For).Microseconds()
	duration := float64(b.For.Microseconds()) * math.Pow(max(b.Factor, 1), float64(ban.Level-1))
	ban.Until = now + int64(min(duration, float64(maxDuration)))
	ban.RetainUntil = ban.Until
	if b.Factor > 1 {
		ban.RetainUntil += maxDuration
	}
	return ban
}

func newViolationKey(state *ruleState, client Client) localcache.Key {
	return localcache.Key{Group: state.index | violationBit, Client: client}
}

// addViolation counts a refusal in the period that began with the first one, and
// reports whether the count has reached threshold.
func (c *counter) addViolation(now, period int64, threshold float64) bool {
	if c.getViolationPriority(now) == 0 {
		c.localUsage = meter.Usage{At: now + period}
	}
	if c.localUsage.Amount++; c.localUsage.Amount < threshold {
		return false
	}
	c.localUsage = meter.Usage{}
	return true
}

func (c *counter) getViolationPriority(now int64) float64 {
	if c.localUsage.Amount > 0 && now < c.localUsage.At {
		return 2
	}
	return 0
}

// recordViolation counts a refusal, and bans the client at the rule's threshold.
func (l *Limiter) recordViolation(charge *Charge, now int64) {
	rule := charge.Rule
	if l.coordinator != nil && rule.OnFailure == Deny && l.coordinator.membership.isStoreDown() {
		return // refusals caused by an outage are not violations
	}
	compiled, slot := rule.state.compiled.Load(), l.counters.NewSlot(newViolationKey(rule.state, charge.Client))
	key := banKey{rule.Name, charge.Client}
	l.counters.Lock(slot.Shard())
	defer l.counters.Unlock(slot.Shard())
	last := l.bans.getRecord(key)
	// Concurrent refusals must not each create a ban.
	if last.Until > now || !l.counters.FindOrInsert(&slot, now).addViolation(now, compiled.Meter.Period, float64(rule.Ban.After)) {
		return
	}
	ban := rule.Ban.buildNextBan(last, now)
	ban.Rule, ban.Client = rule.Name, charge.Client
	ban.Label = strings.ToValidUTF8(string(charge.Label[:min(len(charge.Label), maxLabelLength)]), "\uFFFD")
	evictionCount := l.bans.evictions.Load()
	if l.bans.mergeRecord(ban, now) {
		charge.refuseAsBanned(ban.Until - now)
		if l.bans.evictions.Load() != evictionCount {
			l.throttledLog.Warn("the ban table is full; each new ban ends one of the limit with the most bans early", "capacity", l.bans.capacity, "limit", rule.Name)
		}
		if l.coordinator != nil {
			l.coordinator.bans.enqueueBans(ban)
		}
	}
}

// refuseAsBanned turns the decision into a refusal with a RetryAfter of at least ttl microseconds.
func (charge *Charge) refuseAsBanned(ttl int64) {
	retryAfter := max(toDuration(ttl), charge.Decision.RetryAfter)
	charge.Decision = Decision{Banned: true, Remote: charge.Decision.Remote, Reset: retryAfter, RetryAfter: retryAfter}
}

// CountBans returns the number of active bans.
func (l *Limiter) CountBans(now time.Time) (count int) {
	at := l.clock.toMicros(now)
	l.bans.visitRecords(func(ban store.Ban) {
		if ban.Until > at {
			count++
		}
	})
	return count
}

// ListBans returns the active bans, newest first.
func (l *Limiter) ListBans(now time.Time) []Ban {
	at := l.clock.toMicros(now)
	records := l.bans.filterRecords(func(b store.Ban) bool { return b.Until > at })
	slices.SortFunc(records, func(a, b store.Ban) int {
		return cmp.Or(cmp.Compare(b.UpdatedAt, a.UpdatedAt), cmp.Compare(a.Rule, b.Rule), slices.Compare(a.Client[:], b.Client[:]))
	})
	list := make([]Ban, len(records))
	for i, b := range records {
		client := Client(b.Client)
		list[i] = Ban{Rule: b.Rule, Client: client, Label: cmp.Or(b.Label, client.String()), Until: now.Add(toDuration(b.Until - at)), Level: b.Level}
		if list[i].Range = parseBanRange(&b); list[i].Range.IsValid() {
			list[i].Rule = ""
		}
	}
	return list
}
