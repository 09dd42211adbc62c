// Package store defines the protocol between gateways (nodes) and their shared store,
// and implements the store's side as pure functions: SharedCounter.ApplyRequest for
// one key, and Membership.ApplyHeartbeat for the list of nodes. The memcached store
// and the simulation call them directly; the Redis scripts are equivalent
// implementations in Lua.
//
// Times are Unix microseconds on the store's clock. JSON tags and the values of
// NotificationKind are stored formats, and must not change.
package store

import (
	"context"
	"encoding/binary"
	"encoding/hex"
)

// Store is a shared store. Its methods may be called concurrently, and must not retry
// a command that may have been executed.
type Store interface {
	// SyncCounters applies each request to its key's SharedCounter and sets its Reply.
	// After an error, any subset of the requests may have been applied.
	SyncCounters(ctx context.Context, requests []SyncRequest) error
	// SendHeartbeat applies heartbeat and returns the resulting Membership.
	SendHeartbeat(ctx context.Context, heartbeat Heartbeat) (Membership, error)
	// Subscribe calls handle for each notification, starting with Subscribed. It returns
	// when ctx is done or notifications may have been lost.
	Subscribe(ctx context.Context, handle func(Notification)) error
	// SupportsRevocation reports whether notifications arrive within milliseconds. If not, nodes have no local
	// quota.
	SupportsRevocation() bool
	// ScanKeys calls handlePage with pages of the keys that have a SharedCounter.
	ScanKeys(ctx context.Context, handlePage func([]Key) error) error
	// ResetKeys clears the keys' usage and notifies every node. It keeps their node records,
	// or a node would mistake the reset for lost data and resend its usage.
	ResetKeys(ctx context.Context, keys []Key) error
	// PublishRescan sends KeysFlushed to every node.
	PublishRescan(ctx context.Context) error
	// PutBans stores bans until their RetainUntil, unless a stored record is more recent,
	// and notifies every node.
	PutBans(ctx context.Context, now int64, bans []Ban) error
	// ListBans returns the stored bans or, with an error, those that it could read.
	ListBans(ctx context.Context) ([]Ban, error)
	// Close releases the connections.
	Close() error
}

// Key identifies a SharedCounter.
type Key struct {
	Rule   uint64   `json:"Rule"` // a hash of the rule's identity
	Client [16]byte `json:"Client"`
}

const keySize = 8 + 16

// String returns the key as 48 hexadecimal digits, the rule's first.
func (k Key) String() string { return string(k.AppendTo(make([]byte, 0, 2*keySize))) }

// AppendTo appends what String returns.
func (k Key) AppendTo(text []byte) []byte {
	var rule [8]byte
	binary.BigEndian.PutUint64(rule[:], k.Rule)
	return hex.AppendEncode(hex.AppendEncode(text, rule[:]), k.Client[:])
}

// ParseKey inverts Key.String.
func ParseKey(text string) (Key, bool) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != keySize {
		return Key{}, false
	}
	return Key{Rule: binary.BigEndian.Uint64(raw), Client: [16]byte(raw[8:])}, true
}

// Notification is a message broadcast to every node.
type Notification struct {
	Kind NotificationKind `json:"Kind"`
	From NodeID           `json:"From"` // for QuotaRevoked: the originator, which ignores it
	Key  Key              `json:"Key"`  // for QuotaRevoked and KeyReset
	Ban  Ban              `json:"Ban"`  // for BanChanged
}

// NotificationKind is the type of a Notification.
type NotificationKind uint8

// The notification kinds.
const (
	Subscribed        NotificationKind = iota // no later notification will be missed
	MembershipChanged                         // send a heartbeat immediately
	QuotaRevoked                              // sync the key
	KeyReset                                  // clear the key's usage
	BanChanged
	KeysFlushed // a leaving node has stored usage without revoking quota: scan the keys again
)
