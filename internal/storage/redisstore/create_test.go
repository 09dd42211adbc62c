package redisstore

import (
	"slices"
	"testing"

	"gateway/internal/testutil/testenv"
	"gateway/limit/meter"
	"gateway/limit/store"
)

// Each request goes to two keys that are new or were created by the request before: one with IsProbablyNew, one without.
func TestCreatedCounterMatchesScript(t *testing.T) {
	s := openStore(t, newConfig(testenv.StartRedis(t)))
	for seed := range uint64(10) {
		var batch []store.SyncRequest
		for i, request := range generateRequests(seed) {
			if request.Params != nil && len(request.Entries) > 0 && !slices.ContainsFunc(request.Entries, isRefund) {
				request.Key.Client[0] = byte(i / 2)
				created := request
				created.Key.Client[1], created.IsProbablyNew = 1, true
				batch = append(batch, request, created)
			}
		}
		for pair := range slices.Chunk(batch, 2) {
			if err := s.SyncCounters(t.Context(), pair); err != nil {
				t.Fatal(err)
			}
			getValue := func(key store.Key) string { return s.getClient().Get(t.Context(), s.counterPrefix+key.String()).Val() }
			expected := getValue(pair[0].Key)
			if got := getValue(pair[1].Key); pair[1].Reply != pair[0].Reply || got != expected {
				t.Fatalf("seed %d, request %+v:\nstored %x and replied %+v\nexpected %x", seed, pair[0], got, pair[1].Reply, expected)
			}
		}
	}
}

func isRefund(entry meter.Entry) bool { return entry.Amount < 0 }
