// Package proxy is the request path. Handler.Serve evaluates the policy
// (identify, route, access rules, limits), then refuses the request or serves it from
// the cache or the upstream, and always records it. Every response leaves through responseWriter.send.
package proxy

import (
	"context"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/backend/httpcache"
	"gateway/internal/backend/static"
	"gateway/internal/backend/upstream"
	"gateway/internal/ops/accesslog"
	"gateway/internal/ops/metrics"
	"gateway/internal/transport/certs"
	"gateway/internal/transport/httpmsg"
	"gateway/internal/transport/httpserver"
	"gateway/internal/transport/spool"
)

// Handler serves requests. Its fields live as long as the process.
type Handler struct {
	// Snapshot is replaced by a reload. A request keeps the one it started with.
	Snapshot atomic.Pointer[Snapshot]

	Files     *static.Files
	Cache     *httpcache.Cache
	Buffers   *spool.Budget
	Metrics   *metrics.Recorder
	AccessLog *accesslog.Writer
	// Log must be throttled, since clients can trigger its messages.
	Log *slog.Logger
	// StreamsCtx is canceled during shutdown to end event streams and WebSockets.
	StreamsCtx context.Context
}

// Snapshot is everything that is derived from one version of the config.
type Snapshot struct {
	Policy     *policy.Policy
	Upstreams  map[string]*upstream.Upstream
	Certs      *certs.Store     // nil without TLS
	CacheRules *httpcache.Rules // nil if no route has a cache
}

// Serve implements httpserver.Handler.
func (h *Handler) Serve(request *httpmsg.Request, stream httpserver.Stream, now time.Time) {
	x := h.startExchange(request, stream, now)
	defer x.finishRequest()
	if x.rc.TrustedPeer {
		stream.SetClient(x.rc.IPKey)
	}
	if x.serveACMEChallenge() || x.serveClearance() || x.servePurgeRequest() {
		return
	}
	var err error
	x.verdict, err = x.snapshot.Policy.Evaluate(&x.rc, x, now)
	switch {
	case err != nil:
		x.rejectBody(err)
	case x.verdict.Kind != policy.Admitted:
		x.refuseRequest()
	default:
		x.serveAdmitted()
	}
}

// Reject implements httpserver.Handler.
func (h *Handler) Reject(request *httpmsg.Request, stream httpserver.Stream, status int, reason string) {
	x := h.startExchange(request, stream, time.Now())
	defer x.finishRequest()
	x.rejectRequest(status, reason)
}

// serveACMEChallenge answers a certificate authority's HTTP-01 validation, and reports
// whether the request was one. It precedes the access rules, which would block renewals.
func (x *exchange) serveACMEChallenge() bool {
	if x.snapshot.Certs == nil { // a proxy may have redirected the authority to HTTPS
		return false
	}
	path, _ := x.request.SplitTarget()
	keyAuthorization, found := x.snapshot.Certs.FindHTTPChallenge(x.request.Host, path)
	if found {
		x.writer.sendLocal(localResponse{status: http.StatusOK, body: keyAuthorization, contentType: "text/plain"})
	}
	return found
}
