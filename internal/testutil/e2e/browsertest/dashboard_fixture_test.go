package browsertest

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"gateway/internal/testutil/browser"
	"gateway/internal/testutil/testenv"
)

var screenshotDirectory = flag.String("screenshots", "", "save screenshots of the dashboard in this `directory`")

const shopScript = `<?php
$path = strtok($_SERVER['REQUEST_URI'], '?');
usleep(1000 * (['/search' => 600, '/checkout' => 120][$path] ?? 30));
echo hrtime(true);`

const shopConfig = `
admin: %s
trusted_proxies: 127.0.0.1
upstreams: {shop: {php: %q, root: %q, workers: 8, queue: {size: 12}}}
routes:
  - {path: /*, limits: [{name: site, rate: 600/min}]}
  - {path: /login, limits: [{name: login, rate: 2/hour, key: [ip, "param:email"]}]}
  - {path: /signup, limits: [{name: signup, rate: 1/hour, key: [ip, "param:email"], ban: {for: 1h, after: 1}}]}
  - {path: /blog/*, cache: 10min}
  - {path: /private, deny: true}
%s`

const (
	chromeUserAgent  = "User-Agent: Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/140.0"
	scraperUserAgent = "User-Agent: python-requests/2.32"
	scraperAddress   = "203.0.113.7"
)

// A shop is a PHP site with eight workers behind a gateway. Its clients' addresses are in X-Forwarded-For.
type shop struct {
	*testenv.GatewayProcess
	t            *testing.T
	php          *testenv.Process
	client       *testenv.Client
	dashboardURL string
}

func startShop(t *testing.T, settings string) *shop {
	s := &shop{t: t, php: testenv.StartPHPFPM(t, testenv.PHPOptions{Workers: 8, TCP: true}), client: testenv.NewClient(t)}
	root := testenv.CreateSite(t, map[string]string{"index.php": shopScript})
	s.GatewayProcess = testenv.StartGateway(t, fmt.Sprintf(shopConfig, testenv.ReserveAddr(t), s.php.Addr, root, settings))
	s.dashboardURL = regexp.MustCompile(`dashboard: (\S+)`).FindStringSubmatch(s.ReadLog())[1]
	return s
}

func (s *shop) getPage(address, target string, header ...string) testenv.Response {
	return s.client.Get(s.URL(target), append(header, "X-Forwarded-For: "+address)...)
}

func (s *shop) postEmail(address, target, email string) int {
	return s.client.PostForm(s.URL(target), "email="+email, "X-Forwarded-For: "+address).Status
}

func (s *shop) assertStatus(description string, actual, expected int) {
	s.t.Helper()
	if actual != expected {
		s.t.Errorf("%s: status %d, expected %d", description, actual, expected)
	}
}

// startTraffic calls send repeatedly on each of connectionCount goroutines, until the test ends.
func (s *shop) startTraffic(connectionCount int, interval time.Duration, send func(requestIndex int)) {
	ctx, cancel := context.WithCancel(context.Background())
	var senders sync.WaitGroup
	for first := range connectionCount {
		senders.Go(func() {
			for index := first; ctx.Err() == nil; index += connectionCount {
				send(index)
				time.Sleep(interval)
			}
		})
	}
	s.t.Cleanup(func() {
		cancel()
		senders.Wait()
	})
}

// startScraper occupies every worker, and overfills the queue.
func (s *shop) startScraper() {
	s.startTraffic(22, 700*time.Millisecond, func(index int) {
		if s.getPage(scraperAddress, fmt.Sprint("/search?q=s3cret", index), scraperUserAgent).Status == http.StatusOK {
			s.getPage(scraperAddress, fmt.Sprint("/search?q=s3cret", index), scraperUserAgent)
		}
	})
}

// runAtBothWidths runs test with a new shop and its dashboard, on a desktop and on a phone.
func runAtBothWidths(t *testing.T, test func(t *testing.T, site *shop, page browser.Tab)) {
	for name, width := range map[string]int64{"desktop": 1280, "phone": 360} {
		t.Run(name, func(t *testing.T) {
			site := startShop(t, "")
			page := openDashboard(t, site.dashboardURL)
			page.Do(chromedp.EmulateViewport(width, 800))
			test(t, site, page)
		})
	}
}

