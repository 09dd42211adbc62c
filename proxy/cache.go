package proxy

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"gateway/internal/backend/fairqueue"
	"gateway/internal/backend/httpcache"
	"gateway/internal/backend/upstream"
	"gateway/internal/routing/htaccess"
	"gateway/internal/transport/httpserver"
)

// cacheState is an exchange's use of the response cache. Its buffers are reused.
type cacheState struct {
	httpcache.Transaction
	scope []byte
}

// resolveTarget checks that the request's script exists. Most requests on a route with a cache never run it.
func (x *exchange) resolveTarget() error {
	if x.rc.Settings.Cache.Enabled {
		return x.rc.Root.ResolveRecent(&x.rc.Target, x.now)
	}
	return x.rc.Root.Resolve(&x.rc.Target)
}

// beginCacheTransaction reports whether the request may use the cache.
func (x *exchange) beginCacheTransaction() bool {
	request := x.rc.BuildCacheRequest(x.cache.scope[:0])
	x.cache.scope, request.Fetcher = request.Scope, x
	return x.cache.Begin(x.Cache, x.snapshot.CacheRules, request)
}

// GetFetchPriority implements httpcache.Fetcher. The priority is the request's class in the
// queue. A client that would be challenged has the class that its clearance would give it.
func (x *exchange) GetFetchPriority() (priority int, mayFetch bool) {
	backend := x.snapshot.Upstreams[x.rc.UpstreamName]
	if x.snapshot.Policy.NeedsChallenge(&x.rc, backend.IsOverloaded(), x.now) {
		return int(fairqueue.High), false
	}
	return int(backend.PredictClass(x, x.now)), true
}

// tryServeFromCache responds from a cache entry, and reports whether it did. It may
// wait for another request's fetch. After a miss the request continues to backend.
func (x *exchange) tryServeFromCache(backend *upstream.Upstream) bool {
	if !x.rc.Settings.Cache.Enabled || x.usedFallback || x.rc.Htaccess.Status != 0 || !x.beginCacheTransaction() {
		return false
	}
	action := x.cache.Lookup(backend, x.now)
	if x.cache.HasWaited() {
		x.now = time.Now()
	}
	switch action {
	case httpcache.ActionServeAndRefresh:
		x.startBackgroundRefresh()
	case httpcache.ActionFetch, httpcache.ActionForward:
		return x.cache.HasWaited() && x.stream.IsDisconnected()
	case httpcache.ActionServe:
	}
	x.reportOutcome(x.sendCachedResponse(), nil)
	return true
}

// tryServeStale responds from an expired entry after the upstream failed, and reports whether it did.
func (x *exchange) tryServeStale() bool {
	x.cache.AbandonFetch()
	if x.now = time.Now(); !x.cache.TryServeStale(x.now) {
		return false
	}
	x.reportOutcome(x.sendCachedResponse(), nil)
	return true
}

func (x *exchange) sendCachedResponse() (status int) {
	var r response
	r.status, x.writer.header, r.body = x.cache.BuildResponse(x.writer.header, x.now)
	if r.length = int64(len(r.body)); r.length > int64(len(copyBuffer{})) {
		// A slow client keeps the body in memory after its eviction. Clients share it, so the claim is that of a relayed body at most.
		x.stream.AddUsage(httpserver.Usage{MemoryBytes: min(r.length, pipedResponseUsage.MemoryBytes)})
	}
	x.writer.send(&r)
	return r.status
}

// sendForwardedResponse sends the upstream's response. After a cache miss it first offers
// the response to the cache, and sends the resulting entry if there is one.
func (x *exchange) sendForwardedResponse(call *upstream.Call) {
	if !x.cache.IsFetching() {
		x.sendUpstreamResponse(call)
		return
	}
	switch disposition, bodyPrefix, err := x.storeFetchedResponse(call); {
	case err != nil:
		x.handleUpstreamError(err)
	case disposition == httpcache.DispositionServe:
		x.sendCachedResponse()
	case disposition == httpcache.DispositionRelayStoredBody:
		status, header, body := x.cache.GetUnstoredResponse()
		x.writer.copyUpstreamHeader(header)
		x.annotateUpstreamHeader(status)
		x.writer.send(&response{status: status, length: int64(len(body)), body: body, mayCompress: true})
	case len(bodyPrefix) > 0:
		x.relayPartlyReadResponse(call, bodyPrefix)
	default:
		x.sendUpstreamResponse(call)
	}
}

// relayPartlyReadResponse sends bodyPrefix and the rest of call's body. The prefix first moves to the client's
// share of the buffers, since a slow client would otherwise hold memory that other fetches need.
func (x *exchange) relayPartlyReadResponse(call *upstream.Call, bodyPrefix []byte) {
	size := int64(len(bodyPrefix))
	err := x.fillBodyBuffer(bytes.NewReader(bodyPrefix), size) // a request that uses the cache has no body of its own
	if x.cache.ReleaseBody(); err != nil {
		x.logWarning("cannot buffer a response body", err)
		x.sendGatewayError(localResponse{status: http.StatusServiceUnavailable, reason: "the buffers are full", retryAfterSeconds: 5})
		return
	}
	x.writer.copyUpstreamHeader(call.Header)
	x.annotateUpstreamHeader(call.Status)
	reader := io.MultiReader(io.NewSectionReader(&x.body, 0, size), call)
	x.writer.send(&response{status: call.Status, length: call.Length, reader: reader, mayCompress: true})
}

// storeFetchedResponse stores the response if it is cacheable, which gives DispositionServe. The whole body is read before
// any is sent, so a slow client delays no waiter. bodyPrefix is what was read of a body that proved too large or too slow.
func (x *exchange) storeFetchedResponse(call *upstream.Call) (_ httpcache.Disposition, bodyPrefix []byte, err error) {
	x.now = time.Now()
	fetched := httpcache.UpstreamResponse{Status: call.Status, Header: call.Header, Length: call.Length, IsStream: call.Stream}
	if evaluation := &x.rc.Htaccess; evaluation.IsActive() {
		fetched.EditedHeader = evaluation.PreviewResponseHeader(slices.Clone(call.Header), htaccess.Response{Status: call.Status, Source: htaccess.SourceScript})
	}
	if disposition := x.cache.AcceptHeader(fetched, x.now); disposition != httpcache.DispositionStore {
		return disposition, nil, nil
	}
	body, isComplete := call.GetCompleteBody()
	if !isComplete {
		call.Downstream = nil // the waiters need the body even if this client disconnects
		body, isComplete, err = x.cache.ReadBody(call)
		if call.Downstream, x.now = x, time.Now(); !isComplete {
			return httpcache.DispositionRelay, body, markRequestSent(err)
		}
	}
	x.cache.Store(fetched, body)
	return httpcache.DispositionServe, nil, nil
}

// markRequestSent converts an error from reading a response body to an *upstream.Error with Sent set.
func markRequestSent(err error) error {
	if err == nil {
		return nil
	}
	failure := upstream.Error{Status: http.StatusBadGateway, Cause: err}
	if original, ok := errors.AsType[*upstream.Error](err); ok {
		failure = *original
	}
	failure.Sent = true
	return &failure
}

// annotateUpstreamHeader edits the header of a response that is relayed on a route with a cache.
func (x *exchange) annotateUpstreamHeader(status int) {
	if !x.rc.Settings.Cache.Enabled {
		return
	}
	header := slices.DeleteFunc(x.writer.header, httpcache.IsTagField)
	if x.cache.IsFetching() {
		x.cache.RestoreIgnoredParams(status, header)
	}
	x.writer.header = x.cache.AppendCacheStatus(header, x.now)
}
