package upstream

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"gateway/internal/backend/fairqueue"
	"gateway/internal/backend/fpmconfig"
	"gateway/internal/config"
	"gateway/internal/transport/spool"
)

// Registry builds the upstreams of each configuration, and preserves connections,
// breakers and slots across reloads. It is safe for concurrent use.
type Registry struct {
	budget *spool.Budget
	log    *slog.Logger
	tasks  sync.WaitGroup // the probers and the discovery loop

	discoverPools func() *fpmconfig.Inventory
	stopDiscovery context.CancelFunc

	mu        sync.Mutex
	upstreams []*Upstream // in configuration order
}

// NewRegistry returns a registry whose upstreams hold response bodies within budget. It must be closed.
func NewRegistry(budget *spool.Budget, log *slog.Logger) *Registry {
	ctx, cancel := context.WithCancel(context.Background())
	r := &Registry{budget: budget, log: log, discoverPools: fpmconfig.Discover, stopDiscovery: cancel}
	r.tasks.Go(func() { r.runDiscoveryLoop(ctx) })
	return r
}

// Plan holds the upstreams of a configuration that is not yet active.
// A plan that is never committed needs no cleanup.
type Plan struct {
	// Upstreams maps names to upstreams. They may serve requests only after Commit.
	Upstreams map[string]*Upstream

	registry *Registry
	ordered  []*Upstream // in configuration order
}

// Prepare builds the upstreams of cfg. It changes no live state and starts no goroutine.
func (r *Registry) Prepare(cfg *config.Config) (*Plan, error) {
	plan := &Plan{Upstreams: map[string]*Upstream{}, registry: r}
	for _, settings := range cfg.Upstreams {
		if settings.Static {
			continue
		}
		u, err := newUpstream(settings, cfg.ClientIPHeader, r.budget, r.log)
		if err != nil {
			return nil, fmt.Errorf("upstream %s: %w", settings.Name, err)
		}
		plan.ordered = append(plan.ordered, u)
		plan.Upstreams[settings.Name] = u
	}
	return plan, nil
}

// Commit makes the plan's upstreams current; call it at most once. The upstreams
// of earlier configurations keep working for requests in flight.
func (p *Plan) Commit() {
	p.registry.replaceUpstreams(p.ordered)
	p.registry.refreshAutoWorkers()
}

// Close stops the probes and closes the idle connections.
func (r *Registry) Close() {
	r.stopDiscovery()
	r.replaceUpstreams(nil)
	r.tasks.Wait()
}

func (r *Registry) replaceUpstreams(upstreams []*Upstream) {
	r.mu.Lock()
	defer r.mu.Unlock()
	unusedGroups := map[*group]bool{}
	for _, old := range r.upstreams {
		unusedGroups[old.group] = true
	}
	for i, u := range upstreams {
		if sharedIndex := slices.IndexFunc(upstreams[:i], u.sharesWorkersWith); sharedIndex >= 0 {
			u.group = upstreams[sharedIndex].group
			continue
		}
		u.group = r.inheritGroup(u, unusedGroups)
		r.configureGroup(u)
	}
	for g := range unusedGroups {
		for _, s := range g.getServers() {
			s.stopTasks()
		}
	}
	r.upstreams = upstreams
}

// sharesWorkersWith reports whether u and other use the same worker pool, and so need one queue.
func (u *Upstream) sharesWorkersWith(other *Upstream) bool {
	a, b := u.config, other.config
	return (a.Workers > 0 && a.Workers == b.Workers || a.AutoWorkers && b.AutoWorkers) && haveSameServers(a, b) && a.CA.Equal(b.CA) &&
		a.Queue == b.Queue && a.Breaker == b.Breaker && a.Health == nil && b.Health == nil
}

func haveSameServers(a, b *config.Upstream) bool {
	return a.PHP == b.PHP && slices.Equal(a.Servers, b.Servers)
}

// inheritGroup returns the group of u's name, or else that of a renamed upstream, or else a new one.
func (r *Registry) inheritGroup(u *Upstream, unusedGroups map[*group]bool) *group {
	haveSameName := func(a, b *config.Upstream) bool { return a.Name == b.Name && a.PHP == b.PHP }
	for _, matches := range []func(a, b *config.Upstream) bool{haveSameName, haveSameServers} {
		for _, old := range r.upstreams {
			if unusedGroups[old.group] && matches(old.config, u.config) {
				delete(unusedGroups, old.group)
				return old.group
			}
		}
	}
	return new(group)
}

