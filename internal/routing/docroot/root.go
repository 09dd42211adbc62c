// Package docroot maps a request path to a script or file under a document root.
//
// It works in two steps. Locate runs before the limits, for requests that will
// be refused too, so it accesses the disk only when the path is not enough.
// Resolve runs for admitted requests, and checks that a script exists.
package docroot

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"path"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"gateway/internal/config"
	"gateway/internal/routing/route"
	"gateway/internal/transport/httpmsg"
)

var rootIndexScript = []byte("/" + indexScript)

const (
	indexScript = "index.php"
	indexPage   = "index.html"
)

// Root is an upstream's document root. It is safe for concurrent use. A nil
// Root represents an HTTP upstream that has none.
type Root struct {
	dir                       string // empty if PHP's files are on another machine
	phpDir                    string // empty if PHP-FPM uses the same path as the gateway
	isOnLocalDisk             bool
	isPHP                     bool
	isStaticSite              bool   // the upstream has no servers
	basePath                  string // empty, or starts with a slash
	index                     []byte // the front controller's SCRIPT_NAME
	hasCustomIndex            bool   // index is not the root's index.php
	indexHandlesMissingScript bool
	exposed                   route.PathSet
	pathInfo                  bool
	release                   atomic.Pointer[release]
	topLevelNames             map[string]bool // nil until Freeze
	recentResolution          atomic.Pointer[resolution]
	missingPaths              missingPathTable
}

// New returns the root of an upstream.
func New(upstream *config.Upstream) *Root {
	if !upstream.PHP && upstream.Root == "" {
		return nil
	}
	index := cmp.Or(upstream.Index, indexScript)
	exposed, _ := route.NewPathSet(upstream.Expose) // validated by config
	return &Root{
		dir:                       cleanDir(upstream.Root),
		phpDir:                    cleanDir(upstream.PHPRoot),
		isOnLocalDisk:             isLocalFileSystem(upstream.Root),
		isPHP:                     upstream.PHP,
		isStaticSite:              upstream.Static,
		basePath:                  upstream.BasePath,
		index:                     []byte(path.Join("/", upstream.BasePath, index)),
		hasCustomIndex:            index != indexScript,
		indexHandlesMissingScript: upstream.MissingScript == config.MissingScriptIndex,
		exposed:                   exposed,
		pathInfo:                  upstream.PathInfo,
	}
}

// BasePath returns the URL prefix at which the root is served. It is empty, or starts
// with a slash and does not end with one.
func (r *Root) BasePath() string {
	if r == nil {
		return ""
	}
	return r.basePath
}

// cutBasePath returns the part of urlPath below base_path, which is empty for base_path itself.
func (r *Root) cutBasePath(urlPath []byte) (path []byte, isUnderBase bool) {
	if r.basePath == "" {
		return urlPath, len(urlPath) > 0
	}
	path, found := bytes.CutPrefix(urlPath, httpmsg.ViewBytes(r.basePath))
	return path, found && (len(path) == 0 || path[0] == '/')
}

// Locate sets t to the target of a decoded, clean path, which includes base_path. It makes
// no system call for "/" or a script, and one for a static file or a pretty URL.
func (r *Root) Locate(t *Target, urlPath []byte) {
	t.reset(r)
	if r == nil {
		return
	}
	path, isUnderBase := r.cutBasePath(urlPath)
	t.path = path
	switch {
	case !r.isPHP && !r.isStaticSite:
		if isUnderBase && r.hasServableFile(t, path) {
			t.Kind = File
		}
	case !isUnderBase:
		t.Kind = NotFound
	case len(path) == 0:
		t.Kind = AddSlash
	case r.isPHP:
		r.locateInPHPSite(t, urlPath, path)
	case isForbiddenPath(path) || !r.locateOnDisk(t, urlPath, path):
		t.Kind = NotFound
	}
}

