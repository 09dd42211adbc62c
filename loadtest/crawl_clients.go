package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/chromedp/chromedp"

	"gateway/internal/admission/challenge"
	"gateway/internal/testutil/browser"
	"gateway/loadtest/harness"
	"gateway/loadtest/traffic"
)

const (
	// crawlerRoundTrip separates a crawler's rejected request from its next one, as connecting over the internet would.
	crawlerRoundTrip = 100 * time.Millisecond
	// pageMarker is in every page of the site, and not in the challenge.
	pageMarker = "Hello world"
)

var (
	browserHeaders   = []string{"User-Agent: Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0", "Accept: text/html,*/*"}
	googlebotHeaders = []string{"User-Agent: Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"}
)

// crawlTarget is a proxy in front of a site.
type crawlTarget struct {
	addr string
	path string // of a page; it has a query, to which a unique number is appended
}

var uniqueURLCount atomic.Int64

func (t crawlTarget) formatUniquePath() string { return fmt.Sprint(t.path, uniqueURLCount.Add(1)) }

// pageClient requests pages from one address, each on a new connection.
type pageClient struct {
	source  netip.Addr
	headers []string
	// If solvePage is set, the client solves a challenge, keeps the clearance and repeats the request, as a browser does.
	solvePage func(page []byte) (solution string, isChallenge bool)
}

// fetchPage reports whether the page was served.
func (c *pageClient) fetchPage(target crawlTarget) bool {
	path := target.formatUniquePath()
	response, err := traffic.SendOnce(c.source, target.addr, traffic.FormatRequest(path, "", c.headers...))
	if err != nil || response.StatusCode() == http.StatusOK || c.solvePage == nil {
		return err == nil && response.StatusCode() == http.StatusOK
	}
	solution, isChallenge := c.solvePage(response.Body())
	if !isChallenge {
		return false
	}
	if response, err = traffic.SendOnce(c.source, target.addr, traffic.FormatRequest(challenge.SolutionPath, "-", challenge.SolutionHeader+": "+solution)); err != nil {
		return false
	}
	cookie, _, _ := strings.Cut(string(response.Header.Peek("Set-Cookie")), ";")
	c.headers = append(slices.Clip(c.headers), "Cookie: "+cookie)
	return fetchStatus(c.source, target.addr, traffic.FormatRequest(path, "", c.headers...)) == http.StatusOK
}

// measureClients runs the clients concurrently for duration. Each pauses between its pages, and their starts are spread over one pause.
func measureClients(h *harness.Harness, target crawlTarget, pause, duration time.Duration, clients ...*pageClient) (results clientResults) {
	var mutex sync.Mutex
	deadline := time.Now().Add(duration)
	h.RunConcurrently(len(clients), func(i int) {
		h.Sleep(pause * time.Duration(i) / time.Duration(len(clients)))
		for isFirst := true; isFirst || time.Now().Add(pause).Before(deadline); isFirst = false {
			if !isFirst {
				h.Sleep(pause)
			}
			start := time.Now()
			wasServed := clients[i].fetchPage(target)
			mutex.Lock()
			results.addResult(time.Since(start), wasServed)
			mutex.Unlock()
		}
	})
	return results
}

func (r *clientResults) addResult(elapsed time.Duration, wasServed bool) {
	if r.latencies = append(r.latencies, elapsed); !wasServed {
		r.errorCount++
	}
}

// startCrawler runs crawlerConnections loops until the step ends, and returns the count of pages that they are served.
// newClient returns the client for the nth request.
func startCrawler(h *harness.Harness, target crawlTarget, newClient func(n int) pageClient) *atomic.Int64 {
	var requestCount, servedCount atomic.Int64
	for range crawlerConnections {
		h.Go(func() {
			for h.Context.Err() == nil {
				if client := newClient(int(requestCount.Add(1))); client.fetchPage(target) {
					servedCount.Add(1)
				} else {
					h.Sleep(crawlerRoundTrip)
				}
			}
		})
	}
	return &servedCount
}

// chromiumUser is a real browser at 127.0.0.1.
type chromiumUser struct {
	tab    browser.Tab
	target crawlTarget
}

// loadFirstPage returns the time until the site's page is shown, a challenge included.
func (u chromiumUser) loadFirstPage() time.Duration {
	start := time.Now()
	u.tab.Do(chromedp.Navigate("http://" + u.target.addr + u.target.formatUniquePath()))
	u.tab.WaitForPage(pageMarker)
	return time.Since(start)
}

// measureNavigations loads pages of one request, and times each until the end of its response.
func (u chromiumUser) measureNavigations(h *harness.Harness, pause, duration time.Duration) clientResults {
	return measurePages(h, pause, duration, func() string {
		u.tab.Do(chromedp.Navigate("http://" + u.target.addr + u.target.formatUniquePath()))
		return u.tab.Evaluate(`performance.getEntriesByType("navigation").map((e) => e.responseEnd + " " + (e.responseStatus == 200))`)
	})
}

// measureBursts times pages of six parallel requests.
func (u chromiumUser) measureBursts(h *harness.Harness, pause, duration time.Duration) clientResults {
	const script = `(async (path) => {
		const start = performance.now();
		const served = await Promise.all([1, 2, 3, 4, 5, 6].map((i) => fetch(path + "-" + i).then((r) => r.text().then(() => r.ok))));
		return performance.now() - start + " " + served.every(Boolean);
	})(%q)`
	return measurePages(h, pause, duration, func() string {
		result, err := chromedp.Run(u.tab.Context, chromedp.Evaluate[string](fmt.Sprintf(script, u.target.formatUniquePath()), chromedp.EvalAwaitPromise))
		h.RequireNoError(err)
		return result
	})
}

// measurePages calls loadPage, which returns the milliseconds and whether the page was served, for duration.
func measurePages(h *harness.Harness, pause, duration time.Duration, loadPage func() string) (results clientResults) {
	for deadline := time.Now().Add(duration); time.Now().Before(deadline); h.Sleep(pause) {
		var milliseconds float64
		var wasServed bool
		_, err := fmt.Sscan(loadPage(), &milliseconds, &wasServed)
		h.RequireNoError(err)
		results.addResult(time.Duration(milliseconds*float64(time.Millisecond)), wasServed)
	}
	return results
}
