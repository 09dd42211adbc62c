package browsertest

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"gateway/internal/testutil/browser"
	"gateway/internal/testutil/testenv"
)

func TestDashboardExplainsAndEndsAnOverload(t *testing.T) {
	runAtBothWidths(t, func(t *testing.T, site *shop, page browser.Tab) {
		page.WaitForText("#top", "The workers are idle")
		checkAppearance(t, page, "idle")
		for index := range 30 {
			site.getPage("198.51.100.20", fmt.Sprint("/product/", index), chromeUserAgent)
			site.getPage("198.51.100.21", "/blog/news")
			site.postEmail("198.51.100.22", "/login", "ann@example.com")
		}
		site.getPage("198.51.100.23", "/private")
		site.startScraper()
		page.WaitForText("#warnings", "Upstream shop is overloaded")
		page.WaitForText("#connection", "Incident")
		site.assertStatus("a new browser", site.getPage("192.0.2.9", "/", chromeUserAgent, "Accept: text/html").Status, 503)

		for selector, pattern := range map[string]string{
			"#warnings":        `path /search\?q= \(\d+%\) and client 203.0.113.7 `,
			"#top-paths":       `^Paths\s+/search\?q=[^]*/product/\{id\}\n.*\n30 requests`,
			"#top-clients":     `^Clients\s+203.0.113.7`,
			"#top-networks":    `^Networks\s+203.0.113.0/24`,
			"#top-user-agents": `^User agents\s+python-requests`,
			"#served":          `[1-9]\d* total`, "#cached": `\s29 total`, "#challenged": `\s1 total`, "#refused": `\s28 total`,
			"#denied": `\s1 total`, "#dropped": `[1-9]\d* total`, "#failed": `\s0 total`,
			"#upstream-time": `[5-9]\d0\s*ms median`, "#queue-time": `median`, "#local-time": `median`,
			"#upstreams": `Overloaded[^]*class\s+\d+ queued`, "#cache": `29\s+hits`, "#challenge": `Solved\s+0 of 1`,
		} {
			waitForMatch(page, selector, pattern)
		}
		if text := page.Evaluate("document.body.innerText"); strings.Contains(text, "s3cret") || strings.Contains(text, "ann@") {
			t.Errorf("the page shows a parameter's value:\n%s", text)
		}
		checkAppearance(t, page, "overload")
		page.Evaluate(`document.querySelector("#chart").dispatchEvent(new PointerEvent("pointerdown",
			{bubbles: true, pointerType: "touch", clientX: document.querySelector("#chart").getBoundingClientRect().right - 1}))`)
		waitForMatch(page, "#traffic-caption", `^at \d`)

		clickElement(page, "#top-networks [data-action=ban][data-key='203.0.113.0/24']")
		page.Do(chromedp.SetValue(chromedp.CSS("dialog select"), "7d"))
		checkAppearance(t, page, "ban")
		confirmDialog(page, "Banned 203.0.113.0/24 for 7 days.")
		waitForMatch(page, "#bans", `203.0.113.0/24\s+manual · (7d 0h|6d 23h) left`)
		site.assertStatus("another address in the range", site.getPage("203.0.113.200", "/").Status, 429)
		waitForMatch(page, "#upstreams", `Workers busy\s+0 of 8`)
	})
}

func TestDashboardExplainsAnOutage(t *testing.T) {
	runAtBothWidths(t, func(t *testing.T, site *shop, page browser.Tab) {
		site.php.Stop()
		site.startTraffic(8, 200*time.Millisecond, func(int) { site.getPage("198.51.100.20", "/") })
		waitForMatch(page, "#warnings", `^Upstream shop is down: \S+ \(.*refused\)\. .*503`)
		waitForMatch(page, "#failed", `[1-9]\d* total`)
		waitForMatch(page, "#served", `\s0 total`)
		checkAppearance(t, page, "outage")
		site.php.Restart()
		page.WaitForText("#connection", "Live")
	})
}

