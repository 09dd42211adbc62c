package main

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/valyala/fasthttp"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
	"gateway/loadtest/traffic"
)

func init() { registerSuite("soak", (*session).runSoakSuite) }

const soakLimit = 30

// The table of counters is small, so that it fills early and memory has no reason to grow afterwards. The gateways
// share one pool, so workers divides it among them and one process that is being replaced.
const soakConfig = `redis: redis://%s
trusted_proxies: 127.0.0.1
max_keys: 10000
cache: {purge_from: 127.0.0.1}
upstreams: {site: {php: %q, root: %q, workers: 2}}
routes:
  - {path: /*, limits: [{name: site, rate: 1000/s}]}
  - {path: /limited, limits: [{name: limited, rate: %d/hour, algorithm: sliding_log}]}
  - {path: /cached.php, cache: 1h}
  - {path: /protected, challenge: always}
`

// gracefulReload lets workers finish their requests when PHP-FPM reloads. By default it kills them.
const gracefulReload = "[global]\nprocess_control_timeout = 10s"

// echoScript prints values that are unique to the request.
const echoScript = `<?php echo $_SERVER["REMOTE_ADDR"], " ", $_SERVER["QUERY_STRING"], " ", hash("sha256", file_get_contents("php://input"));`

// soakTest is a cluster under moderate load, during gateway reloads and restarts, Redis restarts and PHP-FPM reloads.
type soakTest struct {
	harness  *harness.Harness
	gateways []*testenv.GatewayProcess
	admins   []*harness.Admin

	checkedCount, incorrectCount, exactCount            atomic.Int64
	purgeCount, cacheHitCount, clearanceCount           atomic.Int64
	reloadCount, gatewayRestartCount, redisRestartCount atomic.Int64
	// outageEpoch is odd from when Redis is killed until every gateway has rejoined.
	outageEpoch atomic.Int64
}

func (s *session) runSoakSuite(h *harness.Harness) { s.startChecklist().runChecks(h, "soak", runSoak) }

func runSoak(c *checklist, h *harness.Harness) {
	duration := cmp.Or(c.duration, 10*time.Minute)
	redis := testenv.StartRedis(h)
	php := testenv.StartPHPFPM(h, testenv.PHPOptions{Workers: phpWorkers, Pool: gracefulReload})
	root := testenv.CreateSite(h, map[string]string{"index.php": echoScript, "cached.php": versionScript, "style.css": getSiteFiles()["/files/style.css"]})
	soak := &soakTest{harness: h}
	soak.gateways, soak.admins = startCluster(h, fmt.Sprintf(soakConfig, redis.Addr, php.Addr, root, soakLimit))

	var restartedHistory, continuousHistory []gaugeReadings
	h.RunSubstep("load", func(h *harness.Harness) {
		for worker := range 2 * clusterSize {
			h.Go(func() { soak.sendEchoRequests(h, worker) })
		}
		h.Go(func() { soak.exhaustLimits(h) })
		h.Go(func() { soak.purgePages(h, root) })
		h.Go(func() { soak.solveChallenges(h) })
		for start := time.Now(); time.Since(start) < duration; {
			soak.injectFaults(h, redis, php)
			restartedHistory = append(restartedHistory, readGauges(soak.admins[:1]))
			continuousHistory = append(continuousHistory, readGauges(soak.admins[1:]))
		}
	})

	c.printValue("reloads of a gateway", report.FormatCount(soak.reloadCount.Load()))
	c.printValue("restarts of the first gateway", report.FormatCount(soak.gatewayRestartCount.Load()))
	c.printValue("restarts of Redis, and reloads of PHP-FPM", report.FormatCount(soak.redisRestartCount.Load()))
	c.printValue("responses checked", report.FormatCount(soak.checkedCount.Load()))
	c.checkPositive("clients admitted exactly their limit", soak.exactCount.Load())
	c.checkPositive("purges that reached every gateway", soak.purgeCount.Load())
	c.checkPositive("cache hits between purges", soak.cacheHitCount.Load())
	c.checkPositive("clearances accepted by every gateway", soak.clearanceCount.Load())
	c.checkEqual("incorrect responses", soak.incorrectCount.Load(), 0)
	c.checkEqual("replaced processes that stopped", int64(countStoppedProcesses(soak.gateways[0])), soak.gatewayRestartCount.Load())
	c.checkGaugeGrowth("never restarted", continuousHistory)
	c.checkGaugeGrowth("restarted", restartedHistory)
	c.PrintNote("The two values of a gauge are its medians over the second and the fourth quarter of the run.")
}

func (c *checklist) checkPositive(description string, count int64) {
	c.recordCheck(description, report.FormatCount(count), "> 0", count > 0)
}

func (c *checklist) checkGaugeGrowth(groupName string, history []gaugeReadings) {
	for i, gauge := range resourceGauges {
		early, late := computeQuarterMedian(history, 1, i), computeQuarterMedian(history, 3, i)
		upperBound := early + early/5 + gauge.tolerance
		c.recordCheck(gauge.title+", "+groupName, gauge.format(early)+", "+gauge.format(late), "≤ "+gauge.format(upperBound), late <= upperBound)
	}
}

