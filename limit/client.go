package limit

import (
	"crypto/sha256"
	"encoding/hex"
	"net/netip"
	"strings"
)

// Client identifies the subject of a counter: a masked address, or the hash of any
// other key. Hashing keeps credentials out of memory, logs and the shared store.
type Client [16]byte

// hashPrefix is the first byte of every Client made from text. As an address it would
// be IPv6 multicast, which is never the source of a connection.
const hashPrefix = 0xff

// NewAddrClient returns the Client for an address that is already masked.
func NewAddrClient(addr netip.Addr) Client {
	c := Client(addr.As16())
	if c[0] == hashPrefix {
		// A forwarded multicast address must not collide with a hashed key.
		c = Client{0: hashPrefix}
	}
	return c
}

// NewTextClient returns the Client for a key that is not a single address.
func NewTextClient(text []byte) Client {
	sum := sha256.Sum256(text)
	c := Client{0: hashPrefix}
	copy(c[1:], sum[:])
	return c
}

// ParseClient inverts String. Any other text is hashed as by NewTextClient.
func ParseClient(text string) Client {
	if addr, err := netip.ParseAddr(text); err == nil {
		return NewAddrClient(addr)
	}
	if digits, ok := strings.CutPrefix(text, "#"); ok {
		if sum, err := hex.DecodeString(digits); err == nil && len(sum) == len(Client{})-1 {
			return Client(append([]byte{hashPrefix}, sum...))
		}
	}
	return NewTextClient([]byte(text))
}

// Addr returns the client's address, or false if the client is a hash.
func (c Client) Addr() (netip.Addr, bool) {
	if c[0] == hashPrefix {
		return netip.Addr{}, false
	}
	return netip.AddrFrom16(c).Unmap(), true
}

// String returns the address, or "#" and the hash in hexadecimal.
func (c Client) String() string {
	if addr, ok := c.Addr(); ok {
		return addr.String()
	}
	return "#" + hex.EncodeToString(c[1:])
}