func TestDashboardFindsAndAdmitsAClient(t *testing.T) {
	runAtBothWidths(t, func(t *testing.T, site *shop, page browser.Tab) {
		for range 3 {
			site.postEmail("198.51.100.20", "/login", "ann@example.com")
			site.postEmail("198.51.100.20", "/signup", "bob@example.com")
		}
		typeText(page, "#lookup-key", "198.51.100.20\r")
		waitForMatch(page, "#lookup", `(?=[^]*Banned for)(?=[^]*Refused for)[^]*site[^]*Admitted`)
		checkAppearance(t, page, "lookup")

		typeText(page, "#lookup-key", "Ann@example.com\r")
		waitForMatch(page, "#lookup", `^Client #\w+\s+Close\s+login[^]*2 of 2\s+Refused for`)
		clickElement(page, "#lookup [data-action=reset]")
		site.assertStatus("before the confirmation", site.postEmail("198.51.100.20", "/login", "ann@example.com"), 429)
		confirmDialog(page, "Cleared the counters of 198.51.100.20 #")
		site.assertStatus("after the reset", site.postEmail("198.51.100.20", "/login", "ann@example.com"), 200)

		typeText(page, "#lookup-key", "bob@example.com\r")
		waitForMatch(page, "#lookup", `^Client #\w+\s+Close\s+signup[^]*Banned for`)
		clickElement(page, "#lookup [data-action=unban]")
		confirmDialog(page, "Unbanned 198.51.100.20 #")
		site.assertStatus("after the unban", site.postEmail("198.51.100.20", "/signup", "bob@example.com"), 200)
		clickElement(page, "[data-action=closeLookup]")
		page.WaitUntil(`document.activeElement.id === "lookup-key" && !document.querySelector("#lookup").checkVisibility()`)
	})
}

func TestDashboardBansUnbansAndPurges(t *testing.T) {
	runAtBothWidths(t, func(t *testing.T, site *shop, page browser.Tab) {
		clickElement(page, "header [data-action=ban]")
		typeText(page, "dialog input", "example.com\r")
		page.WaitForText("dialog", "Only an address or a range can be banned")
		typeText(page, "dialog input", " 2001:db8::/32 ")
		confirmDialog(page, "Banned 2001:db8::/32 for 1 hour.")
		site.getPage("192.0.2.1", "/")
		clickElement(page, "#limits [data-action=ban]")
		confirmDialog(page, "Banned 192.0.2.1 for 1 hour.")
		page.WaitForText("#bans", "192.0.2.1")

		doubleClickElement(page, "#bans [data-action=unban]")
		site.assertStatus("before the confirmation", site.getPage("192.0.2.1", "/").Status, 429)
		doubleClickElement(page, "dialog[open] [type=submit]")
		page.WaitForText("#result", "Unbanned 192.0.2.1.")
		waitForMatch(page, "#bans", `^2001:db8::/32`)
		page.WaitUntil(`document.activeElement.id === "bans" && !document.querySelector("dialog").open`)
		site.assertStatus("the unbanned address", site.getPage("192.0.2.1", "/").Status, 200)
		site.assertStatus("the next row's ban", site.getPage("2001:db8:7::1", "/").Status, 429)

		getBodies := func() [2]string {
			return [2]string{site.getPage("192.0.2.1", "/blog/a").Body, site.getPage("192.0.2.1", "/blog/b").Body}
		}
		cached := getBodies()
		clickElement(page, "[data-action=purge]")
		typeText(page, "dialog input", site.URL("/blog/a"))
		confirmDialog(page, "Purged "+site.URL("/blog/a"))
		if actual := getBodies(); actual[0] == cached[0] || actual[1] != cached[1] {
			t.Errorf("after purging one URL: got %q, and before it %q", actual, cached)
		}
		clickElement(page, "[data-action=purge]")
		page.Do(chromedp.SetValue(chromedp.CSS("dialog select"), "all"))
		confirmDialog(page, "Purged the whole cache.")
		if getBodies()[1] == cached[1] {
			t.Error("purging everything left a response")
		}
	})
}

