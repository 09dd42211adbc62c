package httpcache

import (
	"testing"

	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
)

func TestRequestsThatBypassTheCache(t *testing.T) {
	rules := NewRules(&config.Config{ClientIPHeader: "X-Edge-IP", Cache: config.Cache{
		IgnoreCookies: []string{"theme_*"}, AllowHeaders: []string{"X-*", "Authorization"},
	}})
	withBody := newRequest("GET /")
	withBody.ContentLength = -1
	for _, c := range []struct {
		request  *httpmsg.Request
		expected Reason
	}{
		{newRequest("GET /", "User-Agent: a", "Sec-CH-UA: b", "Referer: c", "X-Anything: d", "Cookie: _ga=1; theme_a=2;"), ReasonNone},
		{newRequest("HEAD /?method=a"), ReasonNone},
		{newRequest("POST /"), ReasonMethod},
		{withBody, ReasonBody},
		{newRequest("GET /", "Authorization: Basic a"), ReasonAuthorization},
		{newRequest("GET /", "X-HTTP-Method-Override: PUT"), ReasonMethodOverride},
		{newRequest("GET /?_method=DELETE"), ReasonMethodOverride},
		{newRequest("GET /?a=1&%2emethod=DELETE"), ReasonMethodOverride},
		{newRequest("GET /", "Cookie: _ga=1; PHPSESSID=2"), ReasonCookie},
		{newRequest("GET /", "Cookie: _ga=1", "cookie: comment_author_1=2"), ReasonCookie},
		{newRequest("GET /", "Cookie: =_ga"), ReasonCookie},
		{newRequest("GET /", "Cookie: _GA=1"), ReasonCookie},
		{newRequest("GET /", "Api-Key: a"), ReasonHeader},
		{newRequest("GET /", "User_Agent: a"), ReasonHeader},
		{newRequest("GET /", "Cf-Access-Jwt-Assertion: a"), ReasonHeader},
		{newRequest("GET /", "X-Original-URL: /admin"), ReasonHeader},
		{newRequest("GET /", "Upgrade: websocket"), ReasonHeader},
	} {
		if actual := rules.FindBypass(Request{Request: c.request}).Reason; actual != c.expected {
			t.Errorf("%s %s %s: the reason is %q, expected %q", c.request.Method, c.request.Target, formatHeader(c.request.Header), actual, c.expected)
		}
	}
}

func TestKeyDistinguishesWhatCanChangeThePage(t *testing.T) {
	p := newTestProxy(t, oneMinuteTTL, respondWith(newResponse(200, "page")))
	p.get("/?a=1&b=2")
	for _, c := range []struct {
		target, header string
		expected       Result
	}{
		{"/?utm_source=x&a=1&fbclid=y&b=2", "Cookie: _ga=1", ResultHit},
		{"/?a=1&b=2", "Accept: text/html,application/xml;q=0.9", ResultHit},
		{"/?a=1&b=2", "Forwarded: for=192.0.2.1", ResultHit},
		{"/?a=1&b=2", "Cache-Control: no-cache", ResultHit},
		{"/?b=2&a=1", "Accept: */*", ResultMiss},
		{"/?a=1&b=2;utm_source=x", "Accept: */*", ResultMiss},
		{"/?a=1&b=%32", "Accept: */*", ResultMiss},
		{"/?a=1&b=2", "Host: A.test", ResultMiss},
		{"/?a=1&b=2", "Host: a.test:81", ResultMiss},
		{"/?a=1&b=2", "X-Forwarded-Host: b.test", ResultMiss},
		{"/?a=1&b=2", "Forwarded: for=192.0.2.1;host=b.test", ResultMiss},
		{"/?a=1&b=2", "Origin: https://b.test", ResultMiss},
		{"/?a=1&b=2", "X-Requested-With: XMLHttpRequest", ResultMiss},
		{"/?a=1&b=2", "Accept: application/json, text/html", ResultMiss},
	} {
		assertResult(t, c.target+" "+c.header, p.get(c.target, c.header), c.expected)
	}
}

func TestUpstreamRequestOmitsUnkeyedInput(t *testing.T) {
	var actual string
	p := newTestProxy(t, oneMinuteTTL, func(r *httpmsg.Request) testResponse {
		actual = string(r.Target) + " " + formatHeader(r.Header)
		return newResponse(301, "", "Location: http://a.test/new/?a=1#top")
	})
	response := p.get("/old?utm_source=x&a=1", "User-Agent: a", "Cookie: _ga=1", "Referer: b", "Connection: User-Agent",
		"Accept-Encoding: br", `If-None-Match: "c"`)
	if expected := "/old?a=1 User-Agent: a|"; actual != expected {
		t.Errorf("the upstream received %q, expected %q", actual, expected)
	}
	for _, c := range []struct {
		response testResponse
		expected string
	}{
		{response, "http://a.test/new/?a=1&utm_source=x#top"},
		{p.get("/old?a=1&gclid=y"), "http://a.test/new/?a=1&gclid=y#top"},
		{p.get("/old?a=1"), "http://a.test/new/?a=1#top"},
	} {
		if location := string(c.response.header.Get("Location")); location != c.expected {
			t.Errorf("Location is %q, expected %q", location, c.expected)
		}
	}
}

func TestVarySelectsAVariant(t *testing.T) {
	p := newTestProxy(t, oneMinuteTTL, func(r *httpmsg.Request) testResponse {
		return newResponse(200, string(r.Header.Get("Accept-Language")), "Vary: Cookie, accept-language", "Vary: Accept-Encoding")
	})
	for _, c := range []struct {
		header       []string
		expectedBody string
		expected     Result
	}{
		{[]string{"Accept-Language: en,de"}, "en,de", ResultMiss},
		{[]string{"Accept-Language: fr"}, "fr", ResultMiss},
		{nil, "", ResultMiss},
		{[]string{"Accept-Language: EN , de", "Cookie: _ga=1", "Accept-Encoding: br"}, "en,de", ResultHit},
		{[]string{"Accept-Language: fr"}, "fr", ResultHit},
	} {
		if actual := p.get("/", c.header...); actual.body != c.expectedBody || actual.result != c.expected {
			t.Errorf("%q: got %q as a %s, expected %q as a %s", c.header, actual.body, actual.result, c.expectedBody, c.expected)
		}
	}
}

func TestEntriesSurviveOnlyReloadsThatKeepTheRules(t *testing.T) {
	p := newTestProxy(t, oneMinuteTTL, respondWith(newResponse(200, "page")))
	p.get("/")
	p.configureCache(config.Cache{Size: 16 << 20, MaxObject: 2 << 20})
	assertResult(t, "after max_object changed", p.get("/"), ResultHit)
	p.configureCache(config.Cache{Size: 16 << 20, MaxObject: 2 << 20, AllowHeaders: []string{"X-Key"}})
	assertResult(t, "after allow_headers changed", p.get("/"), ResultMiss)
}
