package redisstore

import (
	"encoding/hex"
	"slices"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/testutil/limittest"
	"gateway/internal/testutil/testenv"
	"gateway/limit/meter"
	"gateway/limit/store"
)

// These tests pin what the first release stores. Gateways of two releases share
// one Redis during an upgrade, so a change that fails them needs a new format.

const formatOneTime = 1_800_000_000e6

func setKey(t *testing.T, s *Store, name string, value []byte) {
	t.Helper()
	if err := s.getClient().Set(t.Context(), name, value, time.Hour).Err(); err != nil {
		t.Fatal(err)
	}
}

func TestFormatOneCounters(t *testing.T) {
	t.Parallel()
	const now, minute, syncUntil = formatOneTime, 60e6, formatOneTime + 600e6
	const name = "gateway:v1:use:0000000000000007" + "01000000000000000000000000000000"
	s := openStore(t, newConfig(testenv.StartRedis(t)))
	// Each has 4 of 5 in use, and then one more. Gateway 9's report 2 is counted already.
	for algorithm, counter := range map[meter.Algorithm]struct{ before, after []float64 }{
		meter.TokenBucket:   {[]float64{now, 4 * minute, 0, syncUntil, 0, 24, 9, 2, syncUntil}, []float64{now, 5 * minute, 0, syncUntil, 0, 24, 9, 2, syncUntil}},
		meter.FixedWindow:   {[]float64{now + minute, 4, 0, syncUntil, 0, 24, 9, 2, syncUntil}, []float64{now + minute, 5, 0, syncUntil, 0, 24, 9, 2, syncUntil}},
		meter.SlidingWindow: {[]float64{now + minute, 1, 3, syncUntil, 0, 24, 9, 2, syncUntil}, []float64{now + minute, 2, 3, syncUntil, 0, 24, 9, 2, syncUntil}},
		meter.SlidingLog:    {[]float64{0, 4, 0, syncUntil, 0, 24, 9, 2, syncUntil, now + 1, 4}, []float64{0, 5, 0, syncUntil, 0, 24, 9, 2, syncUntil, now + 1, 4, now + minute, 1}},
	} {
		setKey(t, s, name, appendDoubles(nil, counter.before...))
		m := meter.Meter{Algorithm: algorithm, Period: minute, Limit: 5, Rate: 5}
		requests := []store.SyncRequest{{
			Key: store.Key{Rule: 7, Client: [16]byte{1}}, Params: &store.RuleParams{Meter: m, Cost: 1, StoreLimit: 5, HoldTime: minute},
			Now: now, From: 9, Members: []store.NodeID{9}, ReportSeq: 2, Entries: []meter.Entry{{At: m.GetTimestamp(now), Amount: 1}}, PendingCount: 3,
		}}
		if err := s.SyncCounters(t.Context(), requests); err != nil {
			t.Fatal(err)
		}
		if reply := requests[0].Reply; reply.Granted != 1 || reply.SyncUntil != syncUntil {
			t.Errorf("%s: %+v", algorithm, reply)
		}
		if got, expected := s.getClient().Get(t.Context(), name).Val(), appendDoubles(nil, counter.after...); got != string(expected) {
			t.Errorf("%s stored\n%x, expected\n%x", algorithm, got, expected)
		}
	}
}

func TestFormatOneMembershipAndBan(t *testing.T) {
	t.Parallel()
	s := openStore(t, newConfig(testenv.StartRedis(t)))
	membership, err := hex.DecodeString("0000000000001440" + "0000000000002240" + "0000000000000840" + "0000000000001040" + "000000000000f03f")
	if err != nil {
		t.Fatal(err)
	}
	setKey(t, s, "gateway:v1:roster", membership)
	got, err := s.SendHeartbeat(t.Context(), store.Heartbeat{From: 9, AckedVersion: 4})
	if err != nil || got.Version != 5 || !slices.Equal(got.Members, []store.Member{{ID: 9, JoinVersion: 3, AckedVersion: 4, LastSeen: got.Now}}) {
		t.Errorf("membership %+v, %v", got, err)
	}

	setKey(t, s, "gateway:v1:ban:61:01000000000000000000000000000000",
		[]byte(`{"rule":"a","client":[1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0],"label":"b","level":2,"until":30,"forget":40,"changed":20}`))
	expected := []store.Ban{{Rule: "a", Client: [16]byte{1}, Label: "b", Level: 2, Until: 30, RetainUntil: 40, UpdatedAt: 20}}
	if bans, err := s.ListBans(t.Context()); err != nil || !slices.Equal(bans, expected) {
		t.Errorf("bans %+v, %v", bans, err)
	}
}

func TestFormatOneDumpLoads(t *testing.T) {
	t.Parallel()
	cfg := newConfig(testenv.StartRedis(t))
	s := openStore(t, cfg)
	for key, hexValue := range limittest.ReadFormatOneDump(t) {
		value, err := hex.DecodeString(hexValue)
		if err != nil {
			t.Fatal(err)
		}
		setKey(t, s, key, value)
	}
	limittest.AssertFormatOneLoads(t, newStoreFactory(t, cfg))
}

func TestFormatOneNotifications(t *testing.T) {
	if channel := openStore(t, config.Redis{}).channel; channel != "gateway:v1:notices" {
		t.Errorf("channel = %q", channel)
	}
	const keyText = "0000000000000007" + "01000000000000000000000000000000"
	key := store.Key{Rule: 7, Client: [16]byte{1}}
	for message, expected := range map[string]store.Notification{
		"roster":                   {Kind: store.MembershipChanged},
		"recall " + keyText + " 9": {Kind: store.QuotaRevoked, Key: key, From: 9},
		"reset " + keyText:         {Kind: store.KeyReset, Key: key},
		`ban {"rule":"a"}`:         {Kind: store.BanChanged, Ban: store.Ban{Rule: "a"}},
	} {
		if actual, ok := parseNotification(message); !ok || actual != expected {
			t.Errorf("%q parsed as %+v, expected %+v", message, actual, expected)
		}
	}
}
