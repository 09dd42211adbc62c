package config

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"gateway/internal/config/yamldecode"
)

// rawUpstream is an Upstream with the state that is needed until all routes are resolved.
type rawUpstream struct {
	*Upstream
	source yamldecode.Section
	isUsed bool
}

func (l *loader) addUpstream(entry yamldecode.Entry, u *rawUpstream) {
	if other, isDuplicate := l.upstreams[entry.Name]; isDuplicate {
		entry.ReportError("is already defined %s; rename one of them", describeLocation(other.source.Value, entry.File()))
		return
	}
	u.Name = entry.Name
	l.upstreams[entry.Name] = u
	l.config.Upstreams = append(l.config.Upstreams, u.Upstream)
}

func (l *loader) declareUpstream(u *rawUpstream) yamldecode.Mapping {
	u.Upstream = &Upstream{
		Index:   "index.php",
		Queue:   Queue{Size: 1024, Timeout: 10 * time.Second},
		Timeout: time.Minute,
		Breaker: Breaker{Failures: 5, OpenFor: 500 * time.Millisecond},
	}
	return yamldecode.Mapping{SchemaName: "upstream", Finish: u.finishDecoding, Fields: yamldecode.Fields{
		"php": yamldecode.NewTextType(l.parseServer).IntoList(&u.Servers).RejectEmpty().
			Describe("PHP-FPM servers, as host:port or unix:PATH."),
		"http": yamldecode.NewTextType(l.parseHTTPServer).IntoList(&u.Servers).RejectEmpty().
			Describe("HTTP servers, as host:port, unix:PATH or a URL."),
		"ca": yamldecode.NewTextType(l.parseCA).Into(&u.CA).
			Describe("PEM file of the root certificates that verify https:// servers."),
		"root": yamldecode.NewTextType(l.resolvePath).Into(&u.Root).
			Describe("Document root."),
		"php_root": yamldecode.NewTextType(parsePHPRoot).Into(&u.PHPRoot).
			Describe("Document root in PHP-FPM's file system, if that differs from root."),
		"index": yamldecode.NewTextType(parseIndex).Into(&u.Index).
			Describe("Front controller, relative to the document root."),
		"base_path": yamldecode.NewTextType(parseBasePath).Into(&u.BasePath).
			Describe("URL prefix at which root is served, such as /phpmyadmin."),
		"missing_script": missingScriptType.Into(&u.MissingScript).
			Describe("Response to a .php path that does not exist: 404, or index for the front controller."),
		"expose": pathPatternType.IntoList(&u.Expose).
			Describe("Paths of files that are served although their names look private."),
		"path_info": boolType.Into(&u.PathInfo).
			Describe("Pass the request path to the front controller as PATH_INFO."),
		"htaccess": htaccessModeType.Into(&u.Htaccess).
			Describe("Directives of .htaccess files to apply: access, all or off."),
		"env": newPairsDecoder(&u.Env, validateFastCGIParam).
			Describe("Additional FastCGI parameters."),
		"workers": newWorkersDecoder(u.Upstream).
			Describe("Maximum concurrent requests to each server: a number, off, or auto for the local pool's pm.max_children. Further requests are queued."),
		"queue": declareQueue(&u.Queue).NewDecoder().
			Describe("Limits of the queue in which requests wait for a worker."),
		"timeout": durationType.Into(&u.Timeout).
			Describe("Timeout for each read from a server. On expiry the client gets 504."),
		"health": yamldecode.NewStructType(declareHealth).Into(&u.Health).AllowOff().
			Describe("Active health check of each server."),
		"breaker": declareBreaker(&u.Breaker).NewDecoder().
			Describe("Circuit breaker that stops requests to a failing server."),
	}}
}

func (u *rawUpstream) finishDecoding(s yamldecode.Section) {
	u.source, u.PHP = s, s.Has("php")
	if u.AutoWorkers && !u.PHP {
		s.IgnoreFields("can be auto only for php upstreams", "workers")
	}
	u.AutoWorkers = u.PHP && (u.AutoWorkers || !s.Has("workers"))
	u.Static = s.Has("root") && !u.PHP && !s.Has("http") && s.IsValid("php", "http")
	if u.Static || s.RequireExactlyOne("php", "http") {
		u.validateSiteFields(s)
		u.validateFields(s)
	}
}

