package config

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"gateway/internal/config/yamldecode"
	"gateway/internal/routing/iprange"
)

// namedRanges maps keywords to IP ranges.
var namedRanges = map[string][]string{
	// Loopback, RFC 1918 and RFC 4193.
	"private":    {"127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1/128", "fc00::/7"},
	"cloudflare": iprange.CloudflareRanges,
}

var listenType = yamldecode.NewTextType(parseListen)

// parseRanges parses an IP address, a CIDR range, or a key of namedRanges.
func parseRanges(text string) ([]netip.Prefix, error) {
	texts, isNamed := namedRanges[strings.ToLower(text)]
	if !isNamed {
		texts = []string{text}
	}
	prefixes := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		var isValid bool
		if prefixes[i], isValid = parseRange(text); !isValid {
			return nil, errors.New("is not an IP address or a CIDR range; write 192.0.2.1, 192.0.2.0/24, private or cloudflare, and several as a list in [ ]")
		}
	}
	return prefixes, nil
}

var hostNamePattern = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*\.?$`)

func isHost(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || hostNamePattern.MatchString(host)
}

func splitAddress(text string) (host string, port uint64, ok bool) {
	host, portText, err := net.SplitHostPort(text)
	if err != nil {
		return "", 0, false
	}
	port, err = strconv.ParseUint(portText, 10, 16)
	return host, port, err == nil && (host == "" || isHost(host))
}

// parseListen parses host:port, :port or a port number.
func parseListen(text string) (string, error) {
	text = strings.TrimPrefix(text, "*")
	if !strings.Contains(text, ":") {
		text = ":" + text
	}
	if _, _, ok := splitAddress(text); !ok {
		return "", errors.New(`is not an address to listen on; write it like ":8080" or 127.0.0.1:8080`)
	}
	return text, nil
}

// parseHostPort parses host:port. An empty host means 127.0.0.1.
func parseHostPort(text string) (string, error) {
	host, port, ok := splitAddress(text)
	if !ok || port == 0 {
		return "", errors.New("is not a server address; write it as host:port")
	}
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), strconv.FormatUint(port, 10)), nil
}

// parseServer parses host:port, unix:PATH, or the absolute path of a socket.
func (l *loader) parseServer(text string) (Server, error) {
	path, isUnix := strings.CutPrefix(text, "unix:")
	if !isUnix && !strings.HasPrefix(text, "/") {
		address, err := parseHostPort(text)
		if err != nil {
			return Server{}, errors.New("is not a server address; write it as host:port or unix:PATH")
		}
		return Server{Network: "tcp", Address: address}, nil
	}
	if path == "" {
		return Server{}, errors.New("names no socket; write it like unix:/run/php/php-fpm.sock")
	}
	path, err := l.resolvePath(path)
	const maxSocketPathLength = 107
	if len(path) > maxSocketPathLength {
		return Server{}, errors.New("is too long for a unix socket; move the socket to a path of at most 107 bytes")
	}
	return Server{Network: "unix", Address: path}, err
}

// parseHTTPServer is like parseServer, and also accepts a URL with no path.
func (l *loader) parseHTTPServer(text string) (Server, error) {
	if strings.HasPrefix(text, "unix:") || !strings.Contains(text, "://") {
		return l.parseServer(text)
	}
	u, err := parseHTTPURL(text)
	if err != nil {
		return Server{}, err
	}
	if u.User != nil || u.RawQuery != "" || u.Path != "" && u.Path != "/" {
		return Server{}, errors.New("has more than a scheme, host and port; remove the rest, since requests keep their own path")
	}
	isTLS, port := u.Scheme == "https", "80"
	if isTLS {
		port = "443"
	}
	address, err := parseHostPort(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)))
	return Server{Network: "tcp", Address: address, TLS: isTLS}, err
}

func parseHTTPURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, errors.New("is not an HTTP URL; write it like https://example.com")
	}
	return u, nil
}

func validateHTTPURL(text string) (string, error) {
	_, err := parseHTTPURL(text)
	return text, err
}

// parseHost parses and normalizes a host name, which may start with "*.".
func parseHost(text string) (string, error) {
	host := strings.ToLower(text)
	if name, _, err := net.SplitHostPort(host); err == nil && !strings.Contains(host, "/") {
		host = name
	}
	host = strings.Trim(host, "[]")
	if !isHost(strings.TrimPrefix(host, "*.")) {
		return "", errors.New(`is not a host; write it like example.com or "*.example.com", and an international name in its xn-- form`)
	}
	if strings.Contains(host, ":") {
		return "[" + host + "]", nil
	}
	return strings.TrimSuffix(host, "."), nil
}
