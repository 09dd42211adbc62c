package proxy

import (
	"fmt"
	"net/http"
	"runtime/debug"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/backend/httpcache"
	"gateway/internal/backend/static"
	"gateway/internal/backend/upstream"
	"gateway/internal/ops/accesslog"
	"gateway/internal/syncutil"
	"gateway/internal/transport/httpmsg"
	"gateway/internal/transport/httpserver"
	"gateway/internal/transport/spool"
)

// exchange is one request and its response. It is pooled, so that a request allocates nothing.
type exchange struct {
	requestState

	rc     policy.RequestContext
	body   spool.Buffer
	call   upstream.Call
	file   static.Response
	cache  cacheState
	writer responseWriter
}

// requestState is the part of an exchange that is zeroed for each request.
type requestState struct {
	*Handler
	snapshot  *Snapshot
	request   *httpmsg.Request
	stream    httpserver.Stream
	startedAt time.Time
	now       time.Time // startedAt, advanced after each wait

	verdict             policy.Verdict
	bodyBuffered        bool
	callOpen            bool
	isStreaming         bool // the response may never end
	usedFallback        bool
	purgesSiteAfterCall bool
	waitForWorker       func() // see upstream.Call.WaitForWorker
}

// statusClientClosedRequest is logged, as by nginx, when the client disconnected before the response.
const statusClientClosedRequest = 499

var exchangePool syncutil.Pool[exchange]

func (h *Handler) startExchange(request *httpmsg.Request, stream httpserver.Stream, now time.Time) *exchange {
	x := exchangePool.Get()
	x.requestState = requestState{Handler: h, snapshot: h.Snapshot.Load(), request: request, stream: stream, startedAt: now, now: now}
	x.snapshot.Policy.IdentifyClient(&x.rc, request)
	x.writer.reset(stream, &x.rc, &x.verdict)
	return x
}

// IsDisconnected implements upstream.DisconnectChecker. The eviction of the request
// body counts as a disconnect, and so does shutdown for an event stream.
func (x *exchange) IsDisconnected() bool {
	return x.stream.IsDisconnected() || x.isStreaming && x.StreamsCtx.Err() != nil || x.bodyBuffered && x.body.IsEvicted()
}

func (x *exchange) logWarning(message string, err error) {
	x.Log.Warn(message, "upstream", x.rc.UpstreamName, "error", err)
}

// finishRequest ends every request, also after a panic: it releases the
// request's resources, and records it in the metrics and the access log.
func (x *exchange) finishRequest() {
	if cause := recover(); cause != nil {
		x.handlePanic(fmt.Sprint(cause))
	}
	cacheResult, cacheReason := x.cache.Result()
	x.rc.Service.IsCached = cacheResult == httpcache.ResultHit || cacheResult == httpcache.ResultStale
	x.cache.End()
	if x.bodyBuffered && x.callOpen && x.writer.status != 0 {
		_ = x.stream.Flush() // a script may respond to an upload early and keep running, which closeCall waits for
	}
	x.closeCall()
	if x.purgesSiteAfterCall {
		x.purgeSite()
	}
	x.file.Close()
	if x.bodyBuffered {
		x.body.Release()
	}
	elapsed := time.Since(x.startedAt)
	if x.waitForWorker != nil {
		x.snapshot.Policy.HoldUntilWorkerIsFree(&x.rc, x.waitForWorker)
	}
	x.snapshot.Policy.FinishRequest(&x.rc, x.rc.Service.WorkerTime, x.startedAt.Add(elapsed))
	x.Metrics.Record(&x.rc, x.verdict, x.writer.status, x.writer.sentBytes, elapsed)
	if x.AccessLog.IsEnabled() {
		x.logAccess(elapsed, cacheResult, cacheReason)
	}
	if x.writer.status == 0 {
		x.stream.Abort()
	}
	exchangePool.Put(x)
}

func (x *exchange) handlePanic(cause string) {
	x.Metrics.RecordPanic()
	x.Log.Error("panic while serving a request", "cause", cause, "stack", string(debug.Stack()))
	if x.writer.status != 0 {
		x.stream.Abort()
		return
	}
	// The pipeline is bypassed, since it may be what panicked.
	x.writer.status = http.StatusInternalServerError
	x.stream.WriteHeader(x.writer.status, nil, 0)
}

func (x *exchange) logAccess(elapsed time.Duration, cacheResult httpcache.Result, cacheReason httpcache.Reason) {
	entry := accesslog.Entry{
		Time: x.startedAt, Client: x.rc.ClientAddr, Request: x.request,
		Status: x.writer.status, Bytes: x.writer.sentBytes, Elapsed: elapsed, Upstream: x.rc.UpstreamName,
		Cache: cacheResult.String(), CacheReason: cacheReason.String(),
		UpstreamTime: x.rc.Service.WorkerTime, Unavailable: string(x.rc.Service.Unavailable),
	}
	if service := &x.rc.Service; service.WasQueued {
		entry.QueueClass, entry.QueueTime = service.QueueClass.String(), service.QueueTime
	}
	if entry.Status == 0 {
		entry.Status = statusClientClosedRequest
	}
	if x.verdict.Limit != nil {
		entry.Limit = x.verdict.Limit.Name
	}
	x.AccessLog.Write(&entry)
}
