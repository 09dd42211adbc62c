package store

import (
	"math"
	"slices"

	"gateway/limit/meter"
)

const (
	// revocationInterval is how often, in microseconds, an unanswered revocation is repeated.
	revocationInterval = 1e6
	// extraNodeRecords is how many records a counter keeps beyond the member count, so
	// that a report from an expired member is still deduplicated.
	extraNodeRecords = 8
)

// SharedCounter is the store's state for one key. The zero value is a new key.
//
// While the reported usage is within UnreservedQuota, all local quotas fit beside it,
// and requests are granted immediately. Usage beyond that puts the key in synchronous
// mode: the local quotas are revoked, and every node must report its usage and then
// sync before admitting, until SyncUntil.
type SharedCounter struct {
	Usage            meter.Usage  `json:"Use"`
	SyncUntil        int64        `json:"TermEnd"`
	NextRevocationAt int64        `json:"RecallAt"` // no revocation is published before this time
	Nodes            []NodeRecord `json:"Callers"`  // most recent first
}

// NodeRecord is a SharedCounter's state for one node.
type NodeRecord struct {
	ID        NodeID `json:"ID"`
	ReportSeq int64  `json:"Report"`  // of its latest applied report
	SyncUntil int64  `json:"TermEnd"` // the counter's SyncUntil in its latest reply
}

// RuleParams are the parameters of a rule that the store needs.
type RuleParams struct {
	Meter           meter.Meter
	Cost            float64 // of one request
	StoreLimit      float64 // the limit minus all leased quota
	UnreservedQuota float64 // the part of StoreLimit that no local quota covers
	HoldTime        int64   // how long synchronous mode outlasts the usage; zero without local quota
}

// SyncRequest reports one node's usage of one key, and requests decisions.
type SyncRequest struct {
	Key Key
	// Params is nil if the sender does not have the rule. The request then only
	// acknowledges a revocation.
	Params        *RuleParams
	Now           int64
	From          NodeID
	Members       []NodeID
	ReportSeq     int64         // deduplicates Entries, which are resent until a reply arrives
	Entries       []meter.Entry // unreported usage and refunds, sorted by At
	PendingCount  int           // client requests that need a decision
	ForceDecision bool          // decide even if some members have not reported
	// ExpectsRecord means that the counter has unexpired usage from the sender's lineage.
	// If it has no record of that lineage, the reply is Lost.
	ExpectsRecord bool
	// RestoresLevel means that Entries[0] is not usage to add, but the level that the
	// bucket had before the store lost it.
	RestoresLevel bool
	// IsProbablyNew is a hint that the counter does not exist. It requires Params.
	IsProbablyNew bool
	Reply         SyncReply
}

// SyncReply is the result of a SyncRequest.
type SyncReply struct {
	Deferred  bool  // a revocation is in progress, and nothing was decided
	Lost      bool  // the store has lost the sender's usage, and applied nothing
	Granted   int   // the first Granted pending requests are admitted, the rest refused
	Timestamp int64 // of the charge; for a leaky bucket, the first request's start time
	Remaining int64
	ResetAt   int64
	RetryAt   int64 // when the next request fits; zero if immediately
	SyncUntil int64
}

// ApplyRequest applies req and sets req.Reply. It reports whether to publish QuotaRevoked.
func (s *SharedCounter) ApplyRequest(req *SyncRequest) (revoke bool) {
	node := s.findNode(req.From)
	if req.Params == nil {
		node.SyncUntil = s.SyncUntil
		s.recordNode(node, len(req.Members))
		req.Reply = SyncReply{}
		return false
	}
	if req.ExpectsRecord && s.hasLostRecord(req) {
		req.Reply = SyncReply{Lost: true}
		return req.PendingCount > 0 && len(req.Members) > 1 // makes the other nodes resend too
	}
	if req.ReportSeq > node.ReportSeq {
		node.ReportSeq = req.ReportSeq
		revoke = s.applyReport(req)
	}

	params, m := req.Params, &req.Params.Meter
	level := m.GetLevel(&s.Usage, req.Now)
	grantCount := min(max(math.Floor((params.StoreLimit-level)/params.Cost), 0), float64(req.PendingCount))
	needsSyncMode := params.HoldTime > 0 && level+grantCount*params.Cost > params.UnreservedQuota
	if needsSyncMode {
		if usageEnd := s.estimateUsageEnd(req, level+grantCount*params.Cost); usageEnd > s.SyncUntil {
			s.SyncUntil, s.NextRevocationAt = usageEnd+params.HoldTime, 0
		}
	}
	if node.SyncUntil = s.SyncUntil; node.ReportSeq > 0 || s.SyncUntil > req.Now || req.PendingCount > 0 {
		s.recordNode(node, len(req.Members))
	}

	req.Reply = SyncReply{SyncUntil: s.SyncUntil}
	if needsSyncMode && !s.haveAllReported(req.Members) {
		if req.Now >= s.NextRevocationAt {
			revoke, s.NextRevocationAt = true, req.Now+revocationInterval
		}
		req.Reply.Deferred = !req.ForceDecision
	}
	if !req.Reply.Deferred && grantCount > 0 {
		s.grantRequests(req, grantCount)
		level = m.GetLevel(&s.Usage, req.Now)
	}
	req.Reply.Remaining = int64(max(m.Limit-level, 0))
	req.Reply.ResetAt = m.GetResetTime(&s.Usage, req.Now)
	if level+params.Cost > params.StoreLimit {
		req.Reply.RetryAt = m.GetTimeAtLevel(&s.Usage, req.Now, params.StoreLimit-params.Cost)
	}
	return revoke
}

