package limit_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"gateway/limit"
)

// runBenchmark runs requests in parallel. Each goroutine's clock advances one microsecond per request.
func runBenchmark(b *testing.B, options limit.Options, keys int, rules ...*limit.Rule) {
	l := limit.New(options)
	l.SetRules(time.Now(), rules)
	l.Start()
	defer func() {
		b.StopTimer()
		l.Close()
	}()
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		now, n := time.Now(), rand.IntN(keys)
		charges := make([]limit.Charge, len(rules), 8) // more than a cache line apart
		for pb.Next() {
			if n++; n == keys {
				n = 0
			}
			for i, rule := range rules {
				charges[i].Rule, charges[i].Client = rule, newNumberedClient(n)
			}
			now = now.Add(time.Microsecond)
			l.TakeQuota(now, charges)
		}
	})
}

func newLargeRule(name string, algorithm limit.Algorithm) *limit.Rule {
	return &limit.Rule{Name: name, Algorithm: algorithm, Count: limit.MaxCount, Period: time.Second, Burst: limit.MaxCount, SyncAt: 0.8}
}

func BenchmarkHotKey(b *testing.B) {
	for _, algorithm := range algorithms {
		b.Run(algorithm.String(), func(b *testing.B) { runBenchmark(b, limit.Options{}, 1, newLargeRule("", algorithm)) })
	}
}

func BenchmarkRefusedKey(b *testing.B) {
	runBenchmark(b, limit.Options{}, 1, newPerMinuteRule("", limit.TokenBucket, 10))
}

func BenchmarkManyKeys(b *testing.B) {
	rule := newLargeRule("", limit.FixedWindow)
	rule.Period = time.Hour
	runBenchmark(b, limit.Options{}, 100_000, rule)
}

func BenchmarkFullTable(b *testing.B) {
	runBenchmark(b, limit.Options{MaxKeys: 100_000}, 1<<40, newPerMinuteRule("", limit.FixedWindow, 10))
}

func BenchmarkTwoLimits(b *testing.B) {
	runBenchmark(b, limit.Options{}, 1, newLargeRule("site", limit.TokenBucket), newLargeRule("route", limit.FixedWindow))
}

func BenchmarkLocalModeKey(b *testing.B) {
	runBenchmark(b, limit.Options{Store: newSimStore(1, 0).openConn()}, 1, newLargeRule("", limit.TokenBucket))
}
