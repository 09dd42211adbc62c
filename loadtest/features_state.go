package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"gateway/internal/admission/challenge"
	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/traffic"
)

// listStatefulFeatures returns the features whose size is that of a table that requests fill.
func (s *session) listStatefulFeatures() []feature {
	baseSize := s.scaleCount(100_000)
	return []feature{
		{"cache", "entries", baseSize, measureCachePurge},
		{"clearance", "clearances", baseSize, measureClearances},
		{"restart", "counters", baseSize, measureRestart},
	}
}

const largeCacheConfig = `cache: {size: %dKB, purge_from: 127.0.0.1}
upstreams: {site: {http: %q}}
routes: [{path: /*, cache: 1h}]
`

// measureCachePurge stores pages in 100 sections, each with its own path prefix and tag, and purges them in four ways.
// Each purge is timed together with one request, which must be a miss.
func measureCachePurge(r *featureRun) {
	const sectionCount, purgeIterations = 100, 30
	backend := testenv.StartNginxWith(r, testenv.NginxOptions{
		HTTP:   "keepalive_requests 1000000000;",
		Server: fmt.Sprintf("location / { add_header Surrogate-Key section-$arg_section; return 200 %q; }", harness.BackendResponseBody),
	})
	const kilobytesPerEntry, minEntryCapacity = 4, 4096 // No entry may be evicted.
	gateway := r.StartGateway(fmt.Sprintf(largeCacheConfig, kilobytesPerEntry*max(r.size, minEntryCapacity), backend.Addr))
	formatTarget := func(page int) string { return fmt.Sprintf("/%d/page-%d?section=%[1]d", page%sectionCount, page) }
	r.measureFill(gateway.Process, func(page int) []byte { return traffic.FormatRequest(formatTarget(page), "") })

	sendRequest := newSender(r.Harness, gateway.Addr)
	requestPage := func(page int, expectsHit bool) {
		response := sendRequest(traffic.FormatRequest(formatTarget(page%r.size), ""))
		if cacheStatus := string(response.Header.Peek("Cache-Status")); response.StatusCode() != http.StatusOK || strings.Contains(cacheStatus, "hit") != expectsHit {
			r.Fatalf("page %d got status %d and Cache-Status %q; expectsHit is %v", page, response.StatusCode(), cacheStatus, expectsHit)
		}
	}
	measurePurge := func(name string, firstPage int, formatPurge func(page int) []byte) {
		r.measureOperation(name, constantGrowth, purgeIterations, gateway.Process, func(index int) {
			page := (firstPage + index%(purgeIterations+1)) % r.size
			if status := sendRequest(formatPurge(page)).StatusCode(); status != http.StatusOK {
				r.Fatalf("PURGE got status %d, expected 200", status)
			}
			requestPage(page, false)
		})
	}
	r.measureOperation("hit", constantGrowth, 9000, gateway.Process, func(index int) { requestPage(r.permuteIndex(index), true) })
	measurePurge("purge URL", 0, func(page int) []byte { return formatPurgeRequest(formatTarget(page)) })
	measurePurge("purge tag", purgeIterations+1, func(page int) []byte {
		return formatPurgeRequest("/", fmt.Sprint("Surrogate-Key: section-", page%sectionCount))
	})
	measurePurge("purge prefix", 2*(purgeIterations+1), func(page int) []byte { return formatPurgeRequest(fmt.Sprintf("/%d/*", page%sectionCount)) })
	requestPage(sectionCount-1, true) // No purge has selected the last section.
	r.measureOperation("purge --all", constantGrowth, 9, nil, func(index int) {
		runControlCommand(r.Harness, gateway, "purge", "--all")
		requestPage(r.permuteIndex(index), false)
	})
}

func formatPurgeRequest(target string, headers ...string) []byte {
	return slices.Concat([]byte("PURGE"), traffic.FormatRequest(target, "", headers...)[len("GET"):])
}

// Each key is admitted once. The table has spare capacity, so no counter is evicted.
const singleUseConfig = `trusted_proxies: 127.0.0.1
max_keys: 2000000
routes:
  - {path: /once, respond: 200, limits: [{rate: 1/day, algorithm: token_bucket, key: %s, missing: refuse}]}
  - {path: /probe, respond: 200, limits: [{rate: 1000000/s}]}
`

