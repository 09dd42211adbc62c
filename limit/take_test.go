package limit_test

import (
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gateway/internal/testutil/limittest"
	"gateway/limit"
)

var (
	startTime  = limittest.StartTime
	alice, bob = limit.ParseClient("192.0.2.1"), limit.ParseClient("192.0.2.2")
	algorithms = append([]limit.Algorithm{limit.LeakyBucket}, limittest.NonDelayingAlgorithms...)
)

func newStandalone(rules ...*limit.Rule) *limit.Limiter {
	l := limit.New(limit.Options{})
	l.SetRules(startTime, rules)
	return l
}

// newPerMinuteRule allows count requests at once, whatever the algorithm.
func newPerMinuteRule(name string, algorithm limit.Algorithm, count int64) *limit.Rule {
	rule := &limit.Rule{Name: name, Algorithm: algorithm, Count: count, Period: time.Minute}
	if algorithm == limit.LeakyBucket {
		rule.Burst = count - 1
	}
	return rule
}

// sendRequests makes requests under rules. It returns how many were admitted, and the last one's charges.
func sendRequests(l *limit.Limiter, now time.Time, client limit.Client, requests int, rules ...*limit.Rule) (admitted int, last []limit.Charge) {
	for range requests {
		last = last[:0]
		for _, rule := range rules {
			last = append(last, limit.Charge{Rule: rule, Client: client})
		}
		if l.TakeQuota(now, last) {
			admitted++
		}
	}
	return admitted, last
}

func assertAdmitted(t *testing.T, l *limit.Limiter, now time.Time, client limit.Client, requests, expected int, rules ...*limit.Rule) []limit.Charge {
	t.Helper()
	got, last := sendRequests(l, now, client, requests, rules...)
	if got != expected {
		t.Errorf("%s at %v: %d of %d requests admitted, expected %d", rules[0].Algorithm, now.Sub(startTime), got, requests, expected)
	}
	return last
}

func TestTimelines(t *testing.T) {
	for _, epoch := range []time.Time{startTime, time.Unix(0, 0), {}, time.Date(2500, 1, 1, 0, 0, 0, 0, time.UTC)} {
		for _, tl := range limittest.Timelines {
			rule := &limit.Rule{Algorithm: tl.Algorithm, Count: limittest.Count, Period: limittest.Period, Burst: tl.Size, Cost: tl.Cost}
			if tl.Algorithm == limit.LeakyBucket {
				rule.Burst--
			}
			l := newStandalone(rule)
			tl.Run(t, func(now time.Time, requests int) (int, time.Duration) {
				admitted, last := sendRequests(l, epoch.Add(now.Sub(startTime)), alice, requests, rule)
				return admitted, last[0].Decision.RetryAfter
			})
		}
	}
}

func TestRetryAfterIsAccurate(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		rule := newPerMinuteRule("", algorithms[seed%5], 3+random.Int64N(40))
		rule.Cost, rule.Period = 1+random.Int64N(3), time.Duration(1+random.IntN(100_000))*time.Millisecond
		l, now := newStandalone(rule), startTime
		for range 300 {
			now = now.Add(time.Duration(random.Int64N(int64(rule.Period) / rule.Count / 2)))
			if admitted, last := sendRequests(l, now, alice, 1, rule); admitted == 0 {
				now = now.Add(last[0].Decision.RetryAfter)
				assertAdmitted(t, l, now.Add(-2*time.Microsecond), alice, 1, 0, rule)
				assertAdmitted(t, l, now, alice, 1, 1, rule)
			}
		}
	}
}

func TestRemainingAndReset(t *testing.T) {
	for algorithm, reset := range map[limit.Algorithm]time.Duration{
		limit.TokenBucket: 18 * time.Second, limit.FixedWindow: 45 * time.Second, limit.SlidingWindow: 45 * time.Second, limit.SlidingLog: time.Minute,
	} {
		rule := newPerMinuteRule("", algorithm, 10)
		got := assertAdmitted(t, newStandalone(rule), startTime.Add(15*time.Second), alice, 3, 3, rule)[0].Decision
		if expected := (limit.Decision{Allowed: true, Remaining: 7, Reset: reset}); got != expected {
			t.Errorf("%s: %+v, expected %+v", algorithm, got, expected)
		}
	}
}

