package fpmconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// poolDirectoryPatterns match the directories in which packages of PHP-FPM keep their pools.
var poolDirectoryPatterns = []string{
	"/etc/php/*/fpm/pool.d",                  // Debian, Ubuntu
	"/etc/php-fpm.d",                         // Fedora, RHEL
	"/etc/opt/remi/php*/php-fpm.d",           // Remi's packages
	"/etc/php*/php-fpm.d",                    // Alpine, Arch
	"/etc/php*/fpm/php-fpm.d",                // openSUSE
	"/usr/local/etc/php-fpm.d",               // the container image, FreeBSD
	"/opt/homebrew/etc/php/*/php-fpm.d",      // Homebrew
	"/opt/plesk/php/*/etc/php-fpm.d",         // Plesk
	"/opt/cpanel/ea-php*/root/etc/php-fpm.d", // cPanel
}

// Inventory is the pools found on this host, the most likely to be running first.
type Inventory struct {
	Pools   []Pool
	readErr error // the first failure other than a missing file
}

// Discover reads the configuration of each running PHP-FPM, and then the packages' directories.
func Discover() *Inventory {
	return ReadInventory(slices.Concat(listRunningConfigs(), FindDirectories(poolDirectoryPatterns)))
}

// FindDirectories expands patterns, with later PHP versions first.
func FindDirectories(patterns []string) (directories []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern) // a malformed pattern matches nothing
		slices.Reverse(matches)
		directories = append(directories, matches...)
	}
	return directories
}

// ReadInventory calls Read for each of paths. It omits duplicates, and pools whose address is unknown.
func ReadInventory(paths []string) *Inventory {
	inventory, isListed := new(Inventory), map[[2]string]bool{}
	for _, path := range paths {
		pools, err := Read(path)
		if inventory.readErr == nil && !errors.Is(err, fs.ErrNotExist) {
			inventory.readErr = err
		}
		for _, pool := range pools {
			if key := [2]string{pool.File, pool.Name}; pool.ListenErr == nil && !isListed[key] {
				inventory.Pools, isListed[key] = append(inventory.Pools, pool), true
			}
		}
	}
	return inventory
}

// listRunningConfigs returns the files that PHP-FPM's master processes name in their titles, on Linux.
// Any user can set such a title, so only processes of root and of the current user are trusted.
func listRunningConfigs() (paths []string) {
	for _, process := range findFiles("/proc", "[0-9]*") {
		var stat syscall.Stat_t
		if syscall.Stat(process, &stat) != nil || stat.Uid != 0 && int(stat.Uid) != os.Geteuid() {
			continue
		}
		title, _ := os.ReadFile(process + "/cmdline") // the process may have exited
		path, isMaster := strings.CutPrefix(strings.TrimRight(string(title), "\x00 "), "php-fpm: master process (")
		if isMaster && filepath.IsAbs(path) {
			paths = append(paths, strings.TrimSuffix(path, ")"))
		}
	}
	return paths
}

// FindPool returns the pool that accepts connections to address. It fails if its pm.max_children is unknown.
func (inventory *Inventory) FindPool(network, address string) (Pool, error) {
	isListening := newListenMatcher(network, address)
	for _, pool := range inventory.Pools {
		if pool.Network == network && isListening(pool.Address) {
			return pool, pool.MaxChildrenErr
		}
	}
	if inventory.readErr != nil {
		return Pool{}, fmt.Errorf("no readable PHP-FPM pool on this host listens on %s (%w)", address, inventory.readErr)
	}
	return Pool{}, fmt.Errorf("no PHP-FPM pool on this host listens on %s", address)
}

// newListenMatcher returns a function that reports whether a Pool.Address accepts connections to address.
func newListenMatcher(network, address string) func(listen string) bool {
	if network == "unix" {
		resolved := resolveSymlinks(address)
		return func(listen string) bool { return listen == address || resolveSymlinks(listen) == resolved }
	}
	host, port, _ := net.SplitHostPort(address) // a malformed address matches nothing
	ip := parseHost(host)
	isLocal := isLocalIP(ip)
	return func(listen string) bool {
		listenHost, listenPort, _ := net.SplitHostPort(listen) // validated by parseListen
		return isLocal && listenPort == port && (listenHost == "" || parseHost(listenHost).Equal(ip))
	}
}

// resolveSymlinks also resolves the directory of a socket that does not exist.
func resolveSymlinks(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if directory, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(directory, filepath.Base(path))
	}
	return path
}

// parseHost returns nil for a name other than localhost.
func parseHost(host string) net.IP {
	if host == "localhost" {
		return net.IPv4(127, 0, 0, 1)
	}
	return net.ParseIP(host)
}

func isLocalIP(ip net.IP) bool {
	if ip == nil || ip.IsLoopback() {
		return ip != nil
	}
	addresses, _ := net.InterfaceAddrs() // on failure, only loopback is local
	return slices.ContainsFunc(addresses, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}
