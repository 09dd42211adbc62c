package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"gateway/internal/admission/challenge"
	"gateway/internal/ops/admin"
	"gateway/internal/testutil/testenv"
)

// These tests combine the cache, .htaccess files, route conditions, fallbacks and the challenge.

// startHtaccessSite returns the settings of a PHP upstream that has files and applies all .htaccess directives.
func startHtaccessSite(t *testing.T, files map[string]string) string {
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{Workers: 2})
	return fmt.Sprintf("{php: %q, root: %q, htaccess: all}", php.Addr, testenv.CreateSite(t, files))
}

func assertResponseStatus(t *testing.T, description string, response testenv.Response, expected int) {
	t.Helper()
	if response.Status != expected {
		t.Errorf("%s: got %d %.60q, expected %d", description, response.Status, response.Body, expected)
	}
}

func TestFailedErrorDocumentDoesNotUseTheFallbackUpstream(t *testing.T) {
	t.Parallel()
	root := testenv.CreateSite(t, map[string]string{
		".htaccess": "ErrorDocument 403 /error.php", "error.php": "<?php", "private/.htaccess": "Require all denied",
	})
	gateway := testenv.StartGateway(t, fmt.Sprintf(`
upstreams:
  site: {php: %q, root: %q, htaccess: all}
  mirror: {http: '%s'}
routes: [{upstream: site, fallback: {upstream: mirror}}]`, testenv.ReserveAddr(t), root, startCacheOrigin(t).Listener.Addr()))
	client := testenv.NewClient(t)
	assertResponseStatus(t, "a denied path", client.Get(gateway.URL("/private/report")), http.StatusForbidden)
	assertResponseStatus(t, "a public path", client.Get(gateway.URL("/error.php")), http.StatusOK)
}

func TestAccessRulesApplyToTheFallbackForRefusedRequests(t *testing.T) {
	t.Parallel()
	root := testenv.CreateSite(t, map[string]string{"index.html": "home", "private/.htaccess": "Require all denied"})
	gateway := testenv.StartGateway(t, fmt.Sprintf(`
upstreams:
  site: {root: %q}
  mirror: {http: '%s'}
routes:
- {upstream: site, fallback: {upstream: mirror, when_refused: 1%%}, limits: {rate: 1/day, key: global}}
- {path: /closed, respond: 403}
- {path: /moved, redirect: /}
- {path: /form, params: {action: delete}, deny: true}`, root, startCacheOrigin(t).Listener.Addr()))
	client := testenv.NewClient(t)
	client.CountGetStatuses(3, gateway.URL("/page"))
	assertResponseStatus(t, "a public path", client.Get(gateway.URL("/page")), http.StatusOK)
	if response := client.PostForm(gateway.URL("/form"), "action=save"); !strings.HasPrefix(response.Body, "POST /form") {
		t.Errorf("a permitted form got %d %q, expected the fallback's response", response.Status, response.Body)
	}
	for description, response := range map[string]testenv.Response{
		"Require all denied":       client.Get(gateway.URL("/private/report")),
		"respond":                  client.Get(gateway.URL("/closed")),
		"redirect":                 client.Get(gateway.URL("/moved")),
		"deny by a body parameter": client.PostForm(gateway.URL("/form"), "action=delete"),
	} {
		assertResponseStatus(t, description, response, http.StatusTooManyRequests)
	}
}

func TestForwardedPreflightAvoidsNoRestriction(t *testing.T) {
	t.Parallel()
	gateway := testenv.StartGateway(t, fmt.Sprintf(`
upstreams:
  public: {root: %q}
  internal: {http: '%s'}
routes:
- {upstream: public}
- {path: /api/*, methods: [GET, POST], upstream: internal, cors: "https://app.test", only: 127.0.0.2}`,
		testenv.CreateSite(t, map[string]string{"index.html": "home"}), startCacheOrigin(t).Listener.Addr()))
	sendPreflight := func(target, origin string) testenv.Response {
		return testenv.NewClient(t).Do("OPTIONS", gateway.URL(target), "", "Origin: "+origin, "Access-Control-Request-Method: GET")
	}
	assertResponseStatus(t, "a listed origin", sendPreflight("/api/users", "https://app.test"), http.StatusNoContent)
	assertResponseStatus(t, "another origin", sendPreflight("/api/users", "https://other.test"), http.StatusNotFound)
}

