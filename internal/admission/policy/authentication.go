package policy

import (
	"net/http"

	"gateway/internal/admission/htpasswd"
)

// Authentication is the result of checking a request's Basic credentials.
type Authentication struct {
	// Realm is that of the challenge for an Unauthorized verdict.
	Realm string
	htpasswd.Result
}

// checkBasicAuth applies basic_auth of the matching routes.
func (p *Policy) checkBasicAuth(rc *RequestContext) Verdict {
	for _, r := range rc.Match.Restrictions {
		if r.BasicAuth == nil {
			continue
		}
		rc.Authentication.Realm = r.BasicAuth.Realm
		switch p.verifyCredentials(rc, r.BasicAuth.File) {
		case 0:
		case http.StatusUnauthorized:
			return Verdict{Kind: Unauthorized}
		case http.StatusInternalServerError:
			return Verdict{Kind: Failed}
		default:
			return Verdict{Kind: Limited, RetryAfter: rc.Authentication.RetryAfter, Reason: "too many password attempts"}
		}
	}
	return Verdict{}
}

// verifyCredentials sets rc.Authentication.Result, and returns its status.
func (p *Policy) verifyCredentials(rc *RequestContext, userFile string) int {
	if p.isReplaying { // Access logs contain no passwords.
		return 0
	}
	result := p.state.passwords.Verify(rc.userName[:0], userFile, rc.Request.Header.Get("Authorization"), rc.IPKey, rc.DecidedAt)
	if result.Err != nil {
		p.state.requestLog.Warn("cannot verify a password", "file", userFile, "error", result.Err)
	}
	if rc.Authentication.Result = result; result.Status == 0 {
		rc.userName = result.User
	}
	return result.Status
}

// requestAuthenticator implements htaccess.Authenticator.
type requestAuthenticator struct {
	policy *Policy
	rc     *RequestContext
}

func (a *requestAuthenticator) Authenticate(userFile string) (user []byte, status int) {
	status = a.policy.verifyCredentials(a.rc, userFile)
	return a.rc.Authentication.User, status
}

func (a *requestAuthenticator) IsGroupMember(groupFile, group string, user []byte) bool {
	isMember, err := a.policy.state.passwords.IsGroupMember(groupFile, group, user, a.rc.DecidedAt)
	if err != nil {
		a.policy.state.requestLog.Warn("cannot read a group file", "error", err)
	}
	return isMember
}
