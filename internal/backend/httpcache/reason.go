package httpcache

// Result is how the cache handled a request.
type Result uint8

// The zero Result means that the request's route has no cache.
const (
	ResultNone   Result = iota
	ResultHit           // served from a fresh entry, or from a concurrent request's fetch
	ResultStale         // served from an expired entry
	ResultMiss          // sent to the upstream, to fill or revalidate an entry
	ResultBypass        // sent to the upstream unchanged
	resultCount
)

// String returns the name that the access log and the metrics use.
func (r Result) String() string { return [resultCount]string{"", "hit", "stale", "miss", "bypass"}[r] }

// Reason is why a request bypassed the cache, or why a response was not stored.
type Reason uint8

// The reasons up to ReasonRange concern the request, and the others the response.
const (
	ReasonNone Reason = iota
	ReasonMethod
	ReasonBody
	ReasonAuthorization
	ReasonMethodOverride
	ReasonCookie
	ReasonHeader
	ReasonHead
	ReasonRange

	ReasonSetCookie
	ReasonPrivate
	ReasonNoStore
	ReasonNoCache
	ReasonVary
	ReasonUser
	ReasonStatus
	ReasonNoLifetime
	ReasonTooLarge
	ReasonStream
	ReasonBufferFull
	ReasonFirstRequest
	reasonCount
)

var reasonNames = [reasonCount]string{
	ReasonMethod: "method", ReasonBody: "body", ReasonAuthorization: "authorization", ReasonMethodOverride: "method_override",
	ReasonCookie: "cookie", ReasonHeader: "header", ReasonHead: "head", ReasonRange: "range",
	ReasonSetCookie: "set_cookie", ReasonPrivate: "private", ReasonNoStore: "no_store", ReasonNoCache: "no_cache",
	ReasonVary: "vary", ReasonUser: "user", ReasonStatus: "status", ReasonNoLifetime: "no_lifetime",
	ReasonTooLarge: "too_large", ReasonStream: "stream", ReasonBufferFull: "buffer_full", ReasonFirstRequest: "first_request",
}

// String returns the name that Cache-Status, the access log and the metrics use.
func (r Reason) String() string { return reasonNames[r] }
