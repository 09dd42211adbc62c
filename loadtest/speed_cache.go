package main

import (
	"fmt"
	"net/http"
	"strings"

	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
	"gateway/loadtest/harness"
)

func init() { registerBenchmarks(listCacheBenchmarks) }

const cachedRoute = "  - {path: /*, cache: 1h}\n"

// listCacheBenchmarks returns the scenarios for the response cache.
func listCacheBenchmarks(b backends) []*benchmark {
	uncached := b.plainGateway
	uncached.target = 1 / 1.1
	return []*benchmark{
		b.newPHPBenchmark("cache-gzip", "A cached WordPress post in gzip", newPeer(harness.Varnish, 2), newPeer(harness.Nginx, 10)).
			apply(withGzip, withCachedWordPress),
		b.newPHPBenchmark("cache-plain", "A cached WordPress post, uncompressed", newPeer(harness.Varnish, 0), newPeer(harness.Nginx, 0)).
			apply(withCachedWordPress),
		b.newPHPBenchmark("cache-miss", "Cache misses, a 30 KB page in gzip", uncached).apply(withGzip, withUniqueURLs, withFullCache),
		b.newPHPBenchmark("cache-fill", "Cache misses that are all stored", peer{proxy: uncached.proxy, isPlain: true}).
			apply(withGzip, withUniqueURLs, withLargeCache),
	}
}

// withCachedWordPress requests one post of a real WordPress, which every proxy caches.
func withCachedWordPress(bench *benchmark) {
	// The page contains its host, so all proxies get the same one.
	const host = "Host: blog.example"
	bench.path, bench.headers = "/hello-world/", append(bench.headers, host)
	bench.config.Cache, bench.config.Routes = true, cachedRoute
	bench.setUp = func(h *harness.Harness, bench *benchmark) {
		bench.config.Root = testsite.InstallWordPress(h)
		// Varnish does not speak FastCGI, so its misses go through nginx.
		origin := testenv.StartNginx(h, fmt.Sprintf(`root %q;
			location / { try_files $uri /index.php$is_args$args; }
			location ~ \.php$ { include /etc/nginx/fastcgi.conf; fastcgi_param SERVER_NAME $host; fastcgi_pass %s; }`, bench.config.Root, bench.config.PHP))
		bench.config.Backend = origin.Addr
		client := testenv.NewClient(h)
		client.Get(origin.URL(bench.path), host) // the first run stores options that change the page
		response := client.Get(origin.URL(bench.path), host)
		if bench.expectedBody = response.Body; response.Status != http.StatusOK {
			h.Fatalf("WordPress returned status %d", response.Status)
		}
	}
}

// withUniqueURLs makes every request a miss.
func withUniqueURLs(bench *benchmark) {
	bench.config.Routes = cachedRoute
	bench.wrkScript = `local count = 0
function request()
  count = count + 1
  return wrk.format(nil, wrk.path .. "?page=" .. run .. "-" .. count)
end`
}

// withFullCache first fills a cache of the default size, which is its state during a long crawl.
func withFullCache(bench *benchmark) {
	bench.prepareGateway = func(h *harness.Harness, p *proxyUnderTest) {
		const maxPageCount = 20_000
		for i := 0; isNewURLStored(h, p, i); i++ {
			if i == maxPageCount {
				h.Fatalf("the cache is not full after %d pages", i)
			}
		}
	}
}

// withLargeCache makes the cache store every response of the run, each in memory that the process has not used before.
func withLargeCache(bench *benchmark) {
	bench.config.Settings = "cache: {size: 2GB}\n"
	bench.verifyGateway = func(h *harness.Harness, p *proxyUnderTest) {
		if !isNewURLStored(h, p, 0) {
			h.Fatalf("the cache became full; use fewer or shorter rounds")
		}
	}
}

func isNewURLStored(h *harness.Harness, p *proxyUnderTest, number int) bool {
	status := p.client.Get(p.formatURL(fmt.Sprint(p.benchmark.path, "?probe=", number))).Header.Get("Cache-Status")
	if !strings.Contains(status, "uri-miss") {
		h.Fatalf("a new URL has Cache-Status %q", status)
	}
	return strings.Contains(status, "stored")
}
