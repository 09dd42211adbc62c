package metrics

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
	"gateway/limit"
)

func newForwardedRequest(client limit.Client, target, userAgent string, workerTime time.Duration) *policy.RequestContext {
	request := &httpmsg.Request{
		Host: []byte("example.com:8080"), Target: []byte(target),
		Header: httpmsg.Header{{Name: []byte("Accept"), Value: []byte("*/*")}, {Name: []byte("User-Agent"), Value: []byte(userAgent)}},
	}
	return &policy.RequestContext{Request: request, IPKey: client, Service: policy.Service{WorkerTime: workerTime}}
}

func recordServed(r *Recorder, request *policy.RequestContext) {
	r.Record(request, policy.Verdict{}, 200, 0, request.Service.WorkerTime)
}

func TestPathGroups(t *testing.T) {
	for target, expected := range map[string]string{
		"/":                                      "/",
		"/product/42/reviews":                    "/product/{id}/reviews",
		"/2026/03/a-title/":                      "/{id}/{id}/a-title/",
		"/o/550e8400-e29b-41d4-a716-44665544000": "/o/{id}",
		"/reset/QmFzZVNpeHRyRm9vcnRva2Vu":        "/reset/{id}",
		"/news/7.html":                           "/news/{id}.html",
		"/api/v2/oauth2/wp-login.php":            "/api/v2/oauth2/wp-login.php",
		"/?s=secret&page=2":                      "/?s=",
		"/a?secret":                              "/a",
		"/a?secret&b=1":                          "/a",
		"/a?c2VjcmV0=":                           "/a",
		"/" + strings.Repeat("a", 500) + "?b=1":  "/" + strings.Repeat("a", maxPathGroupBytes-2),
	} {
		path, query, _ := strings.Cut(target, "?")
		assertEqual(t, target, string(appendPathGroup(nil, []byte("h"), []byte(path), []byte(query))), "h"+expected)
	}
}

func FuzzPathGroup(f *testing.F) {
	f.Add([]byte("a.test"), []byte("/a/123.html"), []byte("b=c"))
	f.Add([]byte(""), []byte("*"), []byte("="))
	f.Fuzz(func(t *testing.T, host, path, query []byte) {
		if group := appendPathGroup(nil, host, path, query); len(group) > maxPathGroupBytes || findPrefixLength(group) > len(group) {
			t.Errorf("group = %q, with a prefix of %d bytes", group, findPrefixLength(group))
		}
	})
}

func TestWorkerTimeOutranksRequestCountAndExpires(t *testing.T) {
	r := New()
	for i := range 100 {
		recordServed(r, newForwardedRequest(newClient(1), "/item/"+strconv.Itoa(i), "fast", 10*time.Millisecond))
		r.Record(newForwardedRequest(newClient(2), "/refused", "refused", 0), limitedVerdict, 429, 0, 100*time.Microsecond)
	}
	ipv6 := limit.NewAddrClient(netip.MustParseAddr("2001:db8:1:2::"))
	recordServed(r, newForwardedRequest(ipv6, "/report?year=2026", "", 1500*time.Millisecond))
	recordServed(r, newForwardedRequest(ipv6, "/report?year=2027", "", 1500*time.Millisecond))
	advanceSeconds(r, minuteSeconds-1)

	assertEqual(t, "top", fmt.Sprint(r.GetTop(10)), fmt.Sprint(Top{
		Requests: 102, WorkerSeconds: 4,
		Paths:      []TopEntry{{"/report?year=", "example.com", 2, 3, 0.75}, {"/item/{id}", "example.com", 100, 1, 0.25}},
		Clients:    []TopEntry{{"2001:db8:1:2::", "", 2, 3, 0.75}, {"10.0.0.1", "", 100, 1, 0.25}},
		Networks:   []TopEntry{{"2001:db8:1::/48", "", 2, 3, 0.75}, {"10.0.0.0/24", "", 100, 1, 0.25}},
		UserAgents: []TopEntry{{"", "", 2, 3, 0.75}, {"fast", "", 100, 1, 0.25}},
	}))
	recent := r.Snapshot().LastMinute
	assertEqual(t, "upstream p99", recent.UpstreamTime.Quantile(0.999), 1500*time.Millisecond)
	assertEqual(t, "local responses", recent.LocalTime.Count(), 100)

	advanceSeconds(r, 1)
	assertEqual(t, "top after a minute", fmt.Sprint(r.GetTop(10)), fmt.Sprint(Top{}))
}

