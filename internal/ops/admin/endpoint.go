package admin

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"gateway/internal/transport/fairshare"
)

const (
	maxHeaderBytes  = 64 << 10
	readTimeout     = 5 * time.Second
	writeTimeout    = time.Minute // a profile extends it by its duration
	idleTimeout     = 90 * time.Second
	shutdownTimeout = 2 * time.Second
)

// An endpoint is one listener and its connections.
type endpoint struct {
	listener net.Listener
	server   *http.Server
}

func (s *Server) startEndpoint(listener net.Listener, handler http.Handler, connections *fairshare.Pool) *endpoint {
	e := &endpoint{listener: listener}
	e.server = &http.Server{
		Handler:        handler,
		MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout:    readTimeout,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    idleTimeout,
		ConnState:      newConnLimiter(connections),
		ErrorLog:       slog.NewLogLogger(s.sources.Log.Handler(), slog.LevelWarn),

		DisableGeneralOptionsHandler: true, // It would respond without the token.
	}
	s.goroutines.Go(func() {
		if err := e.server.Serve(listener); !errors.Is(err, net.ErrClosed) && !errors.Is(err, http.ErrServerClosed) {
			s.sources.Log.Error("the admin listener stopped", "address", listener.Addr(), "error", err)
		}
	})
	return e
}

// stopEndpoint closes the listener immediately and drains its requests in the background,
// because one of them may be the reload that is stopping it.
func (s *Server) stopEndpoint(e *endpoint) {
	if e == nil {
		return
	}
	_ = e.listener.Close()
	s.goroutines.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		_ = e.server.Shutdown(ctx)
		_ = e.server.Close()
	})
}