// measureClearances sends each clearance once, and then checks that the gateway has a counter for each.
func measureClearances(r *featureRun) {
	const secret = "a-secret-for-load-runs-and-nothing-else"
	gateway := r.StartGateway("challenge: {secret: " + secret + "}\n" + fmt.Sprintf(singleUseConfig, "clearance"))
	signClearance := newClearanceSigner(r.Harness, secret)
	formatRequest := func(index int) []byte {
		return traffic.FormatRequest("/once", "", "Cookie: "+challenge.CookieName+"="+signClearance(index))
	}
	r.measureFill(gateway.Process, formatRequest)
	conn := r.Dial(traffic.AnySource, gateway.Addr)
	r.measureOperation("refusal", constantGrowth, 9000, gateway.Process, func(index int) {
		_, err := conn.DoExpectStatus(http.StatusTooManyRequests, formatRequest(r.permuteIndex(index)))
		r.RequireNoError(err)
	})
}

// newClearanceSigner solves one challenge, and returns a function that derives a distinct clearance from it for each
// index. It replaces the end of the clearance's ID, and signs the result with secret.
func newClearanceSigner(h *harness.Harness, secret string) func(index int) string {
	const macSize, indexSize = 16, 4
	authority, key := challenge.NewAuthority(), sha256.Sum256([]byte(secret))
	authority.SetSecret(secret)
	solution, _ := challenge.SolvePage(authority.AppendPage(nil, challenge.Page{}, time.Now()))
	clearance, err := authority.RedeemSolution([]byte(solution), time.Now())
	h.RequireNoError(err)
	token, err := hex.AppendDecode(nil, clearance)
	h.RequireNoError(err)
	prefix := slices.Clip(token[:len(token)-macSize-indexSize])
	signClearance := func(index int) string {
		payload, mac := binary.BigEndian.AppendUint32(prefix, uint32(index)), hmac.New(sha256.New, key[:])
		mac.Write(payload)
		return hex.EncodeToString(mac.Sum(payload)[:len(token)])
	}
	if _, isValid := authority.VerifyClearance([]byte(signClearance(0)), time.Now()); !isValid {
		h.Fatalf("newClearanceSigner does not match the token format of package challenge")
	}
	return signClearance
}

// measureRestart times `gateway restart`, and the longest delay of a limited request from its start until the old
// process has stopped. Afterwards a sample of the counters must still refuse.
func measureRestart(r *featureRun) {
	const restartCount, sampleSize = 3, 1000
	gateway := r.StartGateway(fmt.Sprintf(singleUseConfig, "ip"))
	formatRequest := func(index int) []byte { return formatForwardedRequest(makeAddr(10, index), "/once") }
	r.measureFill(gateway.Process, formatRequest)

	var durations, maxDelays traffic.Latencies
	for i := range restartCount {
		var maxDelay time.Duration
		r.RunSubstep("restart", func(h *harness.Harness) {
			h.Go(func() {
				for {
					start := time.Now()
					if status := fetchStatus(traffic.AnySource, gateway.Addr, traffic.FormatRequest("/probe", "")); status != http.StatusOK {
						h.Fatalf("a request during the restart got status %d, expected 200", status)
					}
					maxDelay = max(maxDelay, time.Since(start))
					h.Sleep(time.Millisecond)
				}
			})
			start := time.Now()
			runControlCommand(h, gateway, "restart")
			durations = append(durations, time.Since(start))
			testenv.WaitUntil(h, "the old process to stop", func() bool { return countStoppedProcesses(gateway) > i })
		})
		maxDelays = append(maxDelays, maxDelay)
	}
	r.costs = append(r.costs,
		operationCost{name: "command", maxGrowth: linearGrowth, wall: durations.Percentile(50)},
		operationCost{name: "request delay", maxGrowth: linearGrowth, wall: maxDelays.Percentile(50)})

	conn := r.Dial(traffic.AnySource, gateway.Addr)
	for index := range sampleSize {
		_, err := conn.DoExpectStatus(http.StatusTooManyRequests, formatRequest(r.permuteIndex(index)))
		r.RequireNoError(err)
	}
}

// countStoppedProcesses returns the number of processes that have logged their stop, as each does after a restart.
func countStoppedProcesses(gateway *testenv.GatewayProcess) int {
	return strings.Count(gateway.ReadLog(), "msg=stopped")
}
