// Package server wires the gateway's components together, and starts, reloads, restarts and drains them.
package server

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/backend/httpcache"
	"gateway/internal/backend/static"
	"gateway/internal/backend/upstream"
	"gateway/internal/config"
	"gateway/internal/logutil"
	"gateway/internal/ops/accesslog"
	"gateway/internal/ops/admin"
	"gateway/internal/ops/metrics"
	"gateway/internal/server/handover"
	"gateway/internal/storage/statefile"
	"gateway/internal/transport/httpserver"
	"gateway/internal/transport/spool"
	"gateway/limit"
	"gateway/proxy"
)

// Options configure a Server.
type Options struct {
	Version string
	// Watch reloads when a file of the config changes.
	Watch bool
	Log   *slog.Logger
	// Terminal receives the dashboard's link, which may contain a token and so is not logged.
	Terminal io.Writer
	Process  *handover.Process
}

// Server is a running gateway.
type Server struct {
	Options
	handler       *proxy.Handler
	httpServer    *httpserver.Server
	admin         *admin.Server
	limiter       *limit.Limiter
	policyState   *policy.State
	upstreams     *upstream.Registry
	cancelStreams context.CancelFunc

	controlSockets *controlSockets // nil if no directory is writable
	replaced       chan struct{}

	stateDirectory string                          // state_dir if this gateway has locked it, otherwise empty
	counterSaver   atomic.Pointer[statefile.Saver] // nil unless this process writes the counters
	stateLock      *os.File                        // nil if stateDirectory is empty

	secretStore       secretStore // nil without a shared store
	savedChallengeKey []byte      // the signing key in state_dir

	config       atomic.Pointer[config.Config]
	watchedFiles atomic.Pointer[[]string]

	// mu serializes reloads, restarts and shutdown, and guards the fields below.
	mu            sync.Mutex
	isStopping    bool
	listeners     listenerSet
	dashboardLink string

	cancelTasks context.CancelFunc
	tasks       sync.WaitGroup
}

// Start serves cfg in the background until Stop.
func Start(cfg *config.Config, options Options) (*Server, error) {
	s := &Server{Options: options, replaced: make(chan struct{})}
	if err := s.openLimiter(cfg); err != nil {
		return nil, err
	}
	s.createComponents(cfg)
	s.openStateDirectory(cfg)

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.applyInitialConfig(cfg); err != nil {
		s.closeComponents()
		return nil, err
	}
	s.limiter.Start()
	s.startSavingCounters()
	s.restoreChallengeKeys()
	s.startControlSockets(cfg.Path)
	if err := s.Process.ReportReady(s.Version); err != nil {
		s.Log.Warn("cannot report readiness", "error", err)
	}
	s.startAccepting()
	s.Process.Inherited.CloseFiles() // those of a later release
	s.startPeriodicTasks()
	s.Log.Info("ready", "listen", strings.Join(s.listeners.formatURLs(), " "), "version", s.Version)
	return s, nil
}

// createComponents creates the components that survive reloads.
func (s *Server) createComponents(cfg *config.Config) {
	s.handler = &proxy.Handler{
		Files:     static.New(),
		Cache:     new(httpcache.Cache),
		Buffers:   spool.NewBudget(cfg.Buffers.Total, cfg.Buffers.PerClient, s.Log),
		Metrics:   metrics.New(),
		AccessLog: accesslog.NewWriter(s.Log),
		Log:       logutil.NewThrottledLogger(s.Log, time.Second, 1),
	}
	s.handler.Snapshot.Store(&proxy.Snapshot{})
	s.handler.StreamsCtx, s.cancelStreams = context.WithCancel(context.Background())
	s.policyState = policy.NewState(s.limiter, s.Log)
	s.policyState.EnableCrawlerVerification()
	s.upstreams = upstream.NewRegistry(s.handler.Buffers, s.Log)
	s.httpServer = httpserver.New(s.handler, s.Log)
	s.httpServer.SetMaxMemory(getMemoryLimit().getConnectionBytes())
	s.admin = admin.New(admin.Sources{
		Version:         s.Version,
		Log:             s.Log,
		Store:           getStoreConnection(cfg).name,
		Metrics:         s.handler.Metrics,
		Limiter:         s.limiter,
		Upstreams:       s.upstreams,
		Budget:          s.handler.Buffers,
		Policy:          func() *policy.Policy { return s.getSnapshot().Policy },
		Cache:           s.handler.Cache,
		CacheRules:      func() *httpcache.Rules { return s.getSnapshot().CacheRules },
		Reload:          s.Reload,
		Reports:         s.newReportRegistry(),
		GatewayName:     s.getGatewayName,
		ConnectionStats: s.httpServer.GetResourceStats,
		DroppedLogLines: s.handler.AccessLog.DroppedCount,
	})
}

func (s *Server) applyInitialConfig(cfg *config.Config) error {
	if err := s.adoptListeners(cfg); err != nil {
		return err
	}
	plan, err := s.preparePlan(cfg)
	if err != nil {
		return err
	}
	s.commitPlan(plan)
	s.setWatchedFiles(cfg, nil)
	if err := s.loadCounters(); err != nil {
		return err
	}
	if err := s.adoptAdminListener(cfg, &s.Process.Inherited); err != nil {
		return fmt.Errorf("admin: %w", err)
	}
	return s.listenAdmin(cfg) // last, since its handlers need a Policy
}

func (s *Server) listenAdmin(cfg *config.Config) error {
	var settings config.Admin
	if cfg.Admin != nil {
		settings = *cfg.Admin
	}
	link, err := s.admin.Listen(settings)
	if err != nil {
		return fmt.Errorf("admin: %w", err)
	}
	if link != s.dashboardLink && link != "" {
		fmt.Fprintln(s.Terminal, "dashboard:", link)
	}
	s.dashboardLink = link
	return nil
}

// startAccepting serves the listeners that are not served yet.
func (s *Server) startAccepting() {
	for _, l := range s.listeners {
		if !l.isServing {
			l.isServing = true
			s.httpServer.Serve(l.Listener, &l.isTLS)
		}
	}
	if store := s.getSnapshot().Certs; store != nil {
		store.Start()
	}
}

// Stop closes the listeners, waits for the requests in flight, and saves the counters.
// It is called once ctx, the request to stop, is done, or Replaced is closed.
func (s *Server) Stop(ctx context.Context) error {
	s.stopPeriodicTasks()
	s.mu.Lock()
	s.isStopping = true
	s.listeners.closeAllExcept(nil)
	s.mu.Unlock()
	if !s.isReplaced() {
		s.Process.ReportStopping()
	}
	s.Log.Info("draining")

	s.drainRequests(ctx)
	s.controlSockets.closeSockets(s.isReplaced()) // first, since replaced processes change the counters through them
	err := s.closeCounters()
	s.closeComponents()
	if err != nil {
		return fmt.Errorf("the counters were not saved: %w", err)
	}
	s.Log.Info("stopped", "pid", os.Getpid())
	return nil
}

func (s *Server) closeComponents() {
	s.cancelStreams()
	s.listeners.closeAllExcept(nil)
	s.admin.Close()
	s.upstreams.Close()
	s.policyState.Close()
	if store := s.getSnapshot().Certs; store != nil {
		store.Close() // before the shared store, in which it may hold a lock
	}
	s.limiter.Close()
	s.handler.Files.Close()
	s.closeCache()
	s.handler.AccessLog.Close()
	_ = s.stateLock.Close() // it may be nil
}

func (s *Server) getSnapshot() *proxy.Snapshot { return s.handler.Snapshot.Load() }
