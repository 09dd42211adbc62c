package main

import (
	"compress/gzip"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
	"gateway/loadtest/traffic"
)

// proxyUnderTest is one running proxy in one benchmark.
type proxyUnderTest struct {
	peer
	harness   *harness.Harness
	benchmark *benchmark
	server    *testenv.Process
	redis     *testenv.Process // separate, so that no other proxy's calls are charged to it; nil if it uses none
	admin     *harness.Admin   // nil if it has none
	client    *testenv.Client

	runCount int // of any generator, warm-up included
	bodySize int // as sent
	warmUp   traffic.Sample
	samples  []roundSample
}

// roundSample is the result of one measured round.
type roundSample struct {
	traffic.Sample
	cpu        time.Duration
	redisCalls int64
}

func (sample roundSample) cpuMicrosPerRequest() float64 {
	return sample.cpu.Seconds() * 1e6 / float64(sample.Requests)
}

func (sample roundSample) refusalRatio() float64 {
	return float64(sample.Refused) / float64(sample.Requests)
}

func startProxyUnderTest(h *harness.Harness, bench *benchmark, candidate peer) *proxyUnderTest {
	p := &proxyUnderTest{peer: candidate, harness: h, benchmark: bench, client: testenv.NewClient(h)}
	config := bench.config
	if bench.usesRedis && candidate.proxy.SupportsRedis {
		p.redis = testenv.StartRedis(h)
		config.Redis = p.redis.Addr
	}
	if candidate.isPlain {
		config.Settings, config.Routes, config.Workers = "", "", 0
		if config.Htaccess != "" {
			config.Htaccess = "off"
		}
	}
	if candidate.isProfiled || bench.isMonitored && p.isSubject() {
		p.admin = h.NewAdmin()
		config.Settings += p.admin.FormatConfig()
	}
	if config.TLS != nil {
		p.client.Transport.TLSClientConfig = config.TLS.NewClientConfig("http/1.1")
	}
	p.server = h.StartProxy(candidate.proxy, config)
	// Traefik listens before it has loaded its routes.
	testenv.WaitUntil(h, candidate.proxy.Name+" to serve "+bench.path, func() bool { return p.sendRequest().Status != http.StatusNotFound })
	if bench.prepareGateway != nil && p.isSubject() {
		bench.prepareGateway(h, p)
	}
	return p
}

// isSubject reports whether this is a gateway with all the benchmark's settings.
func (p *proxyUnderTest) isSubject() bool { return p.proxy.IsGateway() && !p.isPlain }

func (p *proxyUnderTest) formatURL(path string) string {
	if p.benchmark.config.TLS != nil {
		return "https://" + p.server.Addr + path
	}
	return p.server.URL(path)
}

// sendRequest sends one of the benchmark's requests.
func (p *proxyUnderTest) sendRequest() testenv.Response {
	if p.benchmark.form != "" {
		return p.client.PostForm(p.formatURL(p.benchmark.path), p.benchmark.form, p.benchmark.headers...)
	}
	return p.client.Get(p.formatURL(p.benchmark.path), p.benchmark.headers...)
}

// verifyResponse checks the status, rate headers and body of one response. The generators only distinguish success
// from failure.
func (p *proxyUnderTest) verifyResponse() {
	response := p.sendRequest()
	p.bodySize = len(response.Body)
	status := http.StatusOK
	if p.benchmark.refusalRatio == 1 {
		status = http.StatusTooManyRequests
	}
	isChallenged := p.benchmark.isChallenged && p.isSubject()
	if isChallenged {
		status = http.StatusServiceUnavailable
	}
	switch {
	case response.Status != status:
		p.harness.Fatalf("%s returned status %d, expected %d", p.proxy.Name, response.Status, status)
	case p.proxy.IsGateway() && !isChallenged && response.Header.Get("RateLimit") == "":
		p.harness.Fatalf("%s sends no rate headers", p.proxy.Name)
	case status == http.StatusOK && p.decodeBody(response) != p.benchmark.expectedBody:
		p.harness.Fatalf("%s sends the wrong body: %.100q", p.proxy.Name, response.Body)
	}
}

// decodeBody returns the body, which must be compressed if config.Compress is set.
func (p *proxyUnderTest) decodeBody(response testenv.Response) string {
	if !p.benchmark.config.Compress {
		return response.Body
	}
	reader, err := gzip.NewReader(strings.NewReader(response.Body))
	if err != nil {
		p.harness.Fatalf("%s does not compress: %v", p.proxy.Name, err)
	}
	content, err := io.ReadAll(reader)
	p.harness.RequireNoError(err)
	return string(content)
}

