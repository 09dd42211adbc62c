package upstream

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"gateway/internal/backend/fairqueue"
	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
)

func newRestartableFixture(t *testing.T, options testenv.PHPOptions, configure func(*config.Upstream)) (*fixture, *testenv.Process) {
	fpm := testenv.StartPHPFPM(t, options)
	settings := newSettings(fpm.Addr)
	settings.PHP, settings.Root, settings.Workers = true, testenv.CreateSite(t, scripts), 2
	configure(settings)
	return newFixture(t, settings), fpm
}

func (f *fixture) assertUsedSlots(expected int) {
	f.t.Helper()
	if slots, busy := f.group.queue.countUsedSlots(), f.getStats().Busy; slots != expected || busy != expected {
		f.t.Fatalf("%d slots are used and %d requests busy, expected %d", slots, busy, expected)
	}
}

func TestSlotIsHeldAfterTimeoutUntilScriptExits(t *testing.T) {
	for name, test := range map[string]struct {
		line     string
		bodySize int
	}{"header": {"GET /slow.php", 0}, "body": {"GET /early.php", 0}, "unread upload": {"PUT /slow.php", 5 << 20}} {
		t.Run(name, func(t *testing.T) {
			f := newPHPFixture(t, testenv.PHPOptions{}, nil)
			c := f.attachBody(f.newCall(test.line), strings.Repeat("x", test.bodySize))
			c.Timeout = 200 * time.Millisecond
			if actual := f.runCall(c); actual.err == nil || c.WaitForWorker == nil {
				t.Fatalf("actual %+v, expected a timeout and WaitForWorker", actual)
			}
			f.assertStatus("/", 200)
			f.assertUsedSlots(1)
			f.releaseScripts()
			c.WaitForWorker()
			f.assertUsedSlots(0)
		})
	}
}

func TestEndlessOutputAfterTimeoutIsAborted(t *testing.T) {
	f := newPHPFixture(t, testenv.PHPOptions{Workers: 1}, nil)
	c := f.newCall("GET /late-endless.php")
	c.Timeout = 50 * time.Millisecond
	if actual := f.runCall(c); actual.status != 504 {
		t.Fatalf("actual %+v", actual)
	}
	f.releaseScripts()
	c.WaitForWorker()
	f.assertStatus("/", 200)
}

func TestSlotIsHeldAfterFinishRequestOnceSampled(t *testing.T) {
	f := newPHPFixture(t, testenv.PHPOptions{}, func(u *config.Upstream) { u.Workers = 1 })
	sampler := &f.group.getServers()[0].exitSampler
	testenv.WaitUntil(t, "a sample to find background work", func() bool {
		testenv.CountStatuses(4, 4, func(int) testenv.Response { return testenv.Response{Status: f.sendGet("/background.php").status} })
		return sampler.credit.Load() > 0
	})
	c := f.newCall("GET /finish.php")
	if actual := f.runCall(c); actual.body != "done" || c.WaitForWorker != nil {
		t.Fatalf("actual %+v", actual)
	}
	time.Sleep(50 * time.Millisecond)
	f.assertUsedSlots(1)
	f.releaseScripts()
	f.waitUntilIdle()
	if actual := f.runCall(f.attachBody(f.newCall("PUT /"), strings.Repeat("x", 5<<20))); actual.body != "ok" {
		t.Errorf("a script that reads no body: actual %+v", actual)
	}
}

// Up to PHP 8.2, the child process inherits the connection and keeps it open.
func TestSlotIsNotHeldByAScriptsChildProcess(t *testing.T) {
	f := newPHPFixture(t, testenv.PHPOptions{}, nil)
	defer f.releaseScripts()
	f.group.getServers()[0].exitSampler.credit.Store(1)
	f.assertStatus("/spawn.php", 200)
	f.waitUntilIdle()
}

func TestUnsentRequestsWaitForRestart(t *testing.T) {
	for _, isTCP := range []bool{false, true} {
		f, fpm := newRestartableFixture(t, testenv.PHPOptions{TCP: isTCP}, func(u *config.Upstream) {
			u.Workers, u.Breaker.OpenFor = 4, time.Hour
		})
		f.assertStatus("/", 200)
		fpm.Stop()
		var clients sync.WaitGroup
		for range 10 {
			c := f.attachBody(f.newCall("POST /"), "a=1")
			clients.Go(func() {
				if actual := f.runCall(c); actual.status != 200 {
					t.Errorf("actual %+v", actual)
				}
			})
		}
		f.waitForBreakerState(BreakerOpen)
		fpm.Restart()
		clients.Wait()
	}
}

func TestOutageIsARestartOnlyAtItsBeginning(t *testing.T) {
	var outage outageTracker
	for _, step := range []struct {
		second       time.Duration
		successCount uint64
		expected     bool
	}{{0, 0, true}, {2, 0, true}, {3, 0, false}, {7, 0, false}, {8, 1, true}, {12, 1, false}, {60, 1, true}} {
		now := startTime.Add(step.second * time.Second)
		if outage.recordRefusal(now, step.successCount); outage.isRestarting(now) != step.expected {
			t.Errorf("%+v: actual %v", step, !step.expected)
		}
	}
}

func TestBusyPoolDoesNotOpenBreaker(t *testing.T) {
	t.Parallel()
	f := newPHPFixture(t, testenv.PHPOptions{Workers: 2}, func(u *config.Upstream) {
		u.Health, u.Breaker.Failures = &config.Health{Path: "/", Every: 10 * time.Millisecond}, 1
	})
	time.AfterFunc(2*probeTimeout+time.Second, f.releaseScripts)
	actual := testenv.CountStatuses(4, 4, func(int) testenv.Response { return testenv.Response{Status: f.sendGet("/slow.php").status} })
	if actual[200] != 4 || f.getStats().Servers[0].Opened != 0 {
		t.Fatalf("actual %v; %+v", actual, f.getStats())
	}
}

func TestHungPoolOpensBreakerWithoutFurtherRequests(t *testing.T) {
	t.Parallel()
	f, fpm := newRestartableFixture(t, testenv.PHPOptions{}, func(u *config.Upstream) { u.Workers, u.Breaker.Failures = 1, 2 })
	fpm.Pause()
	c := f.newCall("GET /")
	c.Timeout = 100 * time.Millisecond
	f.runCall(c)
	f.waitForBreakerState(BreakerOpen)
	f.assertStatus("/", 503)
	fpm.Resume()
	f.waitForBreakerState(BreakerClosed)
	f.assertStatus("/", 200)
}

func TestStalledQueueRejectsImmediately(t *testing.T) {
	var queue workerQueue
	queue.configureSlots(1, config.Queue{Size: 10, Timeout: 10 * time.Second})
	var first, second queueSlot
	now := time.Now()
	if _, err := first.acquireSlot(&queue, new(Call), now); err != nil || queue.isStalled(now.Add(19*time.Second)) {
		t.Fatalf("error %v, or stalled too early", err)
	}
	now = now.Add(21 * time.Second)
	if _, err := second.acquireSlot(&queue, new(Call), now); !errors.Is(err, errQueueStalled) || !errors.Is(err, fairqueue.ErrTimeout) {
		t.Fatalf("actual %v", err)
	}
	second.release(now)
	if first.release(now); queue.isStalled(now) {
		t.Error("stalled although a slot is free")
	}
}
