// Package admin is the operator's interface: a JSON API, Prometheus metrics and a dashboard,
// served on a control socket and, behind a token, on the admin address.
package admin

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/backend/httpcache"
	"gateway/internal/backend/upstream"
	"gateway/internal/config"
	"gateway/internal/ops/metrics"
	"gateway/internal/storage/nodereport"
	"gateway/internal/transport/fairshare"
	"gateway/internal/transport/spool"
	"gateway/limit"
)

// Sources are the components of a running gateway that the API reads and controls. All are required.
type Sources struct {
	Version string
	// Store is "redis" or "memcached", and empty if counters are kept only in memory.
	Store           string
	Log             *slog.Logger
	Metrics         *metrics.Recorder
	Limiter         *limit.Limiter
	Upstreams       *upstream.Registry
	Budget          *spool.Budget
	Policy          func() *policy.Policy
	Cache           *httpcache.Cache
	CacheRules      func() *httpcache.Rules // nil if no route has a cache
	Reload          func() error
	DroppedLogLines func() uint64
	ConnectionStats func() []fairshare.Stats
	Reports         *nodereport.Registry // nil without a shared store
	GatewayName     func() string
}

// Server serves the operator's interface. It outlives reloads.
type Server struct {
	sources        Sources
	startTime      time.Time
	routes         http.Handler
	generatedToken string
	credentials    atomic.Pointer[credentials]
	goroutines     sync.WaitGroup

	adminConnections           *fairshare.Pool
	keyEvictions, banEvictions increaseTracker

	mu                             sync.Mutex
	controlEndpoint, adminEndpoint *endpoint
	adminAddress                   string // the configured address of adminEndpoint
	closed                         bool
}

// New returns a Server with no listener.
func New(sources Sources) *Server {
	s := &Server{sources: sources, startTime: time.Now(), generatedToken: rand.Text()}
	s.adminConnections = fairshare.NewPool("admin_connections", maxConnections, sources.Log)
	s.routes = s.newRoutes()
	return s
}

// ServeControl serves the API on the control socket, without a token.
func (s *Server) ServeControl(listener net.Listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.controlEndpoint = s.startEndpoint(listener, s.routes, fairshare.NewPool("control_connections", maxConnections, s.sources.Log))
}

// Listen applies the admin settings, at start and on each reload; an empty address turns the
// listener off. After an error the previous settings remain. The link contains the token only if
// it was generated, since the operator has no other way to learn that one.
func (s *Server) Listen(settings config.Admin) (dashboardLink string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return "", net.ErrClosed
	}
	token, query := settings.Token, ""
	if token == "" {
		token, query = s.generatedToken, "token="+s.generatedToken
	}
	// Swap the token first, so that a new address never accepts the old token.
	previous := s.credentials.Swap(newCredentials(token))
	if err := s.rebindListener(settings.Listen); err != nil {
		s.credentials.Store(previous)
		return "", err
	}
	if s.adminEndpoint == nil {
		return "", nil
	}
	link := url.URL{Scheme: "http", Host: formatDashboardAddr(s.adminEndpoint.listener.Addr()), Path: "/", RawQuery: query}
	return link.String(), nil
}

func (s *Server) rebindListener(address string) error {
	if address == s.adminAddress {
		return nil
	}
	previous := s.adminAddress
	err := s.replaceAdminEndpoint(address)
	if errors.Is(err, syscall.EADDRINUSE) && previous != "" {
		// The current endpoint may hold the port, as in a change from 127.0.0.1:9090 to :9090.
		_ = s.replaceAdminEndpoint("")
		if err = s.replaceAdminEndpoint(address); err != nil {
			return errors.Join(err, s.replaceAdminEndpoint(previous))
		}
	}
	return err
}

// replaceAdminEndpoint replaces adminEndpoint, or changes nothing if it cannot listen.
func (s *Server) replaceAdminEndpoint(address string) error {
	var opened *endpoint
	if address != "" {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		opened = s.startEndpoint(listener, http.HandlerFunc(s.authenticateRequest), s.adminConnections)
	}
	s.stopEndpoint(s.adminEndpoint)
	s.adminEndpoint, s.adminAddress = opened, address
	return nil
}

// formatDashboardAddr turns a wildcard address into one that a browser on this host can open.
func formatDashboardAddr(addr net.Addr) string {
	if tcp, ok := addr.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		return fmt.Sprintf("127.0.0.1:%d", tcp.Port)
	}
	return addr.String()
}

// Close stops listening and waits up to shutdownTimeout for requests in flight.
func (s *Server) Close() {
	s.mu.Lock()
	s.stopEndpoint(s.controlEndpoint)
	s.stopEndpoint(s.adminEndpoint)
	s.controlEndpoint, s.adminEndpoint, s.adminAddress, s.closed = nil, nil, "", true
	s.mu.Unlock()
	s.goroutines.Wait()
}
