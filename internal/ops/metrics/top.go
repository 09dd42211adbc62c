package metrics

import (
	"net/netip"
	"strings"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/backend/fairqueue"
	"gateway/internal/routing/iprange"
	"gateway/internal/transport/httpmsg"
)

// A dimension is an attribute by which requests are ranked.
type dimension int

const (
	byPath dimension = iota
	byPathPrefix
	byClient
	byNetwork
	byUserAgent
	dimensionCount
)

var maxNameBytes = [dimensionCount]int{byPath: maxPathGroupBytes, byPathPrefix: maxPathGroupBytes, byClient: 16, byNetwork: 16, byUserAgent: 256}

// MaxTopCount is the most entries that GetTop returns in each list.
const MaxTopCount = 100

// Top ranks the requests that ended in the last 50 to 60 seconds by the time for which they occupied a worker.
type Top struct {
	// Requests and WorkerSeconds are the exact totals of the requests that used a worker.
	Requests      uint64  `json:"requests"`
	WorkerSeconds float64 `json:"worker_seconds"`

	Paths      []TopEntry `json:"paths"`
	Clients    []TopEntry `json:"clients"`
	Networks   []TopEntry `json:"networks"`
	UserAgents []TopEntry `json:"user_agents"`
}

// TopEntry is one name's usage. With hundreds of distinct names per second, it is a lower bound.
type TopEntry struct {
	// Name is a path group, an address, a range, or a user agent, which may be empty. A path that
	// ends in "*" stands for the paths with that prefix that are not listed.
	Name string `json:"name"`
	// Host is set for a path.
	Host          string  `json:"host,omitempty"`
	Requests      uint64  `json:"requests"`
	WorkerSeconds float64 `json:"worker_seconds"`
	// Share is the fraction of Top.WorkerSeconds.
	Share float64 `json:"share"`
}

// workerSketches is a shard's part of the rankings.
type workerSketches struct {
	total      workerUsage
	sketches   [dimensionCount]*workerSketch
	pathBuffer [maxPathGroupBytes]byte
}

func (w *workerSketches) allocateSketches() {
	for d := range w.sketches {
		w.sketches[d] = newWorkerSketch(maxNameBytes[d])
	}
}

func (w *workerSketches) recordRequest(rc *policy.RequestContext) {
	workerTime := min(rc.Service.WorkerTime, minuteSeconds*time.Second) // the rest of a long stream precedes the window
	w.total.add(workerUsage{1, workerTime})
	path, query := rc.Request.SplitTarget()
	group, network := appendPathGroup(w.pathBuffer[:0], httpmsg.StripPort(rc.Request.Host), path, query), fairqueue.MaskNetwork(rc.IPKey)
	w.sketches[byPath].recordRequest(group, workerTime)
	w.sketches[byPathPrefix].recordRequest(group[:findPrefixLength(group)], workerTime)
	w.sketches[byClient].recordRequest(rc.IPKey[:], workerTime)
	w.sketches[byNetwork].recordRequest(network[:], workerTime)
	w.sketches[byUserAgent].recordRequest(rc.Request.Header.Get("User-Agent"), workerTime)
}

// workerRankings holds the last minute of every dimension.
type workerRankings struct {
	totals   [rankingBuckets]workerUsage
	rankings [dimensionCount]workerRanking
}

func (w *workerRankings) collectSketches(source *workerSketches, bucketIndex int) {
	if source.total.requestCount == 0 {
		return
	}
	w.totals[bucketIndex].add(source.total)
	source.total = workerUsage{}
	for d, sketch := range source.sketches {
		sketch.moveInto(w.rankings[d][bucketIndex])
	}
}

func (w *workerRankings) evictExcess(bucketIndex int) {
	for d := range w.rankings {
		w.rankings[d][bucketIndex].retainHeaviest(openBucketSize)
	}
}

func (w *workerRankings) openBucket(bucketIndex int) {
	w.totals[bucketIndex] = workerUsage{}
	for d := range w.rankings {
		w.rankings[d].openBucket(bucketIndex)
	}
}

// GetTop returns the count heaviest names of each dimension.
func (r *Recorder) GetTop(count int) Top {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.collectShards()
	var total workerUsage
	for _, usage := range r.workers.totals {
		total.add(usage)
	}
	listEntries := func(usages usageByName, formatName func(string) (host, name string)) []TopEntry {
		entries := make([]TopEntry, min(count, len(usages)))
		for i, usage := range usages.sortByWorkerTime()[:len(entries)] {
			host, name := formatName(usage.name)
			entries[i] = TopEntry{
				Name: strings.ToValidUTF8(name, "\uFFFD"), Host: host, Requests: usage.requestCount,
				WorkerSeconds: usage.workerTime.Seconds(), Share: float64(usage.workerTime) / float64(total.workerTime),
			}
		}
		return entries
	}
	rankings := &r.workers.rankings
	return Top{
		Requests: total.requestCount, WorkerSeconds: total.workerTime.Seconds(),
		Paths:      listEntries(mergePathPrefixes(rankings[byPath].sumBuckets(), rankings[byPathPrefix].sumBuckets(), count), splitPathGroup),
		Clients:    listEntries(rankings[byClient].sumBuckets(), func(name string) (_, _ string) { return "", decodeAddress(name).String() }),
		Networks:   listEntries(rankings[byNetwork].sumBuckets(), func(name string) (_, _ string) { return "", iprange.GetNetwork(decodeAddress(name)).String() }),
		UserAgents: listEntries(rankings[byUserAgent].sumBuckets(), func(name string) (_, _ string) { return "", name }),
	}
}

func decodeAddress(name string) netip.Addr { return netip.AddrFrom16([16]byte([]byte(name))).Unmap() }

// mergePathPrefixes returns the count heaviest paths, and for each prefix what its other paths have used.
// A crawl of many titles or slugs, none of which is heavy, thereby ranks as one entry.
func mergePathPrefixes(paths, prefixes usageByName, count int) usageByName {
	paths.retainHeaviest(count)
	for path, usage := range paths {
		prefix := path[:findPrefixLength([]byte(path))]
		rest := prefixes[prefix]
		prefixes[prefix] = workerUsage{rest.requestCount - min(rest.requestCount, usage.requestCount), rest.workerTime - usage.workerTime}
	}
	for prefix, rest := range prefixes {
		if rest.requestCount > 0 && rest.workerTime > 0 {
			paths.addUsage(prefix+"*", rest)
		}
	}
	return paths
}
