package upstream

import (
	"errors"
	"net/http"
	"os"
	"syscall"
	"time"

	"gateway/internal/backend/protocol"
	"gateway/internal/transport/socket"
)

const (
	// connectTimeout covers one SYN retransmission and the TLS handshake.
	connectTimeout = 3 * time.Second
	// maxBacklogBackoff is the longest delay between connection attempts on a full listen backlog.
	maxBacklogBackoff = 50 * time.Millisecond
)

var errBacklogTimeout = errors.Join(socket.ErrBacklogFull, os.ErrDeadlineExceeded)

// forwarder is the retry policy of one call: it acquires the lease, fails over
// between servers, and reports each result to the server's health state.
type forwarder struct {
	upstream *Upstream
	call     *Call
	lease    *workerLease
	body     *responseBody

	unreachableServers []*server // not tried again until the next waitForRestart
	restartDeadline    time.Time // zero until the request first waits for a restart
	isHalfOpenRequest  bool      // see server.allowHalfOpenRequest
	isConnReused       bool
	wasSent            bool // a server may have received the request
}

// forwardRequest returns once the response header is in f.call. After an error the caller releases the lease.
func (f *forwarder) forwardRequest() error {
	if err := f.acquireSlot(); err != nil {
		return err
	}
	if err := f.sendWithRetry(); err != nil {
		return err
	}
	call, response := f.call, &f.lease.roundTrip.Response
	call.Status, call.Header, call.Length, call.Stream = response.Status, response.Header, response.ContentLength, response.IsStream
	if response.RepairedField != "" {
		f.lease.logRequestWarning("malformed response header repaired or dropped", "header", response.RepairedField)
	}
	if call.Status == http.StatusSwitchingProtocols {
		f.recordHealthResult()
		f.body.openTunnel(f.lease)
		return nil
	}
	if err := f.body.prefetchBody(f.lease, call.Key); err != nil {
		return f.lease.reportFailure(err)
	}
	f.recordHealthResult()
	if response.IsComplete {
		if call.Length < 0 && !call.Request.MethodIs(http.MethodHead) {
			call.Length = int64(len(f.body.prefetched))
		}
		f.lease.releaseAll()
	} else {
		f.body.startDrain(f.lease, call.Key)
	}
	return nil
}

func (f *forwarder) acquireSlot() (err error) {
	u, lease := f.upstream, f.lease
	if u.group.getWorkerCount() == 0 {
		return nil
	}
	if err = u.CheckAvailable(lease.now); err != nil {
		return err
	}
	lease.now, err = lease.slot.acquireSlot(&u.group.queue, f.call, lease.now)
	if err == nil || errors.Is(err, ErrClientDisconnected) || errors.Is(err, ErrChallengeNeeded) {
		return err
	}
	return newUnavailableError(err, u.config.Queue.Timeout/2)
}

// sendWithRetry sends the request and reads the response header. It resends only
// an idempotent request whose reused connection failed before any response byte.
func (f *forwarder) sendWithRetry() error {
	roundTrip := &f.lease.roundTrip
	for allowReuse := true; ; allowReuse = false {
		conn, err := f.connectWithFailover(allowReuse)
		if err != nil {
			return err
		}
		if f.lease.reportsScriptExit = f.call.AwaitsScriptExit && f.upstream.config.PHP; f.lease.reportsScriptExit {
			roundTrip.Request.AwaitsScriptExit = true
		} else if f.upstream.config.PHP && f.lease.slot.isHeld() {
			roundTrip.Request.AwaitsScriptExit = f.lease.server.exitSampler.shouldAwaitExit(f.call.WasQueued && !f.isConnReused)
			roundTrip.Request.KeepsConn = f.call.WasQueued && f.call.Body == nil && f.upstream.group.mayReuseConns.Load()
		}
		if err = roundTrip.Begin(conn); err != nil {
			return &Error{Status: http.StatusRequestHeaderFieldsTooLarge, Cause: err}
		}
		f.wasSent = true
		if err = roundTrip.Send(f.lease.now); err == nil {
			return nil
		}
		// A PHP worker was waiting on its reused connection, so it has died while it ran the request.
		if !f.isConnReused || f.upstream.config.PHP || roundTrip.ReceivedBytes() > 0 || protocol.IsTimeout(err) || !f.call.Request.IsIdempotent() {
			return f.lease.reportFailure(err)
		}
		f.lease.releaseServer()
	}
}