func TestOverloadIsAdmittedAtConfiguredRate(t *testing.T) {
	for _, algorithm := range algorithms {
		rule := &limit.Rule{Algorithm: algorithm, Count: 5, Period: time.Second, Burst: 5}
		l, total := newStandalone(rule), 0
		for i := range 1000 {
			admitted, _ := sendRequests(l, startTime.Add(time.Duration(i)*100*time.Millisecond), alice, 1, rule)
			total += admitted
		}
		// The sliding window's weighting overestimates requests sent early in a window.
		if minimum := map[bool]int{true: 400, false: 500}[algorithm == limit.SlidingWindow]; total < minimum || total > 506 {
			t.Errorf("%s admitted %d in 100 s at 5/s", algorithm, total)
		}
	}
}

func TestLeakyBucketSpacesRequests(t *testing.T) {
	rule := &limit.Rule{Algorithm: limit.LeakyBucket, Count: 4, Period: time.Second, Burst: 4}
	l := newStandalone(rule)
	var queued [][]limit.Charge
	for i := range 5 {
		queued = append(queued, assertAdmitted(t, l, startTime, alice, 1, 1, rule))
		if got, expected := queued[i][0].Decision.Delay, time.Duration(i)*250*time.Millisecond; got != expected {
			t.Errorf("request %d waits %v, expected %v", i, got, expected)
		}
	}
	l.RefundCharge(startTime, &queued[1][0])
	assertAdmitted(t, l, startTime, alice, 1, 0, rule) // a slot in the middle of the queue is not reassigned
	l.RefundCharge(startTime, &queued[4][0])
	assertAdmitted(t, l, startTime, alice, 2, 1, rule)
}

func TestRefusedRequestIsChargedToNoLimit(t *testing.T) {
	for _, algorithm := range algorithms {
		site, route := newPerMinuteRule("site", algorithm, 10), newPerMinuteRule("route", algorithm, 3)
		l := newStandalone(site, route)
		last := assertAdmitted(t, l, startTime, alice, 5, 3, site, route)
		if d := last[0].Decision; !d.Allowed || d.Remaining != 7 || last[1].Decision.Allowed {
			t.Errorf("%s: decisions %+v and %+v", algorithm, d, last[1].Decision)
		}
		assertAdmitted(t, l, startTime, alice, 20, 7, site)
	}
}

func TestSeveralLimitsAreExactUnderConcurrency(t *testing.T) {
	for _, algorithm := range algorithms {
		site, each := newPerMinuteRule("site", algorithm, 1000), newPerMinuteRule("each", algorithm, 100)
		l := newStandalone(site, each)
		var total atomic.Int64
		var senders sync.WaitGroup
		for i := range 20 {
			senders.Go(func() {
				for range 200 {
					charges := []limit.Charge{{Rule: site}, {Rule: each, Client: limit.Client{byte(i / 2)}}}
					charges[0], charges[i%2] = charges[i%2], charges[0]
					if l.TakeQuota(startTime, charges) {
						total.Add(1)
					}
				}
			})
		}
		if senders.Wait(); total.Load() != 1000 {
			t.Errorf("%s admitted %d, expected 1000", algorithm, total.Load())
		}
	}
}

func TestRefund(t *testing.T) {
	for _, algorithm := range limittest.NonDelayingAlgorithms {
		rule := newPerMinuteRule("", algorithm, 5)
		l := newStandalone(rule)
		early := assertAdmitted(t, l, startTime, alice, 1, 1, rule)
		charge := assertAdmitted(t, l, startTime, alice, 4, 4, rule)
		l.RefundCharge(startTime.Add(time.Second), &charge[0])
		l.RefundCharge(startTime.Add(time.Second), &charge[0])
		assertAdmitted(t, l, startTime.Add(time.Second), alice, 3, 1, rule)

		later := startTime.Add(time.Hour)
		assertAdmitted(t, l, later, alice, 5, 5, rule)
		l.RefundCharge(later, &early[0]) // it has expired, and frees nothing
		assertAdmitted(t, l, later, alice, 1, 0, rule)
	}
}

func TestAddUsage(t *testing.T) {
	rule := newPerMinuteRule("milliseconds", limit.TokenBucket, 10_000)
	l := newStandalone(rule)
	l.AddUsage(startTime, &assertAdmitted(t, l, startTime, alice, 1, 1, rule)[0], 14_999)
	if retryAfter := assertAdmitted(t, l, startTime, alice, 1, 0, rule)[0].Decision.RetryAfter; retryAfter.Round(time.Second) != 30*time.Second {
		t.Errorf("5 s of debt at 10 s a minute takes %v", retryAfter)
	}
	l.AddUsage(startTime, &assertAdmitted(t, l, startTime, bob, 1, 1, rule)[0], 1e6)
	assertAdmitted(t, l, startTime.Add(59*time.Second), bob, 1, 0, rule)
	assertAdmitted(t, l, startTime.Add(time.Minute), bob, 1, 1, rule) // any debt expires after one period
}

