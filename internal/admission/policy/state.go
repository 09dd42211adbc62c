package policy

import (
	"cmp"
	"fmt"
	"log/slog"
	"reflect"
	"sync"

	"gateway/internal/admission/adaptive"
	"gateway/internal/admission/botverify"
	"gateway/internal/admission/challenge"
	"gateway/internal/admission/identity"
	"gateway/internal/config"
	"gateway/limit"
)

// State is what survives a reload. Each committed Policy reuses the parts that still apply.
type State struct {
	// Challenges issues challenges and verifies clearances.
	Challenges *challenge.Authority

	sessions    *identity.Sessions
	crawlers    *botverify.Verifier // nil unless EnableCrawlerVerification was called
	limiter     *limit.Limiter
	log         *slog.Logger
	concurrency *concurrencyTable
	htaccessState

	mu            sync.Mutex
	jwtSettings   *config.JWT
	tokenVerifier *identity.Verifier
	controllers   map[string]*adaptive.Controller // by limit name
	refusalRatios map[string]*refusalRatio        // by the route's match conditions
}

// NewState returns an empty State, which must be closed.
func NewState(limiter *limit.Limiter, log *slog.Logger) *State {
	return &State{
		limiter: limiter, log: log, concurrency: newConcurrencyTable(), Challenges: challenge.NewAuthority(), sessions: new(identity.Sessions),
		htaccessState: newHtaccessState(log),
	}
}

// EnableCrawlerVerification allows DNS lookups. Without it no client is a search crawler. Call it before Commit.
func (s *State) EnableCrawlerVerification() { s.crawlers = botverify.NewVerifier() }

// Close stops the goroutines of the caches. It leaves the limiter open.
func (s *State) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.configureJWT(nil)
	s.sessions.Close()
	if s.crawlers != nil {
		s.crawlers.Close()
	}
}

// attachPolicy connects p to the state, and drops what only earlier policies used.
func (s *State) attachPolicy(p *Policy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.configureJWT(p.config.JWT)
	p.tokenVerifier = s.tokenVerifier
	s.Challenges.SetSecret(p.config.Challenge.Secret)
	if s.crawlers != nil {
		s.crawlers.SetResolver(p.config.Resolver)
	}

	controllers := make(map[string]*adaptive.Controller)
	for _, l := range p.limits {
		if l.Adaptive {
			l.controller = cmp.Or(s.controllers[l.Name], adaptive.NewController())
			controllers[l.Name] = l.controller
			l.applyScale()
		}
	}
	s.controllers = controllers

	ratios := make(map[string]*refusalRatio)
	p.refusalRatios = make(map[*config.Fallback]*refusalRatio)
	for _, r := range p.config.Routes {
		if r.Fallback != nil && r.Fallback.WhenRefused > 0 {
			id := fmt.Sprintf("%q %q %q %q", r.Hosts, r.Paths, r.Methods, r.Params)
			ratios[id] = cmp.Or(s.refusalRatios[id], new(refusalRatio))
			p.refusalRatios[r.Fallback] = ratios[id]
		}
	}
	s.refusalRatios = ratios
}

// configureJWT keeps the verifier, and its cache of tokens, unless settings have changed.
func (s *State) configureJWT(settings *config.JWT) {
	if reflect.DeepEqual(settings, s.jwtSettings) {
		return
	}
	if s.tokenVerifier != nil {
		s.tokenVerifier.Close()
	}
	s.jwtSettings, s.tokenVerifier = settings, nil
	if settings != nil {
		s.tokenVerifier = identity.NewVerifier(settings, s.log)
	}
}
