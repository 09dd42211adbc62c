package browsertest

import (
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"gateway/internal/testutil/browser"
	"gateway/internal/testutil/testsite"
)

func openDashboard(t *testing.T, dashboardURL string) browser.Tab {
	page := browser.Start(t)
	page.Do(chromedp.Navigate(dashboardURL))
	page.WaitUntil(`["live", "incident"].includes(document.body.dataset.connection)`)
	return page
}

func TestDashboardShowsTrafficAndRemovesBan(t *testing.T) {
	site := testsite.StartAdminSite(t, "", `
routes:
  - path: /login
    limits:
      - {name: login, rate: 3/hour, ban: {for: 1h, after: 2}}
  - path: /pages/*
    limits:
      - {name: pages, rate: 1/hour, key: path, dry_run: true}
`)
	page := openDashboard(t, site.GetDashboardURL())
	page.WaitForText("#connection", "Live")
	page.WaitForText("#bans", "Nobody is banned")
	page.WaitForText("#served", "0 total")
	if got := page.Evaluate("location.href"); got != site.AdminURL("/") {
		t.Errorf("the address bar shows %s", got)
	}

	site.Client.CountGetStatuses(7, site.URL("/login"))
	site.Client.CountGetStatuses(2, site.URL("/pages/a"))
	page.WaitForText("#served", "5 total")
	page.WaitForText("#refused", "4 total")
	page.WaitUntil(`document.querySelectorAll("#chart path.served, #chart path.refused").length === 2`)
	page.WaitForText("#limits", "127.0.0.1")
	page.WaitForText("#limits", "1\nwould be refused")
	page.WaitForText("#upstreams", "Healthy")

	page.Do(chromedp.Click(chromedp.CSS("#time-windows [data-seconds='300']")))
	page.WaitForText("#traffic", "−5m")
	page.Do(chromedp.SendKeys(chromedp.CSS("#search"), "192.0.2"))
	page.WaitForText("#bans", "No match")
	page.Do(chromedp.Reload())

	page.WaitForText("#bans", "127.0.0.1")
	clickElement(page, "#bans [data-action=unban]")
	confirmDialog(page, "Unbanned 127.0.0.1")
	page.WaitForText("#bans", "Nobody is banned")
	site.ExpectStatus("a request after the unban", site.Client.Get(site.URL("/login")), 200)

	page.Do(chromedp.EmulateViewport(360, 740), chromedp.Reload())
	page.WaitForText("#limits", "login")
	if page.Evaluate("document.documentElement.scrollWidth <= innerWidth") != "true" {
		t.Error("the page is wider than a phone")
	}

	site.Stop()
	page.WaitForText("#connection", "Disconnected")
	site.Restart() // with a new token
	page.WaitForText("#connection", "Signed out")
}

func TestDashboardShowsKeysAsTextAndNoCredential(t *testing.T) {
	const markup = "<script>window.ran=1</script><img src=x>"
	site := testsite.StartAdminSite(t, "", testsite.CredentialRoutes+`
  - path: /pages/*
    skip: [by-bearer, by-header, by-cookie, by-param]
    limits:
      - {name: pages, rate: 1/hour, key: [ip, path], ban: {for: 1h, after: 1}}
`)
	page := openDashboard(t, site.GetDashboardURL())
	site.SendCredentials()
	site.Client.CountGetStatuses(3, site.URL("/pages/"+strings.ReplaceAll(url.PathEscape(markup), "%2F", "/")), "User-Agent: "+markup)

	page.WaitForText("#limits", markup)
	page.WaitForText("#top", markup)
	page.WaitForText("#bans", markup)
	page.WaitForText("#bans", "by-bearer")
	if got := page.Evaluate(`[window.ran, document.querySelectorAll("main script, main img").length]`); got != ",0" {
		t.Errorf("the key was parsed as HTML: %s", got)
	}
	_, token, _ := strings.Cut(site.GetDashboardURL(), "token=")
	pageState := page.Evaluate("[document.documentElement.outerHTML, JSON.stringify(localStorage), document.cookie, document.referrer]")
	if strings.Contains(pageState, "s3cret") || strings.Contains(pageState, token) {
		t.Errorf("the page contains a credential:\n%s", pageState)
	}
	if got := page.Evaluate(`performance.getEntriesByType("resource").filter((r) => !r.name.startsWith(location.origin)).length`); got != "0" {
		t.Errorf("the page loaded %s outside assets", got)
	}
}
