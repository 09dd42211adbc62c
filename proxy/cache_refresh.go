package proxy

import (
	"runtime/debug"
	"time"

	"gateway/internal/backend/upstream"
	"gateway/internal/routing/docroot"
	"gateway/internal/transport/httpmsg"
	"gateway/internal/transport/httpserver"
)

// startBackgroundRefresh fetches the request's expired entry again, without a client waiting for it.
// If too many refreshes are running it does nothing, and a later request tries again.
func (x *exchange) startBackgroundRefresh() {
	if x.Cache.TryStartRefresh() {
		go x.refreshEntry(x.rc.CloneForRefresh())
	}
}

func (h *Handler) refreshEntry(request *httpmsg.Request) {
	defer h.Cache.FinishRefresh()
	h.runBackgroundRequest(request, func(x *exchange, backend *upstream.Upstream) {
		if x.rc.Settings.Cache.Enabled && x.beginCacheTransaction() && x.cache.LookupForRefresh(x.now) && backend.Do(x.prepareCall(), x.now) == nil {
			_, _, _ = x.storeFetchedResponse(&x.call) // the upstream has logged any error, and the entry stays
		}
	})
}

// runBackgroundRequest routes a request that has no client, and calls fetch if it is for the application. It ends
// within the upstream's queue and read timeouts. No limit is charged, and no access log line is written.
func (h *Handler) runBackgroundRequest(request *httpmsg.Request, fetch func(x *exchange, backend *upstream.Upstream)) {
	x := h.startExchange(request, backgroundStream{handler: h}, time.Now())
	defer func() {
		if cause := recover(); cause != nil {
			h.Metrics.RecordPanic()
			h.Log.Error("panic in a background request", "cause", cause, "stack", string(debug.Stack()))
		}
		x.cache.End()
		x.closeCall()
		exchangePool.Put(x)
	}()
	// Routing is repeated, because the client's RequestContext cannot be copied.
	if x.snapshot.Policy.RouteRefreshRequest(&x.rc, x.now) != nil {
		return
	}
	backend := x.snapshot.Upstreams[x.rc.UpstreamName]
	if backend == nil || backend.IsPHP() && (x.rc.Root.Resolve(&x.rc.Target) != nil || x.rc.Target.Kind != docroot.Script) {
		return
	}
	fetch(x, backend)
}

// backgroundStream is the Stream of a request that has no client. Only IsDisconnected may be called.
type backgroundStream struct {
	httpserver.Stream
	handler *Handler
}

func (s backgroundStream) IsDisconnected() bool { return s.handler.StreamsCtx.Err() != nil }
