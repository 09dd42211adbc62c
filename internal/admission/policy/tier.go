package policy

import (
	"time"

	"gateway/internal/config"
	"gateway/internal/routing/iprange"
	"gateway/internal/routing/phpparam"
	"gateway/internal/routing/route"
)

// tier is a group of clients that the config lists.
type tier struct {
	name   string
	by     keyPart
	values map[string]bool // as appendKeyPart returns them
	ranges *iprange.Set
}

func newTiers(sources []config.Tier, names *phpparam.Names) []tier {
	tiers := make([]tier, len(sources))
	for i, source := range sources {
		tiers[i] = tier{
			name:   source.Name,
			by:     newKeyPart(source.By, names),
			values: make(map[string]bool, len(source.Values)),
			ranges: iprange.NewSet(source.Ranges),
		}
		for _, value := range source.Values {
			tiers[i].values[string(normalizeTierValue(source.By, []byte(value)))] = true
		}
	}
	return tiers
}

// normalizeTierValue converts a listed value to the form in which it is read from a request.
func normalizeTierValue(part config.KeyPart, value []byte) []byte {
	switch part.Kind {
	case config.KeyParam:
		return phpparam.AppendParam(nil, value, part.Digits)
	case config.KeyHost:
		return route.AppendHost(nil, value)
	case config.KeyPath:
		return route.AppendLoosePath(nil, value)
	default:
		return value
	}
}

// getTier returns the first listed tier that the client is in, or else the one
// that the application named, if any.
func (p *Policy) getTier(rc *RequestContext, now time.Time) string {
	if !rc.hasTier {
		rc.tier, rc.hasTier = p.findTier(rc, now), true
	}
	return rc.tier
}

func (p *Policy) findTier(rc *RequestContext, now time.Time) string {
	for i := range p.tiers {
		if p.isTierMember(rc, &p.tiers[i], now) {
			return p.tiers[i].name
		}
	}
	return p.getUser(rc, now).Tier
}

func (p *Policy) isTierMember(rc *RequestContext, t *tier, now time.Time) bool {
	if t.by.Kind == config.KeyIP {
		return t.ranges.Contains(rc.ClientAddr)
	}
	value, err := p.appendKeyPart(rc, &t.by, now)
	return err == nil && len(value) > 0 && t.values[string(value)]
}