func (r *Root) locateInPHPSite(t *Target, urlPath, path []byte) {
	name, pathInfo, isScript := splitScript(path)
	switch {
	case isForbiddenPath(name):
		t.Kind = NotFound
		if !isScript && r.isDottedRoute(t, path) {
			r.selectFrontController(t)
		}
	case isScript:
		// A directory may be named like a script, as in /highlight.php/styles/a.css.
		if bytes.IndexByte(pathInfo, '.') >= 0 && r.hasServableFile(t, path) {
			r.selectFile(t, urlPath, path)
		} else {
			t.Kind, t.ScriptName, t.PathInfo = Script, urlPath[:len(r.basePath)+len(name)], pathInfo
		}
	case len(path) > 1:
		if !r.locateOnDisk(t, urlPath, path) {
			r.selectFrontController(t)
		}
	case r.hasCustomIndex && r.mayContain(rootIndexScript) && t.hasType(regularType, r.dir, rootIndexScript, ""):
		t.indexPath = append(append(t.indexPath[:0], urlPath...), indexScript...)
		t.Kind, t.ScriptName = Script, t.indexPath
	default:
		t.Kind, t.ScriptName = Script, r.index
	}
}

func (r *Root) selectFrontController(t *Target) {
	t.Kind, t.ScriptName, t.PathInfo = Script, r.index, nil
	if r.pathInfo {
		t.PathInfo = t.path
	}
}

// selectFile decides whether the regular file at path is served.
func (r *Root) selectFile(t *Target, urlPath, path []byte) {
	t.Kind, t.PathType = File, PathRegular
	if mayBePHPSource(path) {
		t.Kind = NotFound
	} else if isPrivateFile(path) && !r.exposed.MatchesStrictly(urlPath) {
		t.Kind, t.isPrivate = NotFound, true
	}
}

// HasFile reports whether urlPath names an existing file or script, as nginx's try_files
// tests it. It overwrites t.
func (r *Root) HasFile(t *Target, urlPath []byte) bool {
	switch r.Locate(t, urlPath); {
	case t.Kind != Script:
		return t.Kind != None && (t.Kind != NotFound || t.PathType == PathRegular)
	case t.PathType == PathDirectory:
		return bytes.HasPrefix(t.ScriptName, urlPath)
	}
	return bytes.HasPrefix(urlPath, t.ScriptName) && r.dir != "" && t.hasType(regularType, r.dir, t.ScriptName[len(r.basePath):], "")
}

// isDottedRoute reports whether a path such as /tag/.net cannot be a dotfile,
// because its parent directory does not exist. It never looks up the dotfile.
func (r *Root) isDottedRoute(t *Target, path []byte) bool {
	index := indexDotSegment(path)
	if index <= 0 || isForbiddenPath(path[:index]) || bytes.IndexByte(path, 0) >= 0 {
		return false
	}
	return !r.mayContain(path) || !t.hasType(directoryType, r.dir, path[:index], "")
}

// LocateInternal sets t to the File that an X-Accel-Redirect names, or to
// NotFound. The path is decoded and clean, and need not include base_path. The
// application chose the file, so its name may be that of a private file.
func (r *Root) LocateInternal(t *Target, path []byte) {
	t.reset(r)
	t.Kind = NotFound
	if r == nil {
		return
	}
	if rest, isUnderBase := r.cutBasePath(path); isUnderBase {
		path = rest
	}
	if r.hasServableFile(t, path) {
		t.Kind, t.Internal = File, true
	}
}

// hasServableFile reports whether path is a regular file that may be served statically.
func (r *Root) hasServableFile(t *Target, path []byte) bool {
	return !isForbiddenPath(path) && r.mayContain(path) && path[len(path)-1] != '/' && !mayBePHPSource(path) &&
		t.hasType(regularType, r.dir, path, "")
}

