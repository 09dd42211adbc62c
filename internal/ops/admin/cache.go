package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"gateway/internal/backend/httpcache"
)

const maxPurgeRequestBytes = 1 << 20

// Cache is the state of the response cache. Each request on a route with a cache is one of Hits, Stale, Misses and Bypasses.
type Cache struct {
	Hits     uint64 `json:"hits"`
	Stale    uint64 `json:"stale"`
	Misses   uint64 `json:"misses"`
	Bypasses uint64 `json:"bypasses"`
	// Coalesced counts the hits that waited for another request's fetch.
	Coalesced uint64 `json:"coalesced"`
	Purges    uint64 `json:"purges"`
	// BypassReasons divides Bypasses, and UncacheableReasons the misses whose response was not stored.
	BypassReasons      map[string]uint64 `json:"bypass_reasons"`
	UncacheableReasons map[string]uint64 `json:"uncacheable_reasons"`
	UsedBytes          int64             `json:"used_bytes"`
	CapacityBytes      int64             `json:"capacity_bytes"`
}

// PurgeRequest is the body of /api/purge. The responses that any field selects are purged.
type PurgeRequest struct {
	URLs     []string `json:"urls,omitempty"`
	Prefixes []string `json:"prefixes,omitempty"`
	Tags     []string `json:"tags,omitempty"`
	All      bool     `json:"all,omitempty"`
}

// PurgeResponse is the response to a PurgeRequest.
type PurgeResponse struct {
	// Shared says that the purge was passed to the other gateways through the shared store.
	Shared bool `json:"shared"`
}

// Purge removes cached responses.
func (c Client) Purge(request PurgeRequest) (PurgeResponse, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return PurgeResponse{}, err
	}
	return callAPI[PurgeResponse](c, http.MethodPost, "purge", body)
}

// buildCacheStatus returns nil if no route has a cache.
func (s *Server) buildCacheStatus() *Cache {
	if !s.sources.Cache.IsEnabled() {
		return nil
	}
	return new(Cache(s.sources.Cache.GetStats()))
}

func (s *Server) handlePurge(w http.ResponseWriter, r *http.Request) {
	var request PurgeRequest
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxPurgeRequestBytes))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		writeError(w, http.StatusBadRequest, `the body must be JSON such as {"urls": ["https://example.com/"]}: `+err.Error())
		return
	}
	rules, cache := s.sources.CacheRules(), s.sources.Cache
	if rules == nil {
		writeError(w, http.StatusConflict, "there is nothing to purge, since no route has a cache setting")
		return
	}
	purges, err := request.parsePurges(rules)
	for i := 0; i < len(purges) && err == nil; i++ {
		err = cache.Purge(purges[i])
	}
	if err != nil {
		writeError(w, http.StatusBadRequest, err.Error())
	} else if err := cache.WaitUntilPublished(r.Context()); err != nil {
		writeError(w, http.StatusServiceUnavailable, "purged on this gateway, and queued for the others: "+err.Error())
	} else {
		writeJSON(w, http.StatusOK, PurgeResponse{Shared: cache.IsReplicating()})
	}
}

// parsePurges validates every element, so that an invalid request purges nothing.
func (r *PurgeRequest) parsePurges(rules *httpcache.Rules) (purges []httpcache.Purge, err error) {
	addPurge := func(purge httpcache.Purge, parseErr error) {
		if purges = append(purges, purge); err == nil {
			err = cmp.Or(parseErr, purge.Validate())
		}
	}
	for _, text := range r.URLs {
		addPurge(rules.NewURLPurge(httpcache.PurgeURL, text))
	}
	for _, text := range r.Prefixes {
		addPurge(rules.NewURLPurge(httpcache.PurgePrefix, text))
	}
	for _, tag := range r.Tags {
		addPurge(httpcache.Purge{Kind: httpcache.PurgeTags, Value: tag}, nil)
	}
	if r.All {
		addPurge(httpcache.Purge{Kind: httpcache.PurgeAll}, nil)
	}
	if len(purges) == 0 {
		return nil, errors.New("nothing is selected; give urls, prefixes, tags or all")
	}
	return purges, err
}

// buildSummaryRows returns the cache's rows of the status command.
func (c *Cache) buildSummaryRows() [][]string {
	if c == nil {
		return nil
	}
	rows := [][]string{{"Cache", fmt.Sprintf("%s hits, %s stale, %s misses, %s bypasses, %s purges; %s of %s used",
		formatCount(c.Hits), formatCount(c.Stale), formatCount(c.Misses), formatCount(c.Bypasses), formatCount(c.Purges),
		humanize.IBytes(uint64(max(c.UsedBytes, 0))), humanize.IBytes(uint64(c.CapacityBytes)))}}
	if reasons := formatReasons(c.BypassReasons); reasons != "" {
		rows = append(rows, []string{"Bypassed", reasons})
	}
	if reasons := formatReasons(c.UncacheableReasons); reasons != "" {
		rows = append(rows, []string{"Not stored", reasons})
	}
	return rows
}

// formatReasons lists the reasons that have occurred, the most frequent first.
func formatReasons(counts map[string]uint64) string {
	var items []string
	for _, reason := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	}) {
		if counts[reason] > 0 {
			items = append(items, reason+" "+formatCount(counts[reason]))
		}
	}
	return strings.Join(items, ", ")
}

func (s metricSink) collectCacheMetrics(c *Cache) {
	if c == nil {
		return
	}
	requests := s.newCounter("cache_requests_total", "Requests on routes with a cache, by result.", "result")
	requests(float64(c.Hits), "hit")
	requests(float64(c.Stale), "stale")
	requests(float64(c.Misses), "miss")
	requests(float64(c.Bypasses), "bypass")
	bypasses := s.newCounter("cache_bypasses_total", "Requests that bypassed the cache.", "reason")
	for reason, count := range c.BypassReasons {
		bypasses(float64(count), reason)
	}
	uncacheable := s.newCounter("cache_uncacheable_total", "Misses whose response was not stored.", "reason")
	for reason, count := range c.UncacheableReasons {
		uncacheable(float64(count), reason)
	}
	s.newCounter("cache_coalesced_total", "Hits that waited for another request's fetch.")(float64(c.Coalesced))
	s.newCounter("cache_purges_total", "Purges, those of other gateways included.")(float64(c.Purges))
	s.newGauge("cache_bytes", "Bytes of cached responses.")(float64(c.UsedBytes))
	s.newGauge("cache_max_bytes", "Maximum bytes of cached responses.")(float64(c.CapacityBytes))
}
