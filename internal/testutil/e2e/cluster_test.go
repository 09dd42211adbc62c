package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"gateway/internal/ops/admin"
	"gateway/internal/testutil/testenv"
)

// Each route is named for its limit. Daily rates refill nothing during a test.
const clusterConfig = `%s
trusted_proxies: 127.0.0.1
upstreams: {site: {http: %q}}
routes:
  - {path: /token_bucket, limits: [{rate: 100/day, algorithm: token_bucket}]}
  - {path: /fixed_window, limits: [{rate: 100/day, algorithm: fixed_window}]}
  - {path: /sliding_window, limits: [{rate: 100/day, algorithm: sliding_window}]}
  - {path: /sliding_log, limits: [{rate: 100/day, algorithm: sliding_log}]}
  - {path: /leaky_bucket, limits: [{rate: 10/s, algorithm: leaky_bucket}]}
  - {path: /three, limits: [{rate: 3/day}]}
  - {path: /banning, limits: [{rate: 3/day, ban: 1h}]}
`

// storeTimeout is long enough that a busy machine is not mistaken for a Redis failure.
const storeTimeout = 2 * time.Second

var countingPaths = []string{"/token_bucket", "/fixed_window", "/sliding_window", "/sliding_log"}

// cluster is several gateways with the same config, in front of one upstream.
type cluster struct {
	t           *testing.T
	gateways    []*testenv.GatewayProcess
	client      *testenv.Client
	clientCount int

	mutex        sync.Mutex
	arrivalTimes []time.Time // at the upstream
}

// startCluster runs size gateways. store is the config line that selects their shared store.
func startCluster(t *testing.T, size int, store string) *cluster {
	const day = 24 * time.Hour
	if remaining := time.Until(time.Now().Truncate(day).Add(day)); remaining < time.Minute {
		time.Sleep(remaining) // Otherwise a fixed window would roll over during the test.
	}
	f := &cluster{t: t, client: testenv.NewClient(t)}
	upstream := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		f.mutex.Lock()
		defer f.mutex.Unlock()
		f.arrivalTimes = append(f.arrivalTimes, time.Now())
	}))
	t.Cleanup(upstream.Close)
	for range size {
		f.gateways = append(f.gateways, testenv.StartGateway(t, fmt.Sprintf(clusterConfig, store, upstream.Listener.Addr())))
	}
	return f
}

func formatRedisSetting(redis *testenv.Process) string {
	return fmt.Sprintf("redis: {url: redis://%s, timeout: %v}", redis.Addr, storeTimeout)
}

// startRedisCluster returns once the gateways have discovered each other.
func startRedisCluster(t *testing.T, size int) (*cluster, *testenv.Process) {
	redis := testenv.StartRedis(t)
	f := startCluster(t, size, formatRedisSetting(redis))
	f.waitForMembership()
	return f, redis
}

func (f *cluster) waitForMembership() {
	f.t.Helper()
	for _, gateway := range f.gateways {
		testenv.WaitUntil(f.t, "the gateways to discover each other", func() bool {
			var status admin.Status
			if err := json.Unmarshal([]byte(f.mustRunCommand(gateway, "status", "--json")), &status); err != nil {
				f.t.Fatal(err)
			}
			return status.Store.Up && status.Store.Gateways == len(f.gateways)
		})
	}
}

func (f *cluster) mustRunCommand(gateway *testenv.GatewayProcess, name string, args ...string) string {
	f.t.Helper()
	result := gateway.RunCommand(name, args...)
	if result.ExitCode != 0 {
		f.t.Fatalf("gateway %s %v: %s", name, args, result.Stderr)
	}
	return result.Stdout
}

// allocateClientAddr returns an address that has sent nothing yet.
func (f *cluster) allocateClientAddr() string {
	f.clientCount++
	return fmt.Sprint("203.0.113.", f.clientCount)
}

func (f *cluster) get(gateway int, client, path string) testenv.Response {
	return f.client.Get(f.gateways[gateway%len(f.gateways)].URL(path), "X-Forwarded-For: "+client)
}

// distribution assigns requests to gateways.
type distribution struct {
	selectGateway func(request int) int
	concurrency   int
}

var roundRobin = distribution{func(i int) int { return i }, 1}

var distributions = map[string]distribution{
	"round robin": roundRobin,
	"all to one":  {func(int) int { return 0 }, 1},
	"sequential":  {func(i int) int { return i / 60 }, 1},
	"concurrent":  {func(i int) int { return i }, 30},
}

// countAdmitted sends requests, each of which must get 200 or 429, and returns the number of 200s.
func (f *cluster) countAdmitted(requests int, strategy distribution, client, path string) int {
	f.t.Helper()
	got := testenv.CountStatuses(requests, strategy.concurrency, func(i int) testenv.Response { return f.get(strategy.selectGateway(i), client, path) })
	if got[http.StatusOK]+got[http.StatusTooManyRequests] != requests {
		f.t.Errorf("%s got the statuses %v", path, got)
	}
	return got[http.StatusOK]
}

