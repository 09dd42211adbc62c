package metrics

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"gateway/internal/admission/policy"
	"gateway/internal/config"
	"gateway/limit"
)

var (
	startTime      = time.Unix(1_800_000_000, 0)
	siteLimit      = newLimit("site")
	dryRunLimit    = &policy.Limit{Limit: &config.Limit{Name: "trial", DryRun: true}}
	limitedVerdict = policy.Verdict{Kind: policy.Limited}
)

func newLimit(name string) *policy.Limit { return &policy.Limit{Limit: &config.Limit{Name: name}} }

func newClient(n int) limit.Client {
	return limit.NewAddrClient(netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}))
}

func newCharge(l *policy.Limit, clientIndex int, decision limit.Decision) policy.Charge {
	return policy.Charge{Limit: l, Charge: limit.Charge{Client: newClient(clientIndex), Decision: decision}}
}

func newRequestContext(charges ...policy.Charge) *policy.RequestContext {
	return &policy.RequestContext{Charges: charges}
}

func recordAdmitted(r *Recorder, l *policy.Limit, clientIndex int) {
	r.Record(newRequestContext(newCharge(l, clientIndex, limit.Decision{Allowed: true})), policy.Verdict{}, 200, 0, time.Millisecond)
}

func advanceSeconds(r *Recorder, count int, limits ...*policy.Limit) {
	for range count {
		r.Tick(startTime.Add(time.Duration(r.tickCount+1)*time.Second), limits)
	}
}

func assertEqual[T comparable](t *testing.T, description string, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Errorf("%s = %+v, expected %+v", description, actual, expected)
	}
}

func TestOutcomesAndDecisions(t *testing.T) {
	r, login := New(), newLimit("login")
	allowed, denied := limit.Decision{Allowed: true}, limit.Decision{}
	r.Record(newRequestContext(newCharge(siteLimit, 1, allowed), newCharge(dryRunLimit, 1, denied)), policy.Verdict{}, 200, 10, 0)
	r.Record(newRequestContext(newCharge(siteLimit, 1, allowed), newCharge(login, 1, limit.Decision{Remote: true})), limitedVerdict, 429, 5, 0)
	r.Record(&policy.RequestContext{UntrustedForwarding: true}, policy.Verdict{Kind: policy.Forbidden}, 403, 0, 0)
	r.Record(newRequestContext(), policy.Verdict{}, 999, -1, 0)
	r.Record(newRequestContext(), policy.Verdict{}, 0, 0, 0)

	actual := r.Snapshot()
	assertEqual(t, "requests", actual.Requests, Traffic{Admitted: 3, Refused: 1, Rejected: 1})
	assertEqual(t, "responses", actual.Responses, [6]uint64{0: 1, 2: 1, 4: 2, 5: 1})
	assertEqual(t, "decided", actual.Decided, Decided{InMemory: 1, InStore: 1})
	assertEqual(t, "bytes", actual.BytesSent, 15)
	assertEqual(t, "untrusted", actual.UntrustedForwarding, 1)
	assertEqual(t, "site, not charged for the refusal", actual.Limits["site"].Decisions, Decisions{Admitted: 1})
	assertEqual(t, "trial", actual.Limits["trial"].Decisions, Decisions{DryRun: 1})
	assertEqual(t, "login", actual.Limits["login"].Decisions, Decisions{Refused: 1})
	assertEqual(t, "login's client", actual.Limits["login"].TopClients[0], Client{Key: "10.0.0.1", Requests: 1, Over: 1})
}

func TestRecentMetricsExpireAndTotalsRemain(t *testing.T) {
	r := New()
	recordAdmitted(r, siteLimit, 1)
	advanceSeconds(r, 1, siteLimit)
	assertEqual(t, "newest second", r.Snapshot().Limits["site"].PerSecond.Admitted[minuteSeconds-1], 1)
	assertEqual(t, "history", r.History()[0], Second{Time: startTime.Unix() + 1, Traffic: Traffic{Admitted: 1}, Outcomes: Outcomes{Served: 1}})

	advanceSeconds(r, minuteSeconds-2, siteLimit)
	actual := r.Snapshot()
	assertEqual(t, "requests after 59 s", actual.LastMinute.Requests.Admitted, 1)
	assertEqual(t, "decisions after 59 s", actual.Limits["site"].LastMinute.Admitted, 1)
	assertEqual(t, "clients after 59 s", len(actual.Limits["site"].TopClients), 1)

	advanceSeconds(r, 1, siteLimit)
	actual = r.Snapshot()
	assertEqual(t, "requests after a minute", actual.LastMinute.Requests.Admitted, 0)
	assertEqual(t, "decisions after a minute", actual.Limits["site"].LastMinute.Admitted, 0)
	assertEqual(t, "clients after a minute", len(actual.Limits["site"].TopClients), 0)

	advanceSeconds(r, 2*historySeconds, siteLimit)
	assertEqual(t, "history's length", len(r.History()), historySeconds)
	assertEqual(t, "old traffic in history", slices.ContainsFunc(r.History(), func(s Second) bool { return s.Admitted > 0 }), false)
	assertEqual(t, "total", r.Snapshot().Limits["site"].Decisions.Admitted, 1)
}

