package policy

import (
	"io"
	"time"

	"gateway/internal/routing/docroot"
	"gateway/internal/transport/httpmsg"
)

// BodyReader supplies the request body when a route or a limit reads parameters from it.
type BodyReader interface {
	// ReadBody buffers the whole body. now is the time after it has arrived.
	ReadBody() (body io.ReaderAt, size int64, now time.Time, err error)
}

// IdentifyClient resets rc for a request and finds its client. It removes the clearance cookie from request.
func (p *Policy) IdentifyClient(rc *RequestContext, request *httpmsg.Request) {
	info := p.clientResolver.IdentifyClient(request)
	rc.Request, rc.ClientAddr, rc.IPKey = request, info.Client, p.maskAddress(info.Client)
	rc.HTTPS, rc.TrustedPeer, rc.UntrustedForwarding = info.HTTPS, info.TrustedPeer, info.UntrustedForwarding
	rc.Path, rc.Query, rc.Settings = nil, nil, p.routes.Defaults()
	rc.UpstreamName, rc.Redirect = rc.Settings.Upstream, nil
	rc.Root, rc.Target.Kind = nil, docroot.None
	rc.Charges, rc.keyText, rc.requestState = rc.Charges[:0], rc.keyText[:0], requestState{state: p.state}
	rc.Service = Service{}
	rc.challengeTokens.Extract(request)
	rc.Htaccess.Reset()
}

// Evaluate runs the phases after IdentifyClient: routing, access rules and limits.
// Checks that need no body come first, so that their refusal does not read it. A request
// that is not admitted is charged to no limit. The error is that of body, which
// is used only if the request has one.
func (p *Policy) Evaluate(rc *RequestContext, body BodyReader, now time.Time) (Verdict, error) {
	rc.DecidedAt = now
	if err := p.routeRequest(rc); err != nil {
		return Verdict{Kind: BadRequest, Reason: err.Error()}, nil
	}
	if verdict := p.CheckAddress(rc, now); verdict.Kind != Admitted {
		return verdict, nil
	}
	if p.needsHTTPSRedirect(rc) {
		return p.redirectToHTTPS(rc), nil
	}
	if rc.AnswersPreflight = rc.isAllowedPreflight(); rc.AnswersPreflight {
		return checkRouteAccess(rc), nil
	}
	if rc.Request.ContentLength > rc.Settings.MaxBody {
		return NewTooLargeVerdict(rc.Settings.MaxBody), nil
	}
	rc.bodyUnread = rc.Request.ContentLength != 0
	verdict := p.applyRestrictions(rc, now)
	if rc.needsBody {
		content, size, now, err := body.ReadBody()
		if err != nil {
			return verdict, err
		}
		verdict = p.evaluateBody(rc, content, size, now)
	}
	if verdict.Fallback && rc.Settings.Fallback.Upstream != "" {
		isAllowed, err := p.authorizeFallback(rc, body)
		verdict.Fallback = isAllowed
		return verdict, err
	}
	return verdict, nil
}

// evaluateBody applies the restrictions again with the body's parameters. A refusal
// also refunds the earlier charges, and the Delay replaces the earlier one.
func (p *Policy) evaluateBody(rc *RequestContext, body io.ReaderAt, size int64, now time.Time) Verdict {
	rc.DecidedAt = now
	if verdict := p.matchBodyParams(rc, body, size); verdict.Kind != Admitted {
		return p.finalizeVerdict(rc, verdict, now)
	}
	return p.applyRestrictions(rc, now)
}

// matchBodyParams parses the body, and updates the request's restrictions and exemptions.
func (p *Policy) matchBodyParams(rc *RequestContext, body io.ReaderAt, size int64) Verdict {
	rc.bodyUnread = false
	if err := rc.Match.Params.ReadBody(rc.Request.Header, body, size); err != nil {
		p.state.log.Error("cannot read a buffered request body", "error", err)
		return Verdict{Kind: Failed}
	}
	if err := rc.Match.AddBodyParams(); err != nil {
		return Verdict{Kind: BadRequest, Reason: err.Error()}
	}
	return Verdict{}
}

// applyRestrictions applies the restrictions of the matching routes, and then, once, the .htaccess files.
func (p *Policy) applyRestrictions(rc *RequestContext, now time.Time) Verdict {
	verdict := p.checkAccessAndLimits(rc, now)
	if verdict.Kind == Admitted && !rc.isHtaccessApplied {
		verdict = p.applyHtaccess(rc, now)
	}
	return p.finalizeVerdict(rc, verdict, now)
}

// checkAccessAndLimits applies the access rules of the matching routes, then their limits.
func (p *Policy) checkAccessAndLimits(rc *RequestContext, now time.Time) Verdict {
	rc.Settings = rc.Match.ApplyProtectiveSettings()
	verdict := checkRouteAccess(rc)
	if verdict.Kind == Admitted {
		verdict = p.checkBasicAuth(rc)
	}
	if verdict.Kind == Admitted && !rc.isOverGlobalLimit {
		verdict = p.chargeLimits(rc, now)
	}
	return verdict
}

// finalizeVerdict sets Delay and Fallback, and refunds the charges of a request that is not admitted.
func (p *Policy) finalizeVerdict(rc *RequestContext, verdict Verdict, now time.Time) Verdict {
	switch {
	case verdict.Kind != Admitted:
		rc.needsBody = false
		for i := range rc.Charges {
			p.refundCharge(&rc.Charges[i], now)
		}
		if verdict.Kind != Limited {
			rc.Charges = rc.Charges[:0]
		}
	case !rc.delayedUntil.IsZero():
		verdict.Delay = max(0, rc.delayedUntil.Sub(now))
	}
	if fallback := rc.Settings.Fallback; fallback != nil && fallback.WhenRefused > 0 && !rc.needsBody {
		verdict.Fallback = p.refusalRatios[fallback].recordRequest(rc, fallback.WhenRefused, now)
	}
	return verdict
}
