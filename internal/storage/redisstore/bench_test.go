package redisstore

import (
	"encoding/binary"
	"math/rand/v2"
	"regexp"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/limit"
)

// readRedisCPUSeconds returns the server's total CPU time.
func readRedisCPUSeconds(b *testing.B, s *Store) (seconds float64) {
	info := s.getClient().Info(b.Context(), "cpu").Val()
	for _, found := range regexp.MustCompile(`used_cpu_(?:sys|user):([\d.]+)`).FindAllStringSubmatch(info, -1) {
		part, _ := strconv.ParseFloat(found[1], 64)
		seconds += part
	}
	return seconds
}

// runBenchmark sends requests from 64 goroutines to the gateways round-robin, and
// reports Redis calls and CPU time per request.
func runBenchmark(b *testing.B, gateways int, rule func() *limit.Rule, clients func(*rand.Rand) func() uint64) {
	cfg := newConfig(testenv.StartRedis(b))
	limiters, rules := make([]*limit.Limiter, gateways), make([]*limit.Rule, gateways)
	for i := range limiters {
		limiters[i], rules[i] = limit.New(limit.Options{Store: openStore(b, cfg), Timeout: time.Second}), rule()
		limiters[i].SetRules(time.Now(), rules[i:i+1])
		limiters[i].Start()
		b.Cleanup(limiters[i].Close)
	}
	observer := openStore(b, cfg)
	before := readRedisCPUSeconds(b, observer)
	var seed atomic.Uint64
	b.SetParallelism(max(64/runtime.GOMAXPROCS(0), 1))
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		next, charges := clients(rand.New(rand.NewPCG(seed.Add(1), 0))), make([]limit.Charge, 1)
		for i := 0; pb.Next(); i = (i + 1) % gateways {
			charges[0].Rule = rules[i]
			binary.BigEndian.PutUint64(charges[0].Client[8:], next())
			limiters[i].TakeQuota(time.Now(), charges)
		}
	})
	b.StopTimer()
	var requests uint64
	for _, l := range limiters {
		requests += l.Stats().StoreCalls
	}
	b.ReportMetric(float64(requests)/float64(b.N), "calls/op")
	b.ReportMetric((readRedisCPUSeconds(b, observer)-before)*1e9/float64(b.N), "redis-ns/op")
}

func BenchmarkSynchronousMode(b *testing.B) {
	rule := func() *limit.Rule { return &limit.Rule{Count: limit.MaxCount, Period: time.Minute} }
	for _, keys := range []uint64{1, 100_000} {
		b.Run(strconv.FormatUint(keys, 10), func(b *testing.B) {
			runBenchmark(b, 1, rule, func(random *rand.Rand) func() uint64 { return func() uint64 { return random.Uint64N(keys) } })
		})
	}
}

func BenchmarkZipfOnThreeGateways(b *testing.B) {
	for _, algorithm := range []limit.Algorithm{limit.FixedWindow, limit.TokenBucket} {
		rule := func() *limit.Rule {
			return &limit.Rule{Algorithm: algorithm, Count: 100, Period: time.Minute, SyncAt: 0.8}
		}
		b.Run(algorithm.String(), func(b *testing.B) {
			runBenchmark(b, 3, rule, func(random *rand.Rand) func() uint64 { return rand.NewZipf(random, 1.1, 1, 100_000-1).Uint64 })
		})
	}
}
