package policy

import (
	"bytes"
	"cmp"
	"errors"
	"log/slog"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"gateway/internal/admission/htpasswd"
	"gateway/internal/config"
	"gateway/internal/logutil"
	"gateway/internal/routing/docroot"
	"gateway/internal/routing/htaccess"
	"gateway/internal/transport/httpmsg"
)

// htaccessState is the part of a State that .htaccess files and basic_auth use.
type htaccessState struct {
	htaccessCache *htaccess.Cache
	passwords     *htpasswd.Verifier
	requestLog    *slog.Logger // throttled, since clients can trigger its messages
}

func newHtaccessState(log *slog.Logger) htaccessState {
	const logInterval, logBurst = 10 * time.Second, 20
	log = logutil.NewThrottledLogger(log, logInterval, logBurst)
	return htaccessState{htaccess.NewCache(log), htpasswd.NewVerifier(), log}
}

// htaccessBuffers is the part of a RequestContext that the .htaccess phase reuses.
type htaccessBuffers struct {
	authenticator  requestAuthenticator
	userName       []byte // backs Authentication.User
	indexPath      []byte
	accessOnlySite htaccess.Site // see evaluateRequestedPath
	scriptParams   httpmsg.Header
	// requestedPath and requestedQuery are Path and Query before a .htaccess file rewrote them.
	requestedPath, requestedQuery []byte
}

// newHtaccessSite returns nil if upstream applies no .htaccess files.
func newHtaccessSite(upstream *config.Upstream, root *docroot.Root, cache *htaccess.Cache) *htaccess.Site {
	if !upstream.ReadsHtaccess() {
		return nil
	}
	rootIndexNames, indexNames := slices.Compact([]string{"index.php", upstream.Index, "index.html"}), []string{"index.php", "index.html"}
	if upstream.Static {
		rootIndexNames, indexNames = indexNames[1:], indexNames[1:]
	}
	return &htaccess.Site{
		Cache: cache, Root: strings.TrimSuffix(path.Clean(upstream.Root), "/"), BasePath: upstream.BasePath,
		RootIndexNames: rootIndexNames, IndexNames: indexNames,
		AccessOnly: upstream.Htaccess == config.HtaccessAccess, IsLocal: root.IsOnLocalDisk(),
	}
}

// applyHtaccess evaluates the .htaccess files of the request's upstream, and routes the request to
// their internal target, if any. It runs after the limits, so that their refusal needs no directory walk.
// A refusal or redirect by a .htaccess file is the response to an admitted request, in rc.Htaccess.Status.
func (p *Policy) applyHtaccess(rc *RequestContext, now time.Time) Verdict {
	rc.isHtaccessApplied = true
	site, e := rc.htaccessSite, &rc.Htaccess
	if site == nil || rc.Redirect != nil || rc.Settings.Respond != nil || !site.Contains(rc.Path) {
		return Verdict{}
	}
	rc.authenticator = requestAuthenticator{p, rc}
	rc.requestedPath, rc.requestedQuery = rc.Path, rc.Query
	request := htaccess.Request{
		HTTP: rc.Request, Client: rc.ClientAddr, HTTPS: rc.HTTPS, Time: now,
		Path: rc.Path, Query: rc.Query, FileType: fileTypeByPathType[rc.Target.PathType], Authenticator: &rc.authenticator,
	}
	request.HasIndexFile = rc.Target.PathType == docroot.PathDirectory && bytes.HasPrefix(rc.getServedPath(), rc.Path)
	if rc.RouteRewrite.Template == nil || !rc.evaluateRequestedPath(request) {
		site.Evaluate(e, &request)
	}
	verdict := p.followHtaccessTarget(rc, now)
	if rc.Target.Kind == docroot.Script && rc.Root.ReplacesMissingScript() {
		_ = rc.Root.Resolve(&rc.Target) // The script to authorize may be the front controller. Serving logs any error.
	}
	if servedPath := rc.getServedPath(); verdict.Kind == Admitted && e.Status == 0 && servedPath != nil {
		if site.Authorize(e, &request, servedPath); e.Status != 0 {
			verdict = p.followHtaccessTarget(rc, now)
		}
	}
	if e.Err != nil {
		p.state.requestLog.Warn("cannot evaluate the .htaccess files", "upstream", rc.UpstreamName, "path", string(request.Path), "error", e.Err)
	}
	if e.Status != 0 {
		rc.needsBody = false
	}
	return verdict
}

