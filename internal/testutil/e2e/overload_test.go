package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"gateway/internal/admission/challenge"
	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
)

var browserHeader = []string{"User-Agent: Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0", "Accept: text/html,*/*"}

func isChallenge(response testenv.Response) bool {
	return response.Status == 503 && strings.Contains(response.Body, "data-token")
}

// obtainClearance solves the challenge of url at issuer, redeems it at redeemer, and returns the Cookie header line.
func obtainClearance(t *testing.T, url string, redeemer *testenv.GatewayProcess) string {
	t.Helper()
	client := testenv.NewClient(t)
	page := client.Get(url, browserHeader...)
	solution, ok := challenge.SolvePage([]byte(page.Body))
	if !ok || page.Header.Get("Cache-Control") != "no-store" || page.Header.Get("Retry-After") == "" {
		t.Fatalf("not a challenge: %+v", page)
	}
	response := client.Do("POST", redeemer.URL(challenge.SolutionPath), "", challenge.SolutionHeader+": "+solution)
	cookie, _, _ := strings.Cut(response.Header.Get("Set-Cookie"), ";")
	if response.Status != 204 || cookie == "" {
		t.Fatalf("the solution got %+v", response)
	}
	return "Cookie: " + cookie
}

func TestOnlyBrowserNavigationsAreChallengedUnderOverload(t *testing.T) {
	site := testsite.StartOverloadSite(t)
	gateway := testenv.StartGateway(t, site.Config+`
exempt: 127.0.0.9
routes:
- {path: /checkout, priority: high}
- {path: /open, challenge: off}
- {path: /once, limits: {rate: 1/day}}
`)
	client := testenv.NewClient(t)
	if response := client.Get(gateway.URL("/"), browserHeader...); response.Status != 200 {
		t.Fatalf("without overload: got %+v", response)
	}
	client.Get(gateway.URL("/?user=first"), "Cookie: PHPSESSID=named")
	site.StartOverload(gateway)

	for name, response := range map[string]testenv.Response{
		"a client that is not a browser": client.Get(gateway.URL("/")),
		"a POST":                         client.PostForm(gateway.URL("/"), "a=1", browserHeader...),
		"robots.txt":                     client.Get(gateway.URL("/robots.txt"), browserHeader...),
		"a static file":                  client.Get(gateway.URL("/static.html"), browserHeader...),
		"priority: high":                 client.Get(gateway.URL("/checkout"), browserHeader...),
		"challenge: off":                 client.Get(gateway.URL("/open"), browserHeader...),
		"an exempt address":              testenv.NewClientFrom(t, "127.0.0.9").Get(gateway.URL("/"), browserHeader...),
		"a named user":                   client.Get(gateway.URL("/"), append(browserHeader, "Cookie: PHPSESSID=named")...),
	} {
		if response.Status != 200 {
			t.Errorf("%s: got %d", name, response.Status)
		}
	}
	cookie := obtainClearance(t, gateway.URL("/once"), gateway)
	if response := client.Get(gateway.URL("/once"), append(browserHeader, cookie+"; a=1")...); response.Body != "uri=/once cookies=a=1" {
		t.Errorf("with a clearance: got %+v", response)
	}
	if response := client.Get(gateway.URL("/once"), append(browserHeader, cookie)...); response.Status != 429 {
		t.Errorf("a clearance lifted a limit: got %d", response.Status)
	}
	if forged := cookie[:len(cookie)-8] + "00000000"; !isChallenge(client.Get(gateway.URL("/"), append(browserHeader, forged)...)) {
		t.Error("a forged clearance was accepted")
	}
}

func TestNavigationThatWaitsWhenOverloadBeginsIsChallenged(t *testing.T) {
	gateway := testenv.StartGateway(t, testsite.StartOverloadSite(t).Config+"routes: [{path: /once, limits: {rate: 1/day}}]")
	client := testenv.NewClient(t)
	var slowRequests sync.WaitGroup
	for range 2 {
		slowRequests.Go(func() { client.Get(gateway.URL("/?ms=6000")) })
	}
	waitForCommandOutput(t, gateway, `^site 2 of 2`, "status")
	if response := client.Get(gateway.URL("/once"), browserHeader...); !isChallenge(response) {
		t.Errorf("got %+v", response)
	}
	if response := client.Get(gateway.URL("/once")); response.Status != 200 {
		t.Errorf("the challenged request was charged, or an API client was challenged: got %d", response.Status)
	}
	slowRequests.Wait()
}

func TestClearancesAreValidAcrossGatewaysAddressesAndRestarts(t *testing.T) {
	site := testsite.StartOverloadSite(t)
	const routes = "challenge: always\nroutes: [{limits: {rate: 2/day, key: clearance}}]\n"
	for name, settings := range map[string]string{
		"redis":     "redis: redis://" + testenv.StartRedis(t).Addr,
		"memcached": "memcached: " + testenv.StartMemcached(t).Addr,
	} {
		first, second := testenv.StartGateway(t, site.Config+routes+settings), testenv.StartGateway(t, site.Config+routes+settings)
		cookie := obtainClearance(t, first.URL("/"), second)
		for i, expected := range []int{200, 200, 429} {
			if response := testenv.NewClientFrom(t, fmt.Sprintf("127.0.%d.1", i+1)).Get(first.URL("/"), cookie); response.Status != expected {
				t.Errorf("%s, request %d: got %d, expected %d", name, i, response.Status, expected)
			}
		}
	}
	gateway := testenv.StartGateway(t, site.Config+routes+"state_dir: "+testenv.CreateTempDir(t))
	cookie := obtainClearance(t, gateway.URL("/"), gateway)
	gateway.Kill()
	gateway.Restart()
	if response := testenv.NewClient(t).Get(gateway.URL("/"), cookie); response.Status != 200 {
		t.Errorf("after a restart: got %d", response.Status)
	}
}

func TestOnlyAVerifiedCrawlerPassesAMandatoryChallenge(t *testing.T) {
	const googlebot = "User-Agent: Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
	dns := testenv.StartDNS(t, testenv.DNSRecord{Address: "127.0.7.1", Host: "crawl-1.googlebot.com."})
	gateway := testenv.StartGateway(t, testsite.StartOverloadSite(t).Config+"challenge: always\nresolver: "+dns.Addr)
	impostor, crawler := testenv.NewClientFrom(t, "127.0.7.2"), testenv.NewClientFrom(t, "127.0.7.1")
	impostor.Get(gateway.URL("/"), googlebot)
	testenv.WaitUntil(t, "the crawler to be verified", func() bool { return crawler.Get(gateway.URL("/"), googlebot).Status == 200 })
	for _, target := range []string{"/", "/?gateway_queue=1"} {
		if !isChallenge(impostor.Get(gateway.URL(target), googlebot)) {
			t.Errorf("a false claim was served %s", target)
		}
	}
}

func TestTheNetworkKey(t *testing.T) {
	gateway := testenv.StartGateway(t, testsite.StartOverloadSite(t).Config+"routes: [{limits: {rate: 1/day, key: network}}]")
	for _, c := range []struct {
		source string
		status int
	}{{"127.0.1.1", 200}, {"127.0.1.2", 429}, {"127.0.2.1", 200}} {
		if response := testenv.NewClientFrom(t, c.source).Get(gateway.URL("/")); response.Status != c.status {
			t.Errorf("%+v: got %d", c, response.Status)
		}
	}
	gateway.RunCommand("reset", "127.0.1.0/24")
	if response := testenv.NewClientFrom(t, "127.0.1.3").Get(gateway.URL("/")); response.Status != 200 {
		t.Errorf("after reset: got %d", response.Status)
	}
}
