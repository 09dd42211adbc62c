package main

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
	"gateway/loadtest/traffic"
)

func init() { registerSuite("cache", (*session).runCacheSuite) }

// runCacheSuite crawls unique URLs through a response cache of the default size.
func (s *session) runCacheSuite(h *harness.Harness) {
	list := s.startChecklist()
	list.runChecks(h, "crawl-30k", func(c *checklist, h *harness.Harness) { checkCrawl(c, h, 30<<10, false) })
	list.runChecks(h, "crawl-twice", func(c *checklist, h *harness.Harness) { checkCrawl(c, h, 30<<10, true) })
	list.runChecks(h, "crawl-100", func(c *checklist, h *harness.Harness) { checkCrawl(c, h, 100, true) })
}

// checkCrawl requests a million unique pages of pageSize bytes, and one of 100 popular pages after every tenth.
// With isRepeated it requests each twice, so that a full cache stores it and evicts another.
func checkCrawl(c *checklist, h *harness.Harness, pageSize int, isRepeated bool) {
	const cacheSize, connectionCount, popularCount, memorySampleInterval = 256 << 20, 4, 100, 250
	backend := h.StartBackend(testenv.CreateSite(h, map[string]string{"files/page.txt": generateHTML(pageSize)}))
	gateway := h.StartProxy(harness.NewGatewayProxy("gateway", h.Binary), harness.ProxyConfig{Backend: backend.Addr, Routes: cachedRoute})

	urlCount := c.scaleCount(1_000_000)
	var peakMemory int64
	var popularRequests, popularMisses atomic.Int64
	h.RunConcurrently(connectionCount, func(connection int) {
		conn := h.Dial(traffic.AnySource, gateway.Addr)
		isMiss := func(query string, headers ...string) bool {
			response, err := conn.DoExpectStatus(http.StatusOK, traffic.FormatRequest("/files/page.txt?"+query, "", headers...))
			h.RequireNoError(err)
			return strings.Contains(string(response.Header.Peek("Cache-Status")), "uri-miss")
		}
		for i := range urlCount / connectionCount {
			query := fmt.Sprintf("page=%d-%d", connection, i)
			if !isMiss(query) {
				h.Fatalf("a new URL was not a miss")
			}
			if isRepeated {
				isMiss(query)
			}
			if i%10 == 0 {
				popularRequests.Add(1)
				if isMiss(fmt.Sprint("popular=", i/10%popularCount), "Accept-Encoding: gzip") {
					popularMisses.Add(1)
				}
			}
			if connection == 0 && i%memorySampleInterval == 0 {
				peakMemory = max(peakMemory, h.ReadMemoryUsage(gateway))
			}
		}
	})
	c.printValue("unique URLs", report.FormatCount(int64(urlCount)))
	c.checkBytesAtMost("peak resident memory", peakMemory, cacheSize*13/10)
	repeatedMisses, allowedMisses := popularMisses.Load()-popularCount, popularRequests.Load()/100
	c.recordCheck("repeated misses of popular pages", report.FormatCount(max(repeatedMisses, 0)), "≤ "+report.FormatCount(allowedMisses), repeatedMisses <= allowedMisses)
}
