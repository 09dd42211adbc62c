package httpserver

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"gateway/internal/logutil"
	"gateway/internal/transport/socket"
)

const (
	// maxIdleWorkers bounds the goroutines kept for new connections. Reusing
	// one avoids the cost of growing a new stack.
	maxIdleWorkers = 256
	// acceptRetryDelay gives file descriptors time to be released after a failed accept.
	acceptRetryDelay  = 10 * time.Millisecond
	drainPollInterval = 10 * time.Millisecond
	warningInterval   = 10 * time.Second
)

// Server serves any number of listeners with one Handler.
type Server struct {
	handler      Handler
	log          *slog.Logger
	throttledLog *slog.Logger // for warnings that a connection flood repeats
	settings     atomic.Pointer[Settings]
	http2        *http2Server
	conns        connTracker
	pools        resourcePools

	idleWorkerCount atomic.Int64
	acceptedConns   chan *connection // received by idle workers
	acceptLoops     sync.WaitGroup
	draining        atomic.Bool
}

// New returns a Server. Call Configure before Serve.
func New(handler Handler, log *slog.Logger) *Server {
	return &Server{
		handler:       handler,
		log:           log,
		throttledLog:  logutil.NewThrottledLogger(log, warningInterval, 1),
		http2:         newHTTP2Server(),
		pools:         newResourcePools(log),
		acceptedConns: make(chan *connection),
	}
}

// Configure applies settings to the connections accepted from now on.
func (s *Server) Configure(settings *Settings) { s.settings.Store(settings) }

// Serve accepts connections in the background until listener is closed.
// useTLS is loaded for each connection, so that a reload can change it.
func (s *Server) Serve(listener *socket.Listener, useTLS *atomic.Bool) {
	s.acceptLoops.Go(func() {
		for {
			conn, err := listener.Accept()
			switch {
			case err == nil:
				s.dispatchConn(conn, useTLS.Load())
			case errors.Is(err, net.ErrClosed):
				return
			case !errors.Is(err, syscall.ECONNABORTED):
				s.throttledLog.Warn("cannot accept connections; retrying", "error", err)
				s.pools.descriptors.Reclaim(s.pools.descriptors.GetStats().Used - 1)
				time.Sleep(acceptRetryDelay)
			}
		}
	})
}

// dispatchConn passes conn to a worker. If a bound is reached, it evicts connections of the heaviest client.
func (s *Server) dispatchConn(conn *socket.Conn, useTLS bool) {
	c := &connection{server: s, settings: s.settings.Load(), socket: conn, stream: conn, useTLS: useTLS}
	if c.settings.MaxUnsentBytes > 0 {
		conn.LimitUnsentBytes(c.settings.MaxUnsentBytes)
	}
	c.peer, c.local = conn.AddrPorts()
	c.client = c.settings.identifyPeer(c.peer.Addr())
	c.markWaiting()
	s.conns.openCount.Add(1)
	usage := Usage{MemoryBytes: idleConnMemory, Descriptors: 1}
	c.claims.open(s.pools, c.client, c, usage)
	s.pools.waitForDescriptors(usage)
	select {
	case s.acceptedConns <- c:
	default:
		go s.runWorker(c)
	}
}

func (s *Server) runWorker(c *connection) {
	for c != nil {
		c.runStep((*connection).negotiateAndServe)
		if s.idleWorkerCount.Add(1) > maxIdleWorkers {
			c = nil
		} else {
			c = <-s.acceptedConns
		}
		s.idleWorkerCount.Add(-1)
	}
}

// CountConnections returns the number of open client connections.
func (s *Server) CountConnections() int64 { return s.conns.openCount.Load() }

// Drain waits until the requests in flight are complete, or ctx is done.
// The listeners must be closed first.
func (s *Server) Drain(ctx context.Context) error {
	s.acceptLoops.Wait()
	close(s.acceptedConns)
	s.draining.Store(true)
	go func() { _ = s.http2.server.Shutdown(ctx) }() // sends GOAWAY; returns with ctx or the last connection
	for s.CountConnections() > 0 && ctx.Err() == nil {
		s.conns.evictIdle()
		time.Sleep(drainPollInterval)
	}
	_ = s.http2.server.Close()
	return ctx.Err()
}

// DisableKeepAlive makes each HTTP/1 connection close after its next response, and waits until no connection
// is open or ctx is done. Unlike Drain, it closes no idle connection. The listeners must be closed first.
func (s *Server) DisableKeepAlive(ctx context.Context) {
	s.acceptLoops.Wait()
	s.draining.Store(true)
	for s.CountConnections() > 0 && ctx.Err() == nil {
		time.Sleep(drainPollInterval)
	}
}