// injectFaults runs one cycle of reloads and restarts, about twelve seconds long, and returns after recovery.
func (soak *soakTest) injectFaults(h *harness.Harness, redis, php *testenv.Process) {
	const pause = 2 * time.Second
	// A restart would hide a leak, so the other gateways run from start to end.
	runControlCommand(h, soak.gateways[0], "restart")
	soak.gatewayRestartCount.Add(1)
	for _, gateway := range soak.gateways {
		h.Sleep(pause)
		if !gateway.Reload() {
			h.Fatalf("a reload failed")
		}
		soak.reloadCount.Add(1)
	}
	php.Signal(syscall.SIGUSR2)
	h.Sleep(pause)

	soak.outageEpoch.Add(1)
	redis.Kill()
	h.Sleep(pause)
	redis.Restart()
	waitForMembership(h, soak.admins)
	h.Sleep(pause)
	soak.outageEpoch.Add(1)
	soak.redisRestartCount.Add(1)
}

// newSender returns a function that sends requests on one connection. It reconnects only after a response with
// "Connection: close", which a process sends while it is being replaced, and never retries a request.
func newSender(h *harness.Harness, addr string) func(request []byte) *fasthttp.Response {
	var conn *traffic.Conn
	return func(request []byte) *fasthttp.Response {
		if conn == nil {
			conn = h.Dial(traffic.AnySource, addr)
		}
		response, err := conn.Do(request)
		h.RequireNoError(err)
		if response.ConnectionClose() {
			conn.Close()
			conn = nil
		}
		return response
	}
}

// sendEchoRequests keeps a connection to one gateway, and checks every response.
func (soak *soakTest) sendEchoRequests(h *harness.Harness, worker int) {
	sendRequest := newSender(h, soak.gateways[worker%clusterSize].Addr)
	upload := generateRandomBytes(100 << 10)
	for n := 0; ; n++ {
		h.Sleep(30 * time.Millisecond)
		client, query, body := makeAddr(10, worker<<20+n%(1<<20)), fmt.Sprintf("worker=%d&n=%d", worker, n), ""
		if n%10 == 0 {
			body = query + upload
		}
		target, expected := "/page?"+query, fmt.Sprintf("%v %s %x", client, query, sha256.Sum256([]byte(body)))
		if n%10 == 5 {
			target, expected = "/style.css", getSiteFiles()["/files/style.css"]
		}
		response := sendRequest(traffic.FormatRequest(target, body, "X-Forwarded-For: "+client.String()))
		soak.recordResult(response.StatusCode() == http.StatusOK && string(response.Body()) == expected,
			fmt.Sprintf("%s got %d %.100q", target, response.StatusCode(), response.Body()))
	}
}

// exhaustLimits sends three times the limit from one client after another, round-robin across the gateways.
func (soak *soakTest) exhaustLimits(h *harness.Harness) {
	var senders []func([]byte) *fasthttp.Response
	for _, gateway := range soak.gateways {
		senders = append(senders, newSender(h, gateway.Addr))
	}
	for client := 0; ; client++ {
		outage, admitted := soak.outageEpoch.Load(), 0
		for i := range 3 * soakLimit {
			h.Sleep(10 * time.Millisecond)
			status := senders[i%clusterSize](formatForwardedRequest(makeAddr(11, client), "/limited")).StatusCode()
			soak.recordResult(status == http.StatusOK || status == http.StatusTooManyRequests, fmt.Sprint("/limited got ", status))
			if status == http.StatusOK {
				admitted++
			}
		}
		// A request whose reply from Redis is lost may count twice. Each gateway has at most one such request.
		if outage%2 == 1 || soak.outageEpoch.Load() != outage {
			soak.recordResult(admitted >= soakLimit-clusterSize && admitted <= soakLimit, fmt.Sprint("around an outage, admitted ", admitted))
		} else if soak.recordResult(admitted == soakLimit, fmt.Sprint("admitted ", admitted)) {
			soak.exactCount.Add(1)
		}
	}
}

// recordResult counts a result, and logs the first ten incorrect ones.
func (soak *soakTest) recordResult(isCorrect bool, description string) bool {
	soak.checkedCount.Add(1)
	if !isCorrect && soak.incorrectCount.Add(1) <= 10 {
		soak.harness.Logf("%s: %s", time.Now().Format(time.TimeOnly), description)
	}
	return isCorrect
}

// resourceGauges must not grow by more than 20% plus tolerance between the second and the fourth quarter of the run.
var resourceGauges = [...]struct {
	title, metric string
	tolerance     int64
	format        func(int64) string
}{
	{"goroutines", "go_goroutines", 5, report.FormatCount[int64]},
	{"descriptors", "process_open_fds", 5, report.FormatCount[int64]},
	{"resident memory", "process_resident_memory_bytes", 2 << 20, report.FormatSize},
}

// gaugeReadings holds each gauge's highest reading in a group of gateways.
type gaugeReadings [len(resourceGauges)]int64

func readGauges(admins []*harness.Admin) (readings gaugeReadings) {
	for _, admin := range admins {
		for i, gauge := range resourceGauges {
			readings[i] = max(readings[i], admin.GetMetric(gauge.metric))
		}
	}
	return readings
}

// computeQuarterMedian returns a gauge's median over one quarter, from 0 to 3, of the history.
func computeQuarterMedian(history []gaugeReadings, quarter, gauge int) int64 {
	first := len(history) * quarter / 4
	var readings []int64
	for _, sample := range history[first:max(first+1, len(history)*(quarter+1)/4)] {
		readings = append(readings, sample[gauge])
	}
	slices.Sort(readings)
	return readings[len(readings)/2]
}
