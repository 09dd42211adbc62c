// Package accesslog writes the gateway's access log, and reads it back along
// with the logs of nginx and Apache.
package accesslog

import (
	"net/netip"
	"time"

	"gateway/internal/transport/httpmsg"
)

// Entry is one finished request.
type Entry struct {
	// Time is when the request was admitted or refused. Replay decides it again at that time.
	Time   time.Time
	Client netip.Addr
	// Request is nil, or has no Method, if the client sent nothing that could be parsed.
	Request *httpmsg.Request
	Status  int
	Bytes   int64 // of the response's body
	Elapsed time.Duration
	// Limit names the limit that refused the request, and Upstream the upstream
	// that it was routed to. Either may be empty.
	Limit, Upstream string
	// Cache is the response cache's result, and CacheReason why it was bypassed or stored nothing. Each is written only if set.
	Cache, CacheReason string
	// QueueClass and QueueTime are set if the request waited for a worker, UpstreamTime if it used one, and
	// Unavailable to the reason of the gateway's own 503. Each is written only if set.
	QueueClass, Unavailable string
	QueueTime, UpstreamTime time.Duration
}

const combinedTimeLayout = "02/Jan/2006:15:04:05 -0700"
