package server

import (
	"context"
	"time"
)

const (
	// drainTimeout is how long requests in flight may take once the gateway is stopping.
	drainTimeout = 25 * time.Second
	// replacedDrainTimeout is the same after a restart, when nothing waits for this process to exit.
	replacedDrainTimeout = 15 * time.Minute
	// streamDrainTimeout is the same for event streams and WebSockets, in both cases.
	streamDrainTimeout = 5 * time.Second
	// idleGracePeriod is how long a replaced process keeps connections that have no request in flight.
	// Closing one would fail a request or a TLS handshake that the client has just started.
	idleGracePeriod = 3 * time.Second
)

// drainRequests waits for the requests in flight, at most until drainTimeout after stopCtx is done.
func (s *Server) drainRequests(stopCtx context.Context) {
	ctx, cancel := context.WithTimeout(context.Background(), replacedDrainTimeout)
	defer cancel()
	go func() {
		select {
		case <-stopCtx.Done():
			defer time.AfterFunc(drainTimeout, cancel).Stop()
			<-ctx.Done()
		case <-ctx.Done():
		}
	}()
	defer time.AfterFunc(streamDrainTimeout, s.cancelStreams).Stop()
	if s.isReplaced() {
		graceCtx, cancelGrace := context.WithTimeout(stopCtx, idleGracePeriod)
		defer cancelGrace()
		s.httpServer.DisableKeepAlive(graceCtx)
	}
	if s.httpServer.Drain(ctx) != nil {
		s.Log.Warn("some requests did not finish in time", "connections", s.httpServer.CountConnections())
	}
}
