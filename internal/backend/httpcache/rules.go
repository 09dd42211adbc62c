package httpcache

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"net/netip"
	"slices"
	"strings"

	"gateway/internal/config"
	"gateway/internal/routing/iprange"
	"gateway/internal/routing/phpparam"
	"gateway/internal/transport/httpmsg"
)

// Rules decide which requests may use the cache. They are immutable, and safe for concurrent use.
type Rules struct {
	ignoredCookies, ignoredParams nameTable[bool]
	headers                       nameTable[headerClass]
	methodParam                   phpparam.Names
	purgeFrom                     *iprange.Set
	// fingerprint starts every key, so that entries stored under other rules are never served.
	fingerprint uint64
}

// nameTable maps exact names and name prefixes to values.
type nameTable[V comparable] struct {
	exact    map[string]V
	prefixes []namePrefix[V]
}

type namePrefix[V comparable] struct {
	prefix string
	value  V
}

// addNames registers names, of which those that end in "*" are prefixes. An earlier registration wins.
func (t *nameTable[V]) addNames(value V, names ...string) {
	if t.exact == nil {
		t.exact = map[string]V{}
	}
	for _, name := range names {
		if prefix, isPrefix := strings.CutSuffix(name, "*"); isPrefix {
			t.prefixes = append(t.prefixes, namePrefix[V]{prefix, value})
		} else if _, exists := t.exact[name]; !exists {
			t.exact[name] = value
		}
	}
}

// findValue returns the value registered for name, or the zero value.
func (t *nameTable[V]) findValue(name []byte) V {
	value, exists := t.exact[string(name)]
	if exists {
		return value
	}
	for _, p := range t.prefixes {
		if len(name) >= len(p.prefix) && string(name[:len(p.prefix)]) == p.prefix {
			return p.value
		}
	}
	return value
}

var hashSeed = maphash.MakeSeed()

// NewRules compiles the cache settings of cfg.
func NewRules(cfg *config.Config) *Rules {
	r := &Rules{fingerprint: computeFingerprint(cfg), purgeFrom: iprange.NewSet(cfg.Cache.PurgeFrom)}
	r.ignoredCookies.addNames(true, slices.Concat(defaultIgnoredCookies, cfg.Cache.IgnoreCookies)...)
	r.ignoredParams.addNames(true, slices.Concat(defaultIgnoredParams, cfg.Cache.IgnoreParams)...)
	for class, names := range defaultHeaders {
		r.headers.addNames(class, names...)
	}
	for _, name := range append([]string{cfg.ClientIPHeader}, cfg.Cache.AllowHeaders...) {
		r.headers.addNames(classForwarded, strings.ToLower(name))
	}
	r.methodParam.Add("_method", phpparam.ScalarOrArray)
	return r
}

// computeFingerprint hashes the settings that determine which page a key stands for.
// A reload that changes only others, such as workers or limits, keeps the entries.
func computeFingerprint(cfg *config.Config) uint64 {
	text := fmt.Appendf(nil, "%q %q %q", cfg.Cache.IgnoreCookies, cfg.Cache.IgnoreParams, cfg.Cache.AllowHeaders)
	for _, upstream := range cfg.Upstreams {
		text = fmt.Appendf(text, " %q %q %q %q", upstream.Name, upstream.Root, upstream.Index, upstream.Env)
	}
	return maphash.Bytes(hashSeed, text)
}

// AcceptsPurgeRequests reports whether cache.purge_from is set. Otherwise PURGE and BAN are ordinary requests.
func (r *Rules) AcceptsPurgeRequests() bool { return r.purgeFrom != nil }

// AllowsPurgeFrom reports whether client is in cache.purge_from.
func (r *Rules) AllowsPurgeFrom(client netip.Addr) bool { return r.purgeFrom.Contains(client) }

func (r *Rules) classifyHeader(name []byte) headerClass {
	var buffer [64]byte
	return r.headers.findValue(httpmsg.AppendLowerASCII(buffer[:0], name))
}

// findPersonalCookie returns the name of the first cookie in a Cookie value that is not ignored.
func (r *Rules) findPersonalCookie(cookies []byte) (name []byte, found bool) {
	for cookie := range bytes.SplitSeq(cookies, []byte{';'}) {
		cookie = httpmsg.TrimSpace(cookie)
		if name, _, _ = bytes.Cut(cookie, []byte{'='}); len(cookie) > 0 && !r.ignoredCookies.findValue(name) {
			return name, true
		}
	}
	return nil, false
}

// appendParams appends either the ignored parameters of query or the others, with separator before
// the first. It splits on "&" alone and keeps the order, because PHP uses the last duplicate.
func (r *Rules) appendParams(dst, query []byte, separator string, ignored bool) []byte {
	for param := range bytes.SplitSeq(query, []byte{'&'}) {
		if name, _, _ := bytes.Cut(param, []byte{'='}); r.ignoredParams.findValue(name) == ignored {
			dst, separator = append(append(dst, separator...), param...), "&"
		}
	}
	return dst
}

// appendTarget appends a request target without its ignored parameters.
func (r *Rules) appendTarget(dst, target []byte) []byte {
	path, query, hasQuery := bytes.Cut(target, []byte{'?'})
	if dst = append(dst, path...); hasQuery {
		dst = r.appendParams(dst, query, "?", false)
	}
	return dst
}

// hasMethodParam reports whether query has _method, which WordPress's REST API honours even in a GET.
func (r *Rules) hasMethodParam(query []byte, scratch *[]byte) bool {
	for param := range bytes.SplitSeq(query, []byte{'&'}) {
		if name, _, _ := bytes.Cut(param, []byte{'='}); len(name) >= len("_method") {
			if *scratch, _ = httpmsg.AppendUnescaped((*scratch)[:0], name); r.methodParam.MatchesName(*scratch) {
				return true
			}
		}
	}
	return false
}
