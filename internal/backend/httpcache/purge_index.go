package httpcache

import (
	"hash/maphash"
	"math/bits"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"gateway/internal/transport/httpmsg"
)

// maxPatterns bounds the prefix and regex purges that are remembered. An entry
// that no request has checked since before the oldest one counts as purged.
const maxPatterns = 1024

// purgeIndex numbers the purges and remembers them. An entry is checked against
// them when it is next used, so the cost of a purge does not depend on the number of entries.
type purgeIndex struct {
	mutex    sync.Mutex    // serializes writers
	sequence atomic.Uint64 // of the latest purge; it is advanced after the purge is recorded
	// oldestValid is the sequence before which every response counts as purged.
	oldestValid atomic.Uint64
	patterns    atomic.Pointer[[]pattern] // in sequence order; copied on write
	// table holds the sequence of the latest purge of each URL and tag, in two slots chosen by
	// its hash, as in a count-min sketch. A collision in both slots causes only an extra miss.
	table atomic.Pointer[[]atomic.Uint64]
}

type pattern struct {
	Purge
	sequence uint64
	regex    *regexp.Regexp
}

// purgeIdentity is what purges select an entry by.
type purgeIdentity struct {
	host, target, decodedTarget string
	tags                        string   // comma-separated
	hashes                      []uint64 // of the URL and of each tag
	// checkedSequence is the latest purge that is known not to select the entry.
	checkedSequence atomic.Uint64
}

// setPurgeIdentity describes a response whose fetch began when sequence was the latest purge.
func (p *purgeIdentity) setPurgeIdentity(host, target []byte, header httpmsg.Header, sequence uint64) {
	p.host, p.target = normalizeHost(string(host)), string(target)
	p.decodedTarget = decodeTarget(p.target)
	p.hashes = []uint64{hashURL(p.host, p.decodedTarget)}
	var tags []byte
	for _, field := range header {
		if IsTagField(field) {
			for tag := range splitTags(field.Value) {
				tags, p.hashes = append(append(tags, ','), tag...), append(p.hashes, maphash.Bytes(hashSeed, tag))
			}
		}
	}
	p.tags = strings.TrimPrefix(string(tags), ",")
	p.checkedSequence.Store(sequence)
}

func (p *purgeIdentity) countIdentityBytes() int {
	return len(p.host) + len(p.target) + len(p.decodedTarget) + len(p.tags) + 8*cap(p.hashes)
}

func hashURL(host, decodedTarget string) uint64 {
	return maphash.Comparable(hashSeed, [2]string{host, decodedTarget})
}

// allocateTable sizes the table for entryCount entries, unless it exists.
func (x *purgeIndex) allocateTable(entryCount int) {
	if x.table.Load() == nil {
		const minSlots, maxSlots = 1 << 14, 1 << 22
		x.table.Store(new(make([]atomic.Uint64, 1<<bits.Len(uint(min(max(4*entryCount, minSlots), maxSlots)-1)))))
	}
}

func (x *purgeIndex) getSlots(hash uint64) (first, second *atomic.Uint64) {
	table := *x.table.Load()
	mask := uint64(len(table) - 1)
	return &table[hash&mask], &table[hash>>32&mask]
}

func (x *purgeIndex) addPurge(purge Purge) error {
	regex, err := purge.compileRegex()
	if err != nil || x.table.Load() == nil { // without a table nothing has been fetched
		return err
	}
	if purge.Host = normalizeHost(purge.Host); purge.Kind == PurgeURL || purge.Kind == PurgePrefix {
		purge.Value = decodeTarget(purge.Value)
	}
	x.mutex.Lock()
	defer x.mutex.Unlock()
	sequence := x.sequence.Load() + 1
	markHash := func(hash uint64) {
		first, second := x.getSlots(hash)
		first.Store(sequence)
		second.Store(sequence)
	}
	switch purge.Kind {
	case PurgeAll:
		x.oldestValid.Store(sequence)
		x.patterns.Store(nil)
	case PurgeURL:
		markHash(hashURL(purge.Host, purge.Value))
	case PurgeTags:
		for tag := range splitTags([]byte(purge.Value)) {
			markHash(maphash.Bytes(hashSeed, tag))
		}
	default:
		x.addPattern(pattern{purge, sequence, regex})
	}
	x.sequence.Store(sequence)
	return nil
}

func (x *purgeIndex) addPattern(added pattern) {
	patterns := slices.DeleteFunc(slices.Clone(x.getPatterns()), func(p pattern) bool { return p.Purge == added.Purge })
	if len(patterns) == maxPatterns {
		x.oldestValid.Store(patterns[0].sequence)
		patterns = patterns[1:]
	}
	x.patterns.Store(new(append(patterns, added)))
}

func (x *purgeIndex) getPatterns() []pattern {
	if patterns := x.patterns.Load(); patterns != nil {
		return *patterns
	}
	return nil
}

// isPurged reports whether a purge since the fetch began selects the entry.
func (x *purgeIndex) isPurged(identity *purgeIdentity) bool {
	latest, checked := x.sequence.Load(), identity.checkedSequence.Load()
	if checked >= latest {
		return false
	}
	// Writers raise oldestValid before they drop a pattern, so it is read second.
	patterns := x.getPatterns()
	if checked < x.oldestValid.Load() {
		return true
	}
	for _, hash := range identity.hashes {
		if first, second := x.getSlots(hash); min(first.Load(), second.Load()) > checked {
			return true
		}
	}
	for i := len(patterns) - 1; i >= 0 && patterns[i].sequence > checked; i-- {
		if patterns[i].matchesEntry(identity) {
			return true
		}
	}
	identity.checkedSequence.CompareAndSwap(checked, latest)
	return false
}

func (p *pattern) matchesEntry(identity *purgeIdentity) bool {
	switch {
	case p.Kind == PurgeTagRegex:
		return p.regex.MatchString(identity.tags)
	case p.Host != "" && p.Host != identity.host:
		return false
	case p.Kind == PurgePrefix:
		return strings.HasPrefix(identity.decodedTarget, p.Value)
	}
	return p.regex.MatchString(identity.target) || p.regex.MatchString(identity.decodedTarget)
}
