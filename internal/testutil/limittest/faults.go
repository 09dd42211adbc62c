package limittest

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/limit"
	"gateway/limit/store"
)

// AssertUsageSurvivesEmptyRestart restarts server, which open connects to, without its data.
func AssertUsageSurvivesEmptyRestart(t *testing.T, server *testenv.Process, open StoreFactory, algorithm limit.Algorithm) {
	t.Helper()
	c := open.StartCluster(t, 2*time.Second, NewRuleFactory(algorithm))
	c.AssertAdmitted(t, "spread", 90, 90)
	c[:1].AssertAdmitted(t, "single gateway", 70, 70)
	server.Kill()
	c.WaitUntil(t, "the failure to be detected", func(g *Gateway) bool { return g.Stats().Store == limit.StoreDown })
	server.Restart()
	c.WaitUntilConverged(t)
	c.AssertAdmitted(t, "spread", 100, 10)
	c[1:].AssertAdmitted(t, "single gateway", 100, 30)
}

func testLateBanDoesNotOverrideUnban(t *testing.T, open StoreFactory) {
	shared, now := open(), time.Now().UnixMicro()
	ban := store.Ban{Rule: "login", Label: `"changed":1}`, Level: 1, Until: now + 1e9, RetainUntil: now + 1e9, UpdatedAt: now}
	unban := ban
	unban.Level, unban.Until, unban.UpdatedAt = 0, 0, now+1
	for _, record := range []store.Ban{ban, unban, ban} {
		if err := shared.PutBans(t.Context(), now, []store.Ban{record}); err != nil {
			t.Fatal(err)
		}
	}
	if g := NewGateway(t, limit.Options{Store: open()}, NewRuleFactory(limit.FixedWindow)()); g.CountBans(time.Now()) != 0 {
		t.Errorf("a joining gateway has the bans %+v", g.ListBans(time.Now()))
	}
}

func testAutomaticBansKeepManualBans(t *testing.T, open StoreFactory) {
	const banCount = 1000
	rule := func() *limit.Rule {
		return &limit.Rule{Name: "login", Algorithm: limit.SlidingLog, Count: 1, Period: time.Hour, Ban: &limit.BanRule{For: time.Hour, After: 1}}
	}
	c, network := Cluster{NewGateway(t, limit.Options{Store: open()}, rule())}, netip.MustParsePrefix("198.51.100.0/24")
	if err := errors.Join(c[0].BanClient(time.Now(), limit.ParseClient("192.0.2.1"), time.Hour), c[0].BanRange(time.Now(), network, time.Hour)); err != nil {
		t.Fatal(err)
	}
	for n := range banCount {
		c.AssertAdmitted(t, fmt.Sprint(n), 2, 1)
	}
	c[0].Close()
	g := NewGateway(t, limit.Options{Store: open()}, rule())
	isAllowed := func(addr string) bool { return g.GetAddressBanTTL(time.Now(), limit.ParseClient(addr)) == 0 }
	if count := g.CountBans(time.Now()); count != banCount+2 || slices.ContainsFunc([]string{"192.0.2.1", "198.51.100.9"}, isAllowed) {
		t.Errorf("a joining gateway has %d of %d bans, or lacks a manual one", count, banCount+2)
	}
}
