package fairqueue

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

const (
	pageTime    = 50 * time.Millisecond
	workerCount = 8
)

var (
	userAddress = buildAddress("203.0.113.%d", 250)

	tenAddresses   = crawlerShape{"10 addresses of one network", "198.51.100.%d", 10}
	manyNetworks   = crawlerShape{"200 networks", "198.51.%d.1", 200}
	neverRepeating = crawlerShape{"never-repeating addresses", "2001:%x::", 0}
)

func newClearedClient() Client {
	return Client{Address: userAddress, Account: buildAddress("ff00:1:2::%x", 1), Class: High}
}

func TestALightClientIsHardlyDelayedByAFlood(t *testing.T) {
	const duration = 20 * time.Second
	pauses := []time.Duration{0, 100 * time.Millisecond, time.Second}
	for _, flood := range []struct {
		crawlerShape
		pauses []time.Duration
	}{
		{tenAddresses, pauses},
		{crawlerShape{"10 networks", "198.51.%d.1", 10}, pauses[1:]},
		{crawlerShape{"200 addresses of one /24", "198.51.100.%d", 200}, pauses},
		{crawlerShape{"200 prefixes of one /48", "2001:db8:1:%x::", 200}, pauses},
		{manyNetworks, pauses[1:]},
		{crawlerShape{"200 addresses of the client's own /24", "203.0.113.%d", 200}, pauses[1:]},
	} {
		for seed, pause := range flood.pauses {
			for _, jitter := range []time.Duration{50 * time.Microsecond, 5 * time.Millisecond} {
				user := &simClient{Client: newAddressClient(userAddress), pageTime: pageTime, pause: pause, startAt: 2 * time.Second}
				clients := append(flood.buildClients(pageTime, 0), user)
				(&simulation{seed: uint64(seed), slots: workerCount, duration: duration, jitter: jitter}).runClients(clients)

				if slices.ContainsFunc(clients, func(c *simClient) bool { return c.failureCount > 0 }) {
					t.Errorf("%s: a request timed out", flood.name)
				}
				utilization, p95 := sumWorkerTime(clients)/workerCount/duration.Seconds(), computeP95(user.latencies)
				if p95 > pageTime*8/5 || utilization < 0.98 {
					t.Errorf("%s, pauses of %v, jitter %v: p95 %v, workers %.1f%% busy", flood.name, pause, jitter, p95, 100*utilization)
				}
			}
		}
	}
}

func TestANeverRepeatingCrawlerGainsNothingOverAClientThatPauses(t *testing.T) {
	user := &simClient{Client: newAddressClient(userAddress), pageTime: pageTime, pause: time.Second, startAt: 2 * time.Second}
	(&simulation{seed: 1, slots: workerCount, duration: time.Minute, jitter: time.Millisecond}).runClients(append(neverRepeating.buildClients(pageTime, 0), user))
	if p95, fifoTime := computeP95(user.latencies), 200*pageTime/workerCount; p95 > fifoTime*11/10 {
		t.Errorf("p95 is %v, and a FIFO queue takes %v", p95, fifoTime)
	}
}

func TestWorkerTimeIsSharedEquallyWhateverThePagesAndConnections(t *testing.T) {
	var cheap, expensive []*simClient
	for range 10 {
		cheap = append(cheap, &simClient{Client: newAddressClient(buildAddress("198.51.%d.1", 1)), pageTime: 10 * time.Millisecond})
	}
	for range 40 {
		expensive = append(expensive, &simClient{Client: newAddressClient(buildAddress("198.51.%d.1", 2)), pageTime: 300 * time.Millisecond})
	}
	(&simulation{seed: 1, slots: workerCount, duration: time.Minute, jitter: time.Millisecond}).runClients(slices.Concat(cheap, expensive))
	if ratio := sumWorkerTime(expensive) / sumWorkerTime(cheap); ratio < 0.9 || ratio > 1.1 {
		t.Errorf("the client with expensive pages got %.2f times the other's worker time", ratio)
	}
}

func TestAHeavyClientDoesNotStarveBehindLightOnes(t *testing.T) {
	heavy := &simClient{Client: newAddressClient(userAddress), pageTime: 3 * time.Second}
	(&simulation{seed: 1, slots: workerCount, duration: time.Minute, jitter: time.Millisecond}).runClients(append(manyNetworks.buildClients(pageTime, 0), heavy))
	if heavy.failureCount > 0 || len(heavy.latencies) < 5 {
		t.Errorf("served %d times and timed out %d times", len(heavy.latencies), heavy.failureCount)
	}
}

// runGrid calls check for each combination of page time, pool size and crawler shape.
// simulate returns user after a run beside the crawler, which starts at floodStart.
func runGrid(t *testing.T, check func(t *testing.T, pageTime time.Duration, slots int, simulate func(user simClient, useFIFO bool) *simClient)) {
	for _, pageTime := range []time.Duration{10 * time.Millisecond, 50 * time.Millisecond, 200 * time.Millisecond, 2 * time.Second} {
		for _, slots := range []int{2, 8, 32} {
			for seed, shape := range []crawlerShape{tenAddresses, manyNetworks, neverRepeating} {
				t.Run(fmt.Sprintf("%v/%d slots/%s", pageTime, slots, shape.name), func(t *testing.T) {
					check(t, pageTime, slots, func(user simClient, useFIFO bool) *simClient {
						user.pageTime = pageTime
						s := simulation{seed: uint64(seed), slots: slots, duration: floodStart + 2000*pageTime/time.Duration(slots), jitter: pageTime / 10, useFIFO: useFIFO}
						s.duration = min(s.duration, 5*time.Minute)
						s.runClients(append(shape.buildClients(pageTime, floodStart), &user))
						return &user
					})
				})
			}
		}
	}
}

