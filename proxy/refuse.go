package proxy

import (
	"cmp"
	"net/http"

	"gateway/internal/admission/policy"
)

// refuseRequest responds to a verdict other than Admitted.
func (x *exchange) refuseRequest() {
	if x.verdict.Kind == policy.Limited {
		x.refuseOverLimit()
		return
	}
	if x.verdict.Kind == policy.Unauthorized {
		x.writer.addBasicChallenge(x.rc.Authentication.Realm)
	}
	x.writer.sendLocal(localResponse{status: x.verdict.Kind.HTTPStatus(), reason: x.verdict.Reason})
}

// rejectRequest responds to a request that is malformed or timed out.
func (x *exchange) rejectRequest(status int, reason string) {
	x.verdict = policy.Verdict{Kind: policy.BadRequest}
	x.writer.sendLocal(localResponse{status: status, reason: reason})
}

func (x *exchange) refuseOverLimit() {
	settings := x.rc.Settings
	refusal := localResponse{status: http.StatusTooManyRequests, reason: x.verdict.Reason, retryAfterSeconds: ceilSeconds(x.verdict.RetryAfter)}
	refusal.reason = cmp.Or(refusal.reason, describeRefusal(&x.verdict))
	switch {
	case x.verdict.Fallback && x.tryFallbackUpstream(false):
		return
	case x.verdict.Fallback:
		refusal.applyPage(&settings.Fallback.Page)
	case settings.Refusal != nil:
		refusal.applyPage(&settings.Refusal.Page)
	}
	// A browser hides a failed preflight from the script, but shows it the refusal of the request that follows.
	if settings.Refusal != nil && x.writer.allowOrigin(settings.Refusal.CORS) && x.writer.sendPreflightResponse("0") {
		return
	}
	x.writer.sendLocal(refusal)
}