// evaluateRequestedPath applies the access directives to the path that a route has rewritten, and reports whether they
// refuse it. The application may still route by that path, which it receives as REQUEST_URI.
func (rc *RequestContext) evaluateRequestedPath(request htaccess.Request) (isRefused bool) {
	rc.accessOnlySite = *rc.htaccessSite
	rc.accessOnlySite.AccessOnly = true
	request.Path, request.Query, request.FileType, request.HasIndexFile = rc.Match.Path, rc.Match.Query, htaccess.TypeUnknown, false
	if !rc.accessOnlySite.Contains(request.Path) {
		return false
	}
	rc.accessOnlySite.Evaluate(&rc.Htaccess, &request)
	return rc.Htaccess.Status >= http.StatusBadRequest
}

// followHtaccessTarget routes the request to the rewritten path or error document, under that path's restrictions too.
func (p *Policy) followHtaccessTarget(rc *RequestContext, now time.Time) Verdict {
	e := &rc.Htaccess
	if e.Path == nil || bytes.Equal(e.Path, rc.getServedPath()) && bytes.Equal(e.Query, rc.Query) {
		return Verdict{} // Routing has already matched the restrictions of the front controller.
	}
	if err := p.rewriteRequest(rc, e.Path, e.Query); err != nil {
		return Verdict{Kind: BadRequest, Reason: err.Error()}
	}
	if rc.isCacheRefresh {
		rc.Settings = rc.Match.ApplyProtectiveSettings()
		return Verdict{}
	}
	verdict := p.checkAccessAndLimits(rc, now)
	if e.Status != 0 && (verdict.Kind != Admitted && verdict.Kind != Limited || rc.getServedPath() == nil || rc.Settings.Respond != nil) {
		rc.Settings = rc.Match.Settings // without the respond of the document
		e.Path = nil                    // The error is sent without its document.
		return Verdict{}
	}
	return verdict
}

var errRefreshRefused = errors.New("a .htaccess file refuses or redirects the request")

// applyRefreshHtaccess evaluates the .htaccess files for a cache refresh.
func (p *Policy) applyRefreshHtaccess(rc *RequestContext) error {
	rc.isCacheRefresh = true
	if p.applyHtaccess(rc, rc.DecidedAt).Kind != Admitted || rc.Htaccess.Status != 0 {
		return errRefreshRefused
	}
	return nil
}

// applyFallbackHtaccess evaluates the .htaccess files of a fallback upstream.
func (p *Policy) applyFallbackHtaccess(rc *RequestContext) {
	rc.htaccessSite = p.upstreamRoots[rc.UpstreamName].htaccessSite
	if verdict := p.applyHtaccess(rc, rc.DecidedAt); verdict.Kind != Admitted {
		rc.Htaccess.Result = htaccess.Result{Status: verdict.Kind.HTTPStatus(), Realm: cmp.Or(rc.Authentication.Realm, rc.Htaccess.Realm)}
	} else if page := rc.Settings.Respond; page != nil {
		rc.Htaccess.Result = htaccess.Result{Status: page.Status}
	}
}

// undoHtaccess restores the path and query that the .htaccess files were evaluated for.
func (rc *RequestContext) undoHtaccess() {
	if rc.Htaccess.IsActive() {
		rc.Path, rc.Query = rc.requestedPath, rc.requestedQuery
		rc.Htaccess.Reset()
	}
}

// fileTypeByPathType lets the directory walk reuse routing's stat call.
var fileTypeByPathType = [...]htaccess.FileType{
	docroot.PathUnchecked: htaccess.TypeUnknown, docroot.PathMissing: htaccess.TypeMissing,
	docroot.PathRegular: htaccess.TypeRegular, docroot.PathDirectory: htaccess.TypeDirectory,
}

// getServedPath returns the URL path of the script or file that Target names, or nil.
func (rc *RequestContext) getServedPath() []byte {
	switch {
	case rc.Target.Kind == docroot.Script:
		return rc.Target.ScriptName
	case rc.Target.Kind != docroot.File:
		return nil
	case rc.Path[len(rc.Path)-1] == '/':
		rc.indexPath = append(append(rc.indexPath[:0], rc.Path...), "index.html"...)
		return rc.indexPath
	}
	return rc.Path
}

// BuildScriptParams returns the FastCGI variables that .htaccess files and Basic authentication add.
func (rc *RequestContext) BuildScriptParams() httpmsg.Header {
	params := rc.scriptParams[:0]
	for name, value := range rc.Htaccess.AllVariables() {
		// Given REDIRECT_URL, PHP-FPM would discard PATH_INFO.
		if len(rc.Target.PathInfo) == 0 || string(name) != "REDIRECT_URL" {
			params = append(params, httpmsg.Field{Name: name, Value: value})
		}
	}
	if user := rc.Authentication.User; user != nil {
		params = append(params, httpmsg.NewField("AUTH_TYPE", "Basic"), httpmsg.Field{Name: httpmsg.ViewBytes("REMOTE_USER"), Value: user})
	}
	rc.scriptParams = params
	return params
}
