package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
)

// The same property is tested in virtual time in package httpcache. This test adds the real
// request path, whose pooled buffers could carry one request's data into another.
func TestCacheIsolatesUsersThroughPurgesAndReloads(t *testing.T) {
	t.Parallel()
	const seed, pageCount, userCount, requestsPerUser = 1, 6, 12, 250
	var versions, purgedVersions [pageCount]atomic.Int64
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var page int
		_, _ = fmt.Sscanf(r.URL.Path, "/%d", &page)
		version := versions[page].Load()
		time.Sleep(time.Duration(page) * time.Millisecond)
		switch page {
		case 0:
			w.Header().Set("Set-Cookie", r.UserAgent())
		case 1:
			w.Header().Set("Cache-Control", "max-age=0, stale-while-revalidate=60")
		}
		fmt.Fprintf(w, "%d %d [%s%s%s]", page, version, r.Header.Get("Cookie"), r.Header.Get("X-Api-Key"), r.URL.RawQuery)
	}))
	defer origin.Close()
	formatConfig := func(sizeInMB int) string {
		return fmt.Sprintf("upstreams: {site: {http: '%s', workers: 4}}\ncache: {size: %dMB, purge_from: 127.0.0.1}\nroutes: [{path: /*, cache: 20ms}]\n", origin.Listener.Addr(), sizeInMB)
	}
	gateway := testenv.StartGateway(t, formatConfig(8))

	var users sync.WaitGroup
	var finishedCount, hitCount atomic.Int64
	for user := range userCount {
		users.Go(func() {
			defer finishedCount.Add(1)
			random, client := rand.New(rand.NewPCG(seed, uint64(user))), testenv.NewClient(t)
			for i := range requestsPerUser {
				page, requestID := random.IntN(pageCount), fmt.Sprintf("request=%d-%d", user, i)
				target, header, expected := fmt.Sprintf("/%d?utm_id=%d", page, user), fmt.Sprint("Cookie: _ga=", user), "[]"
				if name := []string{"Cookie", "X-Api-Key", "", "", ""}[random.IntN(5)]; name != "" {
					header, expected = fmt.Sprintf("%s: user=%d", name, user), fmt.Sprintf("[user=%[1]dutm_id=%[1]d]", user)
				}
				minVersion := purgedVersions[page].Load()
				response := client.Get(gateway.URL(target), header, "User-Agent: "+requestID)
				var actualPage, version int64
				var identity string
				_, err := fmt.Sscan(response.Body, &actualPage, &version, &identity)
				if err != nil || actualPage != int64(page) || identity != expected || version < minVersion || page == 0 && response.Header.Get("Set-Cookie") != requestID {
					t.Errorf("%s with %s: got %q and %v, expected %s from version %d on", target, header, response.Body, response.Header, expected, minVersion)
					return
				}
				if isCacheHit(response) || strings.Contains(response.Header.Get("Cache-Status"), "collapsed") {
					hitCount.Add(1)
				}
			}
		})
	}
	random, client := rand.New(rand.NewPCG(seed, userCount)), testenv.NewClient(t)
	for step := 0; finishedCount.Load() < userCount; step++ {
		page := random.IntN(pageCount)
		version := versions[page].Add(1)
		if client.Do("PURGE", gateway.URL(fmt.Sprint("/", page, []string{"", "*"}[random.IntN(2)])), "").Status == http.StatusOK {
			purgedVersions[page].Store(version)
		}
		if step%10 == 0 {
			gateway.RewriteConfig(formatConfig(8 + random.IntN(2)))
			gateway.Reload()
		}
		time.Sleep(2 * time.Millisecond)
	}
	if users.Wait(); hitCount.Load() == 0 {
		t.Error("no request was served from the cache")
	}
}
