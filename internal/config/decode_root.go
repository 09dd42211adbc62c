package config

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"gateway/internal/config/yamldecode"
)

func newDefaultConfig() *Config {
	return &Config{
		Listen:         []string{":8080"},
		MaxKeys:        1_000_000,
		ClientIPHeader: "X-Forwarded-For",
		IPv6Prefix:     64,
		Session:        Session{Kind: KeyCookie, Name: "PHPSESSID"},
		RateHeaders:    true,
		Compress:       true,
		MaxBody:        64 << 20,
		ClientTimeout:  30 * time.Second,
		Buffers:        Buffers{Total: 1 << 30, PerClient: 1 << 30},
		Timezone:       time.UTC,
		Cache:          Cache{Size: defaultCacheSize, MaxObject: defaultCacheMaxObject},
	}
}

func (l *loader) declareRoot() yamldecode.Mapping {
	c := l.config
	return yamldecode.Mapping{Finish: l.finishRoot, Fields: yamldecode.Fields{
		"listen": listenType.IntoList(&c.Listen).
			Describe("Addresses that serve plain HTTP. An empty list serves only HTTPS."),
		"tls": yamldecode.NewStructType(l.declareTLS).Into(&c.TLS).AllowOff().
			Describe("HTTPS listeners and their certificates."),
		"admin": yamldecode.NewStructType(declareAdmin).Into(&c.Admin).AllowOff().
			Describe("Listener for the dashboard, the API, /metrics and /healthz."),
		"redis": yamldecode.NewStructType(declareRedis).Into(&c.Redis).AllowOff().
			Describe("Redis server through which gateways share counters."),
		"memcached": yamldecode.NewStructType(l.declareMemcached).Into(&c.Memcached).AllowOff().
			Describe("Memcached servers through which gateways share counters."),
		"state_dir": yamldecode.NewTextType(l.resolvePath).Into(&c.StateDir).AllowOff().
			Describe("Directory that stores ACME keys, counters and bans across restarts, or off."),
		"max_keys": newIntegerType(1, 1_000_000_000).Into(&c.MaxKeys).
			Describe("Maximum number of counters in memory."),
		"trusted_proxies": l.newRangesDecoder(&c.TrustedProxies).
			Describe("IP ranges whose forwarding headers are trusted."),
		"client_ip_header": yamldecode.NewTextType(parseHeaderName).Into(&c.ClientIPHeader).
			Describe("Header in which trusted proxies send the client's address."),
		"proxy_protocol": boolType.Into(&c.ProxyProtocol).
			Describe("Accept PROXY protocol v1 and v2 from trusted proxies."),
		"exempt": l.newRangesDecoder(&c.Exempt).
			Describe("IP ranges that no limit applies to."),
		"deny": l.newRangesDecoder(&c.Deny).
			Describe("IP ranges that get 403."),
		"ipv6_prefix": yamldecode.NewTextType(parseIPv6Prefix).Into(&c.IPv6Prefix).
			Describe("Prefix length of the IPv6 network that counts as one client."),
		"challenge": declareChallenge(&c.Challenge).NewDecoder().
			Describe("Proof-of-work challenge that lets browsers overtake automated traffic."),
		"resolver": yamldecode.NewTextType(parseResolver).Into(&c.Resolver).
			Describe("DNS server that verifies search crawlers, instead of the system's."),
		"tiers": yamldecode.NewStructType(l.declareTier).IntoMapFunc(validateEntryName, l.addTier).
			Describe("Named groups of clients, to which limits can give other rates.").MarkDeferred(),
		"jwt": yamldecode.NewStructType(l.declareJWT).Into(&c.JWT).MarkSecret().
			Describe("Verification of bearer tokens, for jwt:CLAIM keys."),
		"session": sessionType.Into(&c.Session).
			Describe("Session identifier for the user key: cookie:NAME, header:NAME or bearer."),
		"rate_headers": boolType.Into(&c.RateHeaders).
			Describe("Add RateLimit, RateLimit-Policy and X-RateLimit-* headers to responses."),
		"compress": boolType.Into(&c.Compress).
			Describe("Compress responses according to Accept-Encoding."),
		"max_body": sizeType.Into(&c.MaxBody).
			Describe("Maximum request body size. A larger request gets 413."),
		"client_timeout": durationType.Into(&c.ClientTimeout).
			Describe("Timeout for reading the request headers, and for each later read or write."),
		"buffers": declareBuffers(&c.Buffers).NewDecoder().
			Describe("Size limits for the bodies that are buffered in memory and on disk."),
		"cache": l.newCacheDecoder(&c.Cache).
			Describe("Size and rules of the response cache, which routes enable."),
		"timezone": yamldecode.NewTextType(parseTimezone).Into(&c.Timezone).
			Describe("Time zone that fixed windows are aligned to, such as Europe/Berlin."),
		"access_log": yamldecode.NewStructType(l.declareAccessLog).Into(&c.AccessLog).AllowOff().
			Describe("Destination and format of the access log."),
		"upstreams": yamldecode.NewStructType(l.declareUpstream).IntoMapFunc(validateEntryName, l.addUpstream).
			Describe("Named groups of servers, each running one application."),
		"include": yamldecode.NewTextType(l.readIncludedFiles).IntoListFunc(l.decodeIncludedFiles).
			Describe("Files or globs with more upstreams and routes, such as sites/*.yaml.").MarkDeferred(),
		"routes": yamldecode.NewStructType(l.declareRoute).IntoList(&l.routes).
			Describe("Rules that match requests and apply restrictions and settings to them.").MarkDeferred(),
	}}
}

