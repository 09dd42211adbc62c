package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
)

func TestLimits(t *testing.T) {
	runStandaloneAndClustered(t, "timezone: Asia/Kathmandu", limitScenarios)
}

func (d *deployment) parseIntHeader(response testenv.Response, name string) int {
	d.Helper()
	number, err := strconv.Atoi(response.Header.Get(name))
	if err != nil {
		d.Errorf("%s of a %d: %v", name, response.Status, err)
	}
	return number
}

// waitForRefusal sends requests until one gets 429 with a Retry-After of at least seconds.
func (d *deployment) waitForRefusal(seconds int, target string, header ...string) (refusal testenv.Response) {
	d.Helper()
	testenv.WaitUntil(d, "a refusal of "+target, func() bool {
		refusal = d.get(target, header...)
		return refusal.Status == 429 && d.parseIntHeader(refusal, "Retry-After") >= seconds
	})
	return refusal
}

var limitScenarios = []scenario{
	{"two rates on one address have separate counters", "- {path: /two, limits: [{rate: 3/hour}, {rate: 30/day}]}", func(d *deployment) {
		d.expectRemaining(3, "/two")
		if wait := d.parseIntHeader(d.get("/two"), "Retry-After"); wait > 3600 {
			d.Errorf("the daily limit refused, for %d s", wait)
		}
	}},
	{"a route's refusals are not charged to the site limit", `
- {path: /site/*, limits: {rate: 10/day}}
- {path: /site/route, limits: {rate: 3/day}}`, func(d *deployment) {
		d.expectRemaining(3, "/site/route")
		d.expectRemainingAfterRefunds(7, "/site/other", 200)
	}},
	{"a shared name is one counter, charged once", `
- {path: /shared/*, limits: {name: shared, rate: 8/day, cost: 2}}
- {path: [/shared/a, /elsewhere], limits: {name: shared, rate: 8/day, cost: 2}}`, func(d *deployment) {
		d.expectStatus(200, "/shared/a")
		d.expectRemaining(3, "/elsewhere")
	}},
	{"only and skip", `
- {path: /office/*, only: 127.0.0.1, limits: {name: office, rate: 2/day}}
- {path: /office/free, skip: office}`, func(d *deployment) {
		d.expectRemaining(2, "/office")
		d.expectStatus(200, "/office/free")
		d.expectStatus(403, "/office/free", formatForwardedFor("203.0.113.1"))
	}},
	{"a dry run refuses nothing", "- {path: /dry, limits: {rate: 1/day, dry_run: true, ban: 1h}}", func(d *deployment) {
		for range 15 {
			expectResponse(d.T, d.get("/dry"), 200, "RateLimit:")
		}
	}},
	{"days end at midnight in the timezone", "- {path: /zone, limits: {rate: 9/day, algorithm: fixed_window}}", func(d *deployment) {
		const day, offset = 86400, 5*3600 + 45*60
		if secondsPastMidnight := (d.parseIntHeader(d.get("/zone"), "X-RateLimit-Reset") + offset + 1) % day; secondsPastMidnight > 2 {
			d.Errorf("the window ends %d s after midnight", secondsPastMidnight-1)
		}
	}},
	{"waiting Retry-After is sufficient", `
- {path: /wait/0, limits: {rate: 2/3s, algorithm: token_bucket}}
- {path: /wait/1, limits: {rate: 2/3s, algorithm: leaky_bucket, burst: 0}}
- {path: /wait/2, limits: {rate: 2/2s, algorithm: fixed_window}}
- {path: /wait/3, limits: {rate: 2/2s, algorithm: sliding_window}}
- {path: /wait/4, limits: {rate: 2/2s, algorithm: sliding_log}}`, func(d *deployment) {
		var all sync.WaitGroup
		for i := range 5 {
			target := fmt.Sprint("/wait/", i)
			wait := time.Duration(d.parseIntHeader(d.waitForRefusal(1, target), "Retry-After")) * time.Second
			all.Go(func() {
				time.Sleep(wait)
				d.expectStatus(200, target)
			})
		}
		all.Wait()
	}},
	{"refused requests do not lower the rate", "- {path: /steady, limits: {rate: 5/s}}", func(d *deployment) {
		start, admitted := time.Now(), 0
		testenv.WaitUntil(d, "fifteen requests to pass at twice the rate or more", func() bool {
			if d.get("/steady").Status == 200 {
				admitted++
			}
			return admitted == 15
		})
		if elapsed := time.Since(start); elapsed < 1900*time.Millisecond {
			d.Errorf("fifteen passed in %v", elapsed)
		}
	}},
	{"upstream_time", "- {path: /time, limits: {upstream_time: 300ms/hour}}", func(d *deployment) {
		d.waitForRefusal(1, "/time?ms=110")
		// Time is reported afterwards, so another gateway may admit one more.
		if reached := d.countPHPRequests("/time"); reached > 2+len(d.urls) {
			d.Errorf("%d requests of 110 ms reached PHP", reached)
		}
		d.expectStatus(200, "/time", formatForwardedFor("203.0.113.1"))
	}},
	{"bans escalate and expire", "- {path: /ban, limits: {rate: 1/s, ban: {for: 2s, after: 3, factor: 30}}}", func(d *deployment) {
		first := d.parseIntHeader(d.waitForRefusal(2, "/ban"), "Retry-After")
		time.Sleep(time.Duration(first) * time.Second)
		d.expectStatus(200, "/ban")
		if second := d.parseIntHeader(d.waitForRefusal(3, "/ban"), "Retry-After"); first != 2 || second > 60 || second < 50 {
			d.Errorf("banned for %d s, then %d s", first, second)
		}
	}},
	{"a client cannot get another client banned", `
- path: /victim
  limits:
  - {rate: 2/day, key: [ip, 'param:name'], ban: 48h}
  - {rate: 2/day, key: user, ban: 48h}`, func(d *deployment) {
		const overADay = 86401
		victim := d.logIn("secret", "victim", "")
		d.waitForRefusal(overADay, "/victim?name=victim", formatForwardedFor("203.0.113.1, 203.0.113.66"), "X-Gateway-User: victim")
		d.waitForRefusal(overADay, "/victim?name=victim", formatForwardedFor("203.0.113.67"), d.logIn("own", "203.0.113.1", ""))
		d.expectStatus(200, "/victim?name=victim", formatForwardedFor("203.0.113.1"), victim)
		d.expectStatus(200, "/victim?name=victim", formatForwardedFor("203.0.113.1"))
	}},
	{"many clients trigger the fallback, and one client cannot", `
- {path: /sale/*, fallback: {body: later, when_refused: 50%}, limits: {rate: 15/day, key: global}}
- {path: /sale/own, limits: {rate: 1/day}}`, func(d *deployment) {
		for range 60 {
			d.get("/sale/own")
		}
		d.expectStatus(200, "/sale", formatForwardedFor("203.0.113.1"))
		for range 60 {
			d.get("/sale")
		}
		d.expectStatus(429, "/sale", formatForwardedFor("203.0.113.1"))
		for i := range 60 {
			d.get("/sale", formatForwardedFor(fmt.Sprint("198.51.100.", i)))
		}
		if got := d.get("/sale", formatForwardedFor("203.0.113.1")); got.Status != 503 || got.Body != "later" {
			d.Errorf("with many clients refused: got %+v", got)
		}
	}},
}

