package upstream

import (
	"context"
	"fmt"
	"sync"
	"time"

	"gateway/internal/backend/fpmconfig"
	"gateway/internal/config"
)

// discoveryInterval is how soon a change of pm.max_children, or a pool that starts later, is applied.
const discoveryInterval = 10 * time.Second

// ListWorkerWarnings returns a warning for each upstream of cfg for which "workers: auto" finds no pool.
func ListWorkerWarnings(cfg *config.Config) (warnings []string) {
	getInventory := sync.OnceValue(fpmconfig.Discover)
	for _, settings := range cfg.Upstreams {
		if !settings.AutoWorkers {
			continue
		}
		if _, _, err := findPoolSize(getInventory(), settings); err != nil {
			warnings = append(warnings, formatWorkerWarning(settings.Name, err))
		}
	}
	return warnings
}

func formatWorkerWarning(name string, cause error) string {
	return fmt.Sprintf(`Upstream %s has no overload protection: %v. Set its "workers" to pm.max_children, or to off.`, name, cause)
}

// findPoolSize returns the smallest pm.max_children among the servers, all of which must be found. mayReuseConns
// excludes a pool with a status page, since PHP-FPM counts each request on a reused connection as another active process.
func findPoolSize(inventory *fpmconfig.Inventory, settings *config.Upstream) (smallest int, mayReuseConns bool, err error) {
	smallest, mayReuseConns = fpmconfig.MaxWorkers, true
	for _, server := range settings.Servers {
		pool, err := inventory.FindPool(server.Network, server.Address)
		if err != nil {
			return 0, false, err
		}
		smallest, mayReuseConns = min(smallest, pool.MaxChildren), mayReuseConns && pool.Network == "unix" && !pool.HasStatusPage
	}
	return smallest, mayReuseConns, nil
}

// updateAutoWorkers sets the worker count of g from the host's pools. A pool that is no
// longer found keeps its last size, since it may be restarting. The caller holds Registry.mu.
func (g *group) updateAutoWorkers(inventory *fpmconfig.Inventory) {
	u := g.getOwner()
	size, mayReuseConns, err := findPoolSize(inventory, u.config)
	g.mayReuseConns.Store(mayReuseConns)
	switch {
	case err == nil && g.workerCount.Swap(int64(size)) != int64(size):
		g.discoveryErr = nil
		g.resizeQueue()
		u.log.Info("workers set from pm.max_children", "workers", size)
	case err != nil && g.getWorkerCount() == 0:
		if g.discoveryErr == nil {
			u.log.Warn(formatWorkerWarning(u.Name(), err))
		}
		g.discoveryErr = err
	}
}

// listAutoGroups returns the groups with "workers: auto". The caller holds r.mu.
func (r *Registry) listAutoGroups() (groups []*group) {
	for _, u := range r.upstreams {
		if u.config.AutoWorkers && u.group.getOwner() == u {
			groups = append(groups, u.group)
		}
	}
	return groups
}

// refreshAutoWorkers reads the host's pools without holding r.mu, and only if an upstream needs them.
func (r *Registry) refreshAutoWorkers() {
	r.mu.Lock()
	isNeeded := len(r.listAutoGroups()) > 0
	r.mu.Unlock()
	if !isNeeded {
		return
	}
	inventory := r.discoverPools()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, g := range r.listAutoGroups() {
		g.updateAutoWorkers(inventory)
	}
}

func (r *Registry) runDiscoveryLoop(ctx context.Context) {
	ticker := time.NewTicker(discoveryInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			r.refreshAutoWorkers()
		}
	}
}
