package policy

import (
	"time"

	"gateway/internal/backend/fairqueue"
)

// Service records how an admitted request was served, for the metrics and the access log. The proxy sets it.
type Service struct {
	// WasQueued means that the request was assigned QueueClass, and then waited for QueueTime.
	WasQueued  bool
	QueueClass fairqueue.Class
	QueueTime  time.Duration
	// WorkerTime is how long the request occupied an upstream's worker.
	WorkerTime time.Duration
	// IsCached means that the response came from the cache.
	IsCached bool
	// Unavailable is the cause of a 503 that the gateway generated, and empty for any other response.
	Unavailable UnavailableReason
}

// UnavailableReason is the cause of a 503, as logs and metrics show it.
type UnavailableReason string

// The causes of a 503.
const (
	ReasonChallenge    UnavailableReason = "challenge"
	ReasonQueueFull    UnavailableReason = "queue_full"
	ReasonQueueTimeout UnavailableReason = "queue_timeout"
	ReasonUpstreamDown UnavailableReason = "upstream_down"
	ReasonBuffersFull  UnavailableReason = "buffers_full"
)
