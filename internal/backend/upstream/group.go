package upstream

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// group balances requests over an upstream's servers. It persists across reloads.
type group struct {
	queue   workerQueue
	owner   atomic.Pointer[Upstream] // provides the settings
	servers atomic.Pointer[[]*server]

	workerCount   atomic.Int64 // per server; 0 means no cap
	mayReuseConns atomic.Bool  // for FastCGI; see findPoolSize
	discoveryErr  error        // why "workers: auto" sets no cap; guarded by Registry.mu

	mu              sync.Mutex // serializes server selection and queue resizing
	roundRobinIndex int
}

func (g *group) getOwner() *Upstream { return g.owner.Load() }

func (g *group) getWorkerCount() int { return int(g.workerCount.Load()) }

func (g *group) getServers() []*server {
	if servers := g.servers.Load(); servers != nil {
		return *servers
	}
	return nil
}

// acquireServer selects the available server with the fewest requests in flight that
// is not in excluded, or else one that allows a half-open request, and increments
// its inFlightCount. It returns nil if there is none.
func (g *group) acquireServer(excluded []*server) (selected *server, isHalfOpenRequest bool) {
	servers := g.getServers()
	if len(servers) > 1 {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.roundRobinIndex = (g.roundRobinIndex + 1) % len(servers) // breaks ties
		selected = findLeastLoaded(nil, servers[g.roundRobinIndex:], excluded)
		selected = findLeastLoaded(selected, servers[:g.roundRobinIndex], excluded)
	} else {
		selected = findLeastLoaded(nil, servers, excluded)
	}
	for i := 0; selected == nil && i < len(servers); i++ {
		if servers[i].allowHalfOpenRequest.CompareAndSwap(true, false) {
			selected, isHalfOpenRequest = servers[i], true
		}
	}
	if selected != nil {
		selected.inFlightCount.Add(1)
	}
	return selected, isHalfOpenRequest
}

func findLeastLoaded(best *server, servers, excluded []*server) *server {
	for _, s := range servers {
		if s.isAvailable() && !slices.Contains(excluded, s) && (best == nil || s.inFlightCount.Load() < best.inFlightCount.Load()) {
			best = s
		}
	}
	return best
}

// isRestarting reports whether any server is assumed to be restarting.
func (g *group) isRestarting(now time.Time) bool {
	return slices.ContainsFunc(g.getServers(), func(s *server) bool { return s.outage.isRestarting(now) })
}

// getTimeUntilHalfOpen returns the minimum over all servers.
func (g *group) getTimeUntilHalfOpen(now time.Time) time.Duration {
	var minDelay time.Duration
	for i, s := range g.getServers() {
		if delay := s.breaker.getTimeUntilHalfOpen(now); i == 0 || delay < minDelay {
			minDelay = delay
		}
	}
	return minDelay
}

// resizeQueue sets the slot count to the workers of the available servers. Since
// the least loaded server is always selected, none then exceeds its own workers.
func (g *group) resizeQueue() {
	g.mu.Lock()
	defer g.mu.Unlock()
	availableCount := 0
	for _, s := range g.getServers() {
		if s.isAvailable() {
			availableCount++
		}
	}
	g.queue.configureSlots(g.getWorkerCount()*max(availableCount, 1), g.getOwner().config.Queue)
}
