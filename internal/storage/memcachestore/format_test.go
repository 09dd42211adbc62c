package memcachestore

import (
	"encoding/json"
	"testing"

	"github.com/bradfitz/gomemcache/memcache"

	"gateway/internal/config"
	"gateway/internal/testutil/limittest"
	"gateway/internal/testutil/testenv"
	"gateway/limit"
	"gateway/limit/store"
)

// Gateways of two releases share one memcached during an upgrade, so a change
// that fails these tests needs a new format version.

func TestFormatOneDumpLoads(t *testing.T) {
	t.Parallel()
	server := testenv.StartMemcached(t)
	open := func() limit.Store {
		s, err := Open(config.Memcached{Prefix: "gateway", Addresses: []string{server.Addr}})
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	client := memcache.New(server.Addr)
	defer client.Close()
	for key, value := range limittest.ReadFormatOneDump(t) {
		if err := client.Set(&memcache.Item{Key: key, Value: []byte(value)}); err != nil {
			t.Fatal(err)
		}
	}
	limittest.AssertFormatOneLoads(t, open)
}

func assertRoundTrip[T any](t *testing.T, stored string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(stored), &value); err != nil {
		t.Fatal(err)
	}
	if encoded, err := json.Marshal(value); err != nil || string(encoded) != stored {
		t.Errorf("encoded as %s (error %v), expected %s", encoded, err, stored)
	}
	return value
}

func TestFormatOneItemsRoundTrip(t *testing.T) {
	s := &Store{prefix: "gateway" + formatVersion}
	for key, stored := range limittest.ReadFormatOneDump(t) {
		switch key {
		case s.formatLogVersionKey():
			assertRoundTrip[int64](t, stored)
		case s.formatLogKey():
			entries := assertRoundTrip[notificationLog](t, stored).Entries
			if entries[0].Notification.Kind != store.BanChanged || entries[1].Notification.Kind != store.KeyReset {
				t.Errorf("entries = %+v, expected a ban and then a reset", entries[:2])
			}
		case s.formatMembershipKey():
			assertRoundTrip[store.Membership](t, stored)
		default:
			assertRoundTrip[store.SharedCounter](t, stored)
		}
	}
	// The dump has no node record, which only a usage report or a refund creates.
	if node := assertRoundTrip[store.NodeRecord](t, `{"ID":9,"Report":2,"TermEnd":7}`); node != (store.NodeRecord{ID: 9, ReportSeq: 2, SyncUntil: 7}) {
		t.Errorf("node record = %+v", node)
	}
	if kind := assertRoundTrip[store.NotificationKind](t, "2"); kind != store.QuotaRevoked {
		t.Errorf("QuotaRevoked = %d, expected 2", store.QuotaRevoked)
	}
}