func TestDashboardSignsOutAndIn(t *testing.T) {
	runAtBothWidths(t, func(t *testing.T, site *shop, page browser.Tab) {
		origin, token, _ := strings.Cut(site.dashboardURL, "?token=")
		clickElement(page, "#sign-out")
		page.WaitForPage("Sign in to Gateway")
		page.Do(chromedp.Navigate(origin))
		if state := page.Evaluate(`[localStorage.length, document.title]`); state != "0,Sign in · Gateway" {
			t.Errorf("after signing out: got %s", state)
		}
		page.Do(chromedp.Navigate(origin + "?token=expired"))
		page.WaitForPage("This link has expired")
		checkAppearance(t, page, "sign-in")
		typeText(page, "#token", "incorrect\r")
		page.WaitForPage("That token is incorrect")
		typeText(page, "#token", token+"\r")
		page.WaitForPage("Live")
	})
}

func TestDashboardShowsEveryGatewayAndAStoreOutage(t *testing.T) {
	redis := testenv.StartRedis(t)
	settings := "redis: {url: 'redis://" + redis.Addr + "', timeout: 2s}"
	first, second := startShop(t, settings), startShop(t, settings)
	page := openDashboard(t, first.dashboardURL)
	first.getPage("192.0.2.1", "/")
	second.getPage("192.0.2.1", "/")
	second.php.Stop()
	second.startTraffic(6, 500*time.Millisecond, func(int) { second.client.Get(second.URL("/")) })
	waitForMatch(page, "#cluster", second.Addr+`\s+.*\s+Incident[^]*Upstream shop is down`)
	page.WaitForText("#warnings", second.Addr+" has an incident. Upstream shop is down")
	waitForMatch(page, "#cluster-totals", `2\s+served\s+\d+\s+failed`)
	checkAppearance(t, page, "cluster")
	page.Do(chromedp.EmulateViewport(360, 800))
	checkAppearance(t, page, "cluster")

	second.Pause()
	defer second.Resume()
	page.WaitForText("#warnings", second.Addr+" has not reported for")
	page.WaitForText("#cluster", "Unreachable")
	redis.Kill()
	page.WaitForText("#warnings", "The shared store (redis) is unreachable. Limits still hold")
}

// TestDashboardScreenshot saves the picture for the docs, as dashboard.png in the -screenshots directory.
func TestDashboardScreenshot(t *testing.T) {
	if *screenshotDirectory == "" {
		t.Skip("-screenshots is not set")
	}
	site := startShop(t, "redis: {url: 'redis://"+testenv.StartRedis(t).Addr+"', timeout: 2s}")
	site.RunCommand("ban", "192.0.2.128/25", "--for", "7d")
	userAgents := []string{chromeUserAgent, chromeUserAgent, "User-Agent: Mozilla/5.0 (iPhone) Safari/604.1", "User-Agent: Mozilla/5.0 (X11; Linux) Firefox/140.0", "User-Agent: ShopApp/4.2"}
	site.startTraffic(8, 0, func(index int) {
		time.Sleep(rand.N(400 * time.Millisecond))
		targets := []string{"/", fmt.Sprint("/product/", index), fmt.Sprint("/product/", index), "/blog/news", "/blog/sale", "/blog/news", "/checkout", fmt.Sprint("/order/", index, "/invoice")}
		address := fmt.Sprintf("%s%d", []string{"198.51.100.", "198.51.100.", "192.0.2.", "2001:db8:7::", "2001:db8:a::"}[rand.N(5)], 1+rand.N(140))
		site.getPage(address, targets[rand.N(len(targets))], userAgents[rand.N(len(userAgents))], []string{"Accept: text/html", "Accept: */*"}[rand.N(2)])
	})
	site.startTraffic(1, 400*time.Millisecond, func(int) {
		site.postEmail("198.51.100.66", "/login", "admin@example.com")
		site.postEmail("198.51.100.66", "/signup", "admin@example.com")
	})
	time.Sleep(35 * time.Second)
	site.startScraper()
	time.Sleep(23 * time.Second)
	page := openDashboard(t, site.dashboardURL)
	page.Do(chromedp.EmulateViewport(1280, 900, chromedp.EmulateScale(1.5)))
	page.WaitForText("#bans", "manual")
	checkAppearance(t, page, "docs")
	page.Evaluate(`document.querySelectorAll("#limits, .optional ~ section").forEach((e) => e.closest("section").hidden = true)`)
	saveScreenshot(t, page, "dashboard.png")
}
