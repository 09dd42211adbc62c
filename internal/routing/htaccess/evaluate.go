package htaccess

import (
	"bytes"
	"net/http"
	"slices"

	"gateway/internal/transport/httpmsg"
)

// maxInternalRedirects is the default of Apache's LimitInternalRecursion.
const maxInternalRedirects = 10

// outcome is the result of one pass. The zero value serves the pass's own path.
type outcome struct {
	status   int
	location []byte
	// target is the URL path of an internal redirect, not yet decoded. Its query is pass.query.
	target []byte
	// isUnmatched marks a status that no directive asked for, such as 404 for a missing rewrite target.
	isUnmatched bool
}

// Evaluate applies the site's .htaccess files to request, and sets e.Result.
// If none lies on the request's path, it makes no system call while the cache is warm.
func (s *Site) Evaluate(e *Evaluation, request *Request) {
	e.startRequest(s, request)
	e.walkDirectories(request.FileType)
	if len(e.sections) == 0 {
		e.site = nil
		return
	}
	e.isExistingFile = e.fileType == TypeRegular || request.HasIndexFile
	result := e.followRedirects()
	if s.AccessOnly && e.Err == nil && !e.appliesInAccessMode(result) {
		e.Path, e.Query = nil, nil
		return
	}
	e.setResult(result)
}

// Authorize applies the access and handler directives to path, the script or file that the caller
// has chosen to serve. That may be a front controller or an index that Evaluate did not see.
// It follows an Evaluate whose Result.Status was 0, and sets that status to refuse.
func (s *Site) Authorize(e *Evaluation, request *Request, path []byte) {
	wasActive := e.IsActive()
	if directory := path[:bytes.LastIndexByte(path, '/')+1]; !wasActive && bytes.HasPrefix(request.Path, directory) || wasActive && bytes.Equal(path, e.authorizedPath) {
		return
	}
	if !wasActive {
		e.startRequest(s, request)
	}
	previous := e.pass
	e.pass = pass{uri: path, query: e.query}
	if e.walkDirectories(TypeUnknown); e.fileType == TypeMissing && s.isRootPath(request.Path) {
		e.uri = e.concatenate(request.Path, []byte("index.html")) // It is served if there is no front controller.
		e.walkDirectories(TypeUnknown)
	}
	if len(e.sections) == 0 || e.fileType != TypeRegular {
		if e.pass = previous; !wasActive {
			e.site = nil
		}
		return
	}
	// Conditions on the URI see the requested one, since no internal redirect has taken place.
	e.uri = request.Path
	status := e.checkPass()
	if status == 0 {
		status = e.checkHandler()
	}
	if status != 0 || e.Err != nil {
		e.setResult(outcome{status: status})
	}
}

// appliesInAccessMode reports whether result refuses the request or hides an existing file.
// A rewrite from one static file to another, as to a WebP copy, hides nothing.
func (e *Evaluation) appliesInAccessMode(result outcome) bool {
	switch {
	case result.status >= http.StatusBadRequest && !result.isUnmatched:
		return true
	case !e.isExistingFile:
		return false
	}
	return result.status != 0 || isScript(e.walkedFilename) || hasScriptSegment(e.request.Path)
}

func isScript(filename []byte) bool { return bytes.HasSuffix(filename, []byte(".php")) }

func hasScriptSegment(path []byte) bool {
	return isScript(path) || bytes.Contains(path, []byte(".php/"))
}

// setResult sets Result from the outcome of the last pass.
func (e *Evaluation) setResult(result outcome) {
	if e.Err == nil && result.status >= http.StatusBadRequest && !e.site.AccessOnly && e.applyErrorDocument(result.status) {
		return
	}
	if e.Err != nil {
		result = outcome{status: http.StatusInternalServerError}
	}
	if e.Status, e.Location = result.status, result.location; e.Status != 0 {
		e.Path, e.Query = nil, nil
	}
}

