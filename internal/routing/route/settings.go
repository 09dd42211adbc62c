package route

import (
	"cmp"
	"time"

	"gateway/internal/config"
	"gateway/internal/transport/httpmsg"
)

// Settings control how a request is served. Each comes from the most specific
// route that sets it, or else from the top level of the config. Requests share
// them: do not modify them.
type Settings struct {
	Upstream string // empty when there is none, which means 404
	// VirtualHost identifies the virtual host. It is the upstream of the least specific
	// matching route that has a host, and empty if there is none.
	VirtualHost    string
	Headers        httpmsg.Header // added to responses
	RequestHeaders httpmsg.Header // see httpmsg.Request.Overrides
	RemoveHeaders  []string
	ErrorPages     []config.Page // least specific first
	CORS           config.Origins
	// At most one of Redirect, Respond and Rewrite is set.
	Redirect         *config.Redirect
	RedirectTemplate *Template // nil if Redirect has no placeholders
	Respond          *config.Page
	Rewrite          []*Template
	StripPrefix      string
	Bandwidth        *config.Rate // bytes per period
	Messages         *config.Rate
	Refusal          *config.Refusal
	Fallback         *config.Fallback
	Session          config.Session
	RateHeaders      bool
	Compress         bool
	MaxBody          int64
	Priority         config.Priority
	Challenge        config.ChallengeMode
	Timeout          time.Duration // zero means the upstream's own
	Cache            config.RouteCache
	// IsWordPress says that a route with the wordpress preset matches, so that writes purge the cache.
	IsWordPress bool
}

func newDefaultSettings(cfg *config.Config) Settings {
	return Settings{
		Upstream:    cfg.DefaultUpstream,
		Session:     cfg.Session,
		RateHeaders: cfg.RateHeaders,
		Compress:    cfg.Compress,
		MaxBody:     cfg.MaxBody,
		Challenge:   cfg.Challenge.Mode,
	}
}

func hasSettings(r *config.Route) bool {
	return len(r.RequestHeaders)+len(r.RemoveHeaders)+len(r.ErrorPages)+len(r.CORS)+len(r.Rewrite) > 0 || r.Respond != nil || r.StripPrefix != nil ||
		r.Upstream != "" || len(r.Headers) > 0 || r.Redirect != nil || r.Bandwidth != nil ||
		r.Messages != nil || r.Refusal != nil || r.Fallback != nil || r.Session != nil ||
		r.RateHeaders != nil || r.Compress != nil || r.MaxBody != nil || r.Timeout != nil || r.Cache != nil ||
		r.Preset == "wordpress" || r.Priority != nil || r.Challenge != nil
}

// resetTo copies base to s, keeping the lists of s as buffers, since applyRoute modifies them in place.
func (s *Settings) resetTo(base *Settings) {
	headers, requestHeaders, removeHeaders, errorPages := s.Headers[:0], s.RequestHeaders[:0], s.RemoveHeaders[:0], s.ErrorPages[:0]
	headers, requestHeaders = append(headers, base.Headers...), append(requestHeaders, base.RequestHeaders...)
	removeHeaders, errorPages = append(removeHeaders, base.RemoveHeaders...), append(errorPages, base.ErrorPages...)
	*s = *base
	s.Headers, s.RequestHeaders, s.RemoveHeaders, s.ErrorPages = headers, requestHeaders, removeHeaders, errorPages
}

// applyRoute overrides s with the settings of r.
func (s *Settings) applyRoute(r *Route) {
	s.Upstream = cmp.Or(r.Upstream, s.Upstream)
	if len(r.Hosts) > 0 {
		s.VirtualHost = cmp.Or(s.VirtualHost, r.Upstream)
	}
	if r.Redirect != nil || r.Respond != nil || r.rewrite != nil {
		s.Redirect, s.RedirectTemplate, s.Respond, s.Rewrite = r.Redirect, r.redirect, r.Respond, r.rewrite
	}
	if r.CORS != nil {
		s.CORS = r.CORS
	}
	overrideIfSet(&s.StripPrefix, r.StripPrefix)
	s.RemoveHeaders, s.ErrorPages = append(s.RemoveHeaders, r.RemoveHeaders...), append(s.ErrorPages, r.ErrorPages...)
	for _, header := range r.RequestHeaders {
		s.RequestHeaders = append(s.RequestHeaders.Without(header.Name), httpmsg.NewField(header.Name, header.Value))
	}
	for _, name := range r.RemoveHeaders {
		s.Headers = s.Headers.Without(name)
	}
	s.Bandwidth = cmp.Or(r.Bandwidth, s.Bandwidth)
	s.Messages = cmp.Or(r.Messages, s.Messages)
	s.Refusal = cmp.Or(r.Refusal, s.Refusal)
	s.Fallback = cmp.Or(r.Fallback, s.Fallback)
	overrideIfSet(&s.Session, r.Session)
	overrideIfSet(&s.RateHeaders, r.RateHeaders)
	overrideIfSet(&s.Compress, r.Compress)
	overrideIfSet(&s.MaxBody, r.MaxBody)
	overrideIfSet(&s.Timeout, r.Timeout)
	overrideIfSet(&s.Cache, r.Cache)
	s.IsWordPress = s.IsWordPress || r.Preset == "wordpress"
	overrideIfSet(&s.Priority, r.Priority)
	overrideIfSet(&s.Challenge, r.Challenge)

	for _, header := range r.Headers {
		s.Headers = s.Headers.Without(header.Name)
	}
	for _, header := range r.Headers {
		if header.Value != "" {
			s.Headers = append(s.Headers, httpmsg.NewField(header.Name, header.Value))
		}
	}
}

func overrideIfSet[T comparable](setting, value *T) {
	if value != nil {
		*setting = *value
	}
}
