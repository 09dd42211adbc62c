package httpcache

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
)

func TestResponsesThatAreNotStored(t *testing.T) {
	for _, c := range []struct {
		response testResponse
		expected Reason
	}{
		{newResponse(200, "", "Cache-Control: public, max-age=60", "Set-Cookie: a=b"), ReasonSetCookie},
		{newResponse(200, "", "Cache-Control: max-age=60", "cache-control: PRIVATE"), ReasonPrivate},
		{newResponse(200, "", `Cache-Control: private="X-Name", max-age=60`), ReasonPrivate},
		{newResponse(200, "", "Cache-Control: private; max-age=60"), ReasonPrivate},
		{newResponse(200, "", "Cache-Control: max-age=60; private"), ReasonPrivate},
		{newResponse(200, "", "Cache-Control: private", "CDN-Cache-Control: max-age=60"), ReasonPrivate},
		{newResponse(200, "", "Cache-Control: no-store, must-understand, max-age=60"), ReasonNoStore},
		{newResponse(200, "", `Cache-Control: a=", private`), ReasonNoStore},
		{newResponse(200, "", "Cache-Control: max-age=60", "CDN-Cache-Control: no-store"), ReasonNoStore},
		{newResponse(200, "", "X-Accel-Expires: 0"), ReasonNoStore},
		{newResponse(200, "", "Cache-Control: no-cache, must-revalidate, max-age=0"), ReasonNoCache},
		{newResponse(200, "", "Pragma: no-cache"), ReasonNoCache},
		{newResponse(200, "", "Expires: 0"), ReasonNoCache},
		{newResponse(200, "", "Vary: Accept, *"), ReasonVary},
		{newResponse(200, "", "Vary: Accept/Origin"), ReasonVary},
		{newResponse(200, "", "X-Gateway-User: 7"), ReasonUser},
		{newResponse(200, "", "X-Accel-Redirect: /file"), ReasonStream},
		{newResponse(200, strings.Repeat("a", 1<<20+1)), ReasonTooLarge},
		{newResponse(302, "", "Location: /login"), ReasonStatus},
		{newResponse(403, ""), ReasonStatus},
		{newResponse(429, "", "Cache-Control: max-age=60"), ReasonStatus},
		{newResponse(500, ""), ReasonStatus},
	} {
		p := newTestProxy(t, oneMinuteTTL, respondWith(c.response))
		if first, second := p.get("/"), p.get("/"); first.reason != c.expected || second.result != ResultMiss {
			t.Errorf("%d %s: the reason is %q and then a %s, expected %q and a miss", c.response.status, formatHeader(c.response.header), first.reason, second.result, c.expected)
		}
	}
	p := newTestProxy(t, followHeaders, respondWith(newResponse(200, "", "Last-Modified: Wed, 01 Jan 2020 00:00:00 GMT")))
	if reason := p.get("/").reason; reason != ReasonNoLifetime {
		t.Errorf("without a ttl the reason is %q, expected no_lifetime", reason)
	}
}

// A synctest bubble starts at 2000-01-01 00:00:00 UTC.
func TestFreshnessLifetime(t *testing.T) {
	for _, c := range []struct {
		header          []string
		expectedSeconds int
	}{
		{nil, 60},
		{[]string{"Cache-Control: public"}, 60},
		{[]string{"Cache-Control: max-age=10", "Expires: Sun, 19 Nov 1978 05:00:00 GMT"}, 10},
		{[]string{"Cache-Control: s-maxage=20, must-revalidate, max-age=0"}, 20},
		{[]string{`Cache-Control: a="b, max-age=900", max-age=10`}, 10},
		{[]string{"Cache-Control: max-age=900", "CDN-Cache-Control: max-age=30"}, 30},
		{[]string{"Cache-Control: max-age=100", "Age: 70"}, 30},
		{[]string{"Expires: Sat, 01 Jan 2000 00:00:40 GMT"}, 40},
		{[]string{"Date: Sat, 01 Jan 2000 01:00:00 GMT", "Expires: Sat, 01 Jan 2000 01:00:40 GMT"}, 40},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := newTestProxy(t, oneMinuteTTL, respondWith(newResponse(200, "page", c.header...)))
			p.get("/")
			time.Sleep(time.Duration(c.expectedSeconds)*time.Second - time.Millisecond)
			assertResult(t, strings.Join(c.header, "|")+" before expiry", p.get("/"), ResultHit)
			time.Sleep(time.Millisecond)
			assertResult(t, strings.Join(c.header, "|")+" at expiry", p.get("/"), ResultMiss)
		})
	}
}