// followRedirects runs passes until one ends without an internal redirect. The directory walk of the first is done.
func (e *Evaluation) followRedirects() outcome {
	for redirectCount := 0; ; redirectCount++ {
		result := e.runPass()
		if result.status == 0 && result.target == nil {
			result = e.resolveFile(redirectCount > 0)
		}
		switch {
		case e.Err != nil, result.target == nil:
			return result
		case redirectCount == maxInternalRedirects:
			if !e.site.AccessOnly {
				e.recordFailure(errRewriteLoop)
			}
			return outcome{status: http.StatusInternalServerError, isUnmatched: true}
		}
		if status := e.startInternalRedirect(result.target, http.StatusOK); status != 0 {
			return outcome{status: status, isUnmatched: true}
		}
	}
}

// startInternalRedirect begins a pass for target. It returns a status if target is not a path under the root.
func (e *Evaluation) startInternalRedirect(target []byte, redirectStatus int) int {
	target, _, hasFragment := bytes.Cut(target, []byte{'#'})
	query, _, _ := bytes.Cut(e.query, []byte{'#'})
	if hasFragment {
		query = nil
	}
	path, status := e.cleanTarget(target)
	if status != 0 {
		return status
	}
	e.renameEnvironment(redirectStatus)
	e.pass = e.newChild(path, query, false)
	e.Path, e.Query = path, query
	e.walkDirectories(TypeUnknown)
	return 0
}

func (e *Evaluation) cleanTarget(target []byte) (path []byte, status int) {
	path, err := e.cleaner.Clean(target)
	switch {
	case err != nil:
		return nil, http.StatusBadRequest
	case !hasPathPrefix(path, e.site.BasePath):
		return nil, http.StatusNotFound
	case &path[0] != &target[0]:
		path = e.concatenate(path) // The cleaner reuses its buffer.
	}
	return path, 0
}

// checkPass activates the containers and applies the access directives. It returns 0 or a status.
func (e *Evaluation) checkPass() int {
	if e.closedBy != nil {
		e.recordStep(e.closedBy.Directive, "status 403: ", httpmsg.ViewBytes(e.closedBy.Reason))
		return http.StatusForbidden
	}
	e.activateContainers()
	if !e.isSubrequest {
		e.applyConditionalEnvironment()
	}
	// Apache checks access once for consecutive passes with the same configuration. Its PHP handler is part of that.
	isSameHandler := isScript(e.walkedFilename) == isScript(e.parentFilename)
	if e.parentFilename != nil && isSameHandler && slices.EqualFunc(e.sections, e.parentSections, isSameSection) {
		return 0
	}
	return e.checkAccess()
}

func isSameSection(a, b activeSection) bool { return a.section == b.section }

// newChild returns the pass of an internal redirect or a subrequest.
func (p *pass) newChild(uri, query []byte, isSubrequest bool) pass {
	return pass{uri: uri, query: query, isSubrequest: isSubrequest, parentFilename: p.walkedFilename, parentSections: p.sections}
}

// runPass runs Apache's access and fixup phases, except for mod_dir.
func (e *Evaluation) runPass() outcome {
	if status := e.checkPass(); status != 0 {
		return outcome{status: status}
	}
	result := e.applyRewriteRules()
	if result.status != 0 {
		return result
	}
	if redirect := e.applyRedirects(); redirect.status != 0 {
		return redirect
	}
	e.applyStaticEnvironment()
	if result.target != nil && !e.isSubrequest {
		if redirect := e.addDirectorySlash(); redirect.status != 0 {
			return redirect
		}
	}
	return result
}

// resolveFile handles a pass that no rule has diverted: it finds a directory's
// index or a missing file's fallback, and checks the handler of the resulting file.
func (e *Evaluation) resolveFile(isRewritten bool) outcome {
	var result outcome
	switch {
	case e.fileType == TypeDirectory:
		result = e.resolveDirectory(isRewritten)
	case e.fileType == TypeMissing, len(e.pathInfo) > 0 && !isScript(e.filename):
		result = e.resolveMissingFile(isRewritten)
	}
	if result.status == 0 && result.target == nil && e.fileType == TypeRegular {
		if result.status = e.checkHandler(); result.status == 0 {
			e.authorizedPath = e.uri[:len(e.uri)-len(e.pathInfo)]
		}
	}
	return result
}
