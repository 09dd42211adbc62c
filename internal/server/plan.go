package server

import (
	"fmt"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/backend/upstream"
	"gateway/internal/config"
	"gateway/internal/ops/accesslog"
	"gateway/internal/routing/iprange"
	"gateway/internal/transport/certs"
	"gateway/internal/transport/httpserver"
	"gateway/proxy"
)

// configPlan is a config whose fallible steps have all succeeded, without
// any effect on requests. It must be either committed or aborted.
type configPlan struct {
	config      *config.Config
	policy      *policy.Policy
	upstreams   *upstream.Plan
	certs       *certs.Store // nil without TLS
	commitCerts func()       // nil unless certs is the running store
	listeners   listenerSet
	accessLog   *accesslog.Plan
}

func (s *Server) preparePlan(cfg *config.Config) (plan *configPlan, err error) {
	plan = &configPlan{config: cfg}
	if plan.policy, err = policy.Prepare(cfg, s.policyState); err != nil {
		return nil, err
	}
	if plan.upstreams, err = s.upstreams.Prepare(cfg); err != nil {
		return nil, err
	}
	if err = s.prepareCerts(plan); err != nil {
		return nil, fmt.Errorf("tls: %w", err)
	}
	if plan.listeners, err = s.listeners.bindListeners(cfg); err != nil {
		return nil, err
	}
	if plan.accessLog, err = s.handler.AccessLog.Prepare(cfg); err != nil {
		plan.listeners.closeAllExcept(s.listeners)
		return nil, fmt.Errorf("access_log: %w", err)
	}
	if plan.policy.RedirectsToHTTPS {
		plan.policy.HTTPSPort = plan.listeners[len(cfg.Listen)].Addr().Port() // the configured port may be 0
	}
	return plan, nil
}

func (s *Server) prepareCerts(plan *configPlan) (err error) {
	switch running := s.getSnapshot().Certs; {
	case plan.config.TLS == nil:
	case running != nil:
		plan.certs = running
		plan.commitCerts, err = running.Prepare(plan.config.TLS)
	default:
		shared, _ := s.secretStore.(certs.SharedStore)
		plan.certs, err = certs.New(plan.config.TLS, plan.config.StateDir, shared, s.Log)
	}
	return err
}

func (s *Server) abortPlan(plan *configPlan) {
	plan.listeners.closeAllExcept(s.listeners)
	plan.accessLog.Abort()
}

// commitPlan applies the plan, and cannot fail. New listeners accept nothing until startAccepting.
func (s *Server) commitPlan(plan *configPlan) {
	cfg, oldCerts := plan.config, s.getSnapshot().Certs
	plan.accessLog.Commit()
	plan.upstreams.Commit()
	plan.policy.Commit(time.Now())
	if plan.commitCerts != nil {
		plan.commitCerts()
	}
	for i, l := range plan.listeners {
		l.isTLS.Store(i >= len(cfg.Listen))
	}
	s.handler.Buffers.Resize(s.limitBufferSize(cfg.Buffers.Total), cfg.Buffers.PerClient)
	s.httpServer.Configure(buildHTTPSettings(plan))
	cacheRules := s.configureCache(cfg)
	s.config.Store(cfg)
	s.handler.Snapshot.Store(&proxy.Snapshot{Policy: plan.policy, Upstreams: plan.upstreams.Upstreams, Certs: plan.certs, CacheRules: cacheRules})

	s.listeners.closeAllExcept(plan.listeners)
	s.listeners = plan.listeners
	if oldCerts != nil && oldCerts != plan.certs {
		oldCerts.Close()
	}
	for _, warning := range cfg.Warnings {
		s.Log.Warn(warning)
	}
}

func buildHTTPSettings(plan *configPlan) *httpserver.Settings {
	settings := &httpserver.Settings{ClientTimeout: plan.config.ClientTimeout, MaxUnsentBytes: getMemoryLimit().getMaxUnsentBytes()}
	if plan.certs != nil {
		settings.TLS = plan.certs.TLSConfig()
	}
	if len(plan.config.TrustedProxies) > 0 {
		settings.IsTrustedProxy = iprange.NewSet(plan.config.TrustedProxies).Contains
	}
	if plan.config.ProxyProtocol {
		settings.SendsProxyHeader = settings.IsTrustedProxy
	}
	return settings
}
