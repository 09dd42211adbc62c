package fairshare

import (
	"net/netip"

	"gateway/internal/routing/iprange"
)

// Client is the party that a claim is attributed to: an IPv4 address or an IPv6 /64.
type Client struct {
	address [16]byte // IPv4 is mapped
	// IsProxy marks a trusted proxy, whose claims stand for many clients.
	IsProxy bool
}

// NewClient returns the client that address belongs to. address has the form of netip.Addr.As16.
func NewClient(address [16]byte) Client {
	if !netip.AddrFrom16(address).Is4In6() {
		clear(address[8:])
	}
	return Client{address: address}
}

// getNetwork returns the IPv4 /24 or the IPv6 /48 of the client.
func (c Client) getNetwork() netip.Prefix {
	return iprange.GetNetwork(netip.AddrFrom16(c.address).Unmap())
}

func (c Client) String() string {
	address := netip.AddrFrom16(c.address).Unmap()
	if address.Is4() {
		return address.String()
	}
	return netip.PrefixFrom(address, 64).String()
}