func clickElement(page browser.Tab, selector string) {
	page.WaitUntil(fmt.Sprintf("!!document.querySelector(%q)", selector))
	page.Do(chromedp.Click(chromedp.CSS(selector)))
}

// doubleClickElement sends both clicks to one position, as a mouse does.
func doubleClickElement(page browser.Tab, selector string) {
	var x, y float64
	_, _ = fmt.Sscan(page.Evaluate(fmt.Sprintf(`(() => {
		const element = document.querySelector(%q);
		element.scrollIntoView({block: "center"});
		const box = element.getBoundingClientRect();
		return (box.x + box.width / 2) + " " + (box.y + box.height / 2);
	})()`, selector)), &x, &y)
	page.Do(chromedp.MouseClickXY(x, y), chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
}

func typeText(page browser.Tab, selector, text string) {
	page.Evaluate(fmt.Sprintf("document.querySelector(%q).value = ''", selector))
	page.Do(chromedp.SendKeys(chromedp.CSS(selector), text))
}

func confirmDialog(page browser.Tab, expectedResult string) {
	clickElement(page, "dialog[open] [type=submit]")
	page.WaitForText("#result", expectedResult)
	page.WaitUntil(`!document.querySelector("dialog").open`)
}

func waitForMatch(page browser.Tab, selector, pattern string) {
	page.WaitUntil(fmt.Sprintf("new RegExp(%q).test(document.querySelector(%q)?.innerText)", pattern, selector))
}

// layoutCheck lists what overflows the page, overlaps in the header, is cut off, needs a hover, or has a contrast below 4.5.
const layoutCheck = `(() => {
	const faults = [], findAll = (selector) => [...document.querySelectorAll(selector)].filter((e) => e.checkVisibility());
	if (document.documentElement.scrollWidth > innerWidth) faults.push("the page is too wide");
	const boxes = findAll("header > *").map((e) => e.getBoundingClientRect());
	if (boxes.some((a, i) => boxes.slice(0, i).some((b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom))) faults.push("the header overlaps");
	for (const e of findAll("[title], .key, .card, .row, h3, .outcome")) if (e.title || e.scrollWidth > e.clientWidth + 1) faults.push("cut off: " + e.innerText);
	const canvas = new OffscreenCanvas(1, 1).getContext("2d");
	const getLuminance = (color) => {
		canvas.fillStyle = color;
		canvas.fillRect(0, 0, 1, 1);
		const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => (v <= 10 ? v / 3294 : ((v / 255 + 0.055) / 1.055) ** 2.4));
		return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
	};
	for (const e of findAll(".badge, .notice")) {
		const ratio = getLuminance(getComputedStyle(e).color) / getLuminance(getComputedStyle(e).backgroundColor);
		if (Math.max(ratio, 1 / ratio) < 4.5) faults.push("low contrast: " + e.innerText);
	}
	return faults.join("; ");
})()`

// checkAppearance checks the layout in both themes, and saves screenshots if -screenshots is set.
func checkAppearance(t *testing.T, page browser.Tab, name string) {
	t.Helper()
	for _, theme := range []string{"dark", "light"} {
		media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}}}
		if _, err := chromedp.Call(page.Context, emulation.SetEmulatedMedia, media); err != nil {
			t.Fatal(err)
		}
		if faults := page.Evaluate(layoutCheck); faults != "" {
			t.Errorf("%s, %s: %s", name, theme, faults)
		}
		if *screenshotDirectory != "" {
			saveScreenshot(t, page, fmt.Sprintf("%s-%s-%s.png", name, page.Evaluate("innerWidth"), theme))
		}
	}
}

func saveScreenshot(t *testing.T, page browser.Tab, fileName string) {
	t.Helper()
	image, err := chromedp.Run(page.Context, chromedp.FullScreenshot(100))
	if err != nil {
		t.Fatal(err)
	}
	testenv.WriteFile(t, filepath.Join(*screenshotDirectory, fileName), string(image))
}