func (u *Upstream) validateFields(s yamldecode.Section) {
	if u.Htaccess != HtaccessOff && !u.ReadsHtaccess() && s.IsValid("root") {
		s.IgnoreFields("applies only where the gateway serves the files under root", "htaccess")
	}
	if !u.PHP {
		s.IgnoreFields("applies only to php upstreams", "php_root", "path_info", "env")
		u.PHPRoot, u.PathInfo, u.Env = "", false, nil
	}
	if s.IsValid("http", "ca") && !slices.ContainsFunc(u.Servers, func(server Server) bool { return server.TLS }) {
		s.IgnoreFields("applies only to https:// servers", "ca")
	}
	if u.PHP && u.Root == "" && u.PHPRoot == "" && s.IsValid("root", "php_root") {
		s.ReportError("php needs root; add the directory that contains index.php, or php_root if that is only on PHP-FPM's machine")
	}
	// Only a warning, since a config is often checked or replayed on another machine.
	// With "/." appended, Stat fails for a file and for a directory without search permission.
	if _, err := os.Stat(u.Root + "/."); u.Root != "" && err != nil {
		s.Locate("root").ReportWarning("%s is not a readable directory on this machine; check the path and its permissions", s.Locate("root").QuoteRedacted())
	}
}

func declareQueue(q *Queue) yamldecode.Mapping {
	return yamldecode.Mapping{Shorthand: "size", Fields: yamldecode.Fields{
		"size":    newIntegerType(0, 1_000_000).Into(&q.Size).Describe("Maximum number of queued requests."),
		"timeout": durationType.Into(&q.Timeout).Describe("Maximum time that a request is queued."),
	}}
}

var parseHealthPath = newRegexpParser(`/[!-~]*`, "is not a path; write it like /health, with spaces and special characters percent-encoded")

func declareHealth(h *Health) yamldecode.Mapping {
	h.Every = 5 * time.Second
	return yamldecode.Mapping{Shorthand: "path", Fields: yamldecode.Fields{
		"path":  yamldecode.NewTextType(parseHealthPath).Into(&h.Path).Describe("Path that must return 2xx or 3xx.").MarkRequired(),
		"every": durationType.Into(&h.Every).Describe("Interval between health checks."),
	}}
}

func declareBreaker(b *Breaker) yamldecode.Mapping {
	return yamldecode.Mapping{Fields: yamldecode.Fields{
		"failures": newIntegerType(1, 1_000_000).Into(&b.Failures).Describe("Consecutive failures that open the breaker."),
		"open_for": durationType.Into(&b.OpenFor).Describe("Time from the opening of the breaker to its first probe."),
	}}
}

func parsePHPRoot(text string) (string, error) {
	if !path.IsAbs(text) {
		return "", errors.New("is relative; give the absolute path as PHP-FPM sees it")
	}
	return path.Clean(text), nil
}

func parseIndex(text string) (string, error) {
	index := strings.TrimPrefix(text, "/")
	if path.Ext(index) != ".php" || strings.Contains(index, " ") || path.Clean("/"+index) != "/"+index {
		return "", errors.New("is not a front controller; name one .php file below root, like index.php")
	}
	return index, nil
}

var fastCGIParamNamePattern = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)

func validateFastCGIParam(p Pair) error {
	const maxPairSize = 32 << 10 // a pair must fit in one FastCGI record
	switch {
	case !fastCGIParamNamePattern.MatchString(p.Name):
		return errors.New("is not a variable name; write it like APP_ENV")
	case len(p.Name)+len(p.Value) > maxPairSize:
		return errors.New("is longer than 32KB; pass the path of a file instead")
	}
	return nil
}

// parseUpstreamName resolves a reference to an upstream, and marks the upstream as used.
func (l *loader) parseUpstreamName(name string) (string, error) {
	u, ok := l.upstreams[name]
	if !ok {
		return "", fmt.Errorf("is not an upstream; %s", yamldecode.SuggestName(name, slices.Sorted(maps.Keys(l.upstreams))))
	}
	u.isUsed = true
	return name, nil
}