// checkExactAdmission checks that every counting algorithm admits exactly the limit under every distribution.
func (f *cluster) checkExactAdmission() {
	f.t.Helper()
	for _, name := range slices.Sorted(maps.Keys(distributions)) {
		client := f.allocateClientAddr()
		for _, path := range countingPaths {
			if got := f.countAdmitted(180, distributions[name], client, path); got != 100 {
				f.t.Errorf("%s, %s: admitted %d, expected 100", path, name, got)
			}
		}
	}
}

// checkLeakyBucketSpacing sends concurrent requests and checks that none reaches the upstream before its scheduled
// time. A busy machine can delay a request, so lateness is not checked.
func (f *cluster) checkLeakyBucketSpacing() {
	f.t.Helper()
	const requests, interval, tolerance = 12, 100 * time.Millisecond, 50 * time.Millisecond
	start := time.Now()
	if got := f.countAdmitted(requests, distributions["concurrent"], f.allocateClientAddr(), "/leaky_bucket"); got != requests {
		f.t.Fatalf("the leaky bucket admitted %d of %d", got, requests)
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for i, arrival := range f.arrivalTimes[len(f.arrivalTimes)-requests:] {
		if scheduled := time.Duration(i) * interval; arrival.Sub(start) < scheduled-tolerance {
			f.t.Errorf("request %d reached the upstream after %v, before its scheduled time %v", i, arrival.Sub(start), scheduled)
		}
	}
}

// waitForStatusOnAll waits until every gateway returns status for client.
func (f *cluster) waitForStatusOnAll(status int, client, path string) {
	f.t.Helper()
	for i := range f.gateways {
		testenv.WaitUntil(f.t, fmt.Sprintf("gateway %d to respond to %s with %d", i, path, status), func() bool {
			return f.get(i, client, path).Status == status
		})
	}
}

// waitForBanListing waits until every gateway lists, or no longer lists, a ban of the client. It sends no request.
func (f *cluster) waitForBanListing(client string, listed bool) {
	f.t.Helper()
	for _, gateway := range f.gateways {
		testenv.WaitUntil(f.t, fmt.Sprintf("%s to list a ban of %s: %t", gateway, client, listed), func() bool {
			return strings.Contains(f.mustRunCommand(gateway, "bans"), client) == listed
		})
	}
}

func TestClusterAdmitsExactlyTheLimit(t *testing.T) {
	f, _ := startRedisCluster(t, 3)
	f.checkExactAdmission()
	f.checkLeakyBucketSpacing()
}

func TestClusterOfFiveAdmitsThree(t *testing.T) {
	f, _ := startRedisCluster(t, 5)
	for name, strategy := range distributions {
		if got := f.countAdmitted(70, strategy, f.allocateClientAddr(), "/three"); got != 3 {
			t.Errorf("%s: admitted %d, expected 3", name, got)
		}
	}
}

func TestClusterKeepsCountThroughARollingRestart(t *testing.T) {
	f, _ := startRedisCluster(t, 3)
	client, admitted := f.allocateClientAddr(), map[string]int{}
	send := func(requests int) {
		for _, path := range countingPaths {
			admitted[path] += f.countAdmitted(requests, roundRobin, client, path)
		}
	}
	for _, gateway := range f.gateways {
		send(21) // Few enough to be unreported when the gateway stops.
		if code := gateway.Stop(); code != 0 {
			t.Fatalf("the gateway exited with %d", code)
		}
		gateway.Restart()
	}
	send(120)
	for path, got := range admitted {
		if got != 100 {
			t.Errorf("%s admitted %d, expected 100", path, got)
		}
	}
}

func TestClusterLosesAtMostLocalQuotaOfKilledGateway(t *testing.T) {
	const before, localQuota = 75, 26
	f, _ := startRedisCluster(t, 3)
	client := f.allocateClientAddr()
	for _, path := range countingPaths {
		if got := f.countAdmitted(before, roundRobin, client, path); got != before {
			t.Fatalf("%s admitted %d of the first %d", path, got, before)
		}
	}
	f.gateways[2].Kill()
	f.gateways = f.gateways[:2]
	for _, path := range countingPaths {
		if got := before + f.countAdmitted(120, roundRobin, client, path); got < 100 || got > 100+localQuota {
			t.Errorf("%s admitted %d, expected 100 to %d", path, got, 100+localQuota)
		}
	}
	f.waitForMembership()
	f.checkExactAdmission()
}

func TestClusterSurvivesRedisOutage(t *testing.T) {
	for name, outage := range map[string]struct{ begin, end func(*testenv.Process) }{
		"killed": {(*testenv.Process).Kill, (*testenv.Process).Restart},
		"hung":   {(*testenv.Process).Pause, (*testenv.Process).Resume},
	} {
		t.Run(name, func(t *testing.T) {
			f, redis := startRedisCluster(t, 3)
			client := f.allocateClientAddr()
			outage.begin(redis)
			start := time.Now()
			for _, path := range countingPaths {
				// Each gateway admits its third, rounded up.
				if got := f.countAdmitted(180, roundRobin, client, path); got < 100 || got > 102 {
					t.Errorf("%s admitted %d without Redis, expected 100 to 102", path, got)
				}
			}
			if elapsed := time.Since(start); elapsed > 15*storeTimeout {
				t.Errorf("the requests took %v, so they kept waiting for Redis", elapsed)
			}

			outage.end(redis)
			f.waitForMembership()
			for _, path := range countingPaths {
				if got := f.countAdmitted(30, roundRobin, client, path); got != 0 {
					t.Errorf("%s admitted %d more after Redis recovered", path, got)
				}
			}
			f.checkExactAdmission()
		})
	}
}

func TestClusterStartsWhileRedisIsDown(t *testing.T) {
	redis := testenv.StartRedis(t)
	redis.Kill()
	f := startCluster(t, 3, formatRedisSetting(redis))
	// A gateway that has never read the membership list assumes that it is standalone.
	if got := f.countAdmitted(120, distributions["all to one"], f.allocateClientAddr(), "/fixed_window"); got != 100 {
		t.Errorf("admitted %d without Redis, expected 100", got)
	}
	redis.Restart()
	f.waitForMembership()
	f.checkExactAdmission()
}

func TestClusterSharesManualBans(t *testing.T) {
	f, _ := startRedisCluster(t, 3)
	banned, other := f.allocateClientAddr(), f.allocateClientAddr()
	f.mustRunCommand(f.gateways[0], "ban", banned, "--for", "1h")
	f.waitForStatusOnAll(http.StatusTooManyRequests, banned, "/unlimited")
	f.waitForStatusOnAll(http.StatusOK, other, "/unlimited")

	f.gateways[1].Restart()
	if got := f.get(1, banned, "/unlimited").Status; got != http.StatusTooManyRequests {
		t.Errorf("a gateway that started after the ban returned %d", got)
	}
	f.mustRunCommand(f.gateways[2], "unban", banned)
	f.waitForStatusOnAll(http.StatusOK, banned, "/unlimited")
}

func TestClusterSharesAutomaticBans(t *testing.T) {
	f, _ := startRedisCluster(t, 3)
	client := f.allocateClientAddr()
	if got := f.countAdmitted(10, distributions["all to one"], client, "/banning"); got != 3 {
		t.Fatalf("admitted %d, expected 3", got)
	}
	f.waitForBanListing(client, true)
	f.mustRunCommand(f.gateways[1], "unban", client)
	f.waitForBanListing(client, false)
}

func TestClusterSharesResets(t *testing.T) {
	f, _ := startRedisCluster(t, 3)
	client := f.allocateClientAddr()
	for _, path := range countingPaths {
		f.countAdmitted(120, roundRobin, client, path)
	}
	f.mustRunCommand(f.gateways[0], "reset", client)
	for _, path := range countingPaths {
		f.waitForStatusOnAll(http.StatusOK, client, path)
		if got := len(f.gateways) + f.countAdmitted(120, roundRobin, client, path); got != 100 {
			t.Errorf("%s admitted %d after the reset, expected 100", path, got)
		}
	}
}

func TestStateDirKeepsCountsAndBansOverARestart(t *testing.T) {
	f := startCluster(t, 1, "state_dir: "+testenv.CreateTempDir(t))
	gateway, client, banned := f.gateways[0], f.allocateClientAddr(), f.allocateClientAddr()
	for _, path := range countingPaths {
		f.countAdmitted(60, roundRobin, client, path)
	}
	f.mustRunCommand(gateway, "ban", banned)
	gateway.Stop()
	gateway.Restart()

	for _, path := range countingPaths {
		if got := f.countAdmitted(60, roundRobin, client, path); got != 40 {
			t.Errorf("%s admitted %d after the restart, expected 40", path, got)
		}
	}
	if got := f.get(0, banned, "/unlimited").Status; got != http.StatusTooManyRequests {
		t.Errorf("the banned address got %d after the restart", got)
	}
}

func TestClusterOnMemcached(t *testing.T) {
	memcached := testenv.StartMemcached(t)
	f := startCluster(t, 3, fmt.Sprintf("memcached: {addresses: %q, timeout: %v}", memcached.Addr, storeTimeout))
	f.checkExactAdmission()
	f.checkLeakyBucketSpacing()

	memcached.Kill()
	if got := f.countAdmitted(400, roundRobin, f.allocateClientAddr(), "/fixed_window"); got < 100 || got > 300 {
		t.Errorf("admitted %d without memcached, expected 100 to 300", got)
	}
}