func TestDryRunDecidesButRefusesNothing(t *testing.T) {
	rule := newPerMinuteRule("", limit.LeakyBucket, 2)
	rule.DryRun, rule.Ban = true, &limit.BanRule{For: time.Hour, After: 1}
	l := newStandalone(rule)
	if d := assertAdmitted(t, l, startTime, alice, 2, 2, rule)[0].Decision; !d.Allowed || d.Delay != 0 {
		t.Errorf("within the limit: %+v", d)
	}
	if d := assertAdmitted(t, l, startTime, alice, 5, 5, rule)[0].Decision; d.Allowed || len(l.ListBans(startTime)) > 0 {
		t.Errorf("over the limit: %+v, bans %v", d, l.ListBans(startTime))
	}
}

func TestCountersOutliveAReload(t *testing.T) {
	for _, algorithm := range limittest.NonDelayingAlgorithms {
		old, raised, tier := newPerMinuteRule("a", algorithm, 5), newPerMinuteRule("a", algorithm, 8), newPerMinuteRule("a", algorithm, 2)
		tier.Tier = "free"
		l := newStandalone(old)
		assertAdmitted(t, l, startTime, alice, 9, 5, old)
		l.SetRules(startTime, []*limit.Rule{tier, raised})
		assertAdmitted(t, l, startTime, alice, 1, 1, old) // a request in flight
		assertAdmitted(t, l, startTime, alice, 9, 2, raised)
		assertAdmitted(t, l, startTime, alice, 9, 2, tier)

		if err := l.ResetClient(startTime, alice); err != nil {
			t.Fatal(err)
		}
		assertAdmitted(t, l, startTime, alice, 9, 8, raised)
	}
}

func TestScale(t *testing.T) {
	for _, algorithm := range limittest.NonDelayingAlgorithms {
		rule := newPerMinuteRule("", algorithm, 100)
		l := newStandalone(rule)
		rule.SetScale(0.1) // clamped to 0.25
		assertAdmitted(t, l, startTime, alice, 200, 25, rule)
		rule.SetScale(1)
		assertAdmitted(t, l, startTime, alice, 200, 75, rule)
	}
}

func TestWindowsFollowTheTimezone(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range []struct {
		zone     string
		period   time.Duration
		now, end string
	}{
		{"Asia/Kolkata", time.Hour, "2024-03-04T12:10:00+05:30", "2024-03-04T13:00:00+05:30"},
		{"Europe/Berlin", day, "2024-03-31T00:30:00+01:00", "2024-04-01T00:00:00+02:00"},    // 23 hours
		{"Europe/Berlin", day, "2024-10-27T00:30:00+02:00", "2024-10-28T00:00:00+01:00"},    // 25 hours
		{"America/Santiago", day, "2024-09-07T12:00:00-04:00", "2024-09-08T01:00:00-03:00"}, // no midnight
		{"UTC", 7 * day, "2024-03-06T12:00:00Z", "2024-03-11T00:00:00Z"},                    // a Monday
	} {
		zone, err := time.LoadLocation(c.zone)
		if err != nil {
			t.Fatal(err)
		}
		now, _ := time.Parse(time.RFC3339, c.now)
		rule := &limit.Rule{Algorithm: limit.FixedWindow, Count: 1, Period: c.period, Zone: zone}
		retryAfter := assertAdmitted(t, newStandalone(rule), now, alice, 2, 1, rule)[0].Decision.RetryAfter
		if got := now.Add(retryAfter).In(zone).Format(time.RFC3339); got != c.end {
			t.Errorf("%s: the window of %s ends at %s, expected %s", c.zone, c.now, got, c.end)
		}
	}
}

func FuzzClientLabel(f *testing.F) {
	for _, seed := range []string{"192.0.2.1", "2001:db8::", "ff02::1", "user@example.com", "#00", limit.NewTextClient(nil).String()} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		client := limit.ParseClient(text)
		if reparsed := limit.ParseClient(client.String()); reparsed != client {
			t.Errorf("%q is shown as %s, which reads as %s", text, client, reparsed)
		}
		if _, err := netip.ParseAddr(text); err != nil {
			if _, isAddr := client.Addr(); isAddr {
				t.Errorf("%q collides with the address %s", text, client)
			}
		}
	})
}
