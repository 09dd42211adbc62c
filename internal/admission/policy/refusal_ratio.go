package policy

import (
	"sync"
	"time"

	"gateway/limit"
)

const (
	windowSeconds = 10
	// maxTrackedClients is the number of most refused clients that are counted separately.
	// The top count is overestimated by at most 1/maxTrackedClients of all refusals.
	maxTrackedClients = 32
)

// refusalRatio measures, for a route's when_refused, the fraction of its requests that
// global limits refuse.
//
// A single client could raise the ratio by sending enough requests, so the ratio
// for each client excludes the most refused other client.
type refusalRatio struct {
	mu                sync.Mutex
	second            int64 // the newest one counted
	admitted, refused windowCounter
	clients           [maxTrackedClients]struct {
		client  limit.Client
		refused windowCounter
	}
}

// windowCounter is a count over the last windowSeconds.
type windowCounter struct {
	total    int32
	bySecond [windowSeconds]int32
}

func (w *windowCounter) addEvent(second int64) {
	w.total++
	w.bySecond[uint64(second)%windowSeconds]++
}

func (w *windowCounter) expireSecond(second int64) {
	count := &w.bySecond[uint64(second)%windowSeconds]
	w.total, *count = w.total-*count, 0
}

// recordRequest counts a decided request, and reports whether it was refused while the ratio is at least threshold.
func (r *refusalRatio) recordRequest(rc *RequestContext, threshold float64, now time.Time) bool {
	counted, wasRefused := rc.getGlobalOutcome()
	if !counted {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.advanceWindow(now.Unix())
	if !wasRefused {
		r.admitted.addEvent(r.second)
		return false
	}
	r.refused.addEvent(r.second)
	refusals := float64(r.refused.total - r.recordRefusal(rc.IPKey))
	return refusals > 0 && refusals >= threshold*(refusals+float64(r.admitted.total))
}

// getGlobalOutcome reports whether a global limit counted the request, and whether
// one refused it. A request that any other limit refused is not counted.
func (rc *RequestContext) getGlobalOutcome() (counted, wasRefused bool) {
	for i := range rc.Charges {
		switch c := &rc.Charges[i]; {
		case c.Limit.DryRun:
		case c.Limit.IsGlobal():
			counted, wasRefused = true, wasRefused || c.state == chargeRefused
		case c.state == chargeRefused:
			return false, false
		}
	}
	return counted, wasRefused
}

func (r *refusalRatio) advanceWindow(second int64) {
	for expired := max(r.second+1, second-windowSeconds+1); expired <= second; expired++ {
		r.admitted.expireSecond(expired)
		r.refused.expireSecond(expired)
		for i := range r.clients {
			r.clients[i].refused.expireSecond(expired)
		}
	}
	r.second = max(r.second, second)
}

// recordRefusal counts a refusal of client, and returns the highest count of any other client.
// An untracked client inherits the smallest count, as in the Space-Saving algorithm.
func (r *refusalRatio) recordRefusal(client limit.Client) (maxOtherCount int32) {
	index := 0
	for i := range r.clients {
		if r.clients[i].client == client {
			index = i
			break
		}
		if r.clients[i].refused.total < r.clients[index].refused.total {
			index = i
		}
	}
	r.clients[index].client = client
	r.clients[index].refused.addEvent(r.second)
	for i := range r.clients {
		if i != index {
			maxOtherCount = max(maxOtherCount, r.clients[i].refused.total)
		}
	}
	return maxOtherCount
}