// configureGroup applies u's settings to its group, keeping the servers that are still listed.
func (r *Registry) configureGroup(u *Upstream) {
	g, settings := u.group, u.config
	old := slices.Clone(g.getServers())
	previous := g.owner.Swap(u)
	if previous == nil || !previous.config.AutoWorkers || !settings.AutoWorkers || !haveSameServers(previous.config, settings) {
		g.workerCount.Store(int64(settings.Workers))
		g.mayReuseConns.Store(false)
	}
	g.discoveryErr = nil
	var servers []*server
	for _, address := range settings.Servers {
		var s *server
		if i := slices.IndexFunc(old, func(s *server) bool {
			return s.address == address && (!address.TLS || s.rootCAs.Equal(settings.CA))
		}); i >= 0 {
			s = old[i]
			old = slices.Delete(old, i, i+1)
		} else {
			s = newServer(g, address, settings)
		}
		s.breaker.configureThresholds(settings.Breaker.Failures, settings.Breaker.OpenFor)
		servers = append(servers, s)
	}
	g.servers.Store(&servers)
	g.resizeQueue()
	for _, s := range servers {
		r.startOrWakeProber(s, settings)
	}
	for _, s := range old {
		s.stopTasks()
	}
}

func (r *Registry) startOrWakeProber(s *server, settings *config.Upstream) {
	if !s.hasProber {
		s.hasProber = true
		r.tasks.Go(func() { (&prober{server: s}).runProbeLoop(s.lifetime) })
	}
	if settings.Health == nil {
		s.isHealthCheckFailing.Store(false)
	}
	s.proberNotifier.Notify()
}

// Stats is one upstream's current state. Upstreams that share workers report the same values.
type Stats struct {
	Name string
	// Workers is the slots of the available servers, or 0 without a limit.
	Workers int
	// WorkersWarning is a sentence if "workers: auto" found no pool, and otherwise empty.
	WorkersWarning string
	// Busy is the requests in flight, and Waiting those in the queue.
	Busy, Waiting int
	QueueSize     int
	// Dropped and TimedOut count the requests that the queue has rejected.
	Dropped, TimedOut uint64
	IsOverloaded      bool
	SharesWorkers     bool // with an earlier upstream
	Classes           [fairqueue.ClassCount]fairqueue.ClassStats
	Servers           []ServerStats
}

// ServerStats is one server's current state.
type ServerStats struct {
	Address string
	State   BreakerState
	Busy    int
	// Opened counts the times that its breaker has gone from closed to open.
	Opened uint64
	// Error is why its breaker opened, and empty while that is closed.
	Error string
}

// Stats returns the state of every upstream, in the configuration's order.
func (r *Registry) Stats() []Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := make([]Stats, len(r.upstreams))
	for i, u := range r.upstreams {
		all[i] = u.getStats()
	}
	return all
}

// IsSaturated reports whether all the workers of the named upstream are busy.
func (r *Registry) IsSaturated(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.upstreams, func(u *Upstream) bool {
		return u.Name() == name && u.group.queue.isSaturated()
	})
}

func (u *Upstream) getStats() Stats {
	stats := u.group.queue.getStats()
	stats.Name, stats.SharesWorkers = u.Name(), u.group.getOwner() != u
	if u.group.getWorkerCount() == 0 {
		stats.Workers = 0
	}
	if err := u.group.discoveryErr; err != nil {
		stats.WorkersWarning = formatWorkerWarning(u.Name(), err)
	}
	for _, s := range u.group.getServers() {
		busy := int(s.inFlightCount.Load())
		stats.Busy += busy
		server := ServerStats{Address: s.address.String(), State: s.breaker.getState(), Busy: busy, Opened: s.openedCount.Load()}
		if cause := s.openCause.Load(); cause != nil && server.State != BreakerClosed {
			server.Error = *cause
		}
		stats.Servers = append(stats.Servers, server)
	}
	return stats
}
