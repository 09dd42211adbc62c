package proxy

import (
	"errors"
	"net/http"
	"time"

	"gateway/internal/backend/upstream"
	"gateway/internal/transport/httpmsg"
)

// forwardRequest sends the request to backend, and its response to the client.
func (x *exchange) forwardRequest(backend *upstream.Upstream) {
	if x.serveChallenge(backend) {
		return
	}
	if x.request.ContentLength != 0 {
		if err := backend.CheckAvailable(x.now); err != nil { // before the client uploads the body
			x.handleUpstreamError(err)
			return
		}
		if err := x.bufferBody(); err != nil {
			x.rejectBody(err)
			return
		}
	}
	x.stream.AddUpstreamDescriptor()
	cronCheck := x.startCronCheck(backend)
	call := x.prepareCall()
	call.AwaitsScriptExit = cronCheck != nil
	switch err := backend.Do(call, x.now); {
	case err == nil:
		x.reportOutcome(call.Status, call.Header)
		x.invalidateAfterWrite(call)
		if x.sendForwardedResponse(call); cronCheck != nil {
			x.finishCronCheck(cronCheck)
		}
	case errors.Is(err, upstream.ErrChallengeNeeded):
		if x.closeCall(); !x.tryServeStale() {
			x.sendChallenge(backend)
		}
	default:
		x.handleUpstreamError(err)
	}
}

func (x *exchange) prepareCall() *upstream.Call {
	call, rc := &x.call, &x.rc
	call.Request, call.Downstream, call.Classifier = x.request, x, x
	call.Client, call.Key, call.HTTPS, call.TrustedPeer = rc.ClientAddr, rc.IPKey, rc.HTTPS, rc.TrustedPeer
	call.Script, call.Query, call.Timeout = &rc.Target, rc.Query, rc.Settings.Timeout
	call.ScriptParams = rc.BuildScriptParams()
	if x.cache.IsFetching() {
		call.Request, call.Query = x.cache.BuildUpstreamRequest()
	}
	call.Request = x.snapshot.Policy.BuildUpstreamRequest(rc, call.Request, call.Query)
	call.Upgrade = isWebSocketUpgrade(x.request)
	call.Body, call.AwaitsScriptExit = nil, false
	if x.bodyBuffered {
		call.Body = &x.body
	}
	x.callOpen = true
	return call
}

func (x *exchange) closeCall() {
	if x.callOpen {
		x.callOpen = false
		service := &x.rc.Service
		if x.call.WasQueued {
			service.WasQueued, service.QueueClass, service.QueueTime = true, x.call.QueueClass, service.QueueTime+x.call.QueueTime
		}
		service.WorkerTime += x.call.Close()
		if x.call.WaitForWorker != nil {
			x.waitForWorker = x.call.WaitForWorker
		}
	}
}

func (x *exchange) sendUpstreamResponse(call *upstream.Call) {
	if target := x.writer.copyUpstreamHeader(call.Header); target != nil {
		x.writer.header = x.writer.header[:0]
		x.serveInternalRedirect(target, call.Header)
		return
	}
	x.annotateUpstreamHeader(call.Status)
	if call.Status == http.StatusSwitchingProtocols {
		x.serveWebSocket()
		return
	}
	r := response{status: call.Status, length: call.Length, mayCompress: !call.Stream}
	if body, isComplete := call.GetCompleteBody(); !isComplete {
		r.reader, r.flushHeader, x.isStreaming = call, call.Stream, call.Stream
	} else if httpmsg.HasBody(x.request.Method, call.Status) {
		r.body, r.length = body, int64(len(body))
	}
	x.reportBodyOutcome(&r)
	x.purgeAfterXMLRPCWrite(call, &r)
	x.writer.send(&r)
}

// copyUpstreamHeader copies the fields that are meant for the client, and
// returns the value of X-Accel-Redirect, if any.
func (b *headerBuilder) copyUpstreamHeader(header httpmsg.Header) (internalTarget []byte) {
	for _, field := range header {
		switch {
		case field.Name[0]|0x20 != 'x':
			b.header = append(b.header, field)
		case field.Is("X-Accel-Redirect"):
			internalTarget = field.Value
		case !field.HasPrefix("X-Accel-") && !field.Is("X-Sendfile") && !field.Is("X-Gateway-User") && !field.Is("X-Gateway-Tier"):
			b.header = append(b.header, field)
		}
	}
	return internalTarget
}

// handleUpstreamError responds to a request that got no response from its upstream.
func (x *exchange) handleUpstreamError(err error) {
	x.closeCall()
	failure, ok := errors.AsType[*upstream.Error](err)
	if !ok {
		return // the client disconnected
	}
	if status := x.rc.Htaccess.Status; status != 0 {
		x.sendStatus(status) // only its error document failed; a fallback upstream would serve the refused path
		return
	}
	if x.tryServeStale() || x.tryFallbackUpstream(failure.Sent) {
		return
	}
	if !failure.Sent {
		x.reportOutcome(failure.Status, nil) // otherwise the outcome is unknown, and the charges stay
	}
	r := localResponse{status: failure.Status}
	if failure.Status == http.StatusServiceUnavailable {
		r.retryAfterSeconds, x.rc.Service.Unavailable = ceilSeconds(failure.RetryAfter), getUnavailableReason(failure)
	}
	x.sendGatewayError(r)
}

// sendGatewayError sends a local 502, 503 or 504, or the route's fallback page instead.
func (x *exchange) sendGatewayError(r localResponse) {
	if fallback := x.rc.Settings.Fallback; fallback != nil && fallback.Upstream == "" {
		r.applyPage(&fallback.Page)
	}
	x.writer.sendLocal(r)
}

// tryFallbackUpstream serves the request from its route's fallback upstream, and reports whether
// it did. A request that was sent to the primary upstream is repeated only if it is idempotent.
func (x *exchange) tryFallbackUpstream(wasSent bool) bool {
	fallback := x.rc.Settings.Fallback
	if fallback == nil || fallback.Upstream == "" || x.usedFallback || wasSent && !x.request.IsIdempotent() {
		return false
	}
	x.usedFallback, x.now = true, time.Now()
	x.snapshot.Policy.SelectUpstream(&x.rc, fallback.Upstream)
	if !x.sendHtaccessResponse() {
		x.serveTarget()
	}
	return true
}
