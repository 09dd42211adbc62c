package main

import (
	"fmt"
	"time"

	"gateway/internal/admission/challenge"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
	"gateway/loadtest/traffic"
)

func init() { registerBenchmarks(listChallengeBenchmarks) }

// listChallengeBenchmarks compares issuing a challenge with sending a 429.
func listChallengeBenchmarks(b backends) []*benchmark {
	refusing := b.plainGateway
	refusing.target, refusing.proxy.Title = 0.5, "the gateway's 429"
	bench := b.newHTTPBenchmark("challenge", "Issuing challenges", refusing)
	// A challenge refunds its charge, so only the peer, which lacks Settings, reaches the quota.
	bench.config.Settings, bench.config.Quota, bench.refusalRatio, bench.isChallenged = "challenge: always\n", 1, 1, true
	unprotected := b.plainGateway
	unprotected.target = 1 / 1.02
	protected := b.newHTTPBenchmark("protected", "Overload protection, with no overload", unprotected).apply(withBrowserRequest)
	protected.config.Workers = 2 * traffic.Connections
	return []*benchmark{bench, protected}
}

// runClearanceChecks measures clients that do solve challenges: real browsers in a rush, and crawlers.
func (s *session) runClearanceChecks(h *harness.Harness) {
	checks := s.startChecklist()
	checks.runChecks(h, "browser-rush", checkBrowserRush)
	checks.runChecks(h, "shared-clearance", checkSharedClearance)
	checks.runChecks(h, "solving-crawler", measureSolvingCrawler)
}

func startCrawlTarget(h *harness.Harness) crawlTarget {
	site := startPHPSite(h, map[string]string{"index.php": sleepingPageScript})
	return crawlTarget{addr: h.StartProxy(harness.NewGatewayProxy("gateway", h.Binary), site).Addr, path: "/index.php?n="}
}

func checkBrowserRush(c *checklist, h *harness.Harness) {
	target, browsers := startCrawlTarget(h), make([]*pageClient, 900)
	for i := range browsers {
		browsers[i] = &pageClient{source: makeLoopbackAddr(1, i), headers: browserHeaders, solvePage: challenge.SolvePage}
	}
	results := measureClients(h, target, 4*time.Second, 0, browsers...)
	c.checkEqual("Errors of 900 browsers that arrive within 4 s, at 1.4 times the capacity", results.errorCount, 0)
	c.printValue("Their p95", report.FormatDuration(results.p95()))
}

func checkSharedClearance(c *checklist, h *harness.Harness) {
	const duration = 6 * time.Second
	target := startCrawlTarget(h)
	others := startCrawler(h, target, func(n int) pageClient { return pageClient{source: makeLoopbackAddr(1, n%9)} })
	h.Sleep(floodRampTime)
	solver := pageClient{source: makeLoopbackAddr(200, 0), headers: browserHeaders, solvePage: challenge.SolvePage}
	if !solver.fetchPage(target) || len(solver.headers) == len(browserHeaders) {
		h.Fatalf("the crawler obtained no clearance")
	}
	sharing := startCrawler(h, target, func(n int) pageClient {
		return pageClient{source: neverRepeating.sourceAddr(n), headers: solver.headers}
	})
	h.Sleep(duration)
	sharingBefore, othersBefore := sharing.Load(), others.Load()
	h.Sleep(duration)
	sharingCount, othersCount := sharing.Load()-sharingBefore, others.Load()-othersBefore
	share := float64(sharingCount) / float64(sharingCount+othersCount)
	c.recordCheck("Share of one clearance on new addresses, beside nine busy clients", fmt.Sprintf("%.0f%%", 100*share), "at most 15%", share <= 0.15)
}

// measureSolvingCrawler runs a crawler that solves a challenge for every request, on one core, in native code.
func measureSolvingCrawler(c *checklist, h *harness.Harness) {
	const duration = 10 * time.Second
	target := startCrawlTarget(h)
	startCrawler(h, target, crawlScenario{shape: neverRepeating, posesAsBrowser: true}.newCrawlerClient)
	h.Sleep(floodRampTime)
	user := &pageClient{source: makeLoopbackAddr(200, 0), headers: browserHeaders, solvePage: challenge.SolvePage}
	user.fetchPage(target)

	solverCore := make(chan time.Duration, 1) // holds the total time spent solving
	solverCore <- 0
	served := startCrawler(h, target, func(n int) pageClient {
		return pageClient{source: neverRepeating.sourceAddr(n), headers: browserHeaders, solvePage: func(page []byte) (string, bool) {
			total, start := <-solverCore, time.Now()
			defer func() { solverCore <- total + time.Since(start) }()
			if h.Context.Err() != nil {
				return "", false
			}
			return challenge.SolvePage(page)
		}}
	})
	results := measureClients(h, target, userPause, duration, user)
	servedCount, solvingTime := served.Load(), <-solverCore
	solverCore <- solvingTime
	c.printValue("Pages per second of a crawler that solves every challenge on one core", fmt.Sprintf("%.0f of 160", float64(servedCount)/duration.Seconds()))
	c.printValue("Its CPU time per page", report.FormatDuration(solvingTime/time.Duration(max(servedCount, 1))))
	c.printValue("A cleared client's p95 meanwhile", report.FormatDuration(results.p95()))
}
