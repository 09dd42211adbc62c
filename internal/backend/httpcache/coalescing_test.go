package httpcache

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
)

const fetchDuration = time.Second

// sendConcurrently runs count calls of send, and returns their responses and the time that all took.
func sendConcurrently(count int, send func(i int) testResponse) ([]testResponse, time.Duration) {
	responses, start := make([]testResponse, count), time.Now()
	var clients sync.WaitGroup
	for i := range responses {
		clients.Go(func() { responses[i] = send(i) })
	}
	clients.Wait()
	return responses, time.Since(start)
}

func respondSlowly(respond func(*httpmsg.Request) testResponse) func(*httpmsg.Request) testResponse {
	return func(request *httpmsg.Request) testResponse {
		response := respond(request)
		time.Sleep(fetchDuration)
		return response
	}
}

func TestConcurrentMissesShareOneFetch(t *testing.T) {
	page := strings.Repeat("a", 900<<10)
	// The page exceeds the capacity of the smaller cache, so ristretto refuses it.
	for _, size := range []int64{16 << 20, 1 << 20} {
		synctest.Test(t, func(t *testing.T) {
			p := newTestProxy(t, oneMinuteTTL, respondSlowly(respondWith(newResponse(200, page))))
			p.configureCache(config.Cache{Size: size, MaxObject: 1 << 20})
			responses, elapsed := sendConcurrently(20, func(int) testResponse { return p.get("/") })
			for _, response := range responses {
				if response.body != page {
					t.Fatalf("a client got %d bytes", len(response.body))
				}
			}
			if stats := p.cache.GetStats(); p.fetchCount.Load() != 1 || elapsed != fetchDuration || stats.Coalesced != 19 {
				t.Errorf("size %d: %d fetches in %v, with %+v", size, p.fetchCount.Load(), elapsed, stats)
			}
			if isStored := p.get("/").result == ResultHit; isStored != (size > 1<<20) {
				t.Errorf("size %d: the page was stored: %v", size, isStored)
			}
		})
	}
}

func TestUncacheableResponseIsNeitherSharedNorSerialized(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sessionCount atomic.Int64
		p := newTestProxy(t, oneMinuteTTL, respondSlowly(func(*httpmsg.Request) testResponse {
			return newResponse(200, "", fmt.Sprint("Set-Cookie: session=", sessionCount.Add(1)))
		}))
		for _, expected := range []time.Duration{2 * fetchDuration, fetchDuration} {
			responses, elapsed := sendConcurrently(20, func(int) testResponse { return p.get("/") })
			cookies := map[string]bool{}
			for _, response := range responses {
				cookies[string(response.header.Get("Set-Cookie"))] = true
			}
			if len(cookies) != 20 || elapsed != expected {
				t.Errorf("%d distinct cookies in %v, expected 20 in %v", len(cookies), elapsed, expected)
			}
		}
		p.upstream = respondWith(newResponse(200, "page"))
		p.get("/")
		assertResult(t, "once the response is cacheable", p.get("/"), ResultHit)
	})
}

func TestWaitersReceiveTheirOwnVariant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newTestProxy(t, oneMinuteTTL, respondSlowly(func(r *httpmsg.Request) testResponse {
			return newResponse(200, string(r.Header.Get("Accept-Language")), "Vary: Accept-Language")
		}))
		responses, elapsed := sendConcurrently(30, func(i int) testResponse { return p.get("/", fmt.Sprint("Accept-Language: ", i%3)) })
		for i, response := range responses {
			if response.body != fmt.Sprint(i%3) {
				t.Errorf("client %d got variant %q", i, response.body)
			}
		}
		if p.fetchCount.Load() != 3 || elapsed != 2*fetchDuration {
			t.Errorf("%d fetches in %v, expected 3 in two rounds", p.fetchCount.Load(), elapsed)
		}
	})
}

func TestOneWaiterReplacesAFailedFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newTestProxy(t, oneMinuteTTL, nil)
		p.upstream = respondSlowly(func(*httpmsg.Request) testResponse {
			if p.fetchCount.Load() == 1 {
				return testResponse{}
			}
			return newResponse(200, "page")
		})
		sendConcurrently(20, func(int) testResponse { return p.get("/") })
		if count := p.fetchCount.Load(); count != 2 {
			t.Errorf("%d fetches, expected 2", count)
		}
	})
}

func TestWaitingIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newTestProxy(t, oneMinuteTTL, nil)
		p.upstream = func(*httpmsg.Request) testResponse {
			if p.fetchCount.Load() == 1 {
				time.Sleep(time.Minute)
			}
			return newResponse(200, "page")
		}
		go p.get("/")
		synctest.Wait()
		if _, elapsed := sendConcurrently(1, func(int) testResponse { return p.get("/") }); elapsed != coalescingTimeout {
			t.Errorf("the request took %v, expected %v", elapsed, coalescingTimeout)
		}
		time.Sleep(time.Minute)
	})
}

func TestCrawlDoesNotEvictPopularPages(t *testing.T) {
	const size, popularCount, crawlCount = 4 << 20, 50, 6000
	p := newTestProxy(t, oneMinuteTTL, respondWith(newResponse(200, strings.Repeat("a", 8<<10))))
	p.configureCache(config.Cache{Size: size, MaxObject: 1 << 20})
	missCount := 0
	for i := range 10*popularCount + crawlCount {
		// Between two requests for a popular page, the crawl fetches more than the cache holds.
		if isWarm := i >= 10*popularCount; !isWarm {
			p.get(fmt.Sprint("/popular/", i%popularCount))
		} else if p.get(fmt.Sprint("/crawl/", i)); i%10 == 0 && p.get(fmt.Sprint("/popular/", i/10%popularCount)).result != ResultHit {
			missCount++
		}
	}
	if used := p.cache.GetStats().UsedBytes; missCount > crawlCount/10/20 || used > size {
		t.Errorf("%d of %d popular requests missed, and %d bytes are used", missCount, crawlCount/10, used)
	}
}

func TestFullCacheStoresOnlyPagesThatAreRequestedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newTestProxy(t, oneMinuteTTL, respondWith(newResponse(200, strings.Repeat("a", 8<<10))))
		p.configureCache(config.Cache{Size: 1 << 20, MaxObject: 1 << 19})
		for i := range 200 {
			p.get(fmt.Sprint("/crawl/", i))
		}
		if first, second := p.get("/new").reason, p.get("/new").reason; first != ReasonFirstRequest || second != ReasonNone {
			t.Errorf("the reasons are %q and %q, expected first_request and none", first, second)
		}
		p.upstream = respondSlowly(p.upstream)
		p.fetchCount.Store(0)
		if sendConcurrently(20, func(int) testResponse { return p.get("/article") }); p.fetchCount.Load() != 1 {
			t.Errorf("%d fetches for concurrent requests, expected 1", p.fetchCount.Load())
		}
	})
}
