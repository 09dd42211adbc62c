// Package fpmconfig reads PHP-FPM's configuration, and finds the pools on this host.
package fpmconfig

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// MaxWorkers is the largest pm.max_children that is accepted.
const MaxWorkers = 100_000

// Pool is one section of PHP-FPM's configuration.
type Pool struct {
	Name string
	File string // the first one that has the section
	User string

	// Network is "unix" or "tcp". Address is the socket's path, or host:port with an empty host for all interfaces.
	Network, Address string
	Group            string // listen.group, for a unix socket only
	ListenErr        error  // why Network and Address are empty

	MaxChildren    int
	MaxChildrenErr error // why MaxChildren is 0
	HasStatusPage  bool
}

// Read returns the pools at path: php-fpm.conf, a pool file, or a directory of *.conf files. The other
// files of its directory complete a pool file if the directory's name ends in ".d", or a directive is missing.
func Read(path string) ([]Pool, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return readDirectory(path)
	}
	var p parser
	if err := p.readFile(path, 0); err != nil {
		return nil, err
	}
	pools := p.buildPools()
	isIncomplete := slices.ContainsFunc(p.sections, func(s *section) bool {
		return s.directives["listen"] == "" || s.directives["pm.max_children"] == ""
	})
	if directory := filepath.Dir(path); filepath.Ext(path) == ".conf" && (isIncomplete || filepath.Ext(directory) == ".d") {
		merged, _ := readDirectory(directory) // path alone is used if another file is unreadable
		for i := range pools {
			if index := slices.IndexFunc(merged, func(m Pool) bool { return strings.EqualFold(m.Name, pools[i].Name) }); index >= 0 {
				pools[i] = merged[index]
			}
		}
	}
	return pools, nil
}

func readDirectory(directory string) ([]Pool, error) {
	var p parser
	if err := p.readFiles(findFiles(directory, "*.conf"), 0); err != nil {
		return nil, err
	}
	return p.buildPools(), nil
}

func (p *parser) buildPools() []Pool {
	pools := make([]Pool, len(p.sections))
	for i, s := range p.sections {
		pool := Pool{Name: s.name, File: s.file, HasStatusPage: s.directives["pm.status_path"] != ""}
		pool.User, _ = s.expandDirective("user") // optional
		pool.MaxChildren, pool.MaxChildrenErr = s.parseMaxChildren()
		if pool.Network, pool.Address, pool.ListenErr = s.parseListen(); pool.Network == "unix" {
			pool.Group, _ = s.expandDirective("listen.group") // optional
		}
		pools[i] = pool
	}
	return pools
}

func (s *section) expandDirective(name string) (string, error) {
	text := s.directives[name]
	if text == "" {
		return "", fmt.Errorf("pool %q has no %s", s.name, name)
	}
	value, unsetName := expandVariables(text)
	if unsetName != "" {
		return "", fmt.Errorf("%s of pool %q uses ${%s}, which is not set in the gateway's environment", name, s.name, unsetName)
	}
	return strings.ReplaceAll(value, "$pool", s.name), nil
}

var variablePattern = regexp.MustCompile(`\$\{[^}]*\}`)

// expandVariables replaces ${NAME} from this process's environment, and names a variable that is unset.
// The default of ${NAME:-default} is not used, since PHP-FPM's own environment may set NAME.
func expandVariables(text string) (expanded, unsetName string) {
	expanded = variablePattern.ReplaceAllStringFunc(text, func(reference string) string {
		name, _, _ := strings.Cut(reference[len("${"):len(reference)-1], ":-")
		value := os.Getenv(name)
		if value == "" {
			unsetName = cmp.Or(unsetName, name)
		}
		return cmp.Or(value, reference)
	})
	return expanded, unsetName
}

func (s *section) parseMaxChildren() (int, error) {
	text, err := s.expandDirective("pm.max_children")
	if err != nil {
		return 0, err
	}
	count, err := strconv.Atoi(text)
	if err != nil || count < 1 || count > MaxWorkers {
		return 0, fmt.Errorf("pm.max_children of pool %q is %q, not a number from 1 to %d", s.name, text, MaxWorkers)
	}
	return count, nil
}

func (s *section) parseListen() (network, address string, err error) {
	listen, err := s.expandDirective("listen")
	switch {
	case err != nil:
		return "", "", err
	case filepath.IsAbs(listen):
		return "unix", filepath.Clean(listen), nil
	case strings.Trim(listen, "0123456789") == "":
		listen = ":" + listen
	case !strings.Contains(listen, ":"):
		prefix, err := s.expandDirective("prefix")
		if err != nil || !filepath.IsAbs(prefix) {
			return "", "", fmt.Errorf("listen of pool %q is the relative path %q, and its prefix is not a known absolute path", s.name, listen)
		}
		return "unix", filepath.Join(prefix, listen), nil
	}
	host, port, err := net.SplitHostPort(listen)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return "", "", fmt.Errorf("listen of pool %q is %q, not a port, host:port or path", s.name, listen)
	}
	if host == "*" || net.ParseIP(host).IsUnspecified() {
		host = ""
	}
	return "tcp", net.JoinHostPort(host, port), nil
}

// FormatDialAddress returns the pool's address as the gateway's config writes it.
func (p *Pool) FormatDialAddress() string {
	switch {
	case p.Network == "unix":
		return "unix:" + p.Address
	case strings.HasPrefix(p.Address, ":"):
		return "127.0.0.1" + p.Address
	}
	return p.Address
}
