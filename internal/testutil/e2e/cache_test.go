package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"gateway/internal/ops/admin"
	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
)

// cacheOrigin is an HTTP upstream. Its pages contain the number of the request that produced them,
// and it copies each query parameter whose name is capitalized to a response header.
type cacheOrigin struct {
	*httptest.Server
	requestCount atomic.Int64
}

func startCacheOrigin(t *testing.T) *cacheOrigin {
	origin := &cacheOrigin{}
	origin.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, values := range r.URL.Query() {
			if name == http.CanonicalHeaderKey(name) {
				w.Header()[name] = values
			}
		}
		fmt.Fprintf(w, "%s %s #%d", r.Method, r.URL.Path, origin.requestCount.Add(1))
		if r.URL.Path == "/chunked" || r.URL.Path == "/large" || r.URL.Path == "/truncated" {
			w.(http.Flusher).Flush()
			time.Sleep(100 * time.Millisecond) // longer than the gateway waits for a complete body
		}
		switch r.URL.Path {
		case "/large":
			_, _ = io.WriteString(w, strings.Repeat(".", 3<<20))
		case "/truncated":
			panic(http.ErrAbortHandler)
		}
	}))
	t.Cleanup(origin.Close)
	return origin
}

func (o *cacheOrigin) formatConfig(settings string) string {
	return fmt.Sprintf("upstreams: {site: {http: '%s'}}\n%s\n", o.Listener.Addr(), settings)
}

func isCacheHit(response testenv.Response) bool {
	return strings.HasPrefix(response.Header.Get("Cache-Status"), "gateway; hit")
}

func assertCacheStatus(t *testing.T, response testenv.Response, expected string) {
	t.Helper()
	if actual := response.Header.Get("Cache-Status"); !strings.Contains(actual, expected) {
		t.Errorf("%d %.60q: Cache-Status is %q, expected %q", response.Status, response.Body, actual, expected)
	}
}

