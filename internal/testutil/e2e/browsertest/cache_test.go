package browsertest

import (
	"encoding/json"
	"testing"

	"github.com/chromedp/chromedp"

	"gateway/internal/ops/admin"
	"gateway/internal/testutil/browser"
	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
)

// A header or cookie that Chromium sends, and that the cache does not know, would make every page view a bypass.
func TestChromiumIsServedFromTheCache(t *testing.T) {
	gateway := testenv.StartGateway(t, testsite.StartOverloadSite(t).Config+"routes: [{cache: 1h, challenge: always}]")
	tab := browser.Start(t)
	tab.Do(chromedp.Navigate(gateway.URL("/page?utm_source=first")))
	tab.WaitForPage("uri=/page cookies=")
	tab.Evaluate(`document.cookie = "_ga=1"`)
	tab.Do(chromedp.Navigate(gateway.URL("/page?fbclid=second")), chromedp.Reload())
	tab.WaitForPage("uri=/page cookies=")

	var status admin.Status
	testenv.WaitUntil(t, "two hits", func() bool {
		return json.Unmarshal([]byte(gateway.RunCommand("status", "--json").Stdout), &status) == nil && status.Cache.Hits+status.Cache.Bypasses >= 2
	})
	if status.Cache.Bypasses != 0 {
		t.Errorf("the browser bypassed the cache: %v", status.Cache.BypassReasons)
	}
}
