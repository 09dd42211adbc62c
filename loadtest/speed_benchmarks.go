package main

import (
	"slices"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/traffic"
)

// benchmark is one scenario of the speed suite: a workload, and the peers that the gateway is compared with.
type benchmark struct {
	name, title string // for the table and -only, and for the chart
	config      harness.ProxyConfig
	usesRedis   bool // each proxy that supports Redis gets its own
	peers       []peer

	generator   traffic.Generator
	path        string
	headers     []string
	form        string // if set, requests are POSTs with this body
	wrkScript   string // Lua for wrk; the variable `run` holds the number of the generator run
	isHalfLoad  bool   // send at a fixed rate, and compare p99 instead of CPU time
	isMonitored bool   // the gateway's metrics and dashboard API are polled during the run

	expectedBody string  // the body of an admitted request
	refusalRatio float64 // the fraction of requests that must be refused
	isChallenged bool    // the gateway's refusals are challenges

	// setUp, if set, runs before any proxy starts, and only if the scenario is selected. It starts
	// servers that only this benchmark needs, and may change the other fields.
	setUp func(*harness.Harness, *benchmark)
	// These optional hooks run for the gateway, before and after its rounds.
	prepareGateway, verifyGateway func(*harness.Harness, *proxyUnderTest)
}

// peer is a proxy's entry in a benchmark.
type peer struct {
	proxy      harness.Proxy
	target     float64 // the ratio that the gateway should reach; zero if there is none
	isPlain    bool    // it is the gateway without the benchmark's Settings and Routes
	isProfiled bool
}

func newPeer(proxy harness.Proxy, target float64) peer { return peer{proxy: proxy, target: target} }

// speedPoolSize is the number of PHP-FPM workers.
const speedPoolSize = 4

// backends holds what all benchmarks share. Its upstreams run on the load generator's core.
type backends struct {
	http, php    harness.ProxyConfig
	certificate  *harness.Certificate
	plainGateway peer
	// maxLoadDuration is the longest time for which one proxy receives load.
	maxLoadDuration time.Duration
}

func startBackends(h *harness.Harness, proxyWrapper []string, maxLoadDuration time.Duration) backends {
	root := testenv.CreateSite(h, getSiteFiles())
	plain := harness.NewGatewayProxy("plain", h.Binary)
	plain.Title = "the gateway without these"
	return backends{
		http:            harness.ProxyConfig{Wrapper: proxyWrapper, Backend: h.StartBackend(root).Addr},
		php:             harness.ProxyConfig{Wrapper: proxyWrapper, PHP: testenv.StartPHPFPM(h, testenv.PHPOptions{Workers: speedPoolSize}).Addr, Root: root},
		certificate:     h.NewCertificate(),
		plainGateway:    peer{proxy: plain, target: 0.9, isPlain: true},
		maxLoadDuration: maxLoadDuration,
	}
}

// benchmarkGroups holds the registered groups in the order of their file names.
var benchmarkGroups []func(backends) []*benchmark

// registerBenchmarks adds a group of scenarios to the speed suite. The group's file calls it from init.
func registerBenchmarks(list func(backends) []*benchmark) {
	benchmarkGroups = append(benchmarkGroups, list)
}

// listBenchmarks returns every registered benchmark.
func listBenchmarks(b backends) (benchmarks []*benchmark) {
	for _, list := range benchmarkGroups {
		benchmarks = append(benchmarks, list(b)...)
	}
	for _, bench := range benchmarks {
		bench.addCurrentNginx()
	}
	return benchmarks
}

// addCurrentNginx inserts harness.NginxCurrent after harness.Nginx, with the same target.
func (bench *benchmark) addCurrentNginx() {
	if i := slices.IndexFunc(bench.peers, func(p peer) bool { return p.proxy.Name == harness.Nginx.Name }); i >= 0 {
		bench.peers = slices.Insert(bench.peers, i+1, newPeer(harness.NginxCurrent, bench.peers[i].target))
	}
}

func (bench *benchmark) runSetUp(h *harness.Harness) {
	if bench.setUp != nil {
		bench.setUp(h, bench)
	}
}

// newHTTPBenchmark returns a benchmark that forwards one client's requests to an HTTP server.
func (b backends) newHTTPBenchmark(name, title string, peers ...peer) *benchmark {
	return &benchmark{name: name, title: title, config: b.http, peers: peers, generator: traffic.RunWrk, path: "/", expectedBody: harness.BackendResponseBody}
}

// newPHPBenchmark returns a benchmark that serves a PHP site to one client.
func (b backends) newPHPBenchmark(name, title string, peers ...peer) *benchmark {
	return &benchmark{name: name, title: title, config: b.php, peers: peers, generator: traffic.RunWrk, path: "/hello.php", expectedBody: harness.BackendResponseBody}
}

func (b backends) withTLS(bench *benchmark) { bench.config.TLS = b.certificate }

// apply applies options to bench and returns it.
func (bench *benchmark) apply(options ...func(*benchmark)) *benchmark {
	for _, option := range options {
		option(bench)
	}
	return bench
}