func (l *loader) finishRoot(root yamldecode.Section) {
	root.DecodeDeferred("tiers") // refers to jwt
	l.decodeRoutes(root)         // refers to jwt, tiers, upstreams and the store
	l.validateRoot(root)
	l.resolveRoutes(root)
}

func (l *loader) validateRoot(root yamldecode.Section) {
	c := l.config
	if c.Redis != nil && c.Memcached != nil {
		root.RequireAtMostOne("redis", "memcached")
	}
	c.IsStateDirDefault = !root.Has("state_dir")
	if c.TLS != nil && c.TLS.ACME != nil && c.TLS.ACME.Secret != "" && !root.Has("redis") && !root.Has("memcached") {
		root.Locate("tls").ReportWarning("acme.secret has no effect without redis or memcached")
	}
	if c.TLS != nil && c.TLS.ACME != nil && !c.IsStateDirDefault && c.StateDir == "" && root.IsValid("state_dir") {
		root.Locate("state_dir").ReportError("is off, but tls.acme stores its certificates there; remove the setting, or name a directory")
	}
	if root.Has("max_body") {
		l.validateMaxBody(root.Locate("max_body"), c.MaxBody)
	} else {
		l.validateMaxBody(root.Locate("buffers"), c.MaxBody)
	}
	if root.IsValid("listen", "tls", "admin") {
		l.validateListeners(root)
	}
	if root.IsValid("trusted_proxies") {
		l.validateTrustedProxies(root)
	}
}

func (l *loader) validateListeners(root yamldecode.Section) {
	c := l.config
	addresses := slices.Clone(c.Listen)
	if c.TLS != nil {
		addresses = append(addresses, c.TLS.Listen...)
	}
	if len(addresses) == 0 {
		root.Locate("listen").ReportError("is empty and there is no tls; give an address")
	}
	if c.Admin != nil {
		addresses = append(addresses, c.Admin.Listen)
	}
	seen := map[string]bool{}
	for _, address := range addresses {
		if seen[address] && !strings.HasSuffix(address, ":0") {
			root.Locate("listen").ReportError("%s is used twice among listen, tls and admin; give each its own port", address)
		}
		seen[address] = true
	}
}

func (l *loader) validateTrustedProxies(root yamldecode.Section) {
	c := l.config
	switch {
	case slices.ContainsFunc(c.TrustedProxies, func(p netip.Prefix) bool { return p.Bits() == 0 }):
		root.Locate("trusted_proxies").ReportWarning("trusts every address, so any client can spoof its address; list only your proxies")
	case len(c.TrustedProxies) > 0:
	case c.ProxyProtocol:
		root.Locate("proxy_protocol").ReportError("is read only from trusted proxies; list them in trusted_proxies")
	case root.Has("client_ip_header"):
		root.Locate("client_ip_header").ReportWarning("is read only from trusted proxies; list them in trusted_proxies")
	}
}

func (l *loader) validateMaxBody(v yamldecode.Value, size int64) {
	if size > l.config.Buffers.PerClient {
		v.ReportWarning("uploads above buffers.per_client get 503; raise that, or lower max_body")
	}
}

var parseAdminToken = newRegexpParser(`[!-~]+`, "contains a space or a non-ASCII character; use printable ASCII only")

func declareAdmin(admin *Admin) yamldecode.Mapping {
	return yamldecode.Mapping{Shorthand: "listen", Fields: yamldecode.Fields{
		"listen": listenType.Into(&admin.Listen).
			Describe("Address of the admin listener.").MarkRequired(),
		"token": yamldecode.NewTextType(parseAdminToken).Into(&admin.Token).MarkSecret().
			Describe("Bearer token for every path except /healthz. Generated at startup if absent."),
	}}
}

func declareBuffers(b *Buffers) yamldecode.Mapping {
	return yamldecode.Mapping{Finish: b.finishDecoding, Fields: yamldecode.Fields{
		"total":      sizeType.Into(&b.Total).Describe("Maximum buffered size for all clients together."),
		"per_client": sizeType.Into(&b.PerClient).Describe("Maximum buffered size for one client. The default is total."),
	}}
}

func (b *Buffers) finishDecoding(s yamldecode.Section) {
	if s.IsValid("total", "per_client") && s.Has("per_client") && b.PerClient > b.Total {
		s.Locate("per_client").ReportWarning("is above total, which bounds it; lower it, or raise total")
	}
	if !s.Has("per_client") || b.PerClient > b.Total {
		b.PerClient = b.Total
	}
}

var logFormatType = newKeywordType("a log format", []string{"combined", "json"})

func (l *loader) declareAccessLog(log *AccessLog) yamldecode.Mapping {
	return yamldecode.Mapping{Shorthand: "path", Fields: yamldecode.Fields{
		"path": yamldecode.NewTextType(l.parseLogPath).Into(&log.Path).
			Describe("Path of the log file, or stdout."),
		"format": logFormatType.IntoFunc(func(format string) { log.JSON = format == "json" }).
			Describe("Format of each line."),
	}}
}

func (l *loader) parseLogPath(text string) (string, error) {
	if _, err := yamldecode.ParseBool(text); err == nil {
		return "", errors.New("is not a log destination; write stdout or a file's path")
	}
	if strings.EqualFold(text, "stdout") {
		return "", nil
	}
	return l.resolvePath(text)
}

func parseIPv6Prefix(text string) (int, error) {
	return newIntegerParser(1, 128)(strings.TrimPrefix(text, "/"))
}

func parseTimezone(text string) (*time.Location, error) {
	if strings.EqualFold(text, "UTC") {
		return time.UTC, nil
	}
	zone, err := time.LoadLocation(text)
	if err != nil {
		return nil, errors.New("is not a time zone; write it like UTC or Europe/Berlin")
	}
	return zone, nil
}
