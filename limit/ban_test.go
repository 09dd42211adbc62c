package limit_test

import (
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/limit"
)

// newBanningLimiter returns a limiter with one rule of 1 request per minute.
func newBanningLimiter(ban limit.BanRule) (*limit.Limiter, *limit.Rule) {
	rule := newPerMinuteRule("login", limit.SlidingLog, 1)
	rule.Ban = &ban
	return newStandalone(rule), rule
}

// The threshold is a fraction of the limit as configured, whatever a request costs.
func TestRefusalsBeforeABan(t *testing.T) {
	for _, c := range []struct {
		count, cost int
		ban         config.Ban
		refusals    int
	}{
		{5, 1, config.Ban{AfterFraction: 0.1}, 3},
		{100, 1, config.Ban{AfterFraction: 0.1}, 10},
		{100, 10, config.Ban{AfterFraction: 0.1}, 10},
		{100, 1, config.Ban{AfterFraction: 0.07}, 7},
		{100, 1, config.Ban{After: 1}, 1},
	} {
		rule, allowedCount := newPerMinuteRule("login", limit.SlidingLog, int64(c.count)), c.count/c.cost
		rule.Cost, rule.Ban = int64(c.cost), &limit.BanRule{For: time.Hour, After: c.ban.ComputeThreshold(rule.Quota())}
		l := newStandalone(rule)
		before := assertAdmitted(t, l, startTime, alice, allowedCount+c.refusals-1, allowedCount, rule)[0].Decision
		after := assertAdmitted(t, l, startTime, alice, 1, 0, rule)[0].Decision
		if before.Banned || !after.Banned || after.RetryAfter != time.Hour {
			t.Errorf("%+v: refusal %d is %+v, after %+v", c.ban, c.refusals, after, before)
		}
		assertAdmitted(t, l, startTime, bob, 1, 1, rule)
		assertAdmitted(t, l, startTime.Add(time.Hour-time.Second), alice, 50, 0, rule)
		assertAdmitted(t, l, startTime.Add(time.Hour), alice, allowedCount, allowedCount, rule)
	}
}

func TestRefusalsCountForOnePeriod(t *testing.T) {
	l, rule := newBanningLimiter(limit.BanRule{For: time.Hour, After: 3})
	for minute := range time.Duration(10) {
		assertAdmitted(t, l, startTime.Add(minute*time.Minute), alice, 3, 1, rule)
	}
}

func TestShortBanReportsRetryAfterOfLimit(t *testing.T) {
	l, rule := newBanningLimiter(limit.BanRule{For: time.Second, After: 1})
	if d := assertAdmitted(t, l, startTime, alice, 3, 1, rule)[0].Decision; !d.Banned || d.RetryAfter != time.Minute {
		t.Errorf("%+v", d)
	}
}

func TestBanEscalationAndExpiry(t *testing.T) {
	l, rule := newBanningLimiter(limit.BanRule{For: 2 * time.Minute, After: 1, Factor: 3, Max: 30 * time.Minute})
	now := startTime
	for i, minutes := range []time.Duration{2, 6, 18, 30, 30, 2} {
		if i == 5 {
			now = now.Add(30 * time.Minute)
		}
		retryAfter := assertAdmitted(t, l, now, alice, 2, 1, rule)[0].Decision.RetryAfter
		if retryAfter != minutes*time.Minute {
			t.Errorf("ban %d lasts %v, expected %d minutes", i+1, retryAfter, minutes)
		}
		now = now.Add(retryAfter)
	}
}

func TestListAndRemoveBans(t *testing.T) {
	l, rule := newBanningLimiter(limit.BanRule{For: time.Hour, After: 1})
	user, label := limit.ParseClient("user 7"), []byte("user 7")
	for range 2 {
		l.TakeQuota(startTime, []limit.Charge{{Rule: rule, Client: user, Label: label}})
	}
	clear(label)
	if err := l.BanClient(startTime.Add(time.Second), bob, time.Minute); err != nil {
		t.Fatal(err)
	}
	now := startTime.Add(2 * time.Second)
	expected := []limit.Ban{
		{Client: bob, Label: "192.0.2.2", Until: startTime.Add(61 * time.Second), Level: 1},
		{Rule: "login", Client: user, Label: "user 7", Until: startTime.Add(time.Hour), Level: 1},
	}
	if got := l.ListBans(now); !slices.Equal(got, expected) || l.CountBans(now) != 2 {
		t.Errorf("Bans = %+v, expected %+v", got, expected)
	}
	if l.GetAddressBanTTL(now, bob) != 59*time.Second || l.GetAddressBanTTL(now, user) != 0 || l.GetAddressBanTTL(startTime.Add(time.Hour), bob) != 0 {
		t.Error("GetAddressBanTTL must report only active manual bans")
	}

	for client, expected := range map[limit.Client]int{user: 1, bob: 1, alice: 0} {
		if removed, err := l.UnbanClient(now, client); removed != expected || err != nil {
			t.Errorf("Unban(%s) = %d, %v", client, removed, err)
		}
	}
	assertAdmitted(t, l, now, user, 1, 1, rule)
	if l.GetAddressBanTTL(now, bob) != 0 || l.CountBans(now) != 0 {
		t.Errorf("bans are left: %+v", l.ListBans(now))
	}
}

