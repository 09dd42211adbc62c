package upstream

import (
	"net"
	"net/netip"
	"slices"
	"time"

	"gateway/internal/backend/fairqueue"
	"gateway/internal/config"
)

// IsOverloaded reports whether requests keep waiting for the upstream's workers, or would if none were challenged.
func (u *Upstream) IsOverloaded() bool { return u.group.queue.fairQueue.IsOverloaded() }

// PredictClass returns the class in which a request would wait for a worker, and High if it would not wait.
func (u *Upstream) PredictClass(classifier Classifier, now time.Time) fairqueue.Class {
	queue := &u.group.queue
	if u.group.getWorkerCount() == 0 || !queue.isSaturated() && !u.IsOverloaded() {
		return fairqueue.High
	}
	return queue.fairQueue.PredictClass(classifier.ClassifyClient(), now)
}

// RecordChallenge counts a request that was challenged instead of queued as demand.
func (u *Upstream) RecordChallenge() { u.group.queue.fairQueue.RecordChallenge() }

// UpdateOverload updates the overload state of every upstream, and returns the requests per second
// that the overloaded ones can serve. hostCPU applies to servers on this host. Call it once a second.
func (r *Registry) UpdateOverload(now time.Time, hostCPU fairqueue.CPULoad) (overloadedCapacity float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, u := range r.upstreams {
		if u.group.getOwner() != u { // upstreams may share a group
			continue
		}
		queue, cpu := &u.group.queue, hostCPU
		if slices.ContainsFunc(u.config.Servers, isRemoteServer) {
			cpu = fairqueue.CPULoad{}
		}
		queue.fairQueue.Tick(now, cpu)
		stats := queue.fairQueue.Stats()
		if stats.IsOverloaded {
			overloadedCapacity += stats.Capacity
		}
		if stats.IsOverloaded && !queue.hasLoggedOverload {
			u.log.Warn("upstream overloaded; requests are queued by class", "workers", stats.Slots, "waiting", stats.Waiting)
		} else if !stats.IsOverloaded && queue.hasLoggedOverload {
			u.log.Info("upstream no longer overloaded")
		}
		queue.hasLoggedOverload = stats.IsOverloaded
	}
	return overloadedCapacity
}

func isRemoteServer(server config.Server) bool {
	host, _, _ := net.SplitHostPort(server.Address)
	address, _ := netip.ParseAddr(host)
	return server.Network != "unix" && host != "localhost" && !address.IsLoopback()
}
