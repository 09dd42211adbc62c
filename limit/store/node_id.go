package store

import "math/rand/v2"

// NodeID identifies one process. Its upper bits are its lineage, which a gateway keeps
// across restarts, and its lower instanceBits are random. It fits in a Lua number.
type NodeID int64

const (
	instanceBits = 20
	// maxFirstReleaseID is the largest ID that the first release generates.
	maxFirstReleaseID = 1 << 52
)

// NewNodeID returns a random ID of a new lineage.
func NewNodeID() NodeID {
	const minID = maxFirstReleaseID + 1<<instanceBits
	return NodeID(minID + rand.Int64N(1<<53-minID))
}

// NewSuccessor returns another random ID of the same lineage.
func (id NodeID) NewSuccessor() NodeID { return id ^ NodeID(1+rand.Int64N(1<<instanceBits-1)) }

// Lineage returns the number that id shares with its predecessors and successors.
func (id NodeID) Lineage() int64 { return int64(id) >> instanceBits }

// SupportsRescan reports whether the node handles KeysFlushed. The first release ignores it.
func (id NodeID) SupportsRescan() bool { return id > maxFirstReleaseID }
