package policy

// authorizeFallback reports whether a request that a global limit refused may go to the fallback upstream. The
// refusal preceded the access rules that depend on the body, the .htaccess files, and a route's respond or redirect.
func (p *Policy) authorizeFallback(rc *RequestContext, body BodyReader) (isAllowed bool, err error) {
	if rc.Redirect != nil || rc.Settings.Respond != nil {
		return false, nil
	}
	rc.isOverGlobalLimit = true
	if rc.bodyUnread {
		content, size, now, err := body.ReadBody()
		if err != nil || p.matchBodyParams(rc, content, size).Kind != Admitted || p.checkAccessAndLimits(rc, now).Kind != Admitted {
			return false, err
		}
	}
	rc.undoHtaccess() // a limit on a rewrite's target may have interrupted an earlier evaluation
	rc.locateTarget()
	isAllowed = p.applyHtaccess(rc, rc.DecidedAt).Kind == Admitted && rc.Htaccess.Status == 0 && rc.Settings.Respond == nil
	rc.undoHtaccess()
	return isAllowed, nil
}