func TestCacheFollowsRestrictionsThatTheGatewayAddsToAResponse(t *testing.T) {
	t.Parallel()
	const script = `<?php echo $_SERVER['REMOTE_ADDR'], ' ', $_SERVER['HTTP_ACCEPT_LANGUAGE'];`
	site := startHtaccessSite(t, map[string]string{
		"index.php":         script,
		"private/index.php": script, "private/.htaccess": `Header set Cache-Control "private"`,
		"no-store/index.php": script, "no-store/.htaccess": `Header always set Cache-Control "no-store"`,
		"vary/index.php": script, "vary/.htaccess": `Header append Vary Accept-Language`,
		"public/index.php": script, "public/.htaccess": `Header append X-Site a`,
	})
	gateway := testenv.StartGateway(t, "upstreams: {site: "+site+`}
routes:
- {cache: 1h}
- {path: /route-vary, headers: {Vary: Accept-Language}}
- {path: /route-cdn, headers: {CDN-Cache-Control: no-store}}`)
	first, second := testenv.NewClient(t), testenv.NewClientFrom(t, "127.0.0.2")
	for _, path := range []string{"/private/", "/no-store/", "/vary/", "/route-vary", "/route-cdn"} {
		first.Get(gateway.URL(path), "Accept-Language: de")
		if body := second.Get(gateway.URL(path), "Accept-Language: fr").Body; body != "127.0.0.2 fr" {
			t.Errorf("%s: the second client got %q", path, body)
		}
	}
	for _, path := range []string{"/vary/", "/route-vary", "/public/"} {
		first.Get(gateway.URL(path), "Accept-Language: de")
		hit := second.Get(gateway.URL(path), "Accept-Language: de")
		if assertCacheStatus(t, hit, "hit"); path == "/public/" && hit.Header.Get("X-Site") != "a" {
			t.Errorf("the directive was not applied exactly once: %v", hit.Header)
		}
	}
}

func TestMandatoryChallengeWithOtherFeatures(t *testing.T) {
	t.Parallel()
	site := startHtaccessSite(t, map[string]string{
		"index.php":        `<?php echo 'page';`,
		"strict/index.php": `<?php`, "strict/.htaccess": "Header always set Content-Security-Policy \"default-src 'self'\"\nHeader always set Cache-Control max-age=600",
	})
	gateway := testenv.StartGateway(t, "upstreams: {site: "+site+"}\ndeny: 127.0.0.3\nroutes: [{cache: 1h, challenge: always}]")
	client := testenv.NewClient(t)

	header := client.Get(gateway.URL("/strict/"), browserHeader...).Header
	if header.Get("Content-Security-Policy") != challenge.ContentSecurityPolicy || header.Get("Cache-Control") != "no-store" {
		t.Errorf("a .htaccess file changed the challenge's header to %v", header)
	}

	assertResponseStatus(t, "robots.txt", client.Get(gateway.URL("/robots.txt")), http.StatusOK)
	assertResponseStatus(t, "robots.txt with a query", client.Get(gateway.URL("/robots.txt?rest_route=/wp/v2/posts")), http.StatusServiceUnavailable)
	assertResponseStatus(t, "a POST to robots.txt", client.PostForm(gateway.URL("/robots.txt"), "s=a"), http.StatusServiceUnavailable)

	solution, _ := challenge.SolvePage([]byte(client.Get(gateway.URL("/"), browserHeader...).Body))
	denied := testenv.NewClientFrom(t, "127.0.0.3").Do("POST", gateway.URL(challenge.SolutionPath), "", challenge.SolutionHeader+": "+solution)
	assertResponseStatus(t, "a solution from a denied address", denied, http.StatusForbidden)

	// A browser that got a cached page without a clearance could not send that page's forms and fetches.
	cleared := append([]string{obtainClearance(t, gateway.URL("/"), gateway)}, browserHeader...)
	client.Get(gateway.URL("/"), cleared...)
	assertCacheStatus(t, client.Get(gateway.URL("/"), cleared...), "hit")
	assertCacheStatus(t, client.Get(gateway.URL("/")), "hit")
	if response := client.Get(gateway.URL("/"), browserHeader...); !isChallenge(response) {
		t.Errorf("a browser without a clearance got %d for a cached page", response.Status)
	}
}

func TestBackgroundRefreshKeepsTheClearance(t *testing.T) {
	t.Parallel()
	origin, client := startCacheOrigin(t), testenv.NewClient(t)
	gateway := testenv.StartGateway(t, origin.formatConfig(`
routes:
- {path: /gate, challenge: always}
- {path: /page, when: {client: cleared}, cache: true}`))
	cookie, url := obtainClearance(t, gateway.URL("/gate"), gateway), gateway.URL("/page?Cache-Control=max-age=0,stale-while-revalidate=600")
	first := client.Get(url, cookie).Body
	testenv.WaitUntil(t, "a background refresh", func() bool { return client.Get(url, cookie).Body != first })
}