func TestCacheInTheRequestPath(t *testing.T) {
	t.Parallel()
	origin, client := startCacheOrigin(t), testenv.NewClient(t)
	gateway := testenv.StartGateway(t, origin.formatConfig(`
access_log: access.log
routes:
  - {path: /*, cache: 1h, headers: {X-Route: a}}
  - {path: /limited, limits: 2/hour}
  - {path: /private, only: 127.0.0.1}
  - {path: /off, cache: false}`))

	assertCacheStatus(t, client.Get(gateway.URL("/limited")), "fwd=uri-miss; stored")
	hit := client.Get(gateway.URL("/limited"))
	if !isCacheHit(hit) || hit.Header.Get("X-RateLimit-Remaining") != "0" || len(hit.Header.Values("X-Route")) != 1 {
		t.Errorf("the second response has %v", hit.Header)
	}
	if status := client.Get(gateway.URL("/limited")).Status; status != http.StatusTooManyRequests {
		t.Errorf("a request over the limit got %d", status)
	}
	client.Get(gateway.URL("/private"))
	if status := testenv.NewClientFrom(t, "127.0.0.2").Get(gateway.URL("/private")).Status; status != http.StatusForbidden {
		t.Errorf("a denied client got %d for a cached page", status)
	}
	if head := client.Do("HEAD", gateway.URL("/private"), ""); !isCacheHit(head) || head.Header.Get("Content-Length") != "15" {
		t.Errorf("HEAD got %v", head.Header)
	}

	const tagged = "?Surrogate-Key=a"
	bypassed := client.Get(gateway.URL("/"+tagged), "Cookie: session=1")
	if assertCacheStatus(t, bypassed, "fwd=bypass; detail=cookie"); bypassed.Header.Get("Surrogate-Key") != "" {
		t.Error("a tag reached the client")
	}
	if uncached := client.Get(gateway.URL("/off" + tagged)); uncached.Header.Get("Surrogate-Key") != "a" || uncached.Header.Get("Cache-Status") != "" {
		t.Errorf("a route without a cache responded with %v", uncached.Header)
	}
	assertCacheStatus(t, client.Get(gateway.URL("/?Set-Cookie=a")), "fwd=uri-miss; detail=set_cookie")

	client.Get(gateway.URL("/chunked"))
	assertCacheStatus(t, client.Get(gateway.URL("/chunked")), "hit")
	large := client.Get(gateway.URL("/large"))
	if assertCacheStatus(t, large, "detail=too_large"); !strings.HasPrefix(large.Body, "GET /large") || strings.Count(large.Body, ".") != 3<<20 {
		t.Errorf("the large response has %d bytes", len(large.Body))
	}
	for range 2 {
		if status := client.Get(gateway.URL("/truncated")).Status; status != http.StatusBadGateway {
			t.Errorf("a truncated response became %d", status)
		}
	}
	if !gateway.Reload() {
		t.Fatal("the reload failed")
	}
	assertCacheStatus(t, client.Get(gateway.URL("/chunked")), "hit")

	var status admin.Status
	testenv.WaitUntil(t, "the last hit to be counted", func() bool {
		return json.Unmarshal([]byte(gateway.RunCommand("status", "--json").Stdout), &status) == nil && status.Cache.Hits == 4
	})
	if c := status.Cache; c.Misses != 7 || c.Bypasses != 1 || c.BypassReasons["cookie"] != 1 || c.UncacheableReasons["too_large"] != 1 || c.UsedBytes == 0 {
		t.Errorf("the status has %+v", c)
	}
	for expected, actual := range map[string]string{
		"4 hits, 0 stale, 7 misses, 1 bypasses": gateway.RunCommand("status").Stdout,
		"stored for 1h":                         gateway.RunCommand("explain", "GET", "http://a.test/").Stdout,
		"the cookie session is not in":          gateway.RunCommand("explain", "GET", "-H", "Cookie: _ga=1; session=1", "http://a.test/").Stdout,
		"it is off for this route":              gateway.RunCommand("explain", "GET", "http://a.test/off").Stdout,
	} {
		if !strings.Contains(actual, expected) {
			t.Errorf("expected %q in:\n%s", expected, actual)
		}
	}
	testenv.WaitUntil(t, "the bypass in the access log", func() bool {
		return strings.Contains(testenv.ReadFile(t, filepath.Join(gateway.Dir, "access.log")), ` cache="bypass" cache_reason="cookie"`)
	})
}

func TestCacheServesStaleBeforeTheFallback(t *testing.T) {
	t.Parallel()
	origin, client := startCacheOrigin(t), testenv.NewClient(t)
	gateway := testenv.StartGateway(t, origin.formatConfig("routes: [{path: /*, cache: 1ms, fallback: {body: back soon}}]"))

	refreshed := gateway.URL("/refreshed?Cache-Control=max-age=0,stale-while-revalidate=600")
	first := client.Get(refreshed).Body
	testenv.WaitUntil(t, "a background refresh", func() bool {
		response := client.Get(refreshed)
		assertCacheStatus(t, response, "hit; ")
		return response.Body != first
	})

	expected := client.Get(gateway.URL("/page")).Body
	origin.Close()
	testenv.WaitUntil(t, "a stale response", func() bool {
		response := client.Get(gateway.URL("/page"))
		if response.Body != expected {
			t.Fatalf("got %d %q, expected %q", response.Status, response.Body, expected)
		}
		return strings.Contains(response.Header.Get("Cache-Status"), "detail=stale")
	})
	if body := client.Get(gateway.URL("/other")).Body; body != "back soon" {
		t.Errorf("an uncached page is %q", body)
	}
}

