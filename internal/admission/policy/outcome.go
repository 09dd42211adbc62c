package policy

import (
	"net/http"
	"slices"
	"time"

	"gateway/internal/admission/identity"
	"gateway/internal/config"
	"gateway/internal/routing/phpparam"
	"gateway/internal/transport/httpmsg"
)

// ObserveResponse applies refund_on and count_on to the response to an admitted request, and
// records X-Gateway-User and X-Gateway-Tier, which the caller then removes. Without this call, every charge stays.
func (p *Policy) ObserveResponse(rc *RequestContext, status int, header httpmsg.Header, now time.Time) {
	rc.hasEnvelope = status == http.StatusOK && rc.Match.HasResponseEnvelope()
	matchesResponse := func(outcome config.Outcome) bool {
		if outcome.Cookie != "" {
			return phpparam.CookieName{Name: outcome.Cookie, Prefix: outcome.Prefix}.FindResponseValue(header, now) != nil
		}
		return !rc.hasEnvelope && matchesStatus(outcome, status)
	}
	for i := range rc.Charges {
		c := &rc.Charges[i]
		refundOn, countOn := c.Limit.RefundOn, c.Limit.CountOn
		c.matchesCountOn = slices.ContainsFunc(countOn, matchesResponse)
		switch {
		case slices.ContainsFunc(refundOn, matchesResponse) && !rc.Match.HasAmbiguousLogin():
			p.refundCharge(c, now)
		case c.Limit.hasBodyOutcome() || rc.hasEnvelope && len(refundOn)+len(countOn) > 0:
			c.awaitsBody = !header.Has("Content-Encoding")
			rc.awaitsResponseBody, rc.responseTail = c.awaitsBody, rc.responseTail[:0]
		case len(countOn) > 0 && !c.matchesCountOn:
			p.refundCharge(c, now)
		}
	}
	if identity.NamesUser(header) {
		p.state.sessions.RecordUser(rc.buildSessionRequest(), header, now)
	}
}

func matchesStatus(outcome config.Outcome, status int) bool {
	return outcome.Cookie == "" && outcome.Body == "" && status >= outcome.MinStatus && status <= outcome.MaxStatus
}

// FinishRequest must follow every IdentifyClient. It releases the request's slots under
// concurrent limits, and charges workerTime to upstream_time limits. Charges stay readable.
func (p *Policy) FinishRequest(rc *RequestContext, workerTime time.Duration, now time.Time) {
	for i := range rc.Charges {
		switch c := &rc.Charges[i]; {
		case c.state != chargeHeld:
		case c.Limit.Kind == config.LimitConcurrent:
			p.refundCharge(c, now)
		case c.Limit.Kind == config.LimitUpstreamTime:
			// Admission charged the first millisecond.
			p.state.limiter.AddUsage(now, &c.Charge, workerTime.Round(time.Millisecond).Milliseconds()-1)
		}
	}
}
