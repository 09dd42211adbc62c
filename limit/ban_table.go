package limit

import (
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"gateway/limit/store"
)

const (
	// minBanCapacity is the least bound on the records of automatic bans. The bound is
	// otherwise Options.MaxKeys.
	minBanCapacity = 100_000
	// maxManualRecords bounds the records of manual bans and resets, which are never evicted.
	maxManualRecords = 100_000
	// How many records of a rule an insert samples: for expired ones, and for a victim.
	banPruneSample, banEvictSample = 2, 8
)

// banTable is this node's replica of all ban records, so that a lookup needs no store
// command. It keeps a record until its RetainUntil. When it is full, a new ban evicts one
// of the rule that has the most, so that no rule can take the bans of another.
type banTable struct {
	capacity int // of automatic records; immutable

	mu                          sync.RWMutex
	byRule                      map[string]map[Client]banRecord
	automaticCount, manualCount int
	modified                    map[banKey]struct{} // since takeModifiedRecords; nil before its first call
	ranges                      []banRangeKind      // the prefix lengths that have had a ban

	evictions    atomic.Uint64 // of active bans
	latestExpiry atomic.Int64  // the maximum Until of any record so far
	hasManualBan atomic.Bool   // an address or a range has been banned
}

type banKey struct {
	rule   string
	client Client
}

// banRecord is a store.Ban without its key.
type banRecord struct {
	label                         string
	level                         int
	until, retainUntil, updatedAt int64
}

// banRangeKind is the store.Ban.Rule of the range bans with one prefix length.
type banRangeKind struct {
	rule string
	bits int // of the IPv6 or IPv4-mapped address
}

func (r banRecord) toBan(key banKey) store.Ban {
	return store.Ban{Rule: key.rule, Client: key.client, Label: r.label, Level: r.level, Until: r.until, RetainUntil: r.retainUntil, UpdatedAt: r.updatedAt}
}

// getEvictionPriority is lowest for the ban that ends first. An unban counts as the ban
// that it lifted, which would otherwise be revived.
func (r banRecord) getEvictionPriority() int64 {
	if r.until == 0 {
		return r.retainUntil
	}
	return r.until
}

func (b *banTable) getRecord(key banKey) store.Ban {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.byRule[key.rule][key.client].toBan(key)
}

