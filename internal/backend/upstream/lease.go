package upstream

import (
	"fmt"
	"sync/atomic"
	"time"

	"gateway/internal/backend/protocol"
)

// workerLease owns what a request occupies at an upstream: a queue slot, a unit
// of one server's in-flight count, and a connection. The forwarder acquires
// them, and whichever goroutine reads the end of the response releases them.
type workerLease struct {
	upstream *Upstream
	slot     queueSlot
	server   *server // nil unless its inFlightCount includes this request

	isPending       bool          // server.pendingCount includes this request
	sinceProbeCount *atomic.Int64 // includes this request, if it is not nil
	progressCount   uint64        // the server's, at connectedAt

	url string // empty until copyURL

	now         time.Time // the last clock reading
	connectedAt time.Time
	workerTime  time.Duration // from connectedAt to the end of the request
	// workerFreed is closed when the worker of a timed-out request is free. Without a timeout it is nil, unless reportsScriptExit is set.
	workerFreed       <-chan struct{}
	reportsScriptExit bool // see Call.AwaitsScriptExit

	roundTrip protocol.RoundTrip
}

// updateClock reads only the monotonic clock, where time.Now reads two.
func (l *workerLease) updateClock() { l.now = l.now.Add(time.Since(l.now)) }

// copyURL sets l.url for the log, while the request is still valid. It omits the query, which may hold secrets.
func (l *workerLease) copyURL() {
	if request := &l.roundTrip.Request; l.url == "" {
		path, _ := request.SplitTarget()
		l.url = fmt.Sprintf("%.256s%.512s", request.Host, path)
	}
}

// recordConnection marks the request as waiting for its server.
func (l *workerLease) recordConnection() {
	s := l.server
	l.connectedAt, l.isPending, l.progressCount = l.now, true, s.progressCount.Load()
	s.pendingCount.Add(1)
	if l.sinceProbeCount = s.sinceProbeCount.Load(); l.sinceProbeCount != nil {
		l.sinceProbeCount.Add(1)
	}
}

// releaseAll releases the connection, the server and the slot, or passes them to a
// workerWatch if the worker may still be running. It is idempotent.
func (l *workerLease) releaseAll() {
	if l.server == nil && !l.slot.isHeld() {
		return
	}
	roundTrip := &l.roundTrip
	hasTimedOut := l.isPending && roundTrip.HasTimedOut()
	mayBeRunning := hasTimedOut || l.isPending && roundTrip.Request.AwaitsScriptExit && roundTrip.Response.IsComplete
	if !mayBeRunning || l.server.watchCount.Load() >= maxWatchCount {
		l.releaseServer()
		l.slot.release(l.now)
		return
	}
	l.endRequest()
	if done := startWorkerWatch(l); hasTimedOut || l.reportsScriptExit {
		l.workerFreed = done
	}
}

// releaseServer releases the connection and the server, and keeps the slot for a retry.
func (l *workerLease) releaseServer() {
	if l.endRequest(); l.server != nil {
		l.roundTrip.ReleaseConn(l.now)
		l.server.inFlightCount.Add(-1)
		l.server = nil
	}
}

// endRequest reverses recordConnection, and logs PHP's error output.
func (l *workerLease) endRequest() {
	if l.updateClock(); !l.isPending {
		return
	}
	l.isPending, l.workerTime = false, l.now.Sub(l.connectedAt)
	if l.sinceProbeCount != nil {
		l.sinceProbeCount.Add(-1)
	}
	l.server.pendingCount.Add(-1)
	if response := &l.roundTrip.Response; len(response.Stderr) > 0 {
		l.upstream.logServerWarning("PHP reported", l.server, "message", string(response.Stderr))
		response.Stderr = nil
	}
}

// reset prepares a released lease for another request.
func (l *workerLease) reset() {
	l.upstream, l.connectedAt, l.workerTime, l.workerFreed, l.url = nil, time.Time{}, 0, nil, ""
	l.roundTrip.Reset()
}
