package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"gateway/internal/admission/challenge"
	"gateway/internal/testutil/browser"
	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
)

func init() { registerSuite("crawl", (*session).runCrawlSuite) }

const (
	sleepingPageScript = `<?php usleep(50000); ?><link rel="icon" href="data:,">` + pageMarker
	// floodRampTime passes between the start of a crawler and the first measurement.
	floodRampTime = 2500 * time.Millisecond
	userPause     = 130 * time.Millisecond
)

var (
	exemptAddr    = makeLoopbackAddr(201, 0)
	googlebotAddr = makeLoopbackAddr(202, 0)
)

// crawlerShape assigns a source address to a crawler's nth request.
type crawlerShape struct {
	name       string
	sourceAddr func(n int) netip.Addr
}

var (
	neverRepeating = crawlerShape{"never-repeating", func(n int) netip.Addr { return makeAddr(127, 10<<16+(n%45_000)<<8+1+n/45_000%250) }}
	crawlerShapes  = []crawlerShape{
		{"10-addresses", func(n int) netip.Addr { return makeLoopbackAddr(1, n%10) }},
		{"200-networks", func(n int) netip.Addr { return makeLoopbackAddr(1, n%200) }},
		{"2000-networks", func(n int) netip.Addr { return makeLoopbackAddr(1, n%2000) }},
		neverRepeating,
	}
)

// crawlScenario is one crawler against one site.
type crawlScenario struct {
	shape          crawlerShape
	posesAsBrowser bool
	isWordPress    bool
}

// crawlResult holds what each kind of client experienced at one proxy.
type crawlResult struct {
	unloadedPage, unloadedBurst, unloadedRequest time.Duration // medians before the flood
	firstPage                                    time.Duration

	page, burst, nonstopBurst, office clientResults // browsers
	api, exempt, googlebot            clientResults
	newClient                         clientResults // cannot solve a challenge
}

// runCrawlSuite measures every kind of client while a crawler requests unique URLs.
func (s *session) runCrawlSuite(h *harness.Harness) {
	s.duration = cmp.Or(s.duration, 2500*time.Millisecond)
	s.PrintNote(fmt.Sprintf("%d PHP workers and %d crawling connections. Pages sleep for 50 ms, or are WordPress searches. "+
		"Each cell is a p95 over %v, with the errors in parentheses. Unloaded is Chromium's median for one request and for six.",
		phpWorkers, crawlerConnections, s.duration))
	columns := []report.Column{{Title: "Crawler", Width: -34}, {Title: "Proxy", Width: -8}, {Title: "Unloaded", Width: 17}}
	for _, title := range []string{"First page", "1 request", "6 requests", "No pauses", "20 users", "Known API", "Exempt", "Googlebot", "New API"} {
		columns = append(columns, report.Column{Title: title, Width: 10})
	}
	table := s.StartTable(append(columns, report.Column{Width: -6, IsTarget: true})...)
	var scenarios []crawlScenario
	for _, shape := range crawlerShapes {
		scenarios = append(scenarios, crawlScenario{shape, true, false}, crawlScenario{shape, false, false})
	}
	for _, scenario := range append(scenarios, crawlScenario{neverRepeating, true, true}, crawlScenario{neverRepeating, false, true}) {
		s.runScenario(h, table, scenario.formatName(), func(h *harness.Harness) {
			site := scenario.startSite(h)
			nginx := s.measureCrawl(h, harness.Nginx, site, scenario) // always runs, since it is the FIFO reference
			table.PrintRow(nginx.formatCells(scenario.formatName(), "nginx")...)
			gateway := s.measureCrawl(h, harness.NewGatewayProxy("gateway", h.Binary), site, scenario)
			row := gateway.formatCells("", "gateway")
			if scenario.posesAsBrowser || !scenario.isWordPress {
				row = append(row, s.RecordTarget(gateway.meetsTargets(nginx)))
			}
			table.PrintRow(row...)
		})
	}
	s.runClearanceChecks(h)
}

func (c crawlScenario) formatName() string {
	name := c.shape.name
	if c.isWordPress {
		name = "wordpress-" + name
	}
	if c.posesAsBrowser {
		name += "-browser"
	}
	return name
}

