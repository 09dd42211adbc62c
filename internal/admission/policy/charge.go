package policy

import (
	"errors"
	"slices"
	"time"

	"gateway/internal/config"
	"gateway/internal/routing/route"
	"gateway/limit"
)

// Charge is one limit's decision on a request. If the request is refused, no
// usage is kept, even where Decision.Allowed is true. For a dry run that would
// have refused, Decision.Allowed is false.
type Charge struct {
	Limit *Limit
	Quota *Quota
	// The counter's Client, the Decision, and a Label that is safe to display (if nil, display Client).
	limit.Charge

	state chargeState
	bodyOutcome
}

type chargeState uint8

const (
	chargePending chargeState = iota
	chargeRefused
	chargeHeld
	chargeRefunded
)

// chargeLimits charges the matching limits that have not been charged yet. It defers
// those that read an unread body, and sets rc.needsBody for them.
func (p *Policy) chargeLimits(rc *RequestContext, now time.Time) Verdict {
	rc.needsBody = rc.Match.NeedsBody
	firstNew := len(rc.Charges)
	for _, r := range rc.Match.Restrictions {
		exemptions := rc.Match.GetExemptions(r)
		if rc.isExemptBy(exemptions) {
			continue
		}
		for _, l := range p.limitsByRoute[r.Index] {
			switch {
			case rc.isStatic && !l.Static, isLimitSkipped(exemptions, l.Name):
			case l.readsParams && rc.bodyUnread:
				rc.needsBody = true
			default:
				for range p.countMissingCharges(rc, r, l) {
					if verdict := p.addCharge(rc, l, now); verdict.Kind != Admitted {
						return verdict
					}
				}
			}
		}
	}
	return p.decideCharges(rc, rc.Charges[firstNew:], now)
}

// countMissingCharges returns how many more charges l needs. A rate limit is charged for each operation of a batch.
func (p *Policy) countMissingCharges(rc *RequestContext, r *route.Route, l *Limit) int {
	count := 1
	if rc.Match.MayRepeatOperations(r) && l.Kind == config.LimitRate {
		count = rc.Match.CountOperations(func(other *route.Route) bool { return slices.Contains(p.limitsByRoute[other.Index], l) })
	}
	for i := range rc.Charges {
		if rc.Charges[i].Limit == l {
			count--
		}
	}
	return count
}

// addCharge appends a pending charge with the limit's key and quota. It refuses only if the key is missing or invalid.
func (p *Policy) addCharge(rc *RequestContext, l *Limit, now time.Time) Verdict {
	rc.Charges = append(rc.Charges, Charge{Limit: l, Quota: l.Quotas[0]})
	c := &rc.Charges[len(rc.Charges)-1]
	if len(l.Quotas) > 1 {
		c.Quota = l.findQuota(p.getTier(rc, now))
	}
	keyErr := p.buildKey(rc, c, now)
	if keyErr.cause == nil {
		return Verdict{}
	}
	c.Client = rc.IPKey
	isMissing := errors.Is(keyErr.cause, errMissing)
	switch {
	case isMissing && l.Missing == config.MissingSkip:
		rc.Charges = rc.Charges[:len(rc.Charges)-1]
	case isMissing && (l.Missing == config.MissingIP || rc.Match.IsPlainPreflight()): // a browser sends no credentials in a preflight
	case l.DryRun:
		c.state = chargeRefused
	case isMissing:
		// Not 429, which implies that a retry can succeed.
		return Verdict{Kind: Forbidden, Limit: l, Reason: keyErr.formatReason()}
	default:
		return Verdict{Kind: BadRequest, Limit: l, Reason: keyErr.formatReason()}
	}
	return Verdict{}
}

// decideCharges decides the pending charges: concurrent limits first, since releasing
// a slot is cheap, then all rate limits in one atomic call of the limiter.
func (p *Policy) decideCharges(rc *RequestContext, charges []Charge, now time.Time) Verdict {
	rc.limiterBatch = rc.limiterBatch[:0]
	for i := range charges {
		switch c := &charges[i]; {
		case c.state != chargePending:
		case c.Limit.Kind != config.LimitConcurrent:
			c.Rule = c.Quota.rule
			rc.limiterBatch = append(rc.limiterBatch, c.Charge)
		case !p.state.concurrency.acquireSlot(c) && !c.Limit.DryRun:
			return rc.buildRefusal()
		}
	}
	if len(rc.limiterBatch) == 0 {
		return Verdict{}
	}
	admitted := p.state.limiter.TakeQuota(now, rc.limiterBatch)
	decided := rc.limiterBatch
	for i := range charges {
		if c := &charges[i]; c.state == chargePending {
			c.Charge, decided = decided[0], decided[1:]
			rc.applyDecision(c, now)
		}
	}
	if !admitted {
		return rc.buildRefusal()
	}
	return Verdict{}
}

func (rc *RequestContext) applyDecision(c *Charge, now time.Time) {
	c.state = chargeRefused
	if c.Decision.Allowed {
		c.state = chargeHeld
	}
	if delay := c.Decision.Delay; delay > 0 && now.Add(delay).After(rc.delayedUntil) {
		rc.delayedUntil = now.Add(delay)
	}
	if c.Limit.Adaptive {
		c.Limit.addMonitoredUpstream(rc.upstreamMask)
	}
}

// buildRefusal returns the verdict of the limit with the longest RetryAfter.
func (rc *RequestContext) buildRefusal() Verdict {
	rc.Charges = slices.DeleteFunc(rc.Charges, func(c Charge) bool { return c.state == chargePending })
	c := rc.FindTightestCharge()
	return Verdict{Kind: Limited, Limit: c.Limit, RetryAfter: c.Decision.RetryAfter, Banned: c.Decision.Banned}
}

func (p *Policy) refundCharge(c *Charge, now time.Time) {
	if c.state != chargeHeld {
		return
	}
	c.state = chargeRefunded
	if c.Limit.Kind == config.LimitConcurrent {
		p.state.concurrency.releaseSlot(c)
	} else {
		p.state.limiter.RefundCharge(now, &c.Charge)
	}
}

// FindTightestCharge returns the charge for the rate headers: the one that refused, or
// else the one with the least remaining. It is nil if no limit but dry runs counted the request.
func (rc *RequestContext) FindTightestCharge() *Charge {
	var tightest *Charge
	for i := range rc.Charges {
		if c := &rc.Charges[i]; !c.Limit.DryRun && (tightest == nil || c.isTighterThan(tightest)) {
			tightest = c
		}
	}
	return tightest
}

func (c *Charge) isTighterThan(other *Charge) bool {
	a, b := &c.Decision, &other.Decision
	switch {
	case a.Allowed != b.Allowed:
		return b.Allowed
	case !a.Allowed:
		return a.RetryAfter > b.RetryAfter
	case c.Limit.Kind != other.Limit.Kind:
		// Requests, slots and milliseconds are not comparable. Clients throttle themselves by requests.
		return c.Limit.Kind < other.Limit.Kind
	}
	return a.Remaining < b.Remaining
}