func TestPurgeRequestsNeedPurgeFrom(t *testing.T) {
	t.Parallel()
	origin, client := startCacheOrigin(t), testenv.NewClient(t)
	const routes = "routes: [{path: /*, cache: 1h}]"
	gateway := testenv.StartGateway(t, origin.formatConfig("cache: {purge_from: 127.0.0.1}\n"+routes))
	page := gateway.URL("/page")
	client.Get(page)
	for description, c := range map[string]struct {
		response testenv.Response
		expected int
	}{
		"another client":       {testenv.NewClientFrom(t, "127.0.0.2").Do("PURGE", page, ""), http.StatusForbidden},
		"an untrusted proxy":   {client.Do("PURGE", page, "", "X-Forwarded-For: 192.0.2.1"), http.StatusForbidden},
		"an invalid tag regex": {client.Do("PURGE", page, "", "X-Magento-Tags-Pattern: ("), http.StatusBadRequest},
	} {
		if c.response.Status != c.expected || !isCacheHit(client.Get(page)) {
			t.Errorf("%s got %d, expected %d and no purge", description, c.response.Status, c.expected)
		}
	}
	absoluteForm := fmt.Sprintf("PURGE https://%[1]s/page HTTP/1.1\r\nHost: %[1]s\r\n\r\n", gateway.Addr)
	if status := testenv.SendRaw(t, gateway.Addr, absoluteForm).Status; status != http.StatusOK || isCacheHit(client.Get(page)) {
		t.Errorf("a purge in absolute form got %d, or purged nothing", status)
	}

	gateway.RewriteConfig(origin.formatConfig(routes))
	if gateway.Reload(); !strings.HasPrefix(client.Do("PURGE", page, "").Body, "PURGE /page") {
		t.Error("without purge_from, PURGE did not reach the upstream")
	}
	for _, args := range [][]string{{}, {"/page"}, {"--tag", " "}} {
		if result := gateway.RunCommand("purge", args...); result.ExitCode != 2 {
			t.Errorf("purge %q gave %+v", args, result)
		}
	}
	gateway.RewriteConfig(origin.formatConfig(""))
	if gateway.Reload(); !strings.Contains(gateway.RunCommand("purge", "--all").Stderr, "no route has a cache") || isCacheHit(client.Get(page)) {
		t.Error("the cache is still in use after a reload removed it")
	}
}

func TestPurgeReachesEveryGateway(t *testing.T) {
	t.Parallel()
	for name, startStore := range map[string]func(testenv.T, ...string) *testenv.Process{"redis": testenv.StartRedis, "memcached": testenv.StartMemcached} {
		t.Run(name, func(t *testing.T) {
			origin, client, store := startCacheOrigin(t), testenv.NewClient(t), startStore(t)
			address := map[string]string{"redis": "redis://" + store.Addr, "memcached": store.Addr}[name]
			config := origin.formatConfig(name + ": " + address + "\nroutes: [{path: /*, cache: 1h}]")
			first, second := testenv.StartGateway(t, config), testenv.StartGateway(t, config)
			isCached := func(target string) bool { return isCacheHit(client.Get(second.URL(target), "Host: a.test")) }
			const target = "/blog/post?Xkey=tag"
			fillCache := func() {
				testenv.WaitUntil(t, "the pages to be cached", func() bool { return isCached(target) && isCached("/other") })
			}
			for _, args := range [][]string{{"https://a.test" + target}, {"--prefix", "a.test/blog/"}, {"--tag", "tag"}, {"--all"}} {
				fillCache()
				if result := first.RunCommand("purge", args...); result.ExitCode != 0 {
					t.Fatalf("purge %q: %s", args, result.Stderr)
				}
				testenv.WaitUntil(t, fmt.Sprintf("purge %q to arrive", args), func() bool { return !isCached(target) })
				if isCached("/other") == (args[0] == "--all") {
					t.Errorf("purge %q had the wrong effect on another page", args)
				}
			}

			fillCache()
			store.Pause()
			if result := first.RunCommand("purge", "--tag", "tag"); result.ExitCode != 1 || !strings.Contains(result.Stderr, "queued for the others") {
				t.Errorf("a purge during an outage gave %+v", result)
			}
			store.Resume()
			testenv.WaitUntil(t, "the queued purge to arrive", func() bool { return !isCached(target) })
		})
	}
}

