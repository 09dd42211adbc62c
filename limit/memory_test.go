package limit_test

import (
	"encoding/binary"
	"flag"
	"runtime"
	"testing"
	"time"

	"gateway/limit"
)

var floodKeys = flag.Int("keys", 300_000, "distinct keys that flood a table of a tenth as many")

func newNumberedClient(n int) (client limit.Client) {
	binary.BigEndian.PutUint64(client[8:], uint64(n))
	return client
}

func measureHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func TestBytesPerCounter(t *testing.T) {
	rule := newPerMinuteRule("", limit.TokenBucket, 100)
	before := measureHeap()
	l, charges := newStandalone(rule), []limit.Charge{{Rule: rule}}
	for n := 1; n <= 400_000; n++ {
		charges[0].Client = newNumberedClient(n)
		if l.TakeQuota(startTime, charges); n%100_000 != 0 {
			continue
		}
		bytesPerCounter := (measureHeap() - before) / float64(l.Stats().Keys)
		if t.Logf("%d counters of %.1f bytes", n, bytesPerCounter); bytesPerCounter > 128 || l.Stats().Keys != n {
			t.Errorf("%d of %d counters are held, at %.1f bytes each", l.Stats().Keys, n, bytesPerCounter)
		}
	}
}

func TestFloodOfKeys(t *testing.T) {
	rule, maxKeys := newPerMinuteRule("", limit.FixedWindow, 5), *floodKeys/10
	l, charges := limit.New(limit.Options{MaxKeys: maxKeys}), []limit.Charge{{Rule: rule}}
	l.SetRules(startTime, []*limit.Rule{rule})
	assertAdmitted(t, l, startTime, alice, 6, 5, rule)
	assertAdmitted(t, l, startTime, bob, 4, 4, rule)

	var heapWhenFull float64
	for n := range *floodKeys {
		if charges[0].Client = newNumberedClient(n); !l.TakeQuota(startTime, charges) {
			t.Fatalf("new key %d was refused", n)
		}
		if n == 2*maxKeys {
			heapWhenFull = measureHeap()
		}
	}
	if atEnd := measureHeap(); atEnd > 1.01*heapWhenFull || l.Stats().Keys != maxKeys {
		t.Errorf("memory went from %.0f to %.0f bytes, with %d keys", heapWhenFull, atEnd, l.Stats().Keys)
	}
	t.Logf("%d keys through a table of %d in %.1f MB", *floodKeys, maxKeys, heapWhenFull/1e6)
	assertAdmitted(t, l, startTime, alice, 1, 0, rule)
	assertAdmitted(t, l, startTime, bob, 4, 1, rule)
	assertAdmitted(t, l, startTime, newNumberedClient(-1), 6, 5, rule)
}

func TestTakeDoesNotAllocate(t *testing.T) {
	for _, algorithm := range algorithms {
		site, route := newPerMinuteRule("site", algorithm, 1000), newPerMinuteRule("route", algorithm, 10)
		l, now, charges := newStandalone(site, route), startTime, []limit.Charge{{Rule: site}, {Rule: route}}
		requests := func() { // some are admitted and some refused
			for range 100 {
				now = now.Add(2 * time.Second)
				l.TakeQuota(now, charges)
			}
		}
		if allocations := testing.AllocsPerRun(10, requests); allocations > 0 {
			t.Errorf("%s: %v allocations in 100 requests", algorithm, allocations)
		}
	}
}
