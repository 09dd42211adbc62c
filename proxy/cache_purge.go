package proxy

import (
	"context"
	"net/http"

	"gateway/internal/admission/policy"
	"gateway/internal/backend/httpcache"
	"gateway/internal/backend/upstream"
)

// servePurgeRequest handles PURGE, BAN and PURGEKEYS if cache.purge_from is set, and reports whether the request
// was one. It precedes the policy: plugins purge in bursts, over plain HTTP, and with a Host that no route may have.
func (x *exchange) servePurgeRequest() bool {
	rules := x.snapshot.CacheRules
	if rules == nil || !rules.AcceptsPurgeRequests() || !httpcache.IsPurgeRequest(x.request) {
		return false
	}
	// A proxy that is missing from trusted_proxies would lend its address to every client.
	if x.rc.UntrustedForwarding || !rules.AllowsPurgeFrom(x.rc.ClientAddr) {
		x.verdict = policy.Verdict{Kind: policy.Forbidden, Reason: "this client is not in cache.purge_from"}
		x.refuseRequest()
		return true
	}
	purges, err := rules.ParsePurgeRequest(x.request)
	for i := 0; i < len(purges) && err == nil; i++ {
		err = x.Cache.Purge(purges[i])
	}
	if err != nil {
		x.rejectRequest(http.StatusBadRequest, err.Error())
		return true
	}
	_ = x.Cache.WaitUntilPublished(context.Background()) // a failure is logged, and the purge stays queued
	x.verdict = policy.Verdict{Kind: policy.Admitted}
	x.writer.sendLocal(localResponse{status: http.StatusOK, reason: "purged"})
	return true
}

// invalidateAfterWrite removes the entries that the upstream's handling of the request has outdated.
// It runs before the response is sent, so the client's next request sees the change.
func (x *exchange) invalidateAfterWrite(call *upstream.Call) {
	if x.snapshot.CacheRules == nil {
		return
	}
	x.Cache.Invalidate(x.snapshot.CacheRules, x.request, call.Status, call.Header)
	if !x.rc.Settings.IsWordPress {
		return
	}
	if exchange := x.buildWordPressExchange(call); exchange.IsWrite() {
		x.purgeSite()
		_, isComplete := call.GetCompleteBody()
		x.purgesSiteAfterCall = !isComplete // the script is still running, as during a plugin update
	}
}

func (x *exchange) purgeSite() { x.purgeHost(x.request.Host) }