func TestCacheServesStaleInsteadOfAChallenge(t *testing.T) {
	site, client := testsite.StartOverloadSite(t), testenv.NewClient(t)
	gateway := testenv.StartGateway(t, site.Config+"routes: [{path: /cached/*, cache: 1ms}]")
	navigate := func(path string) testenv.Response {
		return client.Get(gateway.URL(path), "User-Agent: Mozilla/5.0", "Accept: text/html", "Sec-Fetch-Mode: navigate", "Sec-Fetch-Dest: document")
	}
	expected := navigate("/cached/page").Body
	site.StartOverload(gateway)
	for range 2 { // a challenge is not stored
		if response := navigate("/cached/new"); response.Status != http.StatusServiceUnavailable || isCacheHit(response) {
			t.Errorf("an uncached page got %d, expected a challenge", response.Status)
		}
	}
	stale := navigate("/cached/page")
	if assertCacheStatus(t, stale, "detail=stale"); stale.Body != expected {
		t.Errorf("the stale page is %q, expected %q", stale.Body, expected)
	}
}

func TestCacheOverHTTP2AndItsMetrics(t *testing.T) {
	t.Parallel()
	origin, authority, client := startCacheOrigin(t), testenv.NewAuthority(t), testenv.NewClient(t)
	cert, key := authority.Issue("127.0.0.1").Write(t, filepath.Join(testenv.CreateTempDir(t), "site"))
	tlsAddress, adminAddress := testenv.ReserveAddr(t), testenv.ReserveAddr(t)
	gateway := testenv.StartGateway(t, origin.formatConfig(fmt.Sprintf(`
tls: {listen: %s, certificates: {cert: %s, key: %s}}
admin: {listen: %s, token: secret}
routes: [{path: /*, cache: 1h}]`, tlsAddress, cert, key, adminAddress)))
	http2Client := newTLSClient(t, tlsAddress, authority.Pool, true)

	const host = "Host: a.test"
	page := "https://" + tlsAddress + "/page"
	expected := http2Client.Get(page, host).Body
	if hit := http2Client.Get(page, host, "Cookie: _ga=1; _gid=2"); !isCacheHit(hit) || hit.Body != expected {
		t.Errorf("the second response is %q with %v", hit.Body, hit.Header)
	}
	assertCacheStatus(t, http2Client.Get(page, host, "Cookie: _ga=1; session=2"), "detail=cookie")
	assertCacheStatus(t, client.Get(gateway.URL("/page"), host), "uri-miss") // the scheme is part of the key

	const token = "Authorization: Bearer secret"
	client.Do("POST", "http://"+adminAddress+"/api/purge", `{"urls": ["http://a.test/page"]}`, token)
	assertCacheStatus(t, http2Client.Get(page, host), "uri-miss")
	for _, series := range []string{`cache_requests_total{result="miss"} 3`, `cache_bypasses_total{reason="cookie"} 1`, "cache_purges_total 1"} {
		testenv.WaitUntil(t, series, func() bool {
			return strings.Contains(client.Get("http://"+adminAddress+"/metrics", token).Body, series)
		})
	}
}

func TestCacheSizeFitsTheMemoryLimit(t *testing.T) {
	t.Parallel()
	config := startCacheOrigin(t).formatConfig("routes: [{path: /*, cache: 1h}]")
	gateway := testenv.StartGatewayWith(t, config, testenv.GatewayOptions{Env: []string{"GOMEMLIMIT=170MiB"}})
	gateway.WaitForLog("cache.size is reduced")
	if status := gateway.RunCommand("status").Stdout; !strings.Contains(status, "of 40 MiB used") {
		t.Errorf("the status is:\n%s", status)
	}
}

func TestCacheRespectsWhatRoutesAdd(t *testing.T) {
	t.Parallel()
	origin, client := startCacheOrigin(t), testenv.NewClient(t)
	gateway := testenv.StartGateway(t, origin.formatConfig(`
routes:
  - {path: /*, cache: 1h}
  - {path: /account, headers: {Cache-Control: private}}
  - {path: /page, when: {ip: 127.0.0.2}, request_headers: {X-Staff: "1"}}`))
	for range 2 {
		assertCacheStatus(t, client.Get(gateway.URL("/account")), "fwd=uri-miss; detail=private")
	}
	staffPage := testenv.NewClientFrom(t, "127.0.0.2").Get(gateway.URL("/page")).Body
	if client.Get(gateway.URL("/page")).Body == staffPage {
		t.Error("a page that was fetched with a route's request_headers reached a client outside that route")
	}
}
