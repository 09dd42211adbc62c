package localcache

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"testing"
)

// weightedValue has weight as its eviction priority until expiresAt.
type weightedValue struct {
	weight    float64
	expiresAt int64
}

func newTestTable(maxKeys int) *Table[weightedValue] {
	return NewTable(maxKeys, func(_ Key, l *weightedValue, now int64) float64 {
		if now >= l.expiresAt {
			return 0
		}
		return l.weight
	})
}

func newNumberedKey(n int) (key Key) {
	binary.BigEndian.PutUint64(key.Client[8:], uint64(n))
	return key
}

func putValue(table *Table[weightedValue], n int, now int64, l weightedValue) {
	slot := table.NewSlot(newNumberedKey(n))
	table.Lock(slot.Shard())
	defer table.Unlock(slot.Shard())
	*table.FindOrInsert(&slot, now) = l
}

func TestTableMatchesMap(t *testing.T) {
	table, expected := newTestTable(100_000), map[int]weightedValue{}
	random := rand.New(rand.NewPCG(1, 0))
	const end = 100_000
	for now := range int64(end) {
		n, l := random.IntN(30_000), weightedValue{weight: 1, expiresAt: now + random.Int64N(40_000)}
		putValue(table, n, now, l)
		expected[n] = l
	}
	for n, l := range expected {
		if got := table.Find(new(table.NewSlot(newNumberedKey(n)))); (got == nil && l.expiresAt > end) || (got != nil && *got != l) {
			t.Fatalf("key %d holds %v, expected %v", n, got, l)
		}
	}
	if _, evictions := table.Stats(); evictions > 0 {
		t.Errorf("%d evictions from a table below capacity", evictions)
	}
}

func TestTableIsBoundedByMaxKeys(t *testing.T) {
	for _, maxKeys := range []int{1, 7, 1000, 5003} {
		table := newTestTable(maxKeys)
		putValue(table, -1, 0, weightedValue{weight: 2, expiresAt: 1})
		for n := range 10 * maxKeys {
			putValue(table, n, 0, weightedValue{weight: 1, expiresAt: 1})
			if table.Find(new(table.NewSlot(newNumberedKey(n)))) == nil {
				t.Fatalf("new key %d is missing", n)
			}
		}
		if keys, evictions := table.Stats(); keys != maxKeys || int(evictions) != 9*maxKeys+1 {
			t.Errorf("a table of %d holds %d after %d evictions", maxKeys, keys, evictions)
		}
		if maxKeys > 1 && table.Find(new(table.NewSlot(newNumberedKey(-1)))) == nil {
			t.Errorf("a table of %d evicted the entry of highest priority", maxKeys)
		}
	}
}

func TestTableReusesExpiredEntriesBeforeItGrows(t *testing.T) {
	const live = 5000
	table := newTestTable(1_000_000)
	for n := range 300_000 {
		putValue(table, n, int64(n), weightedValue{weight: 1, expiresAt: int64(n + live)})
	}
	if keys, _ := table.Stats(); keys > 3*live {
		t.Errorf("%d entries are held for %d live ones", keys, live)
	}
}

func TestTablesHashDifferently(t *testing.T) {
	a, b := newTestTable(10), newTestTable(10)
	if a.NewSlot(newNumberedKey(1)) == b.NewSlot(newNumberedKey(1)) && a.NewSlot(newNumberedKey(2)) == b.NewSlot(newNumberedKey(2)) {
		t.Error("hashes are predictable, so keys could be chosen to collide")
	}
}

func TestTableWalk(t *testing.T) {
	table, seen := newTestTable(100_000), map[Key]int{}
	for n := range 10_000 {
		putValue(table, n, 0, weightedValue{weight: 1, expiresAt: 1})
	}
	if err := table.Walk(func(key Key, _ *weightedValue) { seen[key]++ }, func() error { return nil }); err != nil || len(seen) != 10_000 {
		t.Errorf("saw %d keys, error %v", len(seen), err)
	}
	stop, visits := errors.New("stop"), 0
	if err := table.Walk(func(Key, *weightedValue) { visits++ }, func() error { return stop }); !errors.Is(err, stop) || visits > chunkLen {
		t.Errorf("%d visits before stopping, error %v", visits, err)
	}
}