// applyReport adds the request's entries. It reports whether a refund freed quota on a
// key that other nodes may be refusing.
func (s *SharedCounter) applyReport(req *SyncRequest) (freed bool) {
	m := &req.Params.Meter
	wasFull := m.GetLevel(&s.Usage, req.Now)+req.Params.Cost > req.Params.StoreLimit
	latest := m.GetTimestamp(req.Now)
	for i, entry := range req.Entries {
		if i == 0 && req.RestoresLevel {
			entry.Amount = max(entry.Amount-m.GetLevel(&s.Usage, entry.At), 0)
		}
		if entry.Amount < 0 {
			freed = wasFull
		} else {
			entry.At = min(entry.At, latest) // in case the sender's clock was set back
		}
		m.AddEntry(&s.Usage, entry)
	}
	return freed && len(req.Members) > 1
}

func (s *SharedCounter) grantRequests(req *SyncRequest, count float64) {
	m := &req.Params.Meter
	startAt := m.GetTimeAtLevel(&s.Usage, req.Now, 0)
	req.Reply.Granted = int(count)
	req.Reply.Timestamp = m.Charge(&s.Usage, req.Now, count*req.Params.Cost).At
	if m.Algorithm == meter.LeakyBucket {
		req.Reply.Timestamp = startAt
	}
}

// estimateUsageEnd returns a time by which usage at level will have expired.
func (s *SharedCounter) estimateUsageEnd(req *SyncRequest, level float64) int64 {
	m := &req.Params.Meter
	switch {
	case m.Algorithm.IsBucket():
		return req.Now + m.GetDrainTime(min(level, m.Limit))
	case m.Algorithm == meter.SlidingWindow:
		return max(m.GetTimestamp(req.Now), s.Usage.At) + m.Period
	default:
		return max(m.GetTimestamp(req.Now), s.Usage.At)
	}
}

// ExpiresAt returns when the counter may be deleted, given the latest applied request.
func (s *SharedCounter) ExpiresAt(req *SyncRequest) int64 {
	return max(s.SyncUntil, req.Params.Meter.GetTimeAtLevel(&s.Usage, req.Now, 0))
}

func (s *SharedCounter) findNode(id NodeID) NodeRecord {
	for _, node := range s.Nodes {
		if node.ID == id {
			return node
		}
	}
	return NodeRecord{ID: id}
}

// hasLostRecord reports whether the counter has no record of the sender's lineage, although
// it has had capacity for one.
func (s *SharedCounter) hasLostRecord(req *SyncRequest) bool {
	return len(s.Nodes) < len(req.Members)+extraNodeRecords &&
		!slices.ContainsFunc(s.Nodes, func(node NodeRecord) bool { return node.ID.Lineage() == req.From.Lineage() })
}

func (s *SharedCounter) recordNode(node NodeRecord, nodeCount int) {
	others := slices.DeleteFunc(s.Nodes, func(other NodeRecord) bool { return other.ID == node.ID })
	s.Nodes = slices.Insert(others[:min(len(others), nodeCount+extraNodeRecords)], 0, node)
}

func (s *SharedCounter) haveAllReported(members []NodeID) bool {
	return !slices.ContainsFunc(members, func(id NodeID) bool { return s.findNode(id).SyncUntil != s.SyncUntil })
}