func (c crawlScenario) startSite(h *harness.Harness) harness.ProxyConfig {
	site := startPHPSite(h, map[string]string{"index.php": sleepingPageScript})
	if c.isWordPress {
		site.Root = testsite.InstallWordPress(h)
	}
	dns := testenv.StartDNS(h, testenv.DNSRecord{Address: googlebotAddr.String(), Host: "crawl-1.googlebot.com."})
	site.Settings = fmt.Sprintf("exempt: %s\nresolver: %s", exemptAddr, dns.Addr)
	return site
}

func (c crawlScenario) newCrawlerClient(n int) pageClient {
	client := pageClient{source: c.shape.sourceAddr(n)}
	if c.posesAsBrowser {
		client.headers = browserHeaders
	}
	return client
}

func (s *session) measureCrawl(h *harness.Harness, proxy harness.Proxy, site harness.ProxyConfig, scenario crawlScenario) (r crawlResult) {
	h.RunSubstep(proxy.Name, func(h *harness.Harness) {
		target := crawlTarget{addr: h.StartProxy(proxy, site).Addr, path: "/index.php?s=world&n="}
		user, api := chromiumUser{browser.Start(h), target}, &pageClient{source: makeLoopbackAddr(200, 0)}
		user.loadFirstPage()
		r.unloadedRequest = measureClients(h, target, 0, s.duration/4, api).latencies.Percentile(50)
		r.unloadedPage = user.measureNavigations(h, userPause, s.duration/2).latencies.Percentile(50)
		r.unloadedBurst = user.measureBursts(h, userPause, s.duration/2).latencies.Percentile(50)

		startCrawler(h, target, scenario.newCrawlerClient)
		h.Sleep(floodRampTime)
		r.firstPage = user.loadFirstPage()
		r.page = user.measureNavigations(h, userPause, s.duration)
		r.burst = user.measureBursts(h, userPause, s.duration)
		r.nonstopBurst = user.measureBursts(h, 0, s.duration)

		office := make([]*pageClient, 20)
		for i := range office {
			office[i] = &pageClient{source: makeLoopbackAddr(203, 0), headers: browserHeaders, solvePage: challenge.SolvePage}
		}
		googlebot := &pageClient{source: googlebotAddr, headers: googlebotHeaders}
		// The first requests obtain the clearances and start the DNS lookup.
		measureClients(h, target, 0, 0, append(office, googlebot)...)
		r.office = measureClients(h, target, time.Second, s.duration, office...)

		results := []*clientResults{&r.api, &r.exempt, &r.googlebot, &r.newClient}
		clients := []*pageClient{api, {source: exemptAddr}, googlebot, {source: makeLoopbackAddr(204, 0)}}
		h.RunConcurrently(len(clients), func(i int) {
			h.Sleep(userPause * time.Duration(i))
			*results[i] = measureClients(h, target, 3*userPause, 2*s.duration, clients[i])
		})
	})
	return r
}

func (r crawlResult) meetsTargets(fifo crawlResult) bool {
	isWithin := func(results clientResults, bound time.Duration) bool {
		return results.errorCount == 0 && results.p95() <= bound
	}
	return r.firstPage <= time.Second && isWithin(r.page, 2*r.unloadedPage) &&
		isWithin(r.burst, 2*r.unloadedBurst) && isWithin(r.nonstopBurst, 2*r.unloadedBurst) && isWithin(r.office, 2*r.unloadedRequest) &&
		isWithin(r.api, 3*r.unloadedRequest) && isWithin(r.exempt, 3*r.unloadedRequest) && isWithin(r.googlebot, 3*r.unloadedRequest) &&
		isWithin(r.newClient, fifo.newClient.p95()*3/2)
}

func (r crawlResult) formatCells(scenario, proxy string) []string {
	cells := []string{scenario, proxy, report.FormatDuration(r.unloadedPage) + ", " + report.FormatDuration(r.unloadedBurst), report.FormatDuration(r.firstPage)}
	for _, results := range []clientResults{r.page, r.burst, r.nonstopBurst, r.office, r.api, r.exempt, r.googlebot, r.newClient} {
		cell := report.FormatDuration(results.p95())
		if results.errorCount > 0 {
			cell += fmt.Sprintf(" (%d)", results.errorCount)
		}
		cells = append(cells, cell)
	}
	return cells
}