const floodStart = 5 * time.Second

func TestHigherClassesStayFastOverTheGrid(t *testing.T) {
	runGrid(t, func(t *testing.T, pageTime time.Duration, slots int, simulate func(simClient, bool) *simClient) {
		for _, c := range []struct {
			name      string
			user      simClient
			maxFactor float64
		}{
			{"a cleared client", simClient{Client: newClearedClient(), pause: 4 * pageTime, startAt: floodStart + 10*pageTime}, 2},
			{"a cleared client that never pauses", simClient{Client: newClearedClient(), burstSize: min(6, slots*3/4), startAt: floodStart + 10*pageTime}, 2},
			{"a client from before the flood", simClient{Client: newAddressClient(userAddress), pause: 4 * pageTime}, 3},
		} {
			user := simulate(c.user, false)
			unloadedTime := pageTime * 11 / 10
			if factor := float64(computeP95(user.latencies)) / float64(unloadedTime); factor > c.maxFactor || user.failureCount > 0 {
				t.Errorf("%s: p95 is %.2f times the unloaded time, with %d timeouts", c.name, factor, user.failureCount)
			}
		}
	})
}

func TestTheLowClassIsNeverMuchWorseThanFIFOOverTheGrid(t *testing.T) {
	runGrid(t, func(t *testing.T, pageTime time.Duration, _ int, simulate func(simClient, bool) *simClient) {
		for _, burstSize := range []int{1, 6} {
			user := simClient{Client: newAddressClient(userAddress), burstSize: burstSize, startAt: floodStart + 2*pageTime}
			fair, fifo := simulate(user, false), simulate(user, true)
			if fifo.failureCount > 0 || len(fifo.latencies) == 0 { // FIFO times out too, so compare the pages that succeeded
				const samplingNoise = 3
				if len(fair.latencies)+samplingNoise < len(fifo.latencies)*2/3 {
					t.Errorf("bursts of %d: %d pages succeeded, and %d under FIFO", burstSize, len(fair.latencies), len(fifo.latencies))
				}
			} else if fair.failureCount > 0 || computeP95(fair.latencies) > computeP95(fifo.latencies)*3/2 {
				t.Errorf("bursts of %d: %d timeouts and latencies %v; under FIFO %v", burstSize, fair.failureCount, fair.latencies, fifo.latencies)
			}
		}
	})
}

func TestASharedClearanceGetsOneClientsShare(t *testing.T) {
	sharing, others := neverRepeating.buildClients(pageTime, 0), crawlerShape{format: "198.51.%d.1", addressCount: 9}.buildClients(pageTime, 0)
	for _, c := range sharing {
		c.Client, c.changesAddress = newClearedClient(), false
	}
	(&simulation{seed: 1, slots: workerCount, duration: time.Minute, jitter: time.Millisecond}).runClients(slices.Concat(sharing, others))
	if share := sumWorkerTime(sharing) / (sumWorkerTime(sharing) + sumWorkerTime(others)); share > 0.13 {
		t.Errorf("one clearance among ten clients got %.0f%% of the worker time", 100*share)
	}
}

func TestEachClassGetsItsMinimumShare(t *testing.T) {
	var classes [ClassCount][]*simClient
	for class := range Class(ClassCount) {
		for i := range 20 {
			client := Client{Account: buildAddress("2001:%x::", 100*int(class)+i), Class: class, IsKnown: true}
			// Shares are of worker time, so slow pages in the low class must not increase its share.
			classes[class] = append(classes[class], &simClient{Client: client, pageTime: pageTime * time.Duration(3-class)})
		}
	}
	all := slices.Concat(classes[:]...)
	(&simulation{seed: 1, slots: workerCount, duration: time.Minute, jitter: time.Millisecond}).runClients(all)
	for class, expected := range [ClassCount]float64{0.1, 0.2, 0.7} {
		if share := sumWorkerTime(classes[class]) / sumWorkerTime(all); share < expected-0.02 || share > expected+0.02 {
			t.Errorf("class %v got %.3f of the worker time, expected %v", Class(class), share, expected)
		}
	}
}

func TestWorkersStayBusyWhenSomethingElseSaturatesTheCPU(t *testing.T) {
	user := &simClient{Client: newClearedClient(), pageTime: pageTime, pause: time.Second}
	clients := append(manyNetworks.buildClients(pageTime, 0), user)
	s := simulation{seed: 1, slots: workerCount, duration: time.Minute, jitter: time.Millisecond, cpu: CPULoad{CoreCount: 2, IsSaturated: true}}
	s.runClients(clients)
	if utilization := sumWorkerTime(clients) / workerCount / s.duration.Seconds(); utilization < 0.95 {
		t.Errorf("the workers were %.0f%% busy", 100*utilization)
	}
}