func TestFullBanTableEvictsFromTheLargestRule(t *testing.T) {
	const capacity = 100_000
	var log strings.Builder
	flooded, other := newPerMinuteRule("flooded", limit.SlidingLog, 1), newPerMinuteRule("other", limit.SlidingLog, 1)
	flooded.Ban, other.Ban = &limit.BanRule{For: time.Hour, After: 1}, &limit.BanRule{For: time.Minute, After: 1}
	l := limit.New(limit.Options{MaxKeys: capacity, Log: slog.New(slog.NewTextHandler(&log, nil))})
	l.SetRules(startTime, []*limit.Rule{flooded, other})
	assertBanned := func(now time.Time, client limit.Client, rule *limit.Rule) {
		t.Helper()
		if d := assertAdmitted(t, l, now, client, 2, 1, rule)[0].Decision; !d.Banned {
			t.Fatalf("%s was not banned by %s", client, rule.Name)
		}
	}
	assertBanned(startTime, bob, other)
	if err := l.BanClient(startTime, bob, time.Minute); err != nil {
		t.Fatal(err)
	}
	for n := range capacity + 1000 {
		assertBanned(startTime, newNumberedClient(n), flooded)
	}
	assertBanned(startTime, alice, other)
	if err := l.BanClient(startTime, alice, time.Hour); err != nil || l.CountBans(startTime) != capacity+2 {
		t.Errorf("%d bans, and the manual ban returned %v", l.CountBans(startTime), err)
	}
	if l.GetClientState(startTime, other, bob).BanTTL == 0 || l.GetAddressBanTTL(startTime, bob) == 0 {
		t.Error("the flood evicted a ban of another rule, or a manual ban")
	}
	assertBanned(startTime.Add(2*time.Hour), bob, flooded)
	if evictions := l.Stats().BanEvictions; evictions != 1002 || strings.Count(log.String(), "ban table is full") != 1 {
		t.Errorf("%d evictions, expected 1002; logged %s", evictions, &log)
	}
}

func TestManualBansAreBoundedWithAnError(t *testing.T) {
	l, _ := newBanningLimiter(limit.BanRule{})
	for n := range 100_001 {
		if err := l.BanClient(startTime, newNumberedClient(n), time.Hour); (err != nil) != (n == 100_000) {
			t.Fatalf("ban %d: %v", n+1, err)
		}
	}
	if err := l.BanClient(startTime.Add(time.Hour), alice, time.Hour); err != nil {
		t.Errorf("after the bans expired: %v", err)
	}
}

func TestRangeBans(t *testing.T) {
	l, _ := newBanningLimiter(limit.BanRule{})
	for _, text := range []string{"192.0.2.77/25", "2001:db8::/48", "ff00::/8"} {
		if err := l.BanRange(startTime, netip.MustParsePrefix(text), time.Hour); err != nil {
			t.Fatal(err)
		}
	}
	for client, isBanned := range map[string]bool{
		"192.0.2.0": true, "192.0.2.127": true, "192.0.2.128": false, "2001:db8:0:ffff::": true, "2001:db8:1::": false, "user 7": false,
	} {
		if ttl := l.GetAddressBanTTL(startTime, limit.ParseClient(client)); (ttl == time.Hour) != isBanned {
			t.Errorf("%s is banned for %v", client, ttl)
		}
	}
	network := netip.MustParsePrefix("192.0.2.0/25")
	if !slices.ContainsFunc(l.ListBans(startTime), func(ban limit.Ban) bool { return ban.Range == network && ban.Label == "192.0.2.0/25" && ban.Rule == "" }) {
		t.Errorf("bans: %+v", l.ListBans(startTime))
	}
	if count, err := l.UnbanClient(startTime, limit.ParseClient("192.0.2.0")); count != 0 || err != nil {
		t.Errorf("UnbanClient of the range's first address = %d, %v", count, err)
	}
	if count, err := l.UnbanRange(startTime, network); count != 1 || err != nil || l.GetAddressBanTTL(startTime, alice) != 0 {
		t.Errorf("UnbanRange = %d, %v", count, err)
	}
}

func TestGetClientStateChargesNothing(t *testing.T) {
	l, rule := newBanningLimiter(limit.BanRule{For: time.Hour, After: 1})
	for requestCount, expected := range []limit.ClientState{
		{Remaining: 1}, {LocalUsage: 1, RetryAfter: time.Minute}, {LocalUsage: 1, RetryAfter: time.Hour, BanTTL: time.Hour},
	} {
		if state := l.GetClientState(startTime, rule, alice); state != expected || (requestCount == 0 && l.Stats().Keys > 0) {
			t.Errorf("after %d requests: %+v, expected %+v", requestCount, state, expected)
		}
		sendRequests(l, startTime, alice, 1, rule)
	}
}