func TestStaleEntryReplacesAFailure(t *testing.T) {
	ignoring := config.RouteCache{Enabled: true, Stale: time.Hour, IgnoreMustRevalidate: true}
	for _, c := range []struct {
		cacheControl string
		settings     config.RouteCache
		elapsed      time.Duration
		expected     Result
	}{
		{"max-age=10", followHeaders, time.Hour, ResultStale},
		{"max-age=10", followHeaders, time.Hour + 10*time.Second, ResultMiss},
		{"max-age=10", config.RouteCache{Enabled: true}, 11 * time.Second, ResultMiss},
		{"max-age=10, stale-if-error=5", followHeaders, 20 * time.Second, ResultMiss},
		{"s-maxage=10, stale-if-error=50", followHeaders, 20 * time.Second, ResultStale},
		{"max-age=10, must-revalidate", followHeaders, time.Minute, ResultMiss},
		{"s-maxage=10", followHeaders, time.Minute, ResultMiss},
		{"s-maxage=10, must-revalidate, max-age=0", ignoring, time.Minute, ResultStale},
		{"no-cache", ignoring, time.Second, ResultMiss},
		{"max-age=0", ignoring, time.Second, ResultMiss},
	} {
		for _, failureStatus := range []int{0, 500, 503} {
			synctest.Test(t, func(t *testing.T) {
				p := newTestProxy(t, c.settings, respondWith(newResponse(200, "page", `ETag: "1"`, "Cache-Control: "+c.cacheControl)))
				p.get("/")
				time.Sleep(c.elapsed)
				p.upstream = respondWith(newResponse(failureStatus, "failure"))
				assertResult(t, c.cacheControl+" after "+c.elapsed.String(), p.get("/"), c.expected)
				assertResult(t, c.cacheControl+", repeated", p.get("/"), c.expected)
			})
		}
	}
}

func TestStaleEntryIsServedWhileItIsRefreshed(t *testing.T) {
	for _, c := range []struct {
		cacheControl  string
		isOverloaded  bool
		expectedFirst Result
	}{
		{"max-age=10", false, ResultMiss},
		{"max-age=10", true, ResultStale},
		{"max-age=10, stale-while-revalidate=60", false, ResultStale},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := newTestProxy(t, followHeaders, respondWith(newResponse(200, "old", "Cache-Control: "+c.cacheControl)))
			p.get("/")
			time.Sleep(20 * time.Second)
			p.overloaded.Store(c.isOverloaded)
			p.upstream = func(*httpmsg.Request) testResponse {
				time.Sleep(time.Second)
				return newResponse(200, "new", "Cache-Control: "+c.cacheControl)
			}
			go func() { assertResult(t, "the first request", p.get("/"), c.expectedFirst) }()
			synctest.Wait()
			assertResult(t, "a request during the refresh", p.get("/"), ResultStale)
			time.Sleep(2 * time.Second)
			if actual := p.get("/"); actual.body != "new" || p.fetchCount.Load() != 2 {
				t.Errorf("%s: got %q after %d fetches, expected new after 2", c.cacheControl, actual.body, p.fetchCount.Load())
			}
		})
	}
}

func TestRevalidation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newTestProxy(t, followHeaders, respondWith(newResponse(200, "page", `ETag: "1"`, "Cache-Control: max-age=10", "A: 1", "B: 1", "xkey: tag")))
		p.get("/")
		time.Sleep(time.Minute)
		update := newResponse(304, "", "B: 2")
		p.upstream = func(r *httpmsg.Request) testResponse {
			if string(r.Header.Get("If-None-Match")) != `"1"` {
				return newResponse(200, "unconditional")
			}
			return update
		}
		p.get("/")
		actual := p.get("/")
		if actual.result != ResultHit || actual.body != "page" || string(actual.header.Get("A"))+string(actual.header.Get("B")) != "12" {
			t.Errorf("after a 304: got a %s with %q and %s", actual.result, actual.body, formatHeader(actual.header))
		}

		time.Sleep(time.Minute)
		update = newResponse(304, "", "Set-Cookie: session=1")
		if actual = p.get("/"); actual.body != "page" || !actual.header.Has("Set-Cookie") {
			t.Errorf("a 304 with a cookie: got %q and %s", actual.body, formatHeader(actual.header))
		}
		if actual = p.get("/"); actual.body != "unconditional" || actual.header.Has("Set-Cookie") {
			t.Errorf("the next client got %q and %s", actual.body, formatHeader(actual.header))
		}
	})
}

func TestPageThatBecamePrivateIsNotServedStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newTestProxy(t, oneMinuteTTL, respondWith(newResponse(200, "page")))
		p.get("/")
		time.Sleep(2 * time.Minute)
		p.upstream = respondWith(newResponse(403, "forbidden"))
		p.get("/")
		p.upstream = respondWith(testResponse{})
		assertResult(t, "during a failure", p.get("/"), ResultMiss)
	})
}
