package policy

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"gateway/internal/admission/adaptive"
	"gateway/internal/config"
	"gateway/internal/routing/phpparam"
	"gateway/limit"
)

// Limit is a configured limit. Routes that use one name share one Limit.
type Limit struct {
	*config.Limit
	Index  int      // its index in Policy.Limits
	Quotas []*Quota // the default first, then one for each tier

	parts         []keyPart
	tierKeys      []config.KeyPart // the keys of the config's tiers, if this limit has tiers
	readsParams   bool             // so a body can change its key or its tier
	isDisplayable bool             // its key's text is not a credential

	controller         *adaptive.Controller // nil unless it is adaptive
	monitoredUpstreams atomic.Uint64        // the upstreamSet to which an adaptive limit's requests were routed
}

// Quota is what a limit allows one tier, with its header values ready to send.
type Quota struct {
	Tier   string        // empty for clients in no tier
	Count  int64         // requests, slots or milliseconds; a token bucket's size
	Window time.Duration // the period, or the time a token bucket takes to fill; zero for slots

	PolicyHeader string // RateLimit-Policy: "name";q=100;w=60
	HeaderPrefix string // the start of RateLimit: "name";r=
	CountText    string // X-RateLimit-Limit: 100

	rule *limit.Rule // nil for a concurrent limit
}

func newLimit(source *config.Limit, cfg *config.Config, names *phpparam.Names) *Limit {
	l := &Limit{Limit: source, isDisplayable: true}
	for _, part := range source.Key {
		l.parts = append(l.parts, newKeyPart(part, names))
		l.isDisplayable = l.isDisplayable && isDisplayablePart(part)
	}
	if len(source.Tiers) > 0 {
		for _, tier := range cfg.Tiers {
			l.tierKeys = append(l.tierKeys, tier.By)
		}
	}
	l.readsParams = l.readsKeyKind(config.KeyParam)
	for _, tier := range append([]config.TierRate{{Rate: source.Rate, Burst: source.Burst}}, source.Tiers...) {
		l.Quotas = append(l.Quotas, l.newQuota(tier, cfg.Timezone))
	}
	return l
}

func (l *Limit) newQuota(tier config.TierRate, zone *time.Location) *Quota {
	q := &Quota{Tier: tier.Name, Count: tier.Rate.Count, HeaderPrefix: `"` + l.Name + `";r=`}
	parameters := `;qu="concurrent-requests"`
	if l.Kind != config.LimitConcurrent {
		q.rule = l.newRule(tier, zone)
		q.Count = q.rule.Quota()
		q.Window = time.Duration(float64(tier.Rate.Period) * (float64(q.Count) / float64(tier.Rate.Count)))
		parameters = fmt.Sprintf(";w=%.0f", math.Ceil(q.Window.Round(time.Microsecond).Seconds()))
	}
	if l.Kind == config.LimitUpstreamTime {
		parameters += `;qu="milliseconds"`
	}
	q.CountText = strconv.FormatInt(q.Count, 10)
	q.PolicyHeader = `"` + l.Name + `";q=` + q.CountText + parameters
	return q
}

func (l *Limit) newRule(tier config.TierRate, zone *time.Location) *limit.Rule {
	rule := &limit.Rule{
		Name: l.Name, Tier: tier.Name, Algorithm: l.Algorithm,
		Count: tier.Rate.Count, Period: tier.Rate.Period, Burst: tier.Burst, Cost: l.Cost,
		Zone: zone, SyncAt: l.SyncAt, OnFailure: l.OnFailure, DryRun: l.DryRun,
	}
	if ban := l.Ban; ban != nil {
		rule.Ban = &limit.BanRule{For: ban.For, After: ban.ComputeThreshold(rule.Quota()), Factor: ban.Factor, Max: ban.Max}
	}
	return rule
}

func (l *Limit) findQuota(tier string) *Quota {
	for _, quota := range l.Quotas[1:] {
		if quota.Tier == tier {
			return quota
		}
	}
	return l.Quotas[0]
}

// Scale is the fraction of its rate that an adaptive limit now admits, and 1 for any other.
func (l *Limit) Scale() float64 {
	if l.controller == nil {
		return 1
	}
	return l.Quotas[0].rule.Scale()
}

// ListUnloggedKeys returns the parts of the limit's key and tiers that an access log
// does not contain. Parameters are included: a log has queries, but no bodies.
func (l *Limit) ListUnloggedKeys() []string {
	var unlogged []string
	for _, part := range slices.Concat(l.Key, l.tierKeys) {
		if !isLoggedPart(part) && !slices.Contains(unlogged, part.String()) {
			unlogged = append(unlogged, part.String())
		}
	}
	return unlogged
}

func isLoggedPart(part config.KeyPart) bool {
	if part.Kind == config.KeyHeader {
		return part.Name == "user-agent" || part.Name == "referer"
	}
	return slices.Contains([]config.KeyKind{config.KeyIP, config.KeyNetwork, config.KeyGlobal, config.KeyHost, config.KeyPath}, part.Kind)
}

func (l *Limit) readsKeyKind(kind config.KeyKind) bool {
	return slices.ContainsFunc(slices.Concat(l.Key, l.tierKeys), func(part config.KeyPart) bool { return part.Kind == kind })
}

func (l *Limit) isKeyedOnlyBy(kind config.KeyKind) bool {
	return len(l.Key) == 1 && l.Key[0].Kind == kind
}

// IsGlobal reports whether all clients share the limit's quota.
func (l *Limit) IsGlobal() bool { return l.isKeyedOnlyBy(config.KeyGlobal) }