// runGenerator runs a generator against the proxy.
func (p *proxyUnderTest) runGenerator(generator traffic.Generator, duration time.Duration) (sample traffic.Sample) {
	p.runCount++
	job := traffic.Job{URL: p.formatURL(p.benchmark.path), Headers: p.benchmark.headers, Duration: duration}
	if p.benchmark.form != "" {
		job.Script = fmt.Sprintf("wrk.method, wrk.body = 'POST', %q\n", p.benchmark.form)
		job.Script += "wrk.headers['Content-Type'] = 'application/x-www-form-urlencoded'\n"
	}
	if p.benchmark.wrkScript != "" {
		job.Script = fmt.Sprintf("local run = %d\n%s", p.runCount, p.benchmark.wrkScript)
	}
	p.harness.RunSubstep(p.proxy.Name, func(h *harness.Harness) {
		if p.benchmark.isMonitored && p.isSubject() {
			h.Go(func() { pollAdminAPI(h, p.admin) })
		}
		var err error
		sample, err = generator(h.Context, job)
		h.RequireNoError(err)
	})
	return sample
}

// measureRound runs one round, checks that the proxy did the specified work, and appends the sample.
func (p *proxyUnderTest) measureRound(generator traffic.Generator, duration time.Duration) {
	calls := p.countRedisCalls()
	cpu := p.readCPUTime()
	sample := roundSample{Sample: p.runGenerator(generator, duration)}
	sample.cpu = p.readCPUTime() - cpu
	sample.redisCalls = p.countRedisCalls() - calls

	tolerance := p.benchmark.refusalRatio / 20 // zero if no request should be refused
	switch {
	case sample.Requests == 0 || sample.Failed > 0:
		p.harness.Fatalf("%s completed %d requests, and %d failed", p.proxy.Name, sample.Requests, sample.Failed)
	case math.Abs(sample.refusalRatio()-p.benchmark.refusalRatio) > tolerance:
		p.harness.Fatalf("%s refused %d of %d requests, expected %s", p.proxy.Name, sample.Refused, sample.Requests, report.FormatPercent(p.benchmark.refusalRatio))
	case sample.Bytes < (sample.Requests-sample.Refused)*int64(p.bodySize):
		p.harness.Fatalf("%s sent only %d bytes for %d requests", p.proxy.Name, sample.Bytes, sample.Requests)
	case p.benchmark.config.Compress && sample.Bytes > sample.Requests*int64(len(p.benchmark.expectedBody))/2:
		p.harness.Fatalf("%s did not compress under load", p.proxy.Name)
	case p.redis != nil && !p.proxy.IsGateway() && sample.redisCalls < sample.Requests:
		p.harness.Fatalf("%s called Redis only %d times for %d requests", p.proxy.Name, sample.redisCalls, sample.Requests)
	}
	p.samples = append(p.samples, sample)
}

func (p *proxyUnderTest) readCPUTime() time.Duration {
	if p.redis == nil {
		return p.harness.ReadCPUTime(p.server)
	}
	return p.harness.ReadCPUTime(p.server) + p.harness.ReadCPUTime(p.redis)
}

func (p *proxyUnderTest) countRedisCalls() int64 {
	if p.redis == nil {
		return 0
	}
	return p.harness.CountRedisCalls(p.redis)
}

// computeMedianOf returns the median of a value over the samples.
func (p *proxyUnderTest) computeMedianOf(readValue func(roundSample) float64) float64 {
	values := make([]float64, len(p.samples))
	for i, sample := range p.samples {
		values[i] = readValue(sample)
	}
	return computeMedian(values)
}

func (p *proxyUnderTest) computeMedianP99() time.Duration {
	return time.Duration(p.computeMedianOf(func(sample roundSample) float64 { return float64(sample.P99) }))
}

// formatCells returns the cells from Proxy to Redis.
func (p *proxyUnderTest) formatCells() []string {
	calls := ""
	if p.redis != nil {
		calls = fmt.Sprintf("%.4f", p.computeMedianOf(func(sample roundSample) float64 { return float64(sample.redisCalls) / float64(sample.Requests) }))
	}
	return []string{
		p.proxy.Name,
		report.FormatCount(p.computeMedianOf(roundSample.RequestsPerSecond)),
		fmt.Sprintf("%.1f", p.computeMedianOf(roundSample.cpuMicrosPerRequest)),
		report.FormatDuration(p.computeMedianP99()),
		report.FormatPercent(p.computeMedianOf(roundSample.refusalRatio)),
		report.FormatSize(int64(p.bodySize)),
		calls,
	}
}
