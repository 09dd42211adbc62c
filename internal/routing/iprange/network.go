package iprange

import "net/netip"

// GetNetwork returns the /24 of an IPv4 address, or the /48 of an IPv6 one. address must not be IPv4-mapped.
func GetNetwork(address netip.Addr) netip.Prefix {
	bits := 24
	if address.Is6() {
		bits = 48
	}
	return netip.PrefixFrom(address, bits).Masked()
}
