package httpcache

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
)

func mustPurge(t *testing.T, cache *Cache, purge Purge) {
	t.Helper()
	if err := cache.Purge(purge); err != nil {
		t.Error(err)
	}
}

func TestPurgeRequestsSelectEntries(t *testing.T) {
	pages := []struct{ host, target, tags string }{
		{"a.test", "/", "X-Magento-Tags: store,cat_p_1"},
		{"A.test:8443", "/wiki/C%2B%2B_(language)", "Surrogate-Key: node:1 node_list"},
		{"a.test", "/blog/?page=2", "X-Cache-Tags: post-1,post-22"},
		{"b.test", "/blog/", "xkey: node:11, cat_p_11"},
	}
	for _, c := range []struct {
		request  *httpmsg.Request
		expected []int // indexes of the purged pages
	}{
		{newRequest("PURGE /?utm_source=a"), []int{0}},
		{newRequest("PURGE /wiki/C++_%28language%29", "Host: a.test."), []int{1}},
		{newRequest("PURGE /blog/"), nil},
		{newRequest("PURGE /blog/*"), []int{2}},
		{newRequest("PURGE /.*", "X-Purge-Method: regex"), []int{0, 1, 2}},
		{newRequest("PURGE /(wiki|blog)/.+", "X-Purge-Method: regex"), []int{1, 2}},
		{newRequest("PURGE /", "Surrogate-Key: node:1"), []int{1}},
		{newRequest("BAN /", "Purge-Cache-Tags: node:11 post-1"), []int{2, 3}},
		{newRequest("BAN /", "Cache-Tags: store|node_list"), []int{0, 1}},
		{newRequest("PURGEKEYS /", "xkey-softpurge: cat_p_11"), []int{3}},
		{newRequest("PURGE /", "Host: 10.0.0.1", "X-Magento-Tags-Pattern: ((^|,)cat_p_1(,|$))"), []int{0}},
		{newRequest("PURGE /", "X-Magento-Tags-Pattern: .*"), []int{0, 1, 2, 3}},
		{newRequest("BAN /", "X-Url: .*", "X-Cache-Tags: (^|,)(post-2|post-22)(,|$)"), []int{2}},
		{newRequest("BAN /", "X-Url: ^/blog", "X-Host: .*"), []int{2, 3}},
	} {
		p := newTestProxy(t, oneMinuteTTL, nil)
		for _, page := range pages {
			p.upstream = respondWith(newResponse(200, "page", page.tags))
			p.get(page.target, "Host: "+page.host)
		}
		purges, err := p.rules.Load().ParsePurgeRequest(c.request)
		for _, purge := range purges {
			p.cache.applyRecord(encodePurge(purge))
		}
		var actual []int
		for i, page := range pages {
			if p.get(page.target, "Host: "+page.host).result != ResultHit {
				actual = append(actual, i)
			}
		}
		if err != nil || !slices.Equal(actual, c.expected) {
			t.Errorf("%s %s %s: purged %v (error %v), expected %v", c.request.Method, c.request.Target, formatHeader(c.request.Header), actual, err, c.expected)
		}
	}
}

func TestInvalidPurgesAreRejected(t *testing.T) {
	rules := NewRules(&config.Config{})
	for _, request := range []*httpmsg.Request{newRequest("PURGEKEYS /"), newRequest("BAN /(a"), newRequest("PURGE /", "xkey: ,")} {
		if purges, err := rules.ParsePurgeRequest(request); err == nil {
			t.Errorf("%s %s was parsed as %v", request.Method, request.Target, purges)
		}
	}
	for text, expected := range map[string]Purge{
		"https://a.test:8443/b?gclid=1&c=2#d": {PurgeURL, "a.test:8443", "/b?c=2"},
		"a.test?next=http://b.test/":          {PurgeURL, "a.test", "/?next=http://b.test/"},
		"/path":                               {},
		"https:///path":                       {},
	} {
		if actual, err := rules.NewURLPurge(PurgeURL, text); actual != expected || (err != nil) != (expected == Purge{}) {
			t.Errorf("%q: got %v (error %v), expected %v", text, actual, err, expected)
		}
	}
}

func TestPurgeAppliesToAFetchInProgress(t *testing.T) {
	for _, purge := range []Purge{{Kind: PurgeAll}, {PurgeURL, "a.test", "/"}, {PurgePrefix, "a.test", "/"}, {Kind: PurgeTags, Value: "tag"}} {
		synctest.Test(t, func(t *testing.T) {
			p := newTestProxy(t, oneMinuteTTL, respondSlowly(respondWith(newResponse(200, "old", "xkey: tag"))))
			go p.get("/")
			synctest.Wait()
			p.upstream = respondWith(newResponse(200, "new", "xkey: tag"))
			mustPurge(t, &p.cache, purge)
			if waiter, next := p.get("/"), p.get("/"); waiter.body != "new" || next.body != "new" || next.result != ResultHit {
				t.Errorf("%v: got %q, and then %q as a %s", purge, waiter.body, next.body, next.result)
			}
		})
	}
}

func TestPurgedEntryIsNotServedStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newTestProxy(t, oneMinuteTTL, respondWith(newResponse(200, "page")))
		p.get("/")
		time.Sleep(2 * time.Minute)
		p.upstream = func(*httpmsg.Request) testResponse {
			mustPurge(t, &p.cache, Purge{Kind: PurgeAll})
			return testResponse{}
		}
		assertResult(t, "after a failure", p.get("/"), ResultMiss)
	})
}

func TestPatternPurgeOutlastsTheListOfPatterns(t *testing.T) {
	p := newTestProxy(t, oneMinuteTTL, respondWith(newResponse(200, "page")))
	p.get("/purged")
	p.get("/popular")
	mustPurge(t, &p.cache, Purge{Kind: PurgePrefix, Value: "/purged"})
	for i := range 2 * maxPatterns {
		mustPurge(t, &p.cache, Purge{Kind: PurgePrefix, Value: fmt.Sprint("/other/", i)})
		assertResult(t, "a page that no purge selects", p.get("/popular"), ResultHit)
	}
	assertResult(t, "the purged page", p.get("/purged"), ResultMiss)
}

func TestUnsafeRequestInvalidatesItsURLs(t *testing.T) {
	for _, c := range []struct {
		response testResponse
		expected [2]Result
	}{
		{newResponse(303, "", "Location: post#comment-1"), [2]Result{ResultMiss, ResultMiss}},
		{newResponse(303, "", "Location: https://b.test/post"), [2]Result{ResultMiss, ResultHit}},
		{newResponse(403, "", "Location: /post"), [2]Result{ResultHit, ResultHit}},
	} {
		p := newTestProxy(t, oneMinuteTTL, respondWith(newResponse(200, "page")))
		p.get("/form")
		p.get("/post")
		p.upstream = respondWith(c.response)
		p.sendRequest(newRequest("POST /form"))
		if actual := [2]Result{p.get("/form").result, p.get("/post").result}; actual != c.expected {
			t.Errorf("%d %s: got %v, expected %v", c.response.status, formatHeader(c.response.header), actual, c.expected)
		}
	}
}

func TestUnreadableRecordPurgesEverything(t *testing.T) {
	for _, record := range []string{"", "kind=future&value=a", "%"} {
		p := newTestProxy(t, oneMinuteTTL, respondWith(newResponse(200, "page")))
		p.get("/")
		p.cache.applyRecord(record)
		assertResult(t, "after the record "+record, p.get("/"), ResultMiss)
	}
}
