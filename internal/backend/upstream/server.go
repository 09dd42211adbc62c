package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"sync/atomic"
	"time"

	"gateway/internal/backend/fastcgi"
	"gateway/internal/backend/http1client"
	"gateway/internal/backend/protocol"
	"gateway/internal/config"
	"gateway/internal/syncutil"
)

// server is one address of a group, with its transport and its health state.
type server struct {
	address   config.Server
	rootCAs   *x509.CertPool
	group     *group
	transport protocol.Transport

	inFlightCount atomic.Int64 // requests that have selected this server, including watchCount
	pendingCount  atomic.Int64 // those that are connected, and have neither ended nor timed out
	watchCount    atomic.Int64 // those that have ended and have a workerWatch
	overdueCount  atomic.Int64 // those of watchCount that have timed out
	// sinceProbeCount counts the pending requests that connected after the probe in flight, if there is one.
	sinceProbeCount atomic.Pointer[atomic.Int64]
	exitSampler     exitSampler

	successCount  atomic.Uint64
	progressCount atomic.Uint64 // increases with every response or part of one
	// stalledAtProgress is progressCount+1 if that did not change during a whole upstream timeout.
	stalledAtProgress atomic.Uint64
	outage            outageTracker
	breaker           circuitBreaker
	openedCount       atomic.Uint64          // transitions from closed to open
	openCause         atomic.Pointer[string] // the error of the last such transition

	unconfirmedFailures  atomic.Int64 // count toward the breaker only if a probe fails too
	isHealthCheckFailing atomic.Bool  // the last check of health.path failed
	// allowHalfOpenRequest admits one client request through an open breaker; see prober.probeHalfOpenServer.
	allowHalfOpenRequest atomic.Bool

	proberNotifier syncutil.Notifier
	hasProber      bool // guarded by Registry.mu
	// lifetime ends, by stopTasks, when the server is removed. It stops the prober and the worker watches.
	lifetime  context.Context
	stopTasks context.CancelFunc
}

func newServer(g *group, address config.Server, settings *config.Upstream) *server {
	s := &server{address: address, rootCAs: settings.CA, group: g, proberNotifier: syncutil.NewNotifier()}
	s.lifetime, s.stopTasks = context.WithCancel(context.Background())
	var tlsConfig *tls.Config
	if address.TLS {
		serverName, _, _ := net.SplitHostPort(address.Address) // validated by config
		tlsConfig = &tls.Config{
			ServerName:         serverName,
			RootCAs:            settings.CA,
			MinVersion:         tls.VersionTLS12,
			NextProtos:         []string{"http/1.1"},
			ClientSessionCache: tls.NewLRUClientSessionCache(1),
		}
	}
	if dial := protocol.NewDialFunc(address.Network, address.Address, tlsConfig); settings.PHP {
		s.transport = fastcgi.NewTransport(dial)
	} else {
		s.transport = http1client.NewTransport(dial, s.getDefaultHost())
	}
	return s
}

// getDefaultHost returns the Host for a request that has none.
func (s *server) getDefaultHost() string {
	if s.address.Network == "unix" {
		return "localhost"
	}
	return s.address.Address
}

func (s *server) isAvailable() bool { return s.breaker.getState() == BreakerClosed }

// recordSuccess resets the failure count, unless the health check is failing.
func (s *server) recordSuccess() {
	s.successCount.Add(1)
	s.progressCount.Add(1)
	if !s.isHealthCheckFailing.Load() {
		s.breaker.recordSuccess()
	}
}

// recordUnconfirmedFailure schedules a probe for a failure that the request itself may have caused.
func (s *server) recordUnconfirmedFailure() {
	s.unconfirmedFailures.Add(1)
	s.proberNotifier.Notify()
}

// recordConnectError starts or extends an outage if err shows that the server is not running.
func (s *server) recordConnectError(err error) {
	if isNotListening(err) {
		s.outage.recordRefusal(time.Now(), s.successCount.Load())
	}
}

// isStalled reports whether the server has sent nothing since a whole upstream timeout began.
func (s *server) isStalled() bool { return s.stalledAtProgress.Load() == s.progressCount.Load()+1 }

// recordFailures counts failures that the server caused.
func (s *server) recordFailures(cause error, count int64) {
	if s.breaker.recordFailures(time.Now(), count) {
		s.openCause.Store(new(cause.Error()))
		s.openedCount.Add(1)
		s.group.getOwner().log.Warn("breaker opened", "server", s.address.String(), "error", cause.Error())
		s.group.resizeQueue()
		s.proberNotifier.Notify()
	}
}

// recordRecovery closes the breaker.
func (s *server) recordRecovery() {
	s.allowHalfOpenRequest.Store(false)
	s.isHealthCheckFailing.Store(false)
	s.unconfirmedFailures.Store(0)
	if s.breaker.close() {
		s.group.getOwner().log.Info("breaker closed", "server", s.address.String())
		s.group.resizeQueue()
	}
}
