package main

import (
	_ "embed"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/traffic"
)

//go:embed clients.lua
var clientsScript string

func withRedis(bench *benchmark) { bench.usesRedis = true }

func withHalfLoad(bench *benchmark) { bench.isHalfLoad = true }

// withFixedWorkers sets workers to the pool's size. Unlike auto, that reuses no FastCGI connection.
func withFixedWorkers(bench *benchmark) { bench.config.Workers = speedPoolSize }

func withExhaustedQuota(bench *benchmark) { bench.config.Quota, bench.refusalRatio = 100, 1 }

func withFormBody(bench *benchmark) { bench.form = "comment=" + strings.Repeat("word+", 400) }

func withGenerator(generator traffic.Generator) func(*benchmark) {
	return func(bench *benchmark) { bench.generator = generator }
}

func withFile(path string) func(*benchmark) {
	return func(bench *benchmark) { bench.path, bench.expectedBody = path, getSiteFiles()[path] }
}

func withGzip(bench *benchmark) {
	bench.config.Compress, bench.headers = true, []string{"Accept-Encoding: gzip"}
	bench.path, bench.expectedBody = "/page.php", getSiteFiles()["/page.php"]
}

func withManyClients(bench *benchmark) {
	bench.config.TrustForwardedFor, bench.wrkScript = true, "local mixed = false\n"+clientsScript
}

func withMixedClients(bench *benchmark) {
	bench.config.TrustForwardedFor, bench.wrkScript = true, "local mixed = true\n"+clientsScript
	bench.config.Quota, bench.refusalRatio = 100, 0.1
}

func withSyncAtZero(bench *benchmark) {
	bench.config.RedisSettings = "sync_at: 0"
	bench.verifyGateway = func(h *harness.Harness, p *proxyUnderTest) {
		// One call can batch at most the requests in flight.
		for _, sample := range p.samples {
			if sample.redisCalls*traffic.Connections < sample.Requests {
				h.Fatalf("only %d Redis calls for %d requests", sample.redisCalls, sample.Requests)
			}
		}
	}
}

// withUsagePastSyncAt first consumes 82% of the key's quota, under a config in which a request costs 1%. The quota is
// just large enough to last for maxDuration, since a larger one would make Redis calls rarer.
func withUsagePastSyncAt(maxDuration time.Duration) func(*benchmark) {
	const maxPerSecond, usedPercent = 200_000, 82
	onePercent := int64(maxPerSecond*maxDuration.Seconds()) / (100 - usedPercent)
	quota := 100 * onePercent
	return func(bench *benchmark) {
		bench.config.Quota = quota
		bench.verifyGateway = func(h *harness.Harness, p *proxyUnderTest) {
			remaining, err := strconv.ParseInt(p.sendRequest().Header.Get("X-RateLimit-Remaining"), 10, 64)
			if err != nil || remaining > quota/5 {
				h.Fatalf("the key is not past sync_at: %d of %d are left (%v)", remaining, quota, err)
			}
		}
		bench.prepareGateway = func(h *harness.Harness, p *proxyUnderTest) {
			path := filepath.Join(p.server.Dir, "gateway.yaml")
			apply := func(config string) {
				testenv.WriteFile(h, path, config)
				testenv.MustRunCommand(h, testenv.Command{Program: p.proxy.Program, Args: []string{"reload", "-c", path}})
			}
			config := testenv.ReadFile(h, path)
			apply(strings.Replace(config, "name: site,", fmt.Sprintf("name: site, cost: %d,", onePercent), 1))
			p.client.CountGetStatuses(usedPercent, p.formatURL("/"))
			apply(config)
			bench.verifyGateway(h, p)
		}
	}
}

func withManyRoutes(bench *benchmark) {
	bench.config.TrustForwardedFor = true
	bench.config.Routes, bench.config.Settings = generateRoutes(999), generateDenyList(10_000)
	// The path and the address are within the generated ranges, so that neither lookup exits early.
	bench.path, bench.headers = "/shop/500/item", []string{"X-Forwarded-For: 10.20.30.200"}
	bench.verifyGateway = func(h *harness.Harness, p *proxyUnderTest) {
		if status := p.client.Get(p.formatURL("/"), "X-Forwarded-For: 10.20.30.1").Status; status != http.StatusForbidden {
			h.Fatalf("a denied address got %d", status)
		}
	}
}

func withMonitoring(bench *benchmark) {
	bench.isMonitored, bench.config.Settings = true, "access_log: access.log\n"
	bench.verifyGateway = func(h *harness.Harness, p *proxyUnderTest) {
		var requests int64
		for _, sample := range p.samples {
			requests += sample.Requests
		}
		lines := strings.Count(testenv.ReadFile(h, filepath.Join(p.server.Dir, "access.log")), "\n")
		if dropped := p.admin.GetMetric("gateway_access_log_dropped_total"); dropped > 0 || int64(lines) < requests {
			h.Fatalf("the access log has %d lines for %d requests, and dropped %d", lines, requests, dropped)
		}
	}
}

// pollAdminAPI sends, once per second, the requests of an open dashboard and a Prometheus scrape.
func pollAdminAPI(h *harness.Harness, admin *harness.Admin) {
	for {
		h.Sleep(time.Second / 2)
		for _, path := range []string{"/api/status", "/api/history", "/api/bans", "/metrics"} {
			admin.Get(path)
		}
		h.Sleep(time.Second / 2)
	}
}

// withBrowserRequest sends the header of a navigation in Chromium, with analytics and session cookies.
func withBrowserRequest(bench *benchmark) {
	bench.path = "/?post_type=product&orderby=price&paged=2"
	bench.headers = append(bench.headers,
		"Connection: keep-alive",
		`sec-ch-ua: "Chromium";v="140", "Not=A?Brand";v="24"`, "sec-ch-ua-mobile: ?0", `sec-ch-ua-platform: "Linux"`,
		"Upgrade-Insecure-Requests: 1",
		"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
		"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8",
		"Sec-Fetch-Site: same-origin", "Sec-Fetch-Mode: navigate", "Sec-Fetch-User: ?1", "Sec-Fetch-Dest: document",
		"Referer: https://shop.example/?post_type=product&orderby=price",
		"Accept-Encoding: gzip, deflate, br, zstd", "Accept-Language: en-US,en;q=0.9",
		"Cookie: _ga=GA1.1.1234567890.1700000000; consent=analytics; PHPSESSID="+strings.Repeat("5f", 16)+"; cart="+strings.Repeat("a1B2", 50))
}
