package localcache

import (
	"hash/maphash"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func newTestCache(tb testing.TB, maxBytes int64) *Cache[int] {
	cache := NewCache[int](maxBytes, 1000)
	tb.Cleanup(cache.Close)
	return cache
}

func TestCacheWritesAreVisibleImmediately(t *testing.T) {
	cache := newTestCache(t, 1<<20)
	for i := range 500 {
		key := []byte(strconv.Itoa(i))
		for _, expected := range []int{i, -i} {
			cache.Set(key, expected, 8, 0)
			if got, ok := cache.Get(key); !ok || got != expected {
				t.Fatalf("Get(%s) = %d, %v; expected %d", key, got, ok, expected)
			}
		}
		cache.Delete(key)
		if _, ok := cache.Get(key); ok {
			t.Fatalf("%s outlived Delete", key)
		}
	}
}

func TestCacheCopiesKeys(t *testing.T) {
	cache := newTestCache(t, 1<<20)
	key := []byte("one")
	cache.Set(key, 1, 8, 0)
	copy(key, "two")
	if _, ok := cache.Get([]byte("one")); !ok {
		t.Error("the entry changed with the caller's slice")
	}
}

func TestCacheMissesOnAHashCollision(t *testing.T) {
	cache := newTestCache(t, 1<<20)
	cache.entries.Set(maphash.String(cache.seed, "mine"), entry[int]{"theirs", 7}, 1)
	cache.entries.Wait()
	if got, ok := cache.Get([]byte("mine")); ok {
		t.Errorf("got another key's value %d", got)
	}
}

func TestCacheStaysWithinItsBound(t *testing.T) {
	const size, capacity, insertCount = 1000, 50, 1000
	cache := newTestCache(t, size*capacity)
	for i := range insertCount {
		cache.Set([]byte(strconv.Itoa(i)), i, size, 0)
	}
	cachedCount := 0
	for i := range insertCount {
		if _, ok := cache.Get([]byte(strconv.Itoa(i))); ok {
			cachedCount++
		}
	}
	if cachedCount > capacity || cachedCount < capacity/2 {
		t.Errorf("holds %d values, with a capacity of nearly %d", cachedCount, capacity)
	}
}

func TestCacheExpiresAfterTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, key := newTestCache(t, 1<<20), []byte("token")
		cache.Set(key, 1, 8, time.Minute)
		time.Sleep(59 * time.Second)
		if _, ok := cache.Get(key); !ok {
			t.Error("expired before its TTL")
		}
		time.Sleep(2 * time.Second)
		if _, ok := cache.Get(key); ok {
			t.Error("still cached after its TTL")
		}
	})
}

func TestCacheMayBeClosedInUse(t *testing.T) {
	cache, key := newTestCache(t, 1<<20), []byte("key")
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for i := range 500 {
				cache.Set(key, i, 8, 0)
				cache.Get(key)
			}
		})
	}
	cache.Close()
	group.Wait()
	if _, ok := cache.Get(key); ok {
		t.Error("a closed cache holds a value")
	}
}

func TestCacheGetDoesNotAllocate(t *testing.T) {
	cache, key := newTestCache(t, 1<<20), []byte("a key that is longer than any buffer on the stack")
	cache.Set(key, 1, 8, 0)
	if n := testing.AllocsPerRun(1000, func() { cache.Get(key) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkCacheGet(b *testing.B) {
	cache, key := newTestCache(b, 1<<20), []byte("/var/www/site/public/css/app.css")
	cache.Set(key, 1, 8, 0)
	b.ReportAllocs()
	for b.Loop() {
		cache.Get(key)
	}
}