// locateOnDisk returns false if the front controller should handle path.
func (r *Root) locateOnDisk(t *Target, urlPath, path []byte) bool {
	t.PathType = PathMissing
	if !r.mayContain(path) {
		return false
	}
	switch kind, err := t.statFile(r.dir, path, ""); {
	case kind == regularType:
		r.selectFile(t, urlPath, path)
	case kind == directoryType:
		t.PathType = PathDirectory
		return r.locateIndex(t, urlPath)
	case errors.Is(err, unix.EACCES):
		t.Kind = Forbidden
	default:
		return false
	}
	return true
}

// locateIndex returns false if the directory has no index file.
func (r *Root) locateIndex(t *Target, urlPath []byte) bool {
	hasSlash := urlPath[len(urlPath)-1] == '/'
	t.indexPath = append(t.indexPath[:0], urlPath...)
	if !hasSlash {
		t.indexPath = append(t.indexPath, '/')
	}
	directory := t.indexPath[len(r.basePath):]
	kind, err := t.statFile(r.dir, directory, indexScript)
	isScript := r.isPHP && kind == regularType
	switch {
	case errors.Is(err, unix.EACCES):
		t.Kind = Forbidden
	case !isScript && !t.hasType(regularType, r.dir, directory, indexPage):
		return false
	case !hasSlash:
		t.Kind = AddSlash
	case isScript:
		t.indexPath = append(t.indexPath, indexScript...)
		t.Kind, t.ScriptName = Script, t.indexPath
	default:
		t.Kind = File
	}
	return true
}

// Resolve completes a Script target and does nothing for other kinds. It may
// change t.Kind: a missing script becomes NotFound, and "/" becomes a File if
// there is an index.html but no front controller.
//
// It returns an error, for logging, if t is a private file or the gateway lacks
// permission to stat it. t.Kind is then NotFound or Forbidden.
func (r *Root) Resolve(t *Target) error {
	switch {
	case t.isPrivate:
		return &fs.PathError{Op: "serve", Path: string(t.Filename), Err: errPrivate}
	case t.Kind == Forbidden:
		return &fs.PathError{Op: "stat", Path: string(t.Filename), Err: fs.ErrPermission}
	case t.Kind != Script:
		return nil
	}
	dir := r.phpDir
	if r.dir != "" {
		localDir, found, err := r.findScript(t)
		if !found {
			return r.resolveMissing(t, err)
		}
		dir = cmp.Or(dir, localDir)
	}
	t.DocumentRoot = append(t.DocumentRoot[:0], dir...)
	t.ScriptFilename = append(append(t.ScriptFilename[:0], dir...), t.ScriptName[len(r.basePath):]...)
	return nil
}

// findScript looks up the script in the current release directory.
func (r *Root) findScript(t *Target) (dir string, found bool, err error) {
	name := t.ScriptName[len(r.basePath):]
	if r.phpDir != "" {
		kind, err := t.statFile(r.dir, name, "")
		return r.dir, kind == regularType, err
	}
	current := r.getCurrentRelease(t)
	kind, err := t.statFile(current.dir, name, "")
	if err != nil && current.hasSymlink && t.hasType(regularType, r.dir, name, "") {
		// The release directory is unchanged, but one of its ancestors was renamed.
		return r.resolveRelease(t).dir, true, nil
	}
	return current.dir, kind == regularType, err
}

func (r *Root) resolveMissing(t *Target, cause error) error {
	t.Kind = NotFound
	if errors.Is(cause, fs.ErrPermission) {
		return &fs.PathError{Op: "stat", Path: string(t.Filename), Err: cause}
	}
	if r.indexHandlesMissingScript && !bytes.Equal(t.ScriptName, r.index) {
		r.selectFrontController(t)
		return r.Resolve(t)
	}
	if len(t.path) == 1 && t.hasType(regularType, r.dir, nil, "/"+indexPage) {
		t.Kind = File
	}
	return nil
}

func cleanDir(dir string) string {
	if dir == "" {
		return ""
	}
	return path.Clean(dir)
}