// The crawler never repeats an address, a URL or a user agent, and uses three quarters of the worker time.
// Five clients share the rest, and the last of them starts late. Exact sums are the reference.
func TestRankingsUnderACrawlerWithAMillionAddresses(t *testing.T) {
	const addressCount, seconds = 1_000_000, 50
	r, random := New(), rand.New(rand.NewPCG(3, 4))
	var expected [5]time.Duration
	var crawlerTime time.Duration
	for i := range uint32(addressCount) {
		n := i * 2654435761 // a permutation
		title := strings.Map(func(digit rune) rune { return digit - '0' + 'a' }, strconv.Itoa(int(i)))
		address, workerTime := netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)}), time.Duration(1+random.IntN(100))*time.Millisecond
		recordServed(r, newForwardedRequest(limit.NewAddrClient(address), "/wiki/"+title, title, workerTime))
		crawlerTime += workerTime
		if rank := random.IntN(250); rank < len(expected) && (rank < 4 || i > addressCount/2) {
			workerTime = [...]time.Duration{2000, 1100, 600, 300, 300}[rank] * time.Millisecond
			recordServed(r, newForwardedRequest(newClient(rank<<8), fmt.Sprintf("/%c/%d", 'a'+rank, i), fmt.Sprint("client ", rank), workerTime))
			expected[rank] += workerTime
		}
		if i%(addressCount/seconds) == 0 {
			advanceSeconds(r, 1)
		}
	}

	top := r.GetTop(10)
	assertUsage := func(entry TopEntry, name string, workerTime time.Duration) {
		t.Helper()
		if entry.Name != name || entry.WorkerSeconds > workerTime.Seconds() || entry.WorkerSeconds < 0.9*workerTime.Seconds() {
			t.Errorf("got %+v, expected %s with %v", entry, name, workerTime)
		}
	}
	assertUsage(top.Paths[0], "/wiki/*", crawlerTime)
	for rank, workerTime := range expected {
		assertUsage(top.Paths[rank+1], fmt.Sprintf("/%c/{id}", 'a'+rank), workerTime)
		assertUsage(top.Clients[rank], fmt.Sprintf("10.0.%d.0", rank), workerTime)
		assertUsage(top.UserAgents[rank], fmt.Sprint("client ", rank), workerTime)
		assertUsage(top.Networks[rank], fmt.Sprintf("10.0.%d.0/24", rank), workerTime+time.Second) // a crawler address may be in it
	}
	for _, ranking := range r.workers.rankings {
		if count := len(ranking.sumBuckets()); count > openBucketSize+(rankingBuckets-1)*closedBucketSize {
			t.Errorf("a ranking holds %d names", count)
		}
	}
}

func TestEachRequestHasOneOutcome(t *testing.T) {
	for _, c := range []struct {
		kind     policy.Kind
		service  policy.Service
		status   int
		expected Outcomes
	}{
		{policy.Admitted, policy.Service{}, 404, Outcomes{Served: 1}},
		{policy.Admitted, policy.Service{WorkerTime: 1}, 403, Outcomes{Served: 1}},
		{policy.Admitted, policy.Service{IsCached: true, WasQueued: true}, 200, Outcomes{Cached: 1}},
		{policy.Admitted, policy.Service{Unavailable: policy.ReasonChallenge}, 503, Outcomes{Challenged: 1}},
		{policy.Limited, policy.Service{}, 503, Outcomes{Refused: 1}},
		{policy.Forbidden, policy.Service{}, 403, Outcomes{Denied: 1}},
		{policy.Admitted, policy.Service{}, 403, Outcomes{Denied: 1}},
		{policy.Admitted, policy.Service{Unavailable: policy.ReasonQueueFull}, 503, Outcomes{Dropped: 1}},
		{policy.Admitted, policy.Service{WasQueued: true}, 0, Outcomes{Dropped: 1}},
		{policy.Admitted, policy.Service{Unavailable: policy.ReasonUpstreamDown}, 200, Outcomes{Failed: 1}},
		{policy.Admitted, policy.Service{WorkerTime: 1}, 500, Outcomes{Failed: 1}},
		{policy.Failed, policy.Service{}, 500, Outcomes{Failed: 1}},
	} {
		var actual Outcomes
		actual.countRequest(&c.service, c.kind, c.status)
		assertEqual(t, fmt.Sprintf("%+v", c), actual, c.expected)
	}
}

func TestRankingAndIndexingDoNotAllocate(t *testing.T) {
	r, clientIndex := New(), 0
	request := newForwardedRequest(newClient(0), "/product/42?"+strings.Repeat("a=b&", 99), strings.Repeat("agent", 99), time.Millisecond)
	request.Charges = []policy.Charge{newCharge(&policy.Limit{Limit: &config.Limit{Key: make([]config.KeyPart, 2)}}, 0, limit.Decision{})}
	request.Charges[0].Label = []byte("192.0.2.1 #0123456789ab")
	assertEqual(t, "allocations", testing.AllocsPerRun(1000, func() {
		clientIndex++
		request.IPKey, request.Charges[0].Client = newClient(clientIndex<<8), newClient(clientIndex)
		r.Record(request, limitedVerdict, 200, 100, time.Millisecond)
	}), 0)
}

func BenchmarkRecordForwarded(b *testing.B) {
	const userAgent = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"
	for _, clients := range []int{1, 1 << 17} {
		b.Run("clients="+strconv.Itoa(clients), func(b *testing.B) {
			r, request := New(), newForwardedRequest(newClient(0), "/product/1234/reviews?page=2", userAgent, 20*time.Millisecond)
			request.Charges = []policy.Charge{newCharge(siteLimit, 0, limit.Decision{Allowed: true})}
			for clientIndex := 0; b.Loop(); clientIndex++ {
				request.IPKey = newClient(clientIndex & (clients - 1) << 7)
				request.Charges[0].Client = request.IPKey
				recordServed(r, request)
			}
		})
	}
}
