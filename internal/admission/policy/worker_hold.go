package policy

import (
	"time"

	"gateway/internal/config"
)

// HoldUntilWorkerIsFree precedes FinishRequest for a request whose worker may still be running. Its slots under
// concurrent limits stay held until waitForWorker returns, and upstream_time limits are then charged for the wait.
func (p *Policy) HoldUntilWorkerIsFree(rc *RequestContext, waitForWorker func()) {
	var held []Charge
	for i := range rc.Charges {
		c := &rc.Charges[i]
		if c.state != chargeHeld || c.Limit.Kind != config.LimitConcurrent && c.Limit.Kind != config.LimitUpstreamTime {
			continue
		}
		held = append(held, *c)
		held[len(held)-1].Label = nil // it references the request's buffers
		if c.Limit.Kind == config.LimitConcurrent {
			c.state = chargeRefunded // the copy owns the slot
		}
	}
	if len(held) == 0 {
		return
	}
	go func() {
		startedAt := time.Now()
		waitForWorker()
		now := time.Now()
		for i := range held {
			if c := &held[i]; c.Limit.Kind == config.LimitConcurrent {
				p.refundCharge(c, now)
			} else {
				p.state.limiter.AddUsage(now, &c.Charge, now.Sub(startedAt).Milliseconds())
			}
		}
	}()
}