// connectWithFailover tries servers until one accepts a connection, and leaves that server in the lease.
func (f *forwarder) connectWithFailover(allowReuse bool) (conn protocol.Conn, err error) {
	u, lease := f.upstream, f.lease
	for {
		if lease.server, f.isHalfOpenRequest = u.group.acquireServer(f.unreachableServers); lease.server == nil {
			switch {
			case f.call.isClientDisconnected():
				return nil, ErrClientDisconnected
			case f.waitForRestart():
				continue
			case err == nil:
				return nil, u.newBreakerOpenError(lease.now)
			}
			return nil, &Error{Status: http.StatusBadGateway, Cause: err}
		}
		switch conn, err = f.connectToServer(allowReuse); {
		case err == nil:
			lease.recordConnection()
			return conn, nil
		case errors.Is(err, ErrClientDisconnected):
			return nil, err
		case errors.Is(err, errBacklogTimeout):
			return nil, lease.reportFailure(err)
		case isLocalResourceError(err):
			u.logServerWarning("no resources left for a connection", lease.server, "error", err.Error())
			return nil, newUnavailableError(err, 0)
		}
		if lease.server.recordConnectError(err); f.restartDeadline.IsZero() { // a request counts once for each server
			u.logServerWarning("cannot connect", lease.server, "error", err.Error())
			lease.server.recordFailures(err, 1)
		}
		f.unreachableServers = append(f.unreachableServers, lease.server)
		lease.releaseServer()
	}
}

// waitForRestart sleeps before another attempt if a server may be restarting, and reports whether it did.
func (f *forwarder) waitForRestart() bool {
	lease := f.lease
	if f.restartDeadline.IsZero() {
		f.restartDeadline = lease.now.Add(min(restartTimeout, lease.roundTrip.IdleTimeout))
	}
	if lease.now.After(f.restartDeadline) || !f.upstream.group.isRestarting(lease.now) {
		return false
	}
	time.Sleep(restartPollInterval)
	lease.updateClock()
	f.unreachableServers = f.unreachableServers[:0]
	return true
}

// connectToServer retries while the listen backlog is full, which means that the server is busy but up.
func (f *forwarder) connectToServer(allowReuse bool) (protocol.Conn, error) {
	lease, s := f.lease, f.lease.server
	f.isConnReused = false
	if allowReuse {
		if conn := s.transport.GetIdleConn(&lease.roundTrip.Request, lease.now); conn != nil {
			f.isConnReused = true
			return conn, nil
		}
	}
	timeout := lease.roundTrip.IdleTimeout
	deadline := lease.now.Add(timeout)
	for backoff := time.Millisecond; ; backoff = min(2*backoff, maxBacklogBackoff) {
		progressCount := s.progressCount.Load()
		conn, err := s.transport.Dial(min(timeout, connectTimeout))
		lease.updateClock()
		// Over TCP, a full backlog and a dead host both time out, but a dead host completes no other request.
		isBacklogFull := err != nil && (errors.Is(err, socket.ErrBacklogFull) || protocol.IsTimeout(err) && s.progressCount.Load() != progressCount)
		switch {
		case !isBacklogFull || !s.isAvailable():
			return conn, err
		case lease.now.After(deadline):
			return nil, errBacklogTimeout
		case f.call.isClientDisconnected():
			return nil, ErrClientDisconnected
		}
		time.Sleep(backoff)
	}
}

func (f *forwarder) recordHealthResult() {
	s := f.lease.server
	if !f.upstream.config.PHP && isGatewayErrorStatus(f.call.Status) {
		s.recordUnconfirmedFailure()
		return
	}
	s.recordSuccess()
	if f.isHalfOpenRequest {
		s.recordRecovery()
	}
}

// isLocalResourceError matches the errors that are caused by this host and not by the server.
func isLocalResourceError(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) ||
		errors.Is(err, syscall.ENOBUFS) || errors.Is(err, syscall.ENOMEM)
}

func isGatewayErrorStatus(status int) bool {
	return status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout
}