// getRemainingTTL returns the remaining microseconds of a ban, or zero.
func (b *banTable) getRemainingTTL(key banKey, now int64) int64 {
	if b.latestExpiry.Load() <= now {
		return 0
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	return computeBanTTL(b.byRule[key.rule][key.client].until, now)
}

// getManualTTL is getRemainingTTL for the manual bans of a client and of the ranges that contain it.
func (b *banTable) getManualTTL(client Client, now int64) int64 {
	b.mu.RLock()
	defer b.mu.RUnlock()
	until := b.byRule[""][client].until
	for _, kind := range b.ranges {
		if client[0] != hashPrefix {
			network := netip.PrefixFrom(netip.AddrFrom16(client), kind.bits).Masked().Addr().As16()
			until = max(until, b.byRule[kind.rule][network].until)
		}
	}
	return computeBanTTL(until, now)
}

func computeBanTTL(until, now int64) int64 {
	if until == 0 {
		return 0
	}
	return max(until-now, 0)
}

// mergeRecord stores ban, unless the existing record is at least as recent, or ban is a
// manual record beyond maxManualRecords.
func (b *banTable) mergeRecord(ban store.Ban, now int64) (stored bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	existing, exists := b.byRule[ban.Rule][ban.Client]
	if (exists && existing.updatedAt >= ban.UpdatedAt) || (!exists && !b.reserveRecord(ban, now)) {
		return false
	}
	if b.byRule[ban.Rule] == nil {
		b.byRule[strings.Clone(ban.Rule)] = map[Client]banRecord{}
	}
	b.byRule[ban.Rule][ban.Client] = banRecord{ban.Label, ban.Level, ban.Until, ban.RetainUntil, ban.UpdatedAt}
	if b.modified != nil {
		b.modified[banKey{ban.Rule, ban.Client}] = struct{}{}
	}
	if bits, isRange := ban.ParseRangeBits(); isRange && !slices.Contains(b.ranges, banRangeKind{ban.Rule, bits}) {
		b.ranges = append(b.ranges, banRangeKind{ban.Rule, bits})
	}
	b.latestExpiry.Store(max(b.latestExpiry.Load(), ban.Until))
	if store.IsManualRule(ban.Rule) && ban.Until != 0 {
		b.hasManualBan.Store(true)
	}
	return true
}

// reserveRecord counts a new record, after pruning or evicting others as necessary.
func (b *banTable) reserveRecord(ban store.Ban, now int64) bool {
	b.pruneRule(ban.Rule, banPruneSample, now)
	if !store.IsManualRule(ban.Rule) {
		if b.automaticCount >= b.capacity {
			b.evictRecord(now)
		}
		b.automaticCount++
		return true
	}
	for rule := range b.byRule {
		if b.manualCount >= maxManualRecords && store.IsManualRule(rule) {
			b.pruneRule(rule, math.MaxInt, now)
		}
	}
	if b.manualCount >= maxManualRecords {
		return false
	}
	b.manualCount++
	return true
}

// pruneRule deletes the expired records among sampleSize random ones.
func (b *banTable) pruneRule(rule string, sampleSize int, now int64) {
	for client, record := range b.byRule[rule] {
		if record.retainUntil <= now {
			b.deleteRecord(banKey{rule, client})
		}
		if sampleSize--; sampleSize == 0 {
			return
		}
	}
}

// evictRecord frees one automatic record: an expired one, or else one of the rule that has the most.
func (b *banTable) evictRecord(now int64) {
	victim, largestSize := banKey{}, 0
	for rule, records := range b.byRule {
		if store.IsManualRule(rule) {
			continue
		}
		if b.pruneRule(rule, banPruneSample, now); len(records) > largestSize {
			victim.rule, largestSize = rule, len(records)
		}
	}
	if b.automaticCount < b.capacity {
		return
	}
	minPriority, sampleSize := int64(math.MaxInt64), banEvictSample
	for client, record := range b.byRule[victim.rule] {
		if priority := record.getEvictionPriority(); priority <= minPriority {
			victim.client, minPriority = client, priority
		}
		if sampleSize--; sampleSize == 0 {
			break
		}
	}
	if b.deleteRecord(victim); minPriority > now {
		b.evictions.Add(1)
	}
}

func (b *banTable) deleteRecord(key banKey) {
	delete(b.byRule[key.rule], key.client)
	delete(b.modified, key)
	if store.IsManualRule(key.rule) {
		b.manualCount--
	} else {
		b.automaticCount--
	}
}

// listClientRecords returns a client's record under each rule.
func (b *banTable) listClientRecords(client Client) (found []store.Ban) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for rule, records := range b.byRule {
		if record, exists := records[client]; exists {
			found = append(found, record.toBan(banKey{rule, client}))
		}
	}
	return found
}

// visitRecords calls visit with the table locked for reading. It releases the lock
// periodically, since a waiting writer blocks every lookup.
func (b *banTable) visitRecords(visit func(store.Ban)) {
	const recordsPerLock = 1024
	b.mu.RLock()
	defer b.mu.RUnlock()
	visitedCount := 0
	for rule, records := range maps.Clone(b.byRule) {
		for client, record := range records {
			visit(record.toBan(banKey{rule, client}))
			if visitedCount++; visitedCount%recordsPerLock == 0 {
				b.mu.RUnlock()
				b.mu.RLock()
			}
		}
	}
}

func (b *banTable) filterRecords(matches func(store.Ban) bool) (found []store.Ban) {
	b.visitRecords(func(ban store.Ban) {
		if matches(ban) {
			found = append(found, ban)
		}
	})
	return found
}

// takeModifiedRecords returns the records that were stored since its previous call.
func (b *banTable) takeModifiedRecords() (found []store.Ban) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key := range b.modified {
		found = append(found, b.byRule[key.rule][key.client].toBan(key))
	}
	b.modified = map[banKey]struct{}{}
	return found
}
