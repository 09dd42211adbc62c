// Package clientip finds the address of the client behind trusted proxies.
package clientip

import (
	"bytes"
	"net/netip"
	"unsafe"

	"gateway/internal/routing/iprange"
	"gateway/internal/transport/httpmsg"
)

// ClientInfo describes the original sender of a request.
type ClientInfo struct {
	Client netip.Addr
	// HTTPS is true under TLS, or when a trusted proxy says that the client used it.
	HTTPS       bool
	TrustedPeer bool
	// UntrustedForwarding says that a peer which is not trusted named a client.
	UntrustedForwarding bool
}

// Resolver finds the client behind trusted proxies.
type Resolver struct {
	trusted *iprange.Set
	header  string
	rfc7239 bool // the header is Forwarded, whose items are lists of pairs

	cloudflare     *iprange.Set // nil unless it is trusted
	isForwardedFor bool
	alwaysHasPort  bool // the header is CloudFront's, which has no brackets around an IPv6 address
}

// NewResolver accepts the addresses in header from peers within trusted.
func NewResolver(trusted []netip.Prefix, header string) *Resolver {
	return &Resolver{
		trusted: iprange.NewSet(trusted),
		header:  header,
		rfc7239: httpmsg.EqualFold(httpmsg.ViewBytes(header), "Forwarded"),

		cloudflare:     newCloudflareSet(trusted),
		isForwardedFor: httpmsg.EqualFold(httpmsg.ViewBytes(header), "X-Forwarded-For"),
		alwaysHasPort:  httpmsg.EqualFold(httpmsg.ViewBytes(header), "CloudFront-Viewer-Address"),
	}
}

// IdentifyClient identifies the sender of req.
func (r *Resolver) IdentifyClient(req *httpmsg.Request) ClientInfo {
	peer := req.Peer.Addr().WithZone("")
	if !r.isTrusted(peer) {
		return ClientInfo{Client: peer, HTTPS: req.TLS, UntrustedForwarding: req.Header.Has(r.header)}
	}
	return ClientInfo{Client: r.findClientHop(peer, req.Header), HTTPS: req.TLS || r.isForwardedHTTPS(req.Header), TrustedPeer: true}
}

// findClientHop reads the hops from the right, since each proxy appends the one before
// it and anything left of the first untrusted hop may be forged by that hop.
func (r *Resolver) findClientHop(hop netip.Addr, header httpmsg.Header) netip.Addr {
	for i := len(header) - 1; i >= 0; i-- {
		if !header[i].Is(r.header) {
			continue
		}
		for list := header[i].Value; len(list) > 0; {
			comma := bytes.LastIndexByte(list, ',')
			item := httpmsg.TrimSpace(list[comma+1:])
			list = list[:max(comma, 0)]
			if len(item) == 0 {
				continue
			}
			if r.rfc7239 {
				item = findForwardedValue(item, "for=")
			}
			if r.alwaysHasPort {
				item = removePort(item)
			}
			previousHop, ok := r.findCloudflareClient(hop, header)
			if !ok {
				previousHop, ok = parseHop(item)
			}
			if !ok {
				return hop
			}
			// Cloudflare's edge is one hop, so one of its addresses before it is a customer's.
			if !r.isTrusted(previousHop) || (r.isCloudflare(hop) && r.isCloudflare(previousHop)) {
				return previousHop
			}
			hop = previousHop
		}
	}
	if client, ok := r.findCloudflareClient(hop, header); ok {
		return client
	}
	return hop
}

func (r *Resolver) isTrusted(addr netip.Addr) bool {
	return r.trusted.Contains(addr) && addr != cloudflareWorkerAddress
}

func removePort(text []byte) []byte {
	if colon := bytes.LastIndexByte(text, ':'); colon >= 0 {
		return text[:colon]
	}
	return text
}

func (r *Resolver) isForwardedHTTPS(header httpmsg.Header) bool {
	// The first item is the scheme of the outermost hop, which is the client's.
	scheme, _, _ := bytes.Cut(header.Get("X-Forwarded-Proto"), []byte{','})
	if r.rfc7239 && scheme == nil {
		first, _, _ := bytes.Cut(header.Get(r.header), []byte{','})
		scheme = findForwardedValue(first, "proto=")
	}
	return httpmsg.EqualFold(httpmsg.TrimSpace(scheme), "https")
}

func findForwardedValue(item []byte, prefix string) []byte {
	for pair := range bytes.SplitSeq(item, []byte{';'}) {
		if pair = httpmsg.TrimSpace(pair); httpmsg.HasPrefixFold(pair, prefix) {
			return bytes.Trim(pair[len(prefix):], `"`)
		}
	}
	return nil
}

// parseHop reads an address that may have brackets or a port.
func parseHop(text []byte) (netip.Addr, bool) {
	if inner, ok := bytes.CutPrefix(text, []byte{'['}); ok {
		text, _, _ = bytes.Cut(inner, []byte{']'})
	} else if colonCount := bytes.Count(text, []byte{':'}); colonCount == 1 || (colonCount == 8 && !bytes.Contains(text, []byte("::"))) {
		text = removePort(text) // after an IPv4 address, or all eight groups of an IPv6 address
	}
	// Only an error or a zone could keep the string, and both are dropped.
	addr, err := netip.ParseAddr(unsafe.String(unsafe.SliceData(text), len(text)))
	return addr.WithZone("").Unmap(), err == nil
}
