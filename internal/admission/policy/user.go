package policy

import (
	"time"

	"gateway/internal/admission/identity"
)

// getToken returns nil unless the request has a valid JWT as its bearer token.
func (p *Policy) getToken(rc *RequestContext, now time.Time) *identity.Token {
	if !rc.hasToken && p.tokenVerifier != nil {
		text, _ := rc.Request.Header.GetBearerToken() // conflicting tokens count as none
		rc.token, rc.hasToken = p.tokenVerifier.Verify(text, now), true
	}
	return rc.token
}

// getUser returns what the application last reported about the request's session.
func (p *Policy) getUser(rc *RequestContext, now time.Time) identity.User {
	if !rc.hasUser {
		rc.user, rc.hasUser = p.state.sessions.FindUser(rc.buildSessionRequest(), now), true
	}
	return rc.user
}

func (rc *RequestContext) buildSessionRequest() *identity.SessionRequest {
	rc.session.VirtualHost, rc.session.Source, rc.session.Header = rc.Settings.VirtualHost, rc.Settings.Session, rc.Request.Header
	return &rc.session
}