func TestReloadsRetainOnlyConfiguredLimits(t *testing.T) {
	r := New()
	for reload := range 200 {
		retained, renamed := newLimit("site"), newLimit("limit-"+strconv.Itoa(reload))
		recordAdmitted(r, retained, 1)
		recordAdmitted(r, renamed, 1)
		advanceSeconds(r, 1, retained, renamed)
	}
	actual := r.Snapshot()
	assertEqual(t, "limits", len(actual.Limits), 2)
	assertEqual(t, "site", actual.Limits["site"].Decisions.Admitted, 200)
	for _, s := range r.shards {
		assertEqual(t, "a shard holds old limits", len(s.limits) > 2, false)
	}
}

func TestHeavyHittersAreFoundAmongManyClients(t *testing.T) {
	r, random := New(), rand.New(rand.NewPCG(1, 2))
	sent := map[string]uint64{}
	for i := range 200_000 {
		clientIndex := 100 + random.IntN(1<<22)
		if random.IntN(5) == 0 {
			clientIndex = random.IntN(5)
			sent[newClient(clientIndex).String()]++
		}
		recordAdmitted(r, siteLimit, clientIndex)
		if i%10_000 == 0 {
			advanceSeconds(r, 1, siteLimit)
		}
	}
	for _, top := range r.Snapshot().Limits["site"].TopClients[:5] {
		if expected := sent[top.Key]; top.Requests > expected || top.Requests < expected*9/10 {
			t.Errorf("%s has a count of %d requests, but sent %d", top.Key, top.Requests, expected)
		}
	}
	assertEqual(t, "ranked clients", len(r.limits["site"].clients), rankingSize)
}

func TestLabelIsCopiedAndTruncated(t *testing.T) {
	r, labelled := New(), newCharge(siteLimit, 1, limit.Decision{Allowed: true})
	labelled.Label = []byte("/" + strings.Repeat("é", 500))
	r.Record(newRequestContext(labelled), policy.Verdict{}, 200, 0, 0)
	clear(labelled.Label)
	label := r.Snapshot().Limits["site"].TopClients[0].Label
	if !strings.HasPrefix(label, "/éé") || len(label) > maxLabelBytes+utf8.UTFMax || !utf8.ValidString(label) {
		t.Errorf("label = %q", label)
	}
}

func TestQuantiles(t *testing.T) {
	var h Histogram
	assertEqual(t, "empty", h.Quantile(0.5), 0)
	for range 98 {
		h.observe(100 * time.Millisecond)
	}
	h.observe(time.Second)
	h.observe(time.Hour)
	assertEqual(t, "median", h.Quantile(0.49), 87500*time.Microsecond)
	assertEqual(t, "p99", h.Quantile(0.99), time.Second)
	assertEqual(t, "beyond the bounds", h.Quantile(1), time.Minute)
}

func TestConcurrentRecordsAreAllCounted(t *testing.T) {
	r := New()
	var senders sync.WaitGroup
	for clientIndex := range 8 {
		senders.Go(func() {
			for range 5000 {
				recordAdmitted(r, siteLimit, clientIndex)
			}
		})
	}
	advanceSeconds(r, 20, siteLimit)
	senders.Wait()
	actual := r.Snapshot()
	assertEqual(t, "requests", actual.Requests.Admitted, 40_000)
	assertEqual(t, "latencies", actual.Latency.Count(), 40_000)
	assertEqual(t, "decisions", actual.Limits["site"].Decisions.Admitted, 40_000)
}

func TestRecordDoesNotAllocate(t *testing.T) {
	r, request, clientIndex := New(), newRequestContext(newCharge(siteLimit, 0, limit.Decision{Allowed: true})), 0
	request.Charges[0].Label = []byte("/some/path")
	assertEqual(t, "allocations", testing.AllocsPerRun(1000, func() {
		clientIndex++
		request.Charges[0].Client = newClient(clientIndex)
		r.Record(request, policy.Verdict{}, 200, 100, time.Millisecond)
	}), 0)
}

func BenchmarkRecord(b *testing.B) {
	for _, clients := range []int{1, 1 << 17} {
		b.Run("clients="+strconv.Itoa(clients), func(b *testing.B) {
			r := New()
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				request := newRequestContext(newCharge(siteLimit, 0, limit.Decision{Allowed: true}))
				for clientIndex := 0; pb.Next(); clientIndex++ {
					request.Charges[0].Client = newClient(clientIndex & (clients - 1))
					r.Record(request, policy.Verdict{}, 200, 100, 100*time.Microsecond)
				}
			})
		})
	}
}
