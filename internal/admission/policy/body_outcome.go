package policy

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"gateway/internal/config"
)

// bodyOutcome is the state of a charge whose refund_on or count_on needs the response body.
type bodyOutcome struct{ awaitsBody, matchesCountOn bool }

func (l *Limit) hasBodyOutcome() bool {
	isBody := func(outcome config.Outcome) bool { return outcome.Body != "" }
	return slices.ContainsFunc(l.RefundOn, isBody) || slices.ContainsFunc(l.CountOn, isBody)
}

// AwaitsResponseBody reports whether ObserveResponseBody should follow ObserveResponse.
func (rc *RequestContext) AwaitsResponseBody() bool { return rc.awaitsResponseBody }

// ObserveResponseBody applies the body: outcomes to the next chunk of the response body.
// Without a call with isLast, count_on refunds nothing, since the outcome is unknown.
func (p *Policy) ObserveResponseBody(rc *RequestContext, chunk []byte, isLast bool, now time.Time) {
	const overlap = config.MaxOutcomeBodyLength
	// A text may span two chunks.
	rc.responseTail = append(rc.responseTail, chunk[:min(len(chunk), overlap)]...)
	boundary := rc.responseTail
	if rc.hasEnvelope {
		rc.envelopeStatus = cmp.Or(findEnvelopeStatus(chunk), findEnvelopeStatus(boundary), rc.envelopeStatus)
		isLast = isLast && rc.envelopeStatus != 0
	}
	matchesBody := func(outcome config.Outcome) bool {
		if outcome.Body == "" {
			return rc.hasEnvelope && isLast && matchesStatus(outcome, rc.envelopeStatus)
		}
		return bytes.Contains(boundary, []byte(outcome.Body)) || bytes.Contains(chunk, []byte(outcome.Body))
	}
	for i := range rc.Charges {
		if c := &rc.Charges[i]; c.awaitsBody {
			c.matchesCountOn = c.matchesCountOn || slices.ContainsFunc(c.Limit.CountOn, matchesBody)
			matchesRefundOn := slices.ContainsFunc(c.Limit.RefundOn, matchesBody) && !rc.Match.HasAmbiguousLogin()
			if matchesRefundOn || isLast && len(c.Limit.CountOn) > 0 && !c.matchesCountOn {
				p.refundCharge(c, now)
			}
		}
	}
	tail := chunk
	if len(chunk) <= overlap {
		tail = boundary
	}
	rc.responseTail = append(rc.responseTail[:0], tail[max(0, len(tail)-overlap):]...)
}
