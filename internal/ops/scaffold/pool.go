package scaffold

import (
	"cmp"
	"fmt"
	"os/user"
	"slices"
	"strconv"
	"syscall"

	"gateway/internal/backend/fpmconfig"
)

// pool is a PHP-FPM pool whose address is known.
type pool struct {
	fpmconfig.Pool
	isDiscovered bool // so "workers: auto" finds it too
}

// findPools returns the pools at path, or those of this host if path is empty.
func findPools(path string) (pools []pool, err error) {
	if path == "" {
		for _, p := range fpmconfig.Discover().Pools {
			pools = append(pools, pool{Pool: p, isDiscovered: true})
		}
		return pools, nil
	}
	all, err := fpmconfig.Read(path)
	for _, p := range all {
		if p.ListenErr == nil {
			pools = append(pools, pool{Pool: p})
		}
	}
	switch {
	case err != nil || len(pools) > 0:
		return pools, err
	case len(all) > 0:
		return nil, fmt.Errorf("%s: %w", path, all[0].ListenErr)
	}
	return nil, fmt.Errorf("%s has no pool with a listen line; pass a file from PHP-FPM's pool.d", path)
}

// renderWorkers returns the config line for the pool's size.
func (p *pool) renderWorkers() string {
	switch {
	case p.MaxChildrenErr != nil:
		return "# workers: 8 # Set this to the pool's size: " + p.MaxChildrenErr.Error()
	case p.isDiscovered:
		return fmt.Sprintf("workers: auto # pm.max_children, now %d; further requests wait in the fair queue", p.MaxChildren)
	}
	return fmt.Sprintf("workers: %d # pm.max_children; further requests wait in the fair queue", p.MaxChildren)
}

// rankPools sorts first the pools that run as the owner of root, as on a machine
// with a pool for each site, and among equals those whose socket exists.
func rankPools(pools []pool, root string) []pool {
	owner := getOwnerName(root)
	score := func(p pool) (points int) {
		if owner != "" && p.User == owner {
			points += 2
		}
		if p.Network == "unix" && pathExists(p.Address) {
			points++
		}
		return points
	}
	slices.SortStableFunc(pools, func(a, b pool) int { return cmp.Compare(score(b), score(a)) })
	return pools
}

func getOwnerName(path string) string {
	var stat syscall.Stat_t
	if err := syscall.Stat(path, &stat); err != nil {
		return ""
	}
	owner, err := user.LookupId(strconv.Itoa(int(stat.Uid)))
	if err != nil {
		return ""
	}
	return owner.Username
}
