package clientip

import (
	"net/netip"
	"strings"
	"testing"

	"gateway/internal/routing/iprange"
	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
)

func TestClientBehindCloudflare(t *testing.T) {
	const edge, worker = "162.158.0.1", "2a06:98c0:3600::103"
	ranges := append([]netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}, trusted...) // another CDN, and load balancers
	for _, text := range iprange.CloudflareRanges {
		ranges = append(ranges, netip.MustParsePrefix(text))
	}
	resolver := NewResolver(ranges, "X-Forwarded-For")
	for name, test := range map[string]struct{ peer, forwardedFor, connectingIP, expected string }{
		"browser":                        {edge, "198.51.100.9, 203.0.113.7", "203.0.113.7", "203.0.113.7"},
		"only CF-Connecting-IP":          {edge, "", "203.0.113.7", "203.0.113.7"},
		"Worker of another zone":         {edge, "198.51.100.9, " + worker, worker, worker},
		"Worker, no CF-Connecting-IP":    {edge, "198.51.100.9, " + worker, "", worker},
		"Worker that calls the origin":   {edge, "198.51.100.9", "203.0.113.7", "203.0.113.7"},
		"Worker as the peer":             {worker, "198.51.100.9", "198.51.100.9", worker},
		"client in Cloudflare's ranges":  {edge, "198.51.100.9, 172.64.0.1", "", "172.64.0.1"},
		"load balancer after Cloudflare": {"10.0.0.1", "198.51.100.9, " + worker + ", " + edge, worker, worker},
		"load balancer, no Cloudflare":   {"10.0.0.1", "203.0.113.7", "198.51.100.9", "203.0.113.7"},
		"trusted CDN before Cloudflare":  {edge, "198.51.100.9, 203.0.113.7, 192.0.2.1", "192.0.2.1", "203.0.113.7"},
	} {
		var lines []string
		for _, line := range []string{"X-Forwarded-For: " + test.forwardedFor, "CF-Connecting-IP: " + test.connectingIP} {
			if !strings.HasSuffix(line, " ") {
				lines = append(lines, line)
			}
		}
		request := &httpmsg.Request{Peer: netip.AddrPortFrom(netip.MustParseAddr(test.peer), 1), Header: testenv.NewHeader(lines...)}
		if actual := resolver.IdentifyClient(request).Client.String(); actual != test.expected {
			t.Errorf("%s: got %s, expected %s", name, actual, test.expected)
		}
	}
}

func TestIPv6AddressWithPortAndNoBrackets(t *testing.T) {
	for _, test := range []struct{ header, value, expected string }{
		{"CloudFront-Viewer-Address", "2001:db8:1:0:1:2:3:4:46532", "2001:db8:1:0:1:2:3:4"},
		{"CloudFront-Viewer-Address", "2001:db8::1:443", "2001:db8::1"},
		{"CloudFront-Viewer-Address", "[2001:db8::1]:443", "2001:db8::1"},
		{"CloudFront-Viewer-Address", "203.0.113.7:46532", "203.0.113.7"},
		{"X-Forwarded-For", "2001:db8:1:0:1:2:3:4:46532", "2001:db8:1:0:1:2:3:4"},
		{"X-Forwarded-For", "2001:db8::1:443", "2001:db8::1:443"},
	} {
		if actual := identifyTestClient(test.header, "10.0.0.1", test.header+": "+test.value).Client.String(); actual != test.expected {
			t.Errorf("%+v: got %s", test, actual)
		}
	}
}
