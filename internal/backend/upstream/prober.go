package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"gateway/internal/backend/protocol"
	"gateway/internal/routing/docroot"
	"gateway/internal/syncutil"
	"gateway/internal/transport/httpmsg"
	"gateway/internal/transport/socket"
)

const (
	probeTimeout = 2 * time.Second
	// minProbeInterval separates the probes that failed requests trigger.
	minProbeInterval = 100 * time.Millisecond
	// failingCheckInterval replaces health.every after a failed health check.
	failingCheckInterval = 500 * time.Millisecond
	idleSweepInterval    = 5 * time.Second

	// missingScript makes a PHP-FPM worker respond with 404 without running any code.
	missingScript = "/gateway-probe/missing.php"
)

// prober is the goroutine that checks one server's health and closes its stale connections.
type prober struct {
	server      *server
	lastProbeAt time.Time
}

var probeRoundTripPool syncutil.Pool[protocol.RoundTrip]

// runProbeLoop returns when ctx is done.
func (p *prober) runProbeLoop(ctx context.Context) {
	s := p.server
	defer s.transport.Close()
	sweepTicker := time.NewTicker(idleSweepInterval)
	defer sweepTicker.Stop()
	for ctx.Err() == nil {
		now := time.Now()
		switch delay := p.getProbeDelay(now); {
		case delay > 0:
			select {
			case <-ctx.Done():
			case <-s.proberNotifier:
			case <-time.After(delay):
			case now = <-sweepTicker.C:
				s.transport.CloseStaleConns(now)
			}
			continue
		case s.isAvailable():
			p.probeAvailableServer(ctx)
		case s.outage.isRestarting(now):
			p.probeRestartingServer(ctx)
		case s.breaker.tryHalfOpen(now):
			p.probeHalfOpenServer(ctx)
		}
		p.lastProbeAt = time.Now()
	}
}

func (p *prober) getProbeDelay(now time.Time) time.Duration {
	s := p.server
	var interval time.Duration
	switch health := s.group.getOwner().config.Health; {
	case !s.isAvailable() && s.outage.isRestarting(now):
		interval = restartPollInterval
	case !s.isAvailable():
		return s.breaker.getTimeUntilHalfOpen(now)
	case s.unconfirmedFailures.Load() > 0:
		interval = minProbeInterval
	case health == nil:
		return time.Hour // a notification ends the wait
	case s.isHealthCheckFailing.Load():
		interval = min(health.Every, failingCheckInterval)
	default:
		interval = health.Every
	}
	return p.lastProbeAt.Add(interval).Sub(now)
}

// probeAvailableServer counts the unconfirmed failures toward the breaker if the probe fails.
func (p *prober) probeAvailableServer(ctx context.Context) {
	s := p.server
	settings := s.group.getOwner().config
	hasHealthPath := settings.Health != nil
	err := p.checkHealth(ctx)
	if errors.Is(err, errProbeInconclusive) {
		return // any unconfirmed failures cause another probe
	}
	failureCount := s.unconfirmedFailures.Swap(0)
	if ctx.Err() != nil || isLocalResourceError(err) {
		return
	}
	s.isHealthCheckFailing.Store(hasHealthPath && err != nil)
	if err == nil {
		s.breaker.recordSuccess()
	} else {
		s.recordFailures(err, max(failureCount, 1))
	}
	if settings.PHP && isProbeUnanswered(err) && s.overdueCount.Load() > 0 {
		s.unconfirmedFailures.Add(1) // a hung pool holds every slot, so no request would cause the next probe
	}
}

// probeRestartingServer closes the breaker without waiting for breaker.open_for, since requests are waiting.
func (p *prober) probeRestartingServer(ctx context.Context) {
	if p.checkHealth(ctx) == nil {
		p.server.recordRecovery()
	}
}

// probeHalfOpenServer closes or reopens the breaker without risking a client's request.
func (p *prober) probeHalfOpenServer(ctx context.Context) {
	s := p.server
	err := p.checkHealth(ctx)
	if err == nil {
		s.recordRecovery()
		return
	}
	// "/" may be the only failing page of a server that has recovered. So if no
	// other server is available, one client request acts as a second probe.
	settings := s.group.getOwner().config
	_, isUnreachable := errors.AsType[*connectError](err)
	s.allowHalfOpenRequest.Store(!settings.PHP && settings.Health == nil && !isUnreachable)
	s.breaker.reopen(time.Now())
}

// connectError marks a probe that could not connect.
type connectError struct{ error }

func (e *connectError) Unwrap() error { return e.error }

var errProbeInconclusive = errors.New("probe: no response, but earlier requests may be occupying every worker")

