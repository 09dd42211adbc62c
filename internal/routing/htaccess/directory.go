package htaccess

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"gateway/internal/transport/httpmsg"
)

// maxIndexNames bounds the subrequests of one directory request.
const maxIndexNames = 64

// pathList is the argument list of DirectoryIndex or FallbackResource. It is empty for "disabled".
type pathList struct {
	directive *Directive
	paths     []string
}

func (c *compiler) compileDirectoryIndex(n *node) error {
	if c.section.directoryIndex == nil {
		c.section.directoryIndex = &pathList{directive: n.Directive}
	}
	list, names := c.section.directoryIndex, splitWords(n.arguments)
	switch {
	case len(names) == 1 && strings.EqualFold(names[0], "disabled"):
		list.paths = nil
	case len(list.paths)+len(names) > maxIndexNames:
		return fmt.Errorf("DirectoryIndex has more than %d names", maxIndexNames)
	default:
		list.paths = append(list.paths, names...)
	}
	return nil
}

func (c *compiler) compileFallbackResource(n *node) error {
	paths := splitWords(n.arguments)
	if len(paths) != 1 {
		return errors.New("FallbackResource takes one path")
	}
	if strings.EqualFold(paths[0], "disabled") {
		paths = nil
	}
	c.section.fallbackResource = &pathList{n.Directive, paths}
	return nil
}

func (c *compiler) compileDirectorySlash(n *node) (err error) {
	c.section.directorySlash, err = parseSwitch(n.arguments)
	return err
}

// compileOptions reads Indexes. The other options enable features that the gateway lacks, or symbolic links.
func (c *compiler) compileOptions(n *node) error {
	var unsupported []string
	for i, option := range splitWords(strings.ToLower(n.arguments)) {
		if option == "-indexes" || i == 0 && !strings.HasPrefix(option, "+") && !strings.HasPrefix(option, "-") {
			c.section.directoryListing = toggleOff
		}
		switch option = strings.TrimPrefix(option, "+"); option {
		case "all":
			c.section.directoryListing = toggleOn
		case "indexes":
			c.section.directoryListing = toggleOn
			unsupported = append(unsupported, option)
		case "multiviews", "execcgi", "includes":
			unsupported = append(unsupported, option)
		}
	}
	if unsupported != nil {
		return fmt.Errorf("unsupported options: %s", strings.Join(unsupported, ", "))
	}
	return nil
}

// addDirectorySlash redirects a request for a directory that lacks the trailing slash.
func (e *Evaluation) addDirectorySlash() outcome {
	if e.fileType != TypeDirectory || e.uri[len(e.uri)-1] == '/' || e.site.AccessOnly ||
		findSetting(e.sections, func(s *section) toggle { return s.directorySlash }) == toggleOff {
		return outcome{}
	}
	location := e.qualifyURL(e.concatenate(e.escapePath(e.uri), []byte{'/'}))
	return outcome{status: http.StatusMovedPermanently, location: e.appendQuery(location, e.query)}
}

// resolveDirectory applies DirectoryIndex. Without an index, the request is left
// to the front controller, unless it was rewritten, or DirectoryIndex or "Options -Indexes" applies.
func (e *Evaluation) resolveDirectory(isRewritten bool) outcome {
	if redirect := e.addDirectorySlash(); redirect.status != 0 {
		return redirect
	}
	list := findSetting(e.sections, func(s *section) *pathList { return s.directoryIndex })
	if e.uri[len(e.uri)-1] == '/' {
		if result, found := e.tryIndexes(list); found {
			return result
		}
	} else if !e.site.AccessOnly {
		return outcome{status: http.StatusNotFound, isUnmatched: true}
	}
	if isRewritten || list != nil || findSetting(e.sections, func(s *section) toggle { return s.directoryListing }) == toggleOff {
		return outcome{status: http.StatusForbidden, isUnmatched: true}
	}
	return outcome{}
}

func (e *Evaluation) tryIndexes(list *pathList) (result outcome, found bool) {
	if list != nil {
		return e.trySubrequests(list.directive, list.paths)
	}
	if e.site.isRootPath(e.uri) {
		return e.trySubrequests(nil, e.site.RootIndexNames)
	}
	return e.trySubrequests(nil, e.site.IndexNames)
}

// resolveMissingFile applies FallbackResource. Without one, the request is left to
// the front controller, unless it was rewritten or the site has its own 404 document.
func (e *Evaluation) resolveMissingFile(isRewritten bool) outcome {
	list := findSetting(e.sections, func(s *section) *pathList { return s.fallbackResource })
	if list != nil && e.fileType == TypeMissing && !isScript(e.walkedFilename) {
		if result, found := e.trySubrequests(list.directive, list.paths); found {
			return result
		}
	}
	if isRewritten || list != nil || e.findErrorDocument(http.StatusNotFound) != nil {
		return outcome{status: http.StatusNotFound, isUnmatched: true}
	}
	return outcome{}
}

// trySubrequests makes the first of paths that is a permitted regular file the
// current pass. found is also true if there is none and one was refused or redirected.
func (e *Evaluation) trySubrequests(directive *Directive, paths []string) (refusal outcome, found bool) {
	parent, stepCount := e.pass, len(e.Steps)
	for _, name := range paths {
		target, query, hasQuery := bytes.Cut(httpmsg.ViewBytes(name), []byte{'?'})
		if !hasQuery {
			query = parent.query
		}
		if !bytes.HasPrefix(target, []byte{'/'}) {
			target = e.concatenate(e.escapePath(parent.uri[:bytes.LastIndexByte(parent.uri, '/')+1]), target)
		}
		path, status := e.cleanTarget(target)
		if status != 0 {
			continue
		}
		e.pass = parent.newChild(path, query, true)
		e.walkDirectories(TypeUnknown)
		if directive != nil {
			e.recordStep(directive, "tries ", path)
		}
		result := e.runPass()
		switch {
		case result.status == 0 && e.fileType == TypeRegular:
			e.isSubrequest = false
			e.Path, e.Query = e.uri, e.query
			return result, true
		case result.location != nil:
			e.pass = parent
			return result, true
		case result.status != 0 && result.status != http.StatusNotFound:
			refusal, stepCount = result, len(e.Steps)
		default:
			e.Steps = e.Steps[:stepCount]
		}
	}
	e.pass = parent
	return refusal, refusal.status != 0
}
