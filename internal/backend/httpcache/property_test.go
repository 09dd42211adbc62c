package httpcache

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
)

const modelPageCount = 12

// siteModel is an upstream whose pages name their version and everything that they depend on.
type siteModel struct {
	versions       [modelPageCount]atomic.Int64
	purgedVersions [modelPageCount]atomic.Int64 // the version whose purge has completed
	requestCount   atomic.Uint64
	seed           uint64
}

func describeClient(r *httpmsg.Request, page int) string {
	_, session, _ := strings.Cut(string(r.Header.Get("Cookie")), "session=")
	client := fmt.Sprintf("%s|%s|%s|%s", r.Host, session, r.Header.Get("Authorization"), r.Header.Get("X-Api-Key"))
	if page%3 == 0 {
		client += "|" + string(r.Header.Get("Accept-Language"))
	}
	return client
}

// buildResponse never marks a user's page as private, like WordPress for a commenter.
func (m *siteModel) buildResponse(r *httpmsg.Request) testResponse {
	var page int
	_, _ = fmt.Sscanf(string(r.Target), "/page/%d/", &page)
	random := rand.New(rand.NewPCG(m.seed, m.requestCount.Add(1)))
	version := m.versions[page].Load()
	time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)

	etag := fmt.Sprintf(`"%d"`, version)
	response := newResponse(200, fmt.Sprintf("%d %d %s %s", page, version, describeClient(r, page), strings.Repeat(".", 40<<10)),
		"ETag: "+etag, fmt.Sprint("Surrogate-Key: page-", page), "Cache-Control: "+[]string{"max-age=1", "max-age=1, stale-while-revalidate=9", "public", "no-cache"}[page%4])
	if page%3 == 0 {
		response.header = append(response.header, httpmsg.NewField("Vary", "Accept-Language"))
	}
	if string(r.Header.Get("If-None-Match")) == etag {
		response.status, response.body = 304, ""
	}
	switch random.IntN(20) {
	case 0:
		return testResponse{}
	case 1:
		return newResponse(503, "")
	case 2: // User-Agent identifies the request, and is not part of the key
		response.header = append(response.header, httpmsg.NewField("Set-Cookie", string(r.Header.Get("User-Agent"))))
	}
	return response
}

func (m *siteModel) editAndPurge(t *testing.T, p *testProxy, random *rand.Rand, page int) {
	version, target := m.versions[page].Add(1), fmt.Sprintf("/page/%d/", page)
	for _, purge := range [][]Purge{
		{{PurgeURL, "a.test", target}, {PurgeURL, "b.test", target}},
		{{Kind: PurgePrefix, Value: target}},
		{{Kind: PurgeRegex, Value: "^" + target}},
		{{Kind: PurgeTags, Value: fmt.Sprint("page-", page)}},
		{{Kind: PurgeTagRegex, Value: fmt.Sprintf("-%d$", page)}},
		{{Kind: PurgeAll}},
	}[random.IntN(6)] {
		mustPurge(t, &p.cache, purge)
	}
	m.purgedVersions[page].Store(version)
}

func (m *siteModel) checkRequest(t *testing.T, p *testProxy, random *rand.Rand, user int) {
	page, requestID := random.IntN(modelPageCount), fmt.Sprint(random.Uint64())
	credential := fmt.Sprintf([]string{"Cookie: _ga=%d", "Cookie: _ga=1; session=%d", "Authorization: %d", "X-Api-Key: %d"}[max(random.IntN(12)-8, 0)], user)
	request := newRequest(fmt.Sprintf("GET /page/%d/?utm_source=%d", page, user), credential, "User-Agent: "+requestID,
		"Host: "+[]string{"a.test", "b.test"}[random.IntN(2)], fmt.Sprint("Accept-Language: ", random.IntN(2)))
	minVersion := m.purgedVersions[page].Load()
	response := p.sendRequest(request)
	if cookie := response.header.Get("Set-Cookie"); cookie != nil && string(cookie) != requestID {
		t.Errorf("seed %d: request %s received the cookie of request %s", m.seed, requestID, cookie)
	}
	if response.status != 200 {
		return
	}
	var actualPage int
	var version int64
	var client string
	_, _ = fmt.Sscan(response.body[:100], &actualPage, &version, &client)
	if actualPage != page || client != describeClient(request, page) || version < minVersion {
		t.Errorf("seed %d: a %s returned %.40q, expected page %d, version %d or later, for %s", m.seed, response.result, response.body, page, minVersion, describeClient(request, page))
	}
}

func TestNoResponseReachesTheWrongUserOrOutlivesAPurge(t *testing.T) {
	for seed := range uint64(8) {
		synctest.Test(t, func(t *testing.T) {
			model := &siteModel{seed: seed}
			p := newTestProxy(t, oneMinuteTTL, model.buildResponse)
			var workers sync.WaitGroup
			runWorker := func(id, stepCount int, maxPause time.Duration, step func(*rand.Rand)) {
				workers.Go(func() {
					random := rand.New(rand.NewPCG(seed, uint64(id)))
					for range stepCount {
						// Whole ticks make many steps simultaneous, so that they run in parallel.
						time.Sleep(time.Duration(random.Int64N(int64(maxPause))).Truncate(10 * time.Millisecond))
						step(random)
					}
				})
			}
			for user := range 24 {
				runWorker(user, 80, 100*time.Millisecond, func(random *rand.Rand) { model.checkRequest(t, p, random, user) })
			}
			runWorker(100, 40, 500*time.Millisecond, func(random *rand.Rand) { model.editAndPurge(t, p, random, random.IntN(modelPageCount)) })
			runWorker(101, 6, 4*time.Second, func(random *rand.Rand) {
				// The smaller size holds a third of the variants, so ristretto evicts and refuses entries.
				p.configureCache(config.Cache{Size: 1 << (20 + 4*random.IntN(2)), MaxObject: 1 << 19, IgnoreCookies: []string{fmt.Sprint("c", random.IntN(2))}})
				p.overloaded.Store(random.IntN(3) == 0)
			})
			workers.Wait()
			time.Sleep(time.Second) // background refreshes end
			if s := p.cache.GetStats(); min(s.Hits, s.Stale, s.Misses, s.Bypasses, s.Coalesced) == 0 || p.cache.bufferedBytes.Load() != 0 {
				t.Errorf("seed %d: a path was not exercised, or %d bytes are still reserved: %+v", seed, p.cache.bufferedBytes.Load(), s)
			}
		})
	}
}