func isProbeUnanswered(err error) bool {
	return protocol.IsTimeout(err) || errors.Is(err, socket.ErrBacklogFull)
}

// checkHealth sends one probe. It returns nil if the server is healthy, and
// errProbeInconclusive if a busy server and a hung one cannot be distinguished yet.
func (p *prober) checkHealth(ctx context.Context) error {
	s := p.server
	progressCount, sinceProbeCount := s.progressCount.Load(), new(atomic.Int64)
	s.sinceProbeCount.Store(sinceProbeCount)
	defer s.sinceProbeCount.Store(nil)
	request, isHealthPath, err := buildProbeRequest(s.group.getOwner(), s.getDefaultHost())
	if err != nil {
		return err
	}
	status, err := p.sendProbe(ctx, request)
	switch {
	case isProbeUnanswered(err) && s.progressCount.Load() != progressCount:
		return nil // the server responded to other requests meanwhile, so it is only busy
	case isProbeUnanswered(err) && s.pendingCount.Load() > sinceProbeCount.Load() && !s.isStalled():
		return errProbeInconclusive
	case err != nil:
		return fmt.Errorf("probe: %w", err)
	case isHealthPath && status >= http.StatusBadRequest, isGatewayErrorStatus(status):
		return fmt.Errorf("probe: %s %s returned status %d", request.Method, request.Target, status)
	}
	return nil
}

// sendProbe uses a new connection and no slot, and reads only the response header.
func (p *prober) sendProbe(ctx context.Context, request *protocol.Request) (status int, err error) {
	startedAt := time.Now()
	conn, err := p.server.transport.Dial(probeTimeout)
	if errors.Is(err, socket.ErrBacklogFull) {
		time.Sleep(minProbeInterval) // lets other requests complete, which shows that the server is up
	}
	if err != nil {
		p.server.recordConnectError(err)
		return 0, &connectError{err}
	}
	defer conn.Socket().Abort()
	defer context.AfterFunc(ctx, conn.Socket().Abort)()

	roundTrip := probeRoundTripPool.Get()
	defer probeRoundTripPool.Put(roundTrip)
	defer roundTrip.Reset()
	roundTrip.Request, roundTrip.IdleTimeout = *request, probeTimeout
	if err = roundTrip.Begin(conn); err == nil {
		err = roundTrip.Send(startedAt)
	}
	if errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		// A stopping server resets its backlog. That may open the breaker before any connection is refused.
		p.server.outage.recordRefusal(time.Now(), p.server.successCount.Load())
	}
	return roundTrip.Response.Status, err
}

// buildProbeRequest returns the request for health.path, or else one that any live server responds to.
func buildProbeRequest(u *Upstream, host string) (request *protocol.Request, isHealthPath bool, err error) {
	loopback := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 80)
	request = &protocol.Request{
		Request: &httpmsg.Request{
			Method: []byte("HEAD"), Target: []byte("/"), Host: []byte(host), Proto: []byte("HTTP/1.1"),
			Header: httpmsg.Header{httpmsg.NewField("User-Agent", "gateway-health")},
			Peer:   loopback, Local: loopback,
		},
		ClientAddr: loopback.Addr(), ConstantParams: u.constantParams,
	}
	if isHealthPath = u.config.Health != nil; isHealthPath {
		request.Method, request.Target = []byte("GET"), []byte(u.config.Health.Path)
	}
	if !u.config.PHP {
		return request, isHealthPath, nil
	}
	request.Host = []byte("localhost")
	if isHealthPath {
		_, request.Query = request.SplitTarget()
		if request.Script, err = resolveHealthScript(u.root, u.config.Health.Path); err != nil || request.Script.Kind == docroot.Script {
			return request, true, err
		}
	}
	// A static file at health.path would not test PHP, so missingScript is requested instead.
	request.Script = &docroot.Target{ScriptName: []byte(missingScript), ScriptFilename: []byte(missingScript)}
	return request, false, nil
}

func resolveHealthScript(root *docroot.Root, healthPath string) (*docroot.Target, error) {
	healthURL, err := url.ParseRequestURI(healthPath)
	if err != nil {
		return nil, fmt.Errorf("health.path: %w", err)
	}
	cleanPath := path.Clean(healthURL.Path)
	if cleanPath != "/" && strings.HasSuffix(healthURL.Path, "/") {
		cleanPath += "/"
	}
	script := new(docroot.Target)
	if root.Locate(script, []byte(cleanPath)); script.Kind == docroot.Script {
		err = root.Resolve(script)
	}
	if err == nil && script.Kind == docroot.NotFound {
		err = fmt.Errorf("health.path: %s does not exist", cleanPath)
	}
	return script, err
}
