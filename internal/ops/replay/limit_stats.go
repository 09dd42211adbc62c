package replay

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/config"
	"gateway/limit"
)

const (
	// MaxTop bounds Options.Top.
	MaxTop = 1000

	// All limits together track maxClients at once, but each at least minClients.
	maxClients = 500_000
	minClients = 10_000

	maxLabel = 100
)

// A limitStats aggregates the decisions of one limit. When it tracks too many clients, it adds
// to its totals and evicts those that have been idle the longest.
type limitStats struct {
	limit             *policy.Limit
	requests, refused int64

	// Clients move to recent when they are seen. When that is full, idle is evicted and recent replaces it.
	recent, idle map[limit.Client]*client
	capacity     int
	hasEvicted   bool

	// The totals of the evicted clients.
	clients, clientsRefused int64
	peaks, bursts           histogram
	mostRefused             map[limit.Client]*client
}

type client struct {
	key               limit.Client
	label             string
	requests, refused int64
	demand            demandEstimator
}

func newLimitStats(l *policy.Limit, limitCount int) *limitStats {
	return &limitStats{
		limit:       l,
		capacity:    max(maxClients/limitCount, minClients) / 2,
		recent:      map[limit.Client]*client{},
		mostRefused: map[limit.Client]*client{},
		peaks:       histogram{},
		bursts:      histogram{},
	}
}

// A decision is what limitStats needs of a charge.
type decision struct {
	limit           int // its Index
	client          limit.Client
	label           string // only when refused
	at              time.Time
	cost            int64
	refused, tiered bool
}

func newDecision(charge *policy.Charge, now time.Time) decision {
	d := decision{
		limit: charge.Limit.Index, client: charge.Client, at: now, cost: charge.Limit.Cost,
		refused: !charge.Decision.Allowed, tiered: charge.Quota.Tier != "",
	}
	if d.refused {
		d.label = string(charge.Label[:min(len(charge.Label), maxLabel)])
	}
	return d
}

func (s *limitStats) addDecision(d decision) {
	c := s.getClient(d.client)
	s.requests++
	c.requests++
	if d.refused {
		s.refused++
		c.refused++
		c.label = d.label
	}
	// A tier has a rate of its own, so its clients say nothing about the default rate.
	if s.limit.Kind == config.LimitRate && !d.tiered {
		c.demand.addRequest(d.at, d.cost, s.limit.Rate.Period)
	}
}

func (s *limitStats) getClient(key limit.Client) *client {
	if c := s.recent[key]; c != nil {
		return c
	}
	c := s.idle[key]
	if c == nil {
		c = &client{key: key}
	} else {
		delete(s.idle, key)
	}
	if len(s.recent) == s.capacity {
		s.hasEvicted = s.hasEvicted || len(s.idle) > 0
		s.evictClients(s.idle)
		s.recent, s.idle = make(map[limit.Client]*client, s.capacity), s.recent
	}
	s.recent[key] = c
	return c
}

func (s *limitStats) evictClients(clients map[limit.Client]*client) {
	for key, c := range clients {
		s.clients++
		if c.demand.peak > 0 {
			s.peaks.addValue(c.demand.peak)
			s.bursts.addValue(c.demand.burst)
		}
		if earlier := s.mostRefused[key]; earlier != nil {
			earlier.requests += c.requests
			earlier.refused += c.refused
			earlier.demand.peak = max(earlier.demand.peak, c.demand.peak)
		} else if c.refused > 0 {
			s.clientsRefused++
			s.mostRefused[key] = c
		}
	}
	for _, c := range s.rankClients()[min(len(s.mostRefused), MaxTop):] {
		delete(s.mostRefused, c.key)
	}
}

func (s *limitStats) rankClients() []*client {
	return slices.SortedFunc(maps.Values(s.mostRefused), func(a, b *client) int {
		return cmp.Or(cmp.Compare(b.refused, a.refused), bytes.Compare(a.key[:], b.key[:]))
	})
}

// buildReport evicts all clients, so call it last.
func (s *limitStats) buildReport(top int) LimitReport {
	s.evictClients(s.idle)
	s.evictClients(s.recent)
	report := newLimitReport(s.limit)
	report.Requests, report.Refused = s.requests, s.refused
	report.Clients, report.ClientsRefused, report.Approximate = s.clients, s.clientsRefused, s.hasEvicted
	report.Peaks = s.peaks.buildBars()
	report.Suggestion = suggestBucket(s.peaks, s.bursts, s.limit.Rate.Period)
	for _, c := range s.rankClients()[:min(len(s.mostRefused), top)] {
		report.Top = append(report.Top, Client{Key: c.key.String(), Label: c.label, Requests: c.requests, Refused: c.refused, Peak: c.demand.peak})
	}
	return report
}
