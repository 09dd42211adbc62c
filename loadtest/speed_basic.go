package main

import (
	"gateway/loadtest/harness"
	"gateway/loadtest/traffic"
)

func init() { registerBenchmarks(listBasicBenchmarks) }

// listBasicBenchmarks returns the scenarios for refusing, forwarding, static files and PHP-FPM.
func listBasicBenchmarks(b backends) []*benchmark {
	lua, traefik, caddy := harness.NginxLua, harness.Traefik, harness.Caddy
	nginx, haproxy := harness.Nginx, harness.HAProxy
	return []*benchmark{
		b.newHTTPBenchmark("redis-refuse", "Refusing", newPeer(lua, 4.5), newPeer(traefik, 0)).apply(withRedis, withExhaustedQuota),
		b.newHTTPBenchmark("redis-hot", "Forwarding a hot key past sync_at", newPeer(lua, 3), newPeer(traefik, 3)).
			apply(withRedis, withUsagePastSyncAt(b.maxLoadDuration)),
		b.newHTTPBenchmark("redis-mixed", "Forwarding 100,000 mixed clients", newPeer(lua, 3), newPeer(traefik, 3)).
			apply(withRedis, withMixedClients),
		b.newHTTPBenchmark("sync0-hot", "sync_at: 0, one key", newPeer(lua, 1.5)).apply(withRedis, withSyncAtZero),
		b.newHTTPBenchmark("sync0-many", "sync_at: 0, 100,000 keys", newPeer(lua, 1.5)).apply(withRedis, withSyncAtZero, withManyClients),

		b.newHTTPBenchmark("refuse", "Refusing", newPeer(nginx, 1.1), newPeer(haproxy, 1.1)).apply(withExhaustedQuota),
		b.newHTTPBenchmark("forward", "Forwarding HTTP", newPeer(nginx, 1.05), newPeer(haproxy, 1.05)),
		b.newHTTPBenchmark("no-keepalive", "Forwarding, no keep-alive (ab)", newPeer(nginx, 1), newPeer(haproxy, 1)).
			apply(withGenerator(traffic.RunAb)),
		b.newHTTPBenchmark("forward-100k", "Forwarding a 100 KB response", newPeer(nginx, 0), newPeer(haproxy, 0)).
			apply(withFile("/files/report.bin")),
		b.newHTTPBenchmark("forward-post", "Forwarding a 2 KB POST", newPeer(nginx, 1.05), newPeer(haproxy, 1.05)).apply(withFormBody),
		b.newHTTPBenchmark("forward-real", "Forwarding a browser's 1 KB header", newPeer(nginx, 1.05), newPeer(haproxy, 1.05)).
			apply(withBrowserRequest),
		b.newHTTPBenchmark("half-load", "p99 at half load", newPeer(nginx, 1.5)).apply(withHalfLoad),

		b.newPHPBenchmark("static-small", "Static file, 2 KB", newPeer(nginx, 1)).apply(withFile("/files/style.css")),
		b.newPHPBenchmark("static-large", "Static file, 1 MB", newPeer(nginx, 1)).apply(withFile("/files/photo.jpg")),
		b.newPHPBenchmark("static-h2", "Static file, 2 KB, over HTTP/2", newPeer(nginx, 0.6)).
			apply(withFile("/files/style.css"), b.withTLS, withGenerator(traffic.RunH2load)),
		b.newPHPBenchmark("php", "PHP-FPM", newPeer(nginx, 1.05), newPeer(haproxy, 1), newPeer(caddy, 2)),
		b.newPHPBenchmark("php-no-reuse", "PHP-FPM, a connection per request", newPeer(nginx, 0)).apply(withFixedWorkers),
		b.newPHPBenchmark("php-tls", "PHP-FPM over TLS", newPeer(nginx, 0), newPeer(caddy, 2)).apply(b.withTLS),
		b.newPHPBenchmark("php-h2", "PHP-FPM over HTTP/2", newPeer(nginx, 0.75), newPeer(caddy, 1.3)).
			apply(b.withTLS, withGenerator(traffic.RunH2load)),
		b.newPHPBenchmark("php-gzip", "PHP-FPM, a 30 KB page in gzip", newPeer(nginx, 0), newPeer(caddy, 1.3)).apply(withGzip),

		b.newHTTPBenchmark("many-routes", "1,000 routes, 10,000 denied ranges", b.plainGateway).apply(withManyRoutes),
		b.newHTTPBenchmark("observed", "Metrics, dashboard and access log", b.plainGateway).apply(withMonitoring),
	}
}
