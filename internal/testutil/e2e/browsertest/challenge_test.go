package browsertest

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"gateway/internal/testutil/browser"
	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
)

// insecureOrigin makes site.test resolve to loopback. Unlike 127.0.0.1 it is not a secure context.
var insecureOrigin = chromedp.Flag("host-resolver-rules", "MAP site.test 127.0.0.1")

func TestChromiumSolvesTheChallengeOnPlainHTTP(t *testing.T) {
	site := testsite.StartOverloadSite(t)
	gateway := testenv.StartGateway(t, site.Config+`routes: [{headers: {Content-Security-Policy: "script-src 'none'"}}]`)
	site.StartOverload(gateway)
	tab := browser.Start(t, insecureOrigin)
	tab.Do(chromedp.Navigate(strings.Replace(gateway.URL("/page?a=1#part"), "127.0.0.1", "site.test", 1)))
	tab.WaitForPage("uri=/page?a=1 cookies=")
	if state := tab.Evaluate("[location.search + location.hash, document.body.innerText, isSecureContext]"); state != "?a=1#part,uri=/page?a=1 cookies=,false" {
		t.Errorf("got %s", state)
	}
}

// The proxy between the browser and the gateway counts challenges, and can drop cookies as a misconfigured CDN does.
func TestChromiumWithoutJavaScriptOrCookiesWaitsInTheQueue(t *testing.T) {
	site := testsite.StartOverloadSite(t)
	gateway := testenv.StartGateway(t, site.Config)
	site.StartOverload(gateway)
	for name, maxChallenges := range map[string]int32{"no JavaScript": 1, "no cookies": 2} {
		t.Run(name, func(t *testing.T) {
			var challengeCount atomic.Int32
			proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: gateway.Addr})
			proxy.ModifyResponse = func(response *http.Response) error {
				if response.Header.Del("Set-Cookie"); response.StatusCode == http.StatusServiceUnavailable {
					challengeCount.Add(1)
				}
				return nil
			}
			server := httptest.NewServer(proxy)
			defer server.Close()
			tab := browser.Start(t)
			if _, err := chromedp.Call(tab.Context, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: name == "no JavaScript"}); err != nil {
				t.Fatal(err)
			}
			tab.Do(chromedp.Navigate(server.URL + "/page?a=1"))
			tab.WaitForPage("uri=/page?a=1 cookies=")
			if count := challengeCount.Load(); count < 1 || count > maxChallenges {
				t.Errorf("%d challenges, expected 1 to %d", count, maxChallenges)
			}
		})
	}
}
