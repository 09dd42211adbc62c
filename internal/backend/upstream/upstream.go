// Package upstream forwards a request to one of an application's servers. It
// does load balancing, health checks and retries; a protocol.Transport does the
// HTTP or FastCGI encoding.
//
// Upstream.Do runs a forwarder, which acquires a workerLease (queue slot, server
// and connection), sends the request and fills a responseBody. A Registry keeps
// the groups of servers across reloads.
package upstream

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"gateway/internal/backend/fastcgi"
	"gateway/internal/backend/protocol"
	"gateway/internal/config"
	"gateway/internal/logutil"
	"gateway/internal/routing/docroot"
	"gateway/internal/transport/spool"
)

// ErrClientDisconnected means that no response is needed.
var ErrClientDisconnected = errors.New("client disconnected")

// ErrChallengeNeeded means that the request was not sent; see Classifier.
var ErrChallengeNeeded = errors.New("an overload began while the request waited")

var errBreakerOpen = errors.New("the breaker of every server is open")

// Error is a failure to get a response. It has been logged if Status is 502 or 504.
type Error struct {
	// Status is 502, 503 or 504; or 431 for a header too long for FastCGI.
	Status int
	// RetryAfter is at least a second with 503, and otherwise zero.
	RetryAfter time.Duration
	// Sent reports that the request may have reached a server.
	Sent  bool
	Cause error
}

func (e *Error) Error() string { return fmt.Sprintf("%d: %v", e.Status, e.Cause) }
func (e *Error) Unwrap() error { return e.Cause }

func newUnavailableError(cause error, retryAfter time.Duration) *Error {
	return &Error{Status: http.StatusServiceUnavailable, RetryAfter: max(retryAfter, time.Second), Cause: cause}
}

// Upstream is one configured application. It is safe for concurrent use.
type Upstream struct {
	config *config.Upstream
	group  *group
	budget *spool.Budget

	clientIPHeader string
	constantParams fastcgi.ConstantParams
	root           *docroot.Root // resolves the health check script

	log *slog.Logger
	// throttledLog is for messages whose rate clients control.
	throttledLog *slog.Logger
}

const logInterval, logBurst = 100 * time.Millisecond, 100

func newUpstream(settings *config.Upstream, clientIPHeader string, budget *spool.Budget, log *slog.Logger) (*Upstream, error) {
	log = log.With("upstream", settings.Name)
	u := &Upstream{
		config:         settings,
		budget:         budget,
		clientIPHeader: clientIPHeader,
		log:            log,
		throttledLog:   logutil.NewThrottledLogger(log, logInterval, logBurst),
	}
	if !settings.PHP {
		return u, nil
	}
	var err error
	u.root = docroot.New(settings)
	u.constantParams, err = fastcgi.NewConstantParams(settings.Env)
	return u, err
}

// Name returns the upstream's name in the configuration.
func (u *Upstream) Name() string { return u.config.Name }

// IsPHP reports whether the upstream uses FastCGI.
func (u *Upstream) IsPHP() bool { return u.config.PHP }

// CheckAvailable returns a 503 *Error if no server would be tried or waited for, so that a request
// can be rejected before its body is read.
func (u *Upstream) CheckAvailable(now time.Time) error {
	for _, s := range u.group.getServers() {
		if s.isAvailable() || s.allowHalfOpenRequest.Load() {
			return nil
		}
	}
	if u.group.isRestarting(now) {
		return nil
	}
	return u.newBreakerOpenError(now)
}

func (u *Upstream) newBreakerOpenError(now time.Time) *Error {
	return newUnavailableError(errBreakerOpen, u.group.getTimeUntilHalfOpen(now))
}

// Do sends the call's request and reads the response header. The error is an
// *Error, ErrClientDisconnected or ErrChallengeNeeded. Call c.Close afterwards in every case.
// Timeouts and worker time are measured from now, which must be current.
func (u *Upstream) Do(c *Call, now time.Time) error {
	c.Status, c.Header, c.Length, c.Stream, c.readBytes = 0, nil, 0, false, 0
	c.WasQueued = false
	c.state = callStatePool.Get()
	lease := &c.state.lease
	lease.upstream, lease.now = u, now
	lease.roundTrip.IdleTimeout = cmp.Or(c.Timeout, u.config.Timeout)
	lease.roundTrip.Request = protocol.Request{
		Request: c.Request, Body: c.Body,
		ClientAddr: c.Client, IsHTTPS: c.HTTPS, IsTrustedPeer: c.TrustedPeer, ClientIPHeader: u.clientIPHeader,
		AllowUpgrade: c.Upgrade,
		Script:       c.Script, Query: c.Query, ScriptParams: c.ScriptParams, ConstantParams: u.constantParams,
	}

	f := forwarder{upstream: u, call: c, lease: lease, body: &c.state.body}
	err := f.forwardRequest()
	if err == nil {
		return nil
	}
	lease.releaseAll()
	if failure, ok := errors.AsType[*Error](err); ok {
		failure.Sent = f.wasSent
	}
	return err
}

// reportFailure logs and records a malformed or missing response, and maps cause to a status.
func (l *workerLease) reportFailure(cause error) *Error {
	u, s := l.upstream, l.server
	l.logRequestWarning("upstream request failed", "error", cause.Error())
	if protocol.IsTimeout(cause) && l.isPending && l.roundTrip.IdleTimeout >= u.config.Timeout && l.progressCount == s.progressCount.Load() {
		s.stalledAtProgress.Store(l.progressCount + 1)
	}
	s.recordUnconfirmedFailure()
	if protocol.IsTimeout(cause) {
		return &Error{Status: http.StatusGatewayTimeout, Cause: cause}
	}
	return &Error{Status: http.StatusBadGateway, Cause: cause}
}

func (l *workerLease) logRequestWarning(message, key, value string) {
	l.copyURL()
	l.upstream.throttledLog.Warn(message, "server", l.server.address.String(), "url", l.url, key, value)
}

func (u *Upstream) logServerWarning(message string, s *server, key, value string) {
	u.throttledLog.Warn(message, "server", s.address.String(), key, value)
}
