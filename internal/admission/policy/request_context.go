package policy

import (
	"net/netip"
	"slices"
	"time"

	"gateway/internal/admission/botverify"
	"gateway/internal/admission/challenge"
	"gateway/internal/admission/identity"
	"gateway/internal/config"
	"gateway/internal/routing/docroot"
	"gateway/internal/routing/htaccess"
	"gateway/internal/routing/route"
	"gateway/internal/transport/httpmsg"
	"gateway/limit"
)

// RequestContext holds what the phases find out about one request. The zero value is ready.
// It stops allocating when reused; do not copy it. Its slices are valid until the next IdentifyClient.
type RequestContext struct {
	// Set by IdentifyClient. See clientip.ClientInfo.
	Request             *httpmsg.Request
	ClientAddr          netip.Addr
	IPKey               limit.Client // the ip key: ClientAddr, masked if it is IPv6
	HTTPS               bool
	TrustedPeer         bool
	UntrustedForwarding bool

	// Set by routing.
	Path, Query  []byte           // Path is decoded and normalized; Query is as sent
	Settings     *route.Settings  // the defaults before routing, never nil
	UpstreamName string           // that of Settings, or the fallback upstream once it is used
	Redirect     *config.Redirect // if set, the response to an admitted request
	Root         *docroot.Root    // nil if the upstream has none
	Target       docroot.Target
	Match        route.Match

	// Charges has the decision of each limit that counted the request, made at DecidedAt.
	Charges   []Charge
	DecidedAt time.Time

	Service Service

	// Htaccess is the result of the upstream's .htaccess files. If its Status is set, that is the response.
	Htaccess htaccess.Evaluation
	htaccessBuffers
	rewriteBuffers

	requestState
	keyText         []byte // backs the labels of Charges
	responseTail    []byte // the last bytes that ObserveResponseBody received
	limiterBatch    []limit.Charge
	session         identity.SessionRequest
	challengeTokens challenge.RequestTokens
}

// requestState is the part of a RequestContext that IdentifyClient zeroes.
type requestState struct {
	RouteRewrite RouteRewrite
	// AnswersPreflight means that the response to the admitted request is that of the route's cors.
	AnswersPreflight bool

	// Authentication is set if basic_auth or a .htaccess file asked for a password.
	Authentication    Authentication
	htaccessSite      *htaccess.Site
	isHtaccessApplied bool
	isCacheRefresh    bool // the gateway's own request, to which no restriction applies

	state              *State
	upstreamMask       upstreamSet
	isStatic           bool // a GET or HEAD for an existing file
	addressExempt      bool // by the top-level exempt list
	bodyUnread         bool
	needsBody          bool
	awaitsResponseBody bool
	hasEnvelope        bool      // the response's status is in its body
	envelopeStatus     int       // 0 until it is found
	isOverGlobalLimit  bool      // and bound for the fallback upstream, so no further limit is charged
	delayedUntil       time.Time // when the leaky buckets release the request; zero if none delays it

	// These are looked up once, on first use.
	token                      *identity.Token
	user                       identity.User
	tier                       string
	hasToken, hasUser, hasTier bool

	clearanceID                                      challenge.ID
	crawlerStatus                                    botverify.Status
	isCleared, hasCheckedClearance, hasCrawlerStatus bool
}

// IsExempt reports whether the client is exempt from all limits for this request.
func (rc *RequestContext) IsExempt() bool { return rc.isExemptBy(rc.Match.Exemptions) }

func (rc *RequestContext) isExemptBy(exemptions []*route.Route) bool {
	return rc.addressExempt || slices.ContainsFunc(exemptions, func(r *route.Route) bool { return r.ExemptsClient(rc.ClientAddr) })
}

// SkipsLimit reports whether a route's skip names the limit for this request.
func (rc *RequestContext) SkipsLimit(name string) bool {
	return isLimitSkipped(rc.Match.Exemptions, name)
}

func isLimitSkipped(exemptions []*route.Route, name string) bool {
	return slices.ContainsFunc(exemptions, func(r *route.Route) bool { return slices.Contains(r.Skip, name) })
}

// IsStatic reports whether the request counts only for limits with "static: true".
func (rc *RequestContext) IsStatic() bool { return rc.isStatic }

// FindCharge returns the named limit's charge, or nil if that limit did not count the request.
func (rc *RequestContext) FindCharge(name string) *Charge {
	for i := range rc.Charges {
		if rc.Charges[i].Limit.Name == name {
			return &rc.Charges[i]
		}
	}
	return nil
}