func TestCacheFetchOfALowerClassDelaysNoHigherClass(t *testing.T) {
	t.Parallel()
	running, queued := make(chan struct{}), make(chan struct{})
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/running":
			<-running
		case "/queued":
			<-queued
		}
		_, _ = io.WriteString(w, "page")
	}))
	defer origin.Close()
	gateway := testenv.StartGateway(t, fmt.Sprintf(
		"upstreams: {site: {http: '%s', workers: 1, queue: {timeout: 5min}}}\nexempt: 127.0.0.9\nroutes: [{cache: 1h}]", origin.Listener.Addr()))

	var clients sync.WaitGroup
	finishRunning := sync.OnceFunc(func() { close(running) })
	defer func() { finishRunning(); close(queued); clients.Wait() }()
	startRequest := func(source, path string) <-chan testenv.Response {
		result := make(chan testenv.Response, 1)
		clients.Go(func() { result <- testenv.NewClientFrom(t, source).Get(gateway.URL(path)) })
		return result
	}
	waitForQueue := func(waitingCount int) {
		testenv.WaitUntil(t, fmt.Sprint(waitingCount, " queued requests"), func() bool {
			var status admin.Status
			return json.Unmarshal([]byte(gateway.RunCommand("status", "--json").Stdout), &status) == nil &&
				status.Upstreams[0].Busy == 1 && status.Upstreams[0].Queued == waitingCount
		})
	}
	startRequest("127.0.0.2", "/running")
	waitForQueue(0)
	startRequest("127.0.0.3", "/queued")
	waitForQueue(1)
	gateway.WaitForLog("upstream overloaded")
	startRequest("127.0.0.4", "/page")
	waitForQueue(2)
	startRequest("127.0.0.5", "/page") // it waits for the previous request's fetch, and not in the queue

	if response := testenv.NewClient(t).Get(gateway.URL("/page"), browserHeader...); !isChallenge(response) {
		t.Errorf("a browser got %d, expected a challenge", response.Status)
	}
	high := startRequest("127.0.0.9", "/page")
	waitForQueue(3)
	finishRunning()
	assertCacheStatus(t, <-high, "stored")
}

func TestPathAliasAvoidsNeitherAChallengeNorCacheFalse(t *testing.T) {
	t.Parallel()
	gateway := testenv.StartGateway(t, "upstreams: {site: "+startHtaccessSite(t, map[string]string{"index.php": `<?php echo $_SERVER['REMOTE_ADDR'];`})+`}
routes:
- {cache: 1h}
- {path: [/search, /api/*], challenge: always}
- {path: /api/hook, challenge: off}
- {path: /find, rewrite: /index.php/search}
- {path: [/intranet, /news/*], cache: false}
- {path: /news/public, cache: 1h}`)
	first, second := testenv.NewClient(t), testenv.NewClientFrom(t, "127.0.0.2")
	for _, path := range []string{"/search", "/search/", "/Search", "/index.php/search", "/find"} {
		if response := first.Get(gateway.URL(path)); !isChallenge(response) || strings.Contains(response.Body, "data-fallback") {
			t.Errorf("%s: got %d, expected a mandatory challenge", path, response.Status)
		}
	}
	for _, path := range []string{"/intranet", "/intranet/", "/index.php/intranet"} {
		first.Get(gateway.URL(path))
		if body := second.Get(gateway.URL(path)).Body; body != "127.0.0.2" {
			t.Errorf("%s: the second client got the page of %s", path, body)
		}
	}
	assertResponseStatus(t, "a more specific challenge: off", first.Get(gateway.URL("/api/hook")), http.StatusOK)
	assertCacheStatus(t, first.Get(gateway.URL("/news/public")), "stored")
}

func TestRouteRewriteAvoidsNoHtaccessRefusal(t *testing.T) {
	t.Parallel()
	gateway := testenv.StartGateway(t, "upstreams: {site: "+startHtaccessSite(t, map[string]string{
		"index.php":       `<?php echo $_SERVER['QUERY_STRING'];`,
		".htaccess":       "RewriteEngine on\nRewriteRule ^secret - [F]\nErrorDocument 404 missing",
		"admin/.htaccess": "Require ip 127.0.0.2",
	})+"}\nroutes: [{path: /*, rewrite: '/index.php?q={path}'}]")
	client := testenv.NewClient(t)
	assertResponseStatus(t, "Require", client.Get(gateway.URL("/admin/users")), http.StatusForbidden)
	assertResponseStatus(t, "[F]", client.Get(gateway.URL("/secret")), http.StatusForbidden)
	assertResponseStatus(t, "a public path", client.Get(gateway.URL("/page")), http.StatusOK)
	if body := testenv.NewClientFrom(t, "127.0.0.2").Get(gateway.URL("/admin/users")).Body; body != "q=/admin/users" {
		t.Errorf("a permitted client got %q", body)
	}
}

// A repeated POST would carry SameSite cookies that the browser withheld from the original.
func TestChallengeRepeatsOnlyASameOriginPost(t *testing.T) {
	t.Parallel()
	gateway := testenv.StartGateway(t, startCacheOrigin(t).formatConfig("challenge: always"))
	for header, expected := range map[string]bool{
		"Origin: http://" + gateway.Addr: true, "Sec-Fetch-Site: same-origin": true,
		"Origin: http://other.test": false, "Origin: null": false, "Sec-Fetch-Site: cross-site": false, "Accept: text/html": false,
	} {
		response := testenv.NewClient(t).PostForm(gateway.URL("/"), "a=1", header)
		if actual := strings.Contains(response.Body, "data-repost"); !isChallenge(response) || actual != expected {
			t.Errorf("%s: status %d, repeated: %v, expected %v", header, response.Status, actual, expected)
		}
	}
}
