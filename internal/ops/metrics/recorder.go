// Package metrics counts requests and decisions for the status command, the dashboard and
// Prometheus. Requests write to per-processor shards; readers sum the shards.
package metrics

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"gateway/internal/admission/policy"
)

const (
	minuteSeconds  = 60
	historySeconds = 300
)

// Recorder holds the metrics since the process started. It is safe for concurrent use.
type Recorder struct {
	shards []*shard
	// localShards returns to each processor the shard that it used last, so the shard's lock is rarely contended.
	localShards sync.Pool
	panicCount  atomic.Uint64
	refusedKeys atomic.Pointer[refusedKeyTable]

	mu      sync.Mutex
	totals  Totals
	reloads Reloads
	workers workerRankings
	limits  map[string]*limitRecord
	// seconds is a ring buffer. The element at tickCount is the current, incomplete second.
	seconds   [historySeconds + 1]secondTotals
	tickCount int
}

type secondTotals struct {
	end time.Time
	Totals
}

type limitRecord struct {
	decisions Decisions
	decided   Decided
	seconds   [minuteSeconds + 1]Decisions // indexed like Recorder.seconds
	clients   ranking
}

// Reloads counts attempts to load a changed config.
type Reloads struct {
	Succeeded uint64 `json:"succeeded"`
	Failed    uint64 `json:"failed"`
	// LastFailed means that the file differs from the config in use.
	LastFailed bool `json:"last_failed"`
}

// New returns an empty Recorder.
func New() *Recorder {
	r := &Recorder{limits: map[string]*limitRecord{}}
	for range runtime.GOMAXPROCS(0) {
		s := &shard{limits: map[string]*limitCounters{}}
		s.workers.allocateSketches()
		r.shards = append(r.shards, s)
	}
	r.workers.openBucket(0)
	return r
}

// Record counts a finished request; status is zero if it got no response.
// It allocates only the first time that a shard records a given limit.
func (r *Recorder) Record(request *policy.RequestContext, verdict policy.Verdict, status int, bytes int64, elapsed time.Duration) {
	s := r.lockShard()
	s.countResponse(status, bytes, elapsed)
	s.countRequest(request, &verdict)
	s.countService(request, verdict.Kind, status, elapsed)
	s.mu.Unlock()
	r.localShards.Put(s)
	if verdict.Kind == policy.Limited {
		r.recordRefusedKeys(request.Charges)
	}
}

// RecordReload counts a reload, which failed if err is not nil.
func (r *Recorder) RecordReload(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reloads.LastFailed = err != nil
	if err != nil {
		r.reloads.Failed++
	} else {
		r.reloads.Succeeded++
	}
}

// RecordPanic counts a recovered panic.
func (r *Recorder) RecordPanic() { r.panicCount.Add(1) }

// Tick completes the current second; call it once per second. It discards the records of
// limits that are not in limits, so that memory stays bounded as reloads rename them.
func (r *Recorder) Tick(now time.Time, limits []*policy.Limit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.collectShards()
	r.seconds[r.tickCount%len(r.seconds)].end = now
	r.tickCount++
	r.seconds[r.tickCount%len(r.seconds)] = secondTotals{}
	if r.tickCount%bucketSeconds == 0 {
		r.workers.openBucket(r.currentBucketIndex())
	}

	retained := make(map[string]*limitRecord, len(limits))
	for _, l := range limits {
		record := r.getOrCreateLimitRecord(l.Name)
		record.seconds[r.tickCount%len(record.seconds)] = Decisions{}
		if r.tickCount%bucketSeconds == 0 {
			record.clients.expireBucket(r.currentBucketIndex())
		}
		retained[l.Name] = record
	}
	r.limits = retained
	for _, s := range r.shards {
		s.retainLimits(retained)
	}
}

// collectShards moves the shards' counts into the current second.
func (r *Recorder) collectShards() {
	for _, s := range r.shards {
		r.collectShard(s)
	}
	r.workers.evictExcess(r.currentBucketIndex())
	for _, record := range r.limits {
		record.clients.evictExcess()
	}
}

func (r *Recorder) collectShard(s *shard) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.totals.add(&s.totals)
	r.seconds[r.tickCount%len(r.seconds)].add(&s.totals)
	s.totals = Totals{}
	r.workers.collectSketches(&s.workers, r.currentBucketIndex())
	for name, counters := range s.limits {
		if counters.decisions.Total() == 0 {
			continue
		}
		record := r.getOrCreateLimitRecord(name)
		record.decisions.add(counters.decisions)
		record.decided.add(counters.decided)
		record.seconds[r.tickCount%len(record.seconds)].add(counters.decisions)
		record.clients.mergeSketch(&counters.clients, r.currentBucketIndex())
		counters.decisions, counters.decided = Decisions{}, Decided{}
	}
}

func (r *Recorder) getOrCreateLimitRecord(name string) *limitRecord {
	record := r.limits[name]
	if record == nil {
		record = &limitRecord{clients: ranking{}}
		r.limits[name] = record
	}
	return record
}

func (r *Recorder) currentBucketIndex() int { return r.tickCount / bucketSeconds % rankingBuckets }
