package clientip

import (
	"net/netip"

	"gateway/internal/routing/iprange"
	"gateway/internal/transport/httpmsg"
)

// cloudflareWorkerAddress stands for the Workers of every Cloudflare customer, so it is never a trusted proxy.
// See https://developers.cloudflare.com/fundamentals/reference/http-headers/.
var cloudflareWorkerAddress = netip.MustParseAddr("2a06:98c0:3600::103")

// newCloudflareSet returns Cloudflare's ranges, or nil if none of them is trusted.
func newCloudflareSet(trusted []netip.Prefix) *iprange.Set {
	ranges, isTrusted := make([]netip.Prefix, len(iprange.CloudflareRanges)), false
	for i, text := range iprange.CloudflareRanges {
		ranges[i] = netip.MustParsePrefix(text)
		for _, prefix := range trusted {
			isTrusted = isTrusted || prefix.Overlaps(ranges[i])
		}
	}
	if !isTrusted {
		return nil
	}
	return iprange.NewSet(ranges)
}

func (r *Resolver) isCloudflare(addr netip.Addr) bool {
	return r.cloudflare != nil && r.cloudflare.Contains(addr)
}

// findCloudflareClient returns CF-Connecting-IP if hop is Cloudflare and the configured header is
// X-Forwarded-For. A Worker can set the latter to anything, but not the former.
func (r *Resolver) findCloudflareClient(hop netip.Addr, header httpmsg.Header) (client netip.Addr, ok bool) {
	if !r.isForwardedFor || !r.isCloudflare(hop) {
		return client, false
	}
	text := header.Get("CF-Connecting-IP")
	if len(text) == 0 {
		return client, false
	}
	return parseHop(text)
}
