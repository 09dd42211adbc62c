package main

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
	"gateway/loadtest/traffic"
)

func init() { registerSuite("isolation", (*session).runIsolationSuite) }

const isolationMemoryCap = 512 << 20

// isolationCase is one way in which a heavy client exhausts a shared resource.
type isolationCase struct {
	name      string
	settings  string // extra YAML at the top level
	fileLimit int    // RLIMIT_NOFILE at -scale 1, or 0 to inherit it
	// expectedBound must be reported as reached by expectedClient, unless it is empty.
	expectedBound, expectedClient string
	// formatRequest, if set, sends the light client's requests through proxyAddr.
	formatRequest func(client netip.Addr, request []byte) []byte
	// startLoad returns once the resource is exhausted, and holds it until the step ends.
	startLoad func(*isolationRun)
}

// isolationRun is one isolationCase against one gateway.
type isolationRun struct {
	*isolationCase
	*checklist
	h           *harness.Harness
	gateway     *testenv.GatewayProcess
	tlsAddr     string
	certificate *harness.Certificate
}

var (
	heavyAddr = makeLoopbackAddr(1, 0)
	lightAddr = makeLoopbackAddr(200, 0)
	proxyAddr = makeLoopbackAddr(100, 0)
)

const isolationConfig = `tls: {listen: %q, redirect: false, certificates: [{cert: %q, key: %q}]}
buffers: {total: %dKB}
upstreams:
  site: {php: %q, root: %q, workers: %d}
  sockets: {http: %q}
routes: [{path: /*, upstream: site}, {path: /socket, upstream: sockets}]
`

// runIsolationSuite checks that a light client is served while a heavy one exhausts each shared resource.
func (s *session) runIsolationSuite(h *harness.Harness) {
	list := s.startChecklist()
	for _, test := range listIsolationCases() {
		list.runChecks(h, test.name, test.checkIsolation)
	}
}

func (test *isolationCase) checkIsolation(c *checklist, h *harness.Harness) {
	r, admin := &isolationRun{isolationCase: test, checklist: c, h: h}, h.NewAdmin()
	r.startGateway(admin)
	maxBytes := int64(math.MaxInt64)
	if c.scale >= 1 { // a smaller cap would measure the size of the binary
		maxBytes = int64(c.scaleCount(isolationMemoryCap))
	}
	getPeakBytes := h.EnforceMemoryCap(r.gateway.Process, maxBytes)

	stopLightClient := r.startLightClient()
	test.startLoad(r)
	if test.expectedBound != "" {
		r.waitForEviction()
	}
	h.Sleep(cmp.Or(c.duration, 3*time.Second))
	results := stopLightClient()

	served := int64(len(results.latencies)) - results.errorCount
	c.recordCheck("light client's requests served", fmt.Sprintf("%d of %d, p95 %s", served, len(results.latencies), report.FormatDuration(results.p95())),
		"all", results.errorCount == 0)
	if c.scale >= 1 {
		c.checkBytesAtMost("peak resident memory", getPeakBytes(), maxBytes)
	}
	if test.expectedBound != "" {
		isReported := r.gateway.IsRunning() && r.isBoundReported(admin)
		c.recordCheck("status, metrics and log name the client", fmt.Sprint(isReported), "true", isReported)
	}
}

func (r *isolationRun) startGateway(admin *harness.Admin) {
	h := r.h
	site := startPHPSite(h, map[string]string{
		"index.php": "<?php echo 'ok';", "upload.php": uploadScript, "download.php": downloadScript,
		"small.bin": generateRandomBytes(2 << 10), "large.bin": generateRandomBytes(1 << 20),
	})
	r.tlsAddr, r.certificate = testenv.ReserveAddr(h), h.NewCertificate()
	config := fmt.Sprintf(isolationConfig, r.tlsAddr, r.certificate.Cert, r.certificate.Key, r.scaleCount(1<<20),
		site.PHP, site.Root, site.Workers, startWebSocketServer(h))
	// The gateway derives the same value from a cgroup limit.
	wrapper := []string{"env", fmt.Sprintf("GOMEMLIMIT=%d", r.scaleCount(isolationMemoryCap)/100*85), "GOGC=100"}
	if r.fileLimit > 0 {
		wrapper = append(wrapper, "prlimit", fmt.Sprint("--nofile=", r.scaleCount(r.fileLimit)))
	}
	r.gateway = h.StartGateway(admin.FormatConfig()+config+r.settings, wrapper...)
}

// startLightClient sends a GET and a 1 KB POST on new connections every 100 ms. stop waits for their responses.
func (r *isolationRun) startLightClient() (stop func() clientResults) {
	from := lightAddr
	requests := [][]byte{traffic.FormatRequest("/index.php", ""), formatUploadRequest(1 << 10)}
	if r.formatRequest != nil {
		from, requests = proxyAddr, [][]byte{r.formatRequest(lightAddr, requests[0]), r.formatRequest(lightAddr, requests[1])}
	}
	var results clientResults
	var mutex sync.Mutex
	var group sync.WaitGroup
	stopped := make(chan struct{})
	sendRequest := func(request []byte) {
		start := time.Now()
		status := fetchStatus(from, r.gateway.Addr, request)
		mutex.Lock()
		defer mutex.Unlock()
		if results.latencies = append(results.latencies, time.Since(start)); status != http.StatusOK {
			results.errorCount++
		}
	}
	group.Go(func() {
		for {
			r.h.Sleep(100 * time.Millisecond)
			for _, request := range requests {
				group.Go(func() { sendRequest(request) })
			}
			select {
			case <-stopped:
				return
			default:
			}
		}
	})
	return func() clientResults {
		close(stopped)
		group.Wait()
		return results
	}
}

func (r *isolationRun) isBoundReported(admin *harness.Admin) bool {
	namesClient := func(line string) bool {
		return strings.Contains(line, "bound="+r.expectedBound) && strings.Contains(line, "client="+r.expectedClient)
	}
	return slices.ContainsFunc(strings.Split(r.gateway.ReadLog(), "\n"), namesClient) &&
		strings.Contains(r.gateway.RunCommand("status").Stdout, "The heaviest client was "+r.expectedClient) &&
		strings.Contains(admin.Get("/metrics"), fmt.Sprintf("gateway_bound_reached{bound=%q,client=%q} 1", r.expectedBound, r.expectedClient))
}
