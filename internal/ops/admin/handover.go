package admin

import (
	"cmp"
	"net"
	"net/http"

	"gateway/internal/config"
)

// GetGeneratedToken returns the token that applies if the config has none.
func (s *Server) GetGeneratedToken() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.generatedToken
}

// GetListener returns the admin listener, or nil, and its configured address.
func (s *Server) GetListener() (listener *net.TCPListener, address string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.adminEndpoint != nil {
		listener, _ = s.adminEndpoint.listener.(*net.TCPListener)
	}
	return listener, s.adminAddress
}

// Resume continues a Server that was closed, in this process or in a replaced one. generatedToken, unless empty,
// replaces the Server's own. listener is nil, or bound to the address in settings.
func (s *Server) Resume(generatedToken string, listener net.Listener, settings config.Admin) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed, s.generatedToken = false, cmp.Or(generatedToken, s.generatedToken)
	if listener != nil {
		s.credentials.Store(newCredentials(cmp.Or(settings.Token, s.generatedToken)))
		s.adminEndpoint, s.adminAddress = s.startEndpoint(listener, http.HandlerFunc(s.authenticateRequest), s.adminConnections), settings.Listen
	}
}
