package policy

import (
	"slices"
	"time"
)

// upstreamSet is a bit mask of upstreams. Past 64, upstreams share bits, which
// only makes a limit monitor an upstream that it does not use.
type upstreamSet uint64

func newUpstreamMask(index int) upstreamSet { return 1 << (index % 64) }

func (l *Limit) addMonitoredUpstream(mask upstreamSet) {
	if upstreamSet(l.monitoredUpstreams.Load())&mask == 0 {
		l.monitoredUpstreams.Or(uint64(mask))
	}
}

// AdaptRates updates the rates of the adaptive limits. Call it once a second.
// isSaturated reports whether an upstream's workers or the host's CPU are saturated.
func (p *Policy) AdaptRates(now time.Time, isSaturated func(upstream string) bool) {
	if !slices.ContainsFunc(p.limits, func(l *Limit) bool { return l.Adaptive }) {
		return
	}
	var saturated upstreamSet
	for name, upstream := range p.upstreamRoots {
		if isSaturated(name) {
			saturated |= upstream.mask
		}
	}
	p.state.mu.Lock()
	defer p.state.mu.Unlock()
	for _, l := range p.limits {
		if l.Adaptive {
			l.controller.UpdateScale(now, upstreamSet(l.monitoredUpstreams.Load())&saturated != 0)
			l.applyScale()
		}
	}
}

func (l *Limit) applyScale() {
	for _, quota := range l.Quotas {
		quota.rule.SetScale(l.controller.Scale())
	}
}
