package metrics

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"gateway/internal/admission/policy"
	"gateway/limit"
)

// minQueueTime excludes from the queue times a request that the queue dispatched or dropped at once.
const minQueueTime = time.Millisecond

// A shard holds what one processor has counted since the last collection.
type shard struct {
	mu      sync.Mutex
	totals  Totals
	workers workerSketches
	limits  map[string]*limitCounters
}

type limitCounters struct {
	decisions Decisions
	decided   Decided
	clients   sketch
}

// lockShard returns this processor's shard, locked. A processor that finds its shard locked
// switches to a random one, so that two processors do not keep contending for one shard.
func (r *Recorder) lockShard() *shard {
	if s, ok := r.localShards.Get().(*shard); ok && s.mu.TryLock() {
		return s
	}
	s := r.shards[rand.IntN(len(r.shards))]
	s.mu.Lock()
	return s
}

func (s *shard) countResponse(status int, bytes int64, elapsed time.Duration) {
	class := status / 100
	if class < 0 || class >= len(s.totals.Responses) {
		class = 5 // RFC 9110, section 15: an invalid status is a server error.
	}
	s.totals.Responses[class]++
	s.totals.BytesSent += uint64(max(bytes, 0))
	s.totals.Latency.observe(elapsed)
}

func (s *shard) countService(request *policy.RequestContext, kind policy.Kind, status int, elapsed time.Duration) {
	service := &request.Service
	s.totals.Outcomes.countRequest(service, kind, status)
	if service.Unavailable != "" {
		if index := slices.Index(UnavailableReasons[:], service.Unavailable); index >= 0 {
			s.totals.Unavailable[index]++
		}
	}
	hasWaited := service.QueueTime >= minQueueTime
	if hasWaited {
		s.totals.QueueTime.observe(service.QueueTime)
	}
	if service.WorkerTime > 0 {
		s.totals.UpstreamTime.observe(service.WorkerTime)
		s.workers.recordRequest(request)
	} else if !hasWaited {
		s.totals.LocalTime.observe(elapsed)
	}
}

func (s *shard) countRequest(request *policy.RequestContext, verdict *policy.Verdict) {
	switch verdict.Kind {
	case policy.Admitted:
		s.totals.Requests.Admitted++
	case policy.Limited:
		s.totals.Requests.Refused++
	default:
		s.totals.Requests.Rejected++
		if verdict.Limit != nil { // Its key was missing or unreadable, so there is no charge.
			s.getOrCreateCounters(verdict.Limit.Name).recordCharge(&limit.Charge{Client: request.IPKey}, false)
		}
	}
	if request.UntrustedForwarding {
		s.totals.UntrustedForwarding++
	}
	if len(request.Charges) == 0 {
		return
	}
	remote := false
	for i := range request.Charges {
		charge := &request.Charges[i]
		remote = remote || charge.Decision.Remote
		// A limit that allowed a request which another limit refused was not charged for it.
		if verdict.Kind == policy.Admitted || !charge.Decision.Allowed {
			s.getOrCreateCounters(charge.Limit.Name).recordCharge(&charge.Charge, charge.Limit.DryRun)
		}
	}
	s.totals.Decided.recordDecision(remote)
}

func (s *shard) getOrCreateCounters(name string) *limitCounters {
	counters := s.limits[name]
	if counters == nil {
		counters = new(limitCounters)
		s.limits[name] = counters
	}
	return counters
}

func (t *limitCounters) recordCharge(charge *limit.Charge, dryRun bool) {
	switch {
	case charge.Decision.Allowed:
		t.decisions.Admitted++
	case dryRun:
		t.decisions.DryRun++
	default:
		t.decisions.Refused++
	}
	t.decided.recordDecision(charge.Decision.Remote)
	t.clients.recordRequest(charge.Client, charge.Label, !charge.Decision.Allowed)
}

func (s *shard) retainLimits(limits map[string]*limitRecord) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.limits, func(name string, _ *limitCounters) bool { return limits[name] == nil })
}
