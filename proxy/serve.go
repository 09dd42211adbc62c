package proxy

import (
	"net/http"
	"net/url"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/backend/upstream"
	"gateway/internal/routing/docroot"
	"gateway/internal/transport/httpmsg"
)

// serveAdmitted responds to a request that the policy admitted.
func (x *exchange) serveAdmitted() {
	if x.verdict.Delay > 0 && !x.waitForDelay() {
		return
	}
	if !x.sendRouteResponse() && !x.sendHtaccessResponse() {
		x.serveTarget()
	}
}

// waitForDelay sleeps for the delay of a leaky bucket. The body is read first, so that
// its transfer time does not change the spacing. It returns false if the request has ended.
func (x *exchange) waitForDelay() bool {
	if err := x.bufferBody(); err != nil {
		x.rejectBody(err)
		return false
	}
	time.Sleep(time.Until(x.rc.DecidedAt.Add(x.verdict.Delay)))
	x.now = time.Now()
	return !x.stream.IsDisconnected()
}

// serveTarget responds from the request's upstream: its HTTP server, a script or a static file.
func (x *exchange) serveTarget() {
	backend := x.snapshot.Upstreams[x.rc.UpstreamName]
	if backend != nil && !backend.IsPHP() {
		x.serveApplication(backend)
		return
	}
	if err := x.resolveTarget(); err != nil {
		x.logWarning("cannot serve a file", err)
	}
	switch x.rc.Target.Kind {
	case docroot.Script:
		x.serveApplication(backend)
	case docroot.File:
		x.serveFile()
	case docroot.AddSlash:
		x.sendRedirect(http.StatusMovedPermanently, (&url.URL{Path: string(x.rc.Path) + "/", RawQuery: string(x.rc.Query)}).String())
	case docroot.Forbidden:
		x.sendStatus(http.StatusForbidden)
	case docroot.None, docroot.NotFound:
		x.sendStatus(http.StatusNotFound)
	}
}

// serveApplication responds from the cache if it can, and otherwise from backend.
func (x *exchange) serveApplication(backend *upstream.Upstream) {
	if !x.serveChallengeBeforeCache(backend) && !x.tryServeFromCache(backend) {
		x.forwardRequest(backend)
	}
}

func (x *exchange) sendRedirect(status int, location string) {
	x.writer.addText("Location", location)
	x.sendStatus(status)
}

// sendStatus sends a local response as the outcome of an admitted request.
func (x *exchange) sendStatus(status int) {
	x.reportOutcome(status, nil)
	x.writer.sendLocal(localResponse{status: status})
}

// reportOutcome passes the response's status and header to the limits, for refund_on and count_on.
func (x *exchange) reportOutcome(status int, header httpmsg.Header) {
	if x.verdict.Kind == policy.Admitted {
		x.snapshot.Policy.ObserveResponse(&x.rc, x.rc.Htaccess.MapStatus(status), header, x.now)
	}
}
