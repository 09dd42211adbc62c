package limit

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"gateway/limit/store"
)

// ErrReplicationPending is wrapped by the error of a ban, an unban or a reset that is in
// effect on this node, and reaches the others when the store recovers.
var ErrReplicationPending = errors.New("applied on this gateway; it will be replicated when the shared store recovers")

var errTooManyBans = fmt.Errorf("there are %d manual bans and resets already; put permanent bans under deny in the config", maxManualRecords)

// GetAddressBanTTL returns the remaining time of the manual bans of a client and of the
// ranges that contain it, or zero. Until a manual ban exists, it costs one atomic load.
func (l *Limiter) GetAddressBanTTL(now time.Time, client Client) time.Duration {
	if !l.bans.hasManualBan.Load() {
		return 0
	}
	return toDuration(l.bans.getManualTTL(client, l.clock.toMicros(now)))
}

// BanClient bans a client from all routes, on every node.
func (l *Limiter) BanClient(now time.Time, client Client, duration time.Duration) error {
	return l.addManualBan(now, banKey{client: client}, "", duration)
}

// BanRange is BanClient for every client in a valid range. A client is a masked address,
// so a range that is smaller than that mask matches only if it starts at the client.
func (l *Limiter) BanRange(now time.Time, network netip.Prefix, duration time.Duration) error {
	return l.addManualBan(now, newRangeBanKey(network), network.Masked().String(), duration)
}

func newRangeBanKey(network netip.Prefix) banKey {
	addr := network.Masked().Addr()
	return banKey{store.FormatRangeRule(network.Bits() + 128 - addr.BitLen()), addr.As16()}
}

// parseBanRange inverts newRangeBanKey. It returns the zero Prefix for any other ban.
func parseBanRange(ban *store.Ban) netip.Prefix {
	bits, isRange := ban.ParseRangeBits()
	if !isRange {
		return netip.Prefix{}
	}
	addr := netip.AddrFrom16(ban.Client).Unmap()
	return netip.PrefixFrom(addr, bits-128+addr.BitLen())
}

func (l *Limiter) addManualBan(now time.Time, key banKey, label string, duration time.Duration) error {
	at, ban := l.clock.toMicros(now), l.bans.getRecord(key)
	ban.Label, ban.Level, ban.Until, ban.UpdatedAt = label, 1, at+duration.Microseconds(), max(at, ban.UpdatedAt+1)
	ban.RetainUntil = max(ban.Until, ban.RetainUntil)
	if !l.bans.mergeRecord(ban, at) {
		return errTooManyBans
	}
	return l.replicateChanges([]store.Ban{ban}, nil)
}

// UnbanClient removes a client's bans on every node and returns their number. It also resets
// the counters of the rules that banned it, which would otherwise keep refusing it. The
// bans of ranges that contain the client remain.
func (l *Limiter) UnbanClient(now time.Time, client Client) (int, error) {
	return l.removeBans(now, slices.DeleteFunc(l.bans.listClientRecords(client), func(ban store.Ban) bool {
		return parseBanRange(&ban).IsValid()
	}))
}

// UnbanRange removes the ban of exactly that range on every node, and returns 1 if there was one.
func (l *Limiter) UnbanRange(now time.Time, network netip.Prefix) (int, error) {
	return l.removeBans(now, []store.Ban{l.bans.getRecord(newRangeBanKey(network))})
}

// removeBans replaces the active bans among records with tombstones, without which a node
// that missed the update would restore them.
func (l *Limiter) removeBans(now time.Time, records []store.Ban) (int, error) {
	at := l.clock.toMicros(now)
	records = slices.DeleteFunc(records, func(ban store.Ban) bool { return ban.Until <= at })
	var resetKeys []store.Key
	for i := range records {
		ban := &records[i]
		ban.Level, ban.Until, ban.UpdatedAt = 0, 0, max(at, ban.UpdatedAt+1)
		l.bans.mergeRecord(*ban, at)
		resetKeys = append(resetKeys, l.counters.applyResetRecord(ban)...)
	}
	return len(records), l.replicateChanges(records, resetKeys)
}

// ResetClient clears a client's counters for every rule, on every node.
func (l *Limiter) ResetClient(now time.Time, client Client) error {
	at, record := l.clock.toMicros(now), l.bans.getRecord(banKey{store.ResetRule, client})
	resetKeys := l.counters.applyResetRecord(&record)
	if l.coordinator == nil {
		return nil
	}
	// The record outlasts any usage that a disconnected node may hold.
	record.UpdatedAt, record.RetainUntil = max(at, record.UpdatedAt+1), at+l.counters.rules.findMaxUsageLifetime()
	l.bans.mergeRecord(record, at)
	return l.replicateChanges([]store.Ban{record}, resetKeys)
}

// applyResetRecord clears the counters that an unban or a reset covers, and returns their keys.
func (t *counterTable) applyResetRecord(record *store.Ban) (keys []store.Key) {
	for _, state := range t.rules.filterStates(func(r *Rule) bool { return record.Rule == store.ResetRule || record.Rule == r.Name }) {
		t.clearCounter(state, record.Client)
		keys = append(keys, store.Key{Rule: state.hash, Client: record.Client})
	}
	return keys
}

func (l *Limiter) replicateChanges(bans []store.Ban, resetKeys []store.Key) error {
	if l.coordinator == nil || len(bans) == 0 {
		return nil
	}
	return l.coordinator.bans.writeChanges(bans, resetKeys)
}
