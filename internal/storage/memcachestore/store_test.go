package memcachestore

import (
	"slices"
	"strings"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/testutil/limittest"
	"gateway/internal/testutil/testenv"
	"gateway/limit"
	"gateway/limit/store"
)

func newStoreFactory(t *testing.T, servers ...*testenv.Process) limittest.StoreFactory {
	cfg := config.Memcached{Prefix: t.Name(), Timeout: 5 * time.Second}
	for _, server := range servers {
		cfg.Addresses = append(cfg.Addresses, server.Addr)
	}
	return func() limit.Store {
		s, err := Open(cfg)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = s.Close() })
		return s
	}
}

func TestTimelines(t *testing.T) {
	limittest.RunTimelines(t, newStoreFactory(t, testenv.StartMemcached(t))())
}

func TestSuiteOnTwoServers(t *testing.T) {
	t.Parallel()
	first, second := testenv.StartMemcached(t), testenv.StartMemcached(t)
	limittest.RunSuite(t, func(t *testing.T) limittest.StoreFactory { return newStoreFactory(t, first, second) })
}

func TestOnlyAdmissionsReachMemcached(t *testing.T) {
	t.Parallel()
	cluster := newStoreFactory(t, testenv.StartMemcached(t)).StartCluster(t, 0, limittest.NewRuleFactory(limit.FixedWindow))
	cluster.AssertAdmitted(t, "client", 1000, 100)
	if requests := cluster.CountStoreCalls(); requests != 102 {
		t.Errorf("%d calls, expected one for each admission and one refusal on each other gateway", requests)
	}
}

func TestLimitsHoldDuringMemcachedOutage(t *testing.T) {
	t.Parallel()
	server := testenv.StartMemcached(t)
	cluster := newStoreFactory(t, server).StartCluster(t, time.Second, limittest.NewRuleFactory(limit.FixedWindow))
	server.Kill()
	cluster[:1].AssertAdmitted(t, "client", 60, 34)
	cluster.WaitUntil(t, "the failure to be detected", func(g *limittest.Gateway) bool { return g.Stats().Store == limit.StoreDown })
	server.Restart()
	cluster.WaitUntilConverged(t)
	cluster.AssertAdmitted(t, "client", 150, 66)
}

func TestFullNotificationLogFitsInOneItem(t *testing.T) {
	t.Parallel()
	s, now := newStoreFactory(t, testenv.StartMemcached(t))(), time.Now().UnixMicro()
	bans := make([]store.Ban, maxLogEntries+50)
	for i := range bans {
		client := limit.NewTextClient([]byte{byte(i), byte(i >> 8)})
		bans[i] = store.Ban{Rule: "login", Client: client, Label: strings.Repeat("<", 128), Level: 1, Until: now + 1e9, RetainUntil: now + 1e9, UpdatedAt: now}
	}
	if err := s.PutBans(t.Context(), now, bans); err != nil {
		t.Fatal(err)
	}
	stored, err := s.ListBans(t.Context())
	if err != nil || len(stored) != len(bans) || !slices.Contains(stored, bans[0]) || !slices.Contains(stored, bans[len(bans)-1]) {
		t.Errorf("%d bans kept, error %v; expected all %d", len(stored), err, len(bans))
	}
}

func TestUsageIsResentToEmptyMemcached(t *testing.T) {
	t.Parallel()
	server := testenv.StartMemcached(t)
	limittest.AssertUsageSurvivesEmptyRestart(t, server, newStoreFactory(t, server), limit.SlidingLog)
}

func TestNotificationLogDropsManualBansLast(t *testing.T) {
	var log notificationLog
	notifications := make([]store.Notification, 2*maxLogEntries)
	for i := range notifications {
		notifications[i] = store.Notification{Kind: store.BanChanged, Ban: store.Ban{Rule: "login", Client: [16]byte{byte(i), byte(i >> 8)}}}
	}
	notifications[0].Ban.Rule = ""
	log.appendNotifications(notifications, 1)
	if count := len(log.Entries); count != maxLogEntries || log.Entries[0].Notification != notifications[0] || log.Entries[count-1].Notification != notifications[len(notifications)-1] {
		t.Errorf("%d entries, from %+v to %+v", count, log.Entries[0], log.Entries[count-1])
	}
}
