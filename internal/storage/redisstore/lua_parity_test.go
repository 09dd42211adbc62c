package redisstore

import (
	"cmp"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/testutil/limittest"
	"gateway/internal/testutil/testenv"
	"gateway/limit/meter"
	"gateway/limit/store"
)

func openStore(t testing.TB, cfg config.Redis) *Store {
	t.Helper()
	cfg.Prefix, cfg.Timeout = cmp.Or(cfg.Prefix, "gateway"), 5*time.Second
	s, err := Open(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func newConfig(server *testenv.Process) config.Redis {
	return config.Redis{URL: "redis://" + server.Addr}
}

func TestTimelinesInLua(t *testing.T) {
	limittest.RunTimelines(t, openStore(t, newConfig(testenv.StartRedis(t))))
}

// TestSyncScriptMatchesGo applies the same random requests to the Go and Lua implementations.
func TestSyncScriptMatchesGo(t *testing.T) {
	s := openStore(t, newConfig(testenv.StartRedis(t)))
	for seed := range uint64(60) {
		requests := generateRequests(seed)
		luaRequests := slices.Clone(requests)
		countRevocations := startNotificationCounter(t, s)
		for i := range luaRequests {
			if err := s.SyncCounters(t.Context(), luaRequests[i:i+1]); err != nil {
				t.Fatal(err)
			}
		}
		var counter store.SharedCounter
		expectedRevocations := 0
		for i := range requests {
			if counter.ApplyRequest(&requests[i]) {
				expectedRevocations++
			}
			if got, expected := luaRequests[i].Reply, requests[i].Reply; got != expected {
				t.Fatalf("seed %d, request %d %+v:\nLua %+v\nGo  %+v", seed, i, requests[i], got, expected)
			}
		}
		if got := countRevocations(); got != expectedRevocations {
			t.Fatalf("seed %d: Lua published %d revocations, Go %d", seed, got, expectedRevocations)
		}
	}
}

// TestBatchMatchesSequentialRequests mixes the algorithms in each batch, with groups of one to three keys that
// share a rule.
func TestBatchMatchesSequentialRequests(t *testing.T) {
	s := openStore(t, newConfig(testenv.StartRedis(t)))
	var sequences [][]store.SyncRequest
	for seed := range uint64(15) {
		sequences = append(sequences, generateRequests(seed))
	}
	counters := map[store.Key]store.SharedCounter{}
	for step := range sequences[0] {
		var batch []store.SyncRequest
		for rule, requests := range sequences {
			for client := range 1 + rule%3 {
				request := requests[step]
				request.Key.Client[0], request.PendingCount = byte(client), request.PendingCount+client
				request.Entries = request.Entries[min(client, len(request.Entries)):]
				batch = append(batch, request)
			}
		}
		expected := slices.Clone(batch)
		if err := s.SyncCounters(t.Context(), batch); err != nil {
			t.Fatal(err)
		}
		for i := range expected {
			counter := counters[expected[i].Key]
			counter.ApplyRequest(&expected[i])
			counters[expected[i].Key] = counter
			if batch[i].Reply != expected[i].Reply {
				t.Fatalf("step %d, request %+v: Lua replied %+v", step, expected[i], batch[i].Reply)
			}
		}
	}
}

// startNotificationCounter returns a function that counts the notifications published since this call.
func startNotificationCounter(t *testing.T, s *Store) func() int {
	subscription := s.getClient().Subscribe(t.Context(), s.channel)
	if _, err := subscription.Receive(t.Context()); err != nil {
		t.Fatal(err)
	}
	return func() (count int) {
		defer subscription.Close()
		s.getClient().Publish(t.Context(), s.channel, "end")
		for {
			message, err := subscription.ReceiveMessage(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			if _, ok := parseNotification(message.Payload); !ok {
				return count
			}
			count++
		}
	}
}

// generateRequests covers reports, resent reports, refunds, forced decisions,
// non-members and a non-monotonic clock. The period is long, so that no Redis key
// expires during the test.
func generateRequests(seed uint64) []store.SyncRequest {
	const period = 1000e6
	random := rand.New(rand.NewPCG(seed, 0))
	size, cost := float64(5+random.IntN(40)), float64(1+random.IntN(3))
	m := meter.Meter{Algorithm: meter.Algorithm(seed % 5), Period: period, Limit: size, Rate: float64(7 + random.IntN(30))}
	params := &store.RuleParams{Meter: m, Cost: cost, StoreLimit: size - float64(random.IntN(2)), UnreservedQuota: float64(random.IntN(4)), HoldTime: period}
	if random.IntN(4) == 0 {
		params.HoldTime = 0
	}
	now, reportSeq := limittest.StartTime.UnixMicro(), int64(1)
	requests := []store.SyncRequest{{Key: store.Key{Rule: seed}, Params: params, Now: now, From: 1, PendingCount: 1, ForceDecision: true}}
	for range 120 {
		now += random.Int64N([]int64{period / 1000, period / 10, period / 10, period}[random.IntN(4)]) - period/5000
		request := store.SyncRequest{
			Key: store.Key{Rule: seed}, Params: params, Now: now, From: store.NodeID(1 + random.IntN(3)),
			Members: []store.NodeID{1, 2, 3}[:1+random.IntN(3)], PendingCount: random.IntN(5), ForceDecision: random.IntN(4) == 0,
		}
		request.ExpectsRecord, request.RestoresLevel = random.IntN(3) == 0, m.Algorithm.IsBucket() && random.IntN(4) == 0
		switch random.IntN(12) {
		case 0:
			request.Params = nil
		case 1, 2:
			request.From = store.NodeID(1<<53 - 1 - random.IntN(20)<<19)
		}
		for range random.IntN(4) {
			entry := meter.Entry{At: m.GetTimestamp(now - random.Int64N(period) + period/20), Amount: float64(1 + random.IntN(3))}
			if random.IntN(3) == 0 {
				entry = meter.Entry{At: m.GetTimestamp(requests[max(len(requests)-1-random.IntN(3), 0)].Now), Amount: -cost}
			}
			request.Entries = append(request.Entries, entry)
		}
		if request.Entries != nil {
			slices.SortFunc(request.Entries, func(a, b meter.Entry) int { return cmp.Compare(a.At, b.At) })
			reportSeq += int64(min(random.IntN(5), 1))
			request.ReportSeq = reportSeq
		}
		requests = append(requests, request)
	}
	return requests
}

func TestHeartbeatScriptMatchesGo(t *testing.T) {
	s := openStore(t, newConfig(testenv.StartRedis(t)))
	random := rand.New(rand.NewPCG(1, 0))
	var expected store.Membership
	for i := range 300 {
		if random.IntN(4) == 0 {
			expireRandomMembers(t, s, &expected, random)
		}
		heartbeat := store.Heartbeat{From: store.NodeID(1<<52 - random.IntN(5)), AckedVersion: expected.Version * random.Int64N(2), Leaving: random.IntN(6) == 0}
		notifications := startNotificationCounter(t, s)
		got, err := s.SendHeartbeat(t.Context(), heartbeat)
		if err != nil {
			t.Fatal(err)
		}
		changed := expected.ApplyHeartbeat(heartbeat, got.Now)
		if got.Version != expected.Version || !slices.Equal(got.Members, expected.Members) || changed != (notifications() == 1) {
			t.Fatalf("heartbeat %d %+v, changed %t:\nLua %+v\nGo  %+v", i, heartbeat, changed, got, expected)
		}
	}
}

// expireRandomMembers backdates LastSeen of random members, in membership and in Redis.
func expireRandomMembers(t *testing.T, s *Store, membership *store.Membership, random *rand.Rand) {
	buf := appendDoubles(nil, float64(membership.Version))
	for i := range membership.Members {
		m := &membership.Members[i]
		m.LastSeen -= random.Int64N(2) * (store.MemberTimeout + 1)
		buf = appendDoubles(buf, float64(m.ID), float64(m.JoinVersion), float64(m.AckedVersion), float64(m.LastSeen))
	}
	if err := s.getClient().Set(t.Context(), s.membershipKey, buf, 0).Err(); err != nil {
		t.Fatal(err)
	}
}

func FuzzReplies(f *testing.F) {
	key := store.Key{Rule: 7, Client: [16]byte{1}}.String()
	for _, seed := range []string{"roster", "recall " + key + " 12", "reset " + key, `ban {"rule":"a"}`, string(make([]byte, replySize)), string(make([]byte, membershipHeaderSize+memberSize))} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if err := decodeReplies(text, make([]store.SyncRequest, 1)); (err == nil) != (len(text) == replySize) {
			t.Errorf("a reply of %d bytes: %v", len(text), err)
		}
		if membership, err := decodeMembership(text); err == nil && len(text) != membershipHeaderSize+len(membership.Members)*memberSize {
			t.Errorf("%d bytes gave %d members", len(text), len(membership.Members))
		}
		if notification, ok := parseNotification(text); ok && notification.Kind == store.KeyReset {
			if reparsed, _ := parseNotification("reset " + notification.Key.String()); reparsed != notification {
				t.Errorf("%q does not round-trip", text)
			}
		}
	})
}
