package proxy

import (
	"errors"
	"net/http"

	"gateway/internal/admission/challenge"
	"gateway/internal/admission/policy"
	"gateway/internal/backend/fairqueue"
	"gateway/internal/backend/upstream"
	"gateway/internal/config"
)

// challengeRetrySeconds is the Retry-After of a challenge, for a client that does not run its script.
const challengeRetrySeconds = 10

// serveChallenge sends a challenge if the request needs one to reach backend, and reports whether it did.
func (x *exchange) serveChallenge(backend *upstream.Upstream) bool {
	if !x.snapshot.Policy.NeedsChallenge(&x.rc, backend.IsOverloaded(), x.now) {
		return false
	}
	x.sendChallenge(backend)
	return true
}

func (x *exchange) sendChallenge(backend *upstream.Upstream) {
	page := challenge.Page{Network: fairqueue.MaskNetwork(x.rc.IPKey), IsOptional: x.rc.Settings.Challenge == config.ChallengeAuto}
	page.RepeatsPost = challenge.IsSameOriginPost(x.request)
	if _, page.Query = x.request.SplitTarget(); page.IsOptional {
		backend.RecordChallenge()
	}
	x.snapshot.Policy.RefundCharges(&x.rc, x.now)
	x.rc.Service.Unavailable = policy.ReasonChallenge
	x.cache.AbandonFetch()
	x.rc.Htaccess.Reset() // "Header always" could block the page's script, or make the page cacheable

	buffer := copyBufferPool.Get()
	defer copyBufferPool.Put(buffer)
	x.writer.addText("Content-Security-Policy", challenge.ContentSecurityPolicy)
	x.writer.sendLocal(localResponse{
		status: http.StatusServiceUnavailable, retryAfterSeconds: challengeRetrySeconds,
		body: x.snapshot.Policy.Challenges().AppendPage(buffer[:0], page, x.now), contentType: "text/html; charset=utf-8",
	})
}

// serveChallengeBeforeCache applies "challenge: always" to a navigation even if its page is
// cached. The browser needs the clearance for the page's scripts and forms.
func (x *exchange) serveChallengeBeforeCache(backend *upstream.Upstream) bool {
	settings := x.rc.Settings
	return settings.Challenge == config.ChallengeAlways && settings.Cache.Enabled && challenge.IsBrowserNavigation(x.request) && x.serveChallenge(backend)
}

// serveClearance exchanges the solution of a challenge for a clearance cookie, and reports whether the request was one.
func (x *exchange) serveClearance() bool {
	if string(x.request.Target) != challenge.SolutionPath || !x.request.MethodIs(http.MethodPost) {
		return false
	}
	if x.verdict = x.snapshot.Policy.CheckAddress(&x.rc, x.now); x.verdict.Kind != policy.Admitted {
		x.refuseRequest()
		return true
	}
	clearance, err := x.snapshot.Policy.Challenges().RedeemSolution(x.request.Header.Get(challenge.SolutionHeader), x.now)
	if err != nil {
		x.rejectRequest(http.StatusBadRequest, err.Error())
		return true
	}
	x.writer.addText("Set-Cookie", challenge.FormatCookie(clearance, x.rc.HTTPS))
	x.writer.addText("Cache-Control", "no-store")
	x.writer.send(&response{status: http.StatusNoContent, isLocal: true})
	return true
}

// ClassifyClient implements upstream.Classifier.
func (x *exchange) ClassifyClient() fairqueue.Client {
	return x.snapshot.Policy.ClassifyClient(&x.rc, x.now)
}

// NeedsChallengeUnderOverload implements upstream.Classifier. Otherwise the first requests of a flood would occupy the workers for seconds.
func (x *exchange) NeedsChallengeUnderOverload() bool {
	_, isRefresh := x.stream.(backgroundStream)
	return !isRefresh && x.snapshot.Policy.NeedsChallenge(&x.rc, true, x.now)
}

func getUnavailableReason(failure *upstream.Error) policy.UnavailableReason {
	switch {
	case errors.Is(failure, fairqueue.ErrFull):
		return policy.ReasonQueueFull
	case errors.Is(failure, fairqueue.ErrTimeout):
		return policy.ReasonQueueTimeout
	}
	return policy.ReasonUpstreamDown
}
