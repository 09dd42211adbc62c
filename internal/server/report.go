package server

import (
	"os"

	"gateway/internal/storage/nodereport"
)

// newReportRegistry returns nil without a shared store.
func (s *Server) newReportRegistry() *nodereport.Registry {
	if store, ok := s.secretStore.(nodereport.Store); ok {
		return nodereport.NewRegistry(store)
	}
	return nil
}

// getGatewayName returns the host name and the first listen address, by which the other gateways list this one.
func (s *Server) getGatewayName() string {
	name, _ := os.Hostname() // the address alone is still a name
	cfg := s.config.Load()
	if len(cfg.Listen) > 0 {
		return name + " " + cfg.Listen[0]
	}
	if cfg.TLS != nil {
		return name + " " + cfg.TLS.Listen[0]
	}
	return name
}
