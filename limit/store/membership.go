package store

import "slices"

// MemberTimeout is how long, in microseconds, a member stays listed without a heartbeat.
const MemberTimeout = 3e6

// Membership lists the live nodes.
type Membership struct {
	Now int64 `json:"Now"` // the store's clock at the latest heartbeat
	// Version is the time of the latest join or leave. As a timestamp, it increases even
	// if the store loses its data.
	Version int64    `json:"Version"`
	Members []Member `json:"Members"`
}

// Member is one node in the Membership.
type Member struct {
	ID           NodeID `json:"ID"`
	JoinVersion  int64  `json:"Since"` // the Version at which it joined
	AckedVersion int64  `json:"Ready"` // the latest Version that it has rebalanced its local quota for
	LastSeen     int64  `json:"Seen"`
}

// Heartbeat renews a node's membership or, with Leaving, ends it.
type Heartbeat struct {
	From         NodeID
	AckedVersion int64
	Leaving      bool
}

// ApplyHeartbeat updates the list and expires members. It reports whether to publish MembershipChanged.
func (list *Membership) ApplyHeartbeat(heartbeat Heartbeat, now int64) (changed bool) {
	list.Now = now
	self, known := list.FindMember(heartbeat.From)
	if known && now-self.LastSeen > MemberTimeout {
		// The sender timed out but was not removed, so no heartbeat arrived at all: the store was down.
		for i := range list.Members {
			list.Members[i].LastSeen = now
		}
	}
	expectedCount := len(list.Members)
	list.Members = slices.DeleteFunc(list.Members, func(m Member) bool {
		return m.ID == heartbeat.From || now-m.LastSeen > MemberTimeout
	})
	if !heartbeat.Leaving {
		expectedCount--
	}
	if changed = !known || len(list.Members) != expectedCount; changed {
		list.Version = max(now, list.Version+1)
	}
	if heartbeat.Leaving {
		return changed
	}
	if !known {
		self = Member{ID: heartbeat.From, JoinVersion: list.Version}
	}
	changed = changed || self.AckedVersion != heartbeat.AckedVersion
	self.AckedVersion, self.LastSeen = heartbeat.AckedVersion, now
	list.Members = append(list.Members, self)
	return changed
}

// FindMember returns the member with the given id.
func (list *Membership) FindMember(id NodeID) (Member, bool) {
	i := slices.IndexFunc(list.Members, func(m Member) bool { return m.ID == id })
	if i < 0 {
		return Member{}, false
	}
	return list.Members[i], true
}

// IsAcknowledged reports whether all other members have rebalanced since self joined.
func (list *Membership) IsAcknowledged(self Member) bool {
	return !slices.ContainsFunc(list.Members, func(m Member) bool { return m.ID != self.ID && m.AckedVersion < self.JoinVersion })
}