func TestConcurrentLimits(t *testing.T) {
	runScenarios(t, 1, "", []scenario{
		{"the concurrency limit holds", "- {path: /slots, limits: {concurrent: 2}}", func(d *deployment) {
			var held sync.WaitGroup
			for range 2 {
				held.Go(func() { d.expectStatus(200, "/slots?until=free") })
			}
			d.waitForPHPRequests("/slots", 2)
			expectResponse(d.T, d.get("/slots"), 429, "Retry-After: 1")
			d.expectStatus(200, "/slots", formatForwardedFor("203.0.113.1"))
			d.releaseRequests("free")
			held.Wait()
			d.waitForFreeSlot("/slots")
		}},
		{"a disconnected client keeps its slot while PHP runs", "- {path: /gone, limits: {concurrent: 1}}", func(d *deployment) {
			ctx, disconnect := context.WithCancel(d.Context())
			var client sync.WaitGroup
			client.Go(func() {
				request, _ := http.NewRequestWithContext(ctx, http.MethodGet, d.nextURL("/gone?until=done"), nil)
				if response, err := d.client.HTTP.Do(request); err == nil {
					d.Error("the canceled request got a response: ", response.Status, response.Body.Close())
				}
			})
			d.waitForPHPRequests("/gone", 1)
			disconnect()
			client.Wait()
			d.expectStatus(429, "/gone")
			d.releaseRequests("done")
			d.waitForFreeSlot("/gone")
		}},
		{"a timeout keeps the slot until PHP has finished", "- {path: /late, timeout: 200ms, limits: {concurrent: 1}}", func(d *deployment) {
			d.expectStatus(504, "/late?until=too-late")
			d.expectStatus(429, "/late")
			d.releaseRequests("too-late")
			d.waitForFreeSlot("/late")
		}},
	})
}

func (d *deployment) waitForFreeSlot(target string) {
	d.Helper()
	testenv.WaitUntil(d, "a free slot", func() bool { return d.get(target).Status == 200 })
}

// Recovery is tested in the admission packages, where a busy machine cannot keep the rate down.
func TestAdaptiveLimitFallsWhileWorkersAreSaturated(t *testing.T) {
	s := startWorkerSite(t, 1, `
upstreams: {site: {php: FPM, root: ROOT, workers: 1, queue: {timeout: 1min}}}
routes: [{limits: {rate: 100/day, adaptive: true}}]`)
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() { s.client.Get(s.URL("/hold.php")) })
	}
	testenv.WaitUntil(t, "the rate to fall", func() bool { return s.getStatus().Limits[0].Scale < 0.7 })
	s.releaseWorkers()
	clients.Wait()
	if got := testenv.NewClientFrom(t, "127.0.0.2").CountGetStatuses(100, s.URL("/")); got[200] < 25 || got[429] == 0 {
		t.Errorf("a new client got %v", got)
	}
}
