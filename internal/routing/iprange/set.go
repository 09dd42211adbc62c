// Package iprange tests IP addresses for membership in a set of CIDR ranges, and groups them into networks.
package iprange

import (
	"net/netip"

	"github.com/gaissmai/bart"
)

// Set is a set of address ranges. A nil *Set is empty.
type Set struct{ table bart.Lite }

// NewSet returns the set of prefixes, which is nil if there are none.
func NewSet(prefixes []netip.Prefix) *Set {
	if len(prefixes) == 0 {
		return nil
	}
	set := new(Set)
	for _, prefix := range prefixes {
		set.table.Insert(prefix)
	}
	return set
}

// Contains reports whether addr, which must not be IPv4-mapped, is in the set.
func (s *Set) Contains(addr netip.Addr) bool { return s != nil && s.table.Contains(addr) }
