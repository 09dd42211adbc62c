package upstream

import (
	"errors"
	"sync"
	"syscall"
	"time"
)

const (
	// restartTimeout is how long after a server begins to refuse connections it is assumed to be restarting.
	restartTimeout = 3 * time.Second
	// restartPollInterval separates the connection attempts and the probes during that time.
	restartPollInterval = 25 * time.Millisecond
	// maxRefusalGap is the longest time between two refused connections of one outage.
	maxRefusalGap = 5 * time.Second
)

// outageTracker records since when a server has refused connections. It is safe for concurrent use.
type outageTracker struct {
	mu                       sync.Mutex
	startedAt, lastRefusedAt time.Time
	successCount             uint64 // the server's, at lastRefusedAt
}

// isNotListening matches the errors of a connection to a host that is up, on which the server is not running.
func isNotListening(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT)
}

// recordRefusal starts a new outage if the server may have been up since the last refusal.
func (o *outageTracker) recordRefusal(now time.Time, successCount uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if successCount != o.successCount || now.Sub(o.lastRefusedAt) > maxRefusalGap {
		o.startedAt = now
	}
	o.lastRefusedAt, o.successCount = now, successCount
}

// isRestarting reports whether an outage began less than restartTimeout before now.
func (o *outageTracker) isRestarting(now time.Time) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return now.Sub(o.startedAt) < restartTimeout
}
