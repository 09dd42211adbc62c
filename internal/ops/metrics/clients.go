package metrics

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	"gateway/limit"
)

const (
	sketchSetBits = 4
	sketchWays    = 4
	maxLabelBytes = 64

	// A ranking covers rankingBuckets time buckets of bucketSeconds each: the last minute.
	rankingBuckets = 6
	bucketSeconds  = 10
	rankingSize    = 128
	topClientCount = 10
)

// Client is one of a limit's busiest clients in the last minute. Its counts are exact while
// the limit sees few distinct clients per second; with many, they are lower bounds.
type Client struct {
	// Key is an address or a hash, as unban and reset take it.
	Key string `json:"key"`
	// Label is a prefix of the key's text, unless that may be a credential.
	Label    string `json:"label,omitempty"`
	Requests uint64 `json:"requests"`
	// Over is how many of the requests were refused, or would have been without dry_run.
	Over uint64 `json:"over"`
}

// A sketch is a set-associative heavy-hitter table for one second. A client with no entry
// decrements the lowest weight in its set and replaces that entry when the weight reaches
// zero, so many infrequent clients cannot evict a frequent one.
type sketch [1 << sketchSetBits][sketchWays]sketchEntry

type sketchEntry struct {
	client         limit.Client
	weight         uint32 // zero marks a free entry
	requests, over uint32
	labelLength    uint8
	label          [maxLabelBytes]byte
}

func (s *sketch) recordRequest(client limit.Client, label []byte, over bool) {
	entry := s.findOrInsert(client, label)
	if entry == nil {
		return
	}
	entry.weight++
	entry.requests++
	if over {
		entry.over++
	}
}

// findOrInsert returns the client's entry, or nil if busier clients fill its set.
func (s *sketch) findOrInsert(client limit.Client, label []byte) *sketchEntry {
	set := &s[computeSetIndex(client)]
	lightest := &set[0]
	for i := range set {
		entry := &set[i]
		if entry.client == client && entry.weight > 0 {
			return entry
		}
		if entry.weight < lightest.weight {
			lightest = entry
		}
	}
	if lightest.weight > 1 {
		lightest.weight--
		return nil
	}
	lightest.client, lightest.weight, lightest.requests, lightest.over = client, 0, 0, 0
	lightest.labelLength = uint8(copy(lightest.label[:], label))
	return lightest
}

// computeSetIndex is Fibonacci hashing, which spreads neighbouring addresses evenly.
func computeSetIndex(client limit.Client) uint64 {
	folded := binary.BigEndian.Uint64(client[:8]) ^ binary.BigEndian.Uint64(client[8:])
	return folded * 0x9e3779b97f4a7c15 >> (64 - sketchSetBits)
}

// A ranking sums the sketches of the last minute, for at most rankingSize clients.
type ranking map[limit.Client]*rankedClient

type rankedClient struct {
	client         limit.Client
	label          string
	requests, over [rankingBuckets]uint64
}

// mergeSketch moves the sketch's counts into the bucket at bucketIndex, and empties the sketch.
func (r ranking) mergeSketch(s *sketch, bucketIndex int) {
	for set := range s {
		for way := range s[set] {
			entry := &s[set][way]
			if entry.weight == 0 {
				continue
			}
			ranked := r[entry.client]
			if ranked == nil {
				// Truncating the label may have split a character.
				label := bytes.ToValidUTF8(entry.label[:entry.labelLength], []byte("\uFFFD"))
				ranked = &rankedClient{client: entry.client, label: string(label)}
				r[entry.client] = ranked
			}
			ranked.requests[bucketIndex] += uint64(entry.requests)
			ranked.over[bucketIndex] += uint64(entry.over)
			entry.weight = 0
		}
	}
}

// evictExcess removes the least busy clients beyond rankingSize.
func (r ranking) evictExcess() {
	if len(r) <= rankingSize {
		return
	}
	for _, ranked := range r.sortByRequestCount()[rankingSize:] {
		delete(r, ranked.client)
	}
}

// expireBucket zeroes the bucket at bucketIndex, and removes the clients with no remaining count.
func (r ranking) expireBucket(bucketIndex int) {
	for client, ranked := range r {
		ranked.requests[bucketIndex], ranked.over[bucketIndex] = 0, 0
		if sumBuckets(ranked.requests) == 0 {
			delete(r, client)
		}
	}
}

func (r ranking) listTopClients() []Client {
	sorted := r.sortByRequestCount()
	top := make([]Client, min(len(sorted), topClientCount))
	for i := range top {
		ranked := sorted[i]
		top[i] = Client{Key: ranked.client.String(), Label: ranked.label, Requests: sumBuckets(ranked.requests), Over: sumBuckets(ranked.over)}
	}
	return top
}

func (r ranking) sortByRequestCount() []*rankedClient {
	return slices.SortedFunc(maps.Values(r), func(a, b *rankedClient) int {
		return cmp.Or(cmp.Compare(sumBuckets(b.requests), sumBuckets(a.requests)), bytes.Compare(a.client[:], b.client[:]))
	})
}

func sumBuckets(buckets [rankingBuckets]uint64) (total uint64) {
	for _, count := range buckets {
		total += count
	}
	return total
}
