package config

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	"gateway/internal/config/yamldecode"
)

// rawRoute is a Route with the state that is needed until all routes are resolved.
type rawRoute struct {
	*Route
	source yamldecode.Section
	limits []*rawLimit
}

func (l *loader) declareRoute(r *rawRoute) yamldecode.Mapping {
	r.Route = &Route{}
	addSkippedLimits := func(names []string) { r.Skip = append(r.Skip, names...) }
	finish := func(s yamldecode.Section) { l.finishRoute(r, s) }
	return yamldecode.Mapping{SchemaName: "route", Finish: finish, Fields: yamldecode.Fields{
		// Match conditions.
		"host": yamldecode.NewTextType(parseHost).IntoList(&r.Hosts).RejectEmpty().
			Describe(`Host names to match, such as example.com or "*.example.com".`),
		"path": pathPatternType.IntoList(&r.Paths).RejectEmpty().
			Describe("Paths to match. * is one segment, a trailing /* is a prefix match, and ~ starts a regular expression."),
		"methods": methodType.IntoList(&r.Methods).RejectEmpty().
			Describe("HTTP methods to match."),
		"params": newPairsDecoder(&r.Params, func(Pair) error { return nil }).
			Describe(`Request parameters to match. "*" matches any value.`),
		"when": l.newConditionsDecoder(&r.When).
			Describe("Further conditions, all of which must hold. A list means any of its elements."),
		"unless": l.newConditionsDecoder(&r.Unless).
			Describe("Conditions that, if they all hold, exclude a request from the route. A list means any of its elements."),

		// Restrictions and exemptions.
		"limits": yamldecode.NewStructType(l.declareLimit).IntoList(&r.limits).
			Describe("Limits that apply to matching requests."),
		"deny": boolType.Into(&r.Deny).
			Describe("Respond with 403."),
		"only": l.newRangesDecoder(&r.Only).RejectEmpty().
			Describe("IP ranges that are allowed. All other clients get 403."),
		"internal": boolType.Into(&r.Internal).
			Describe("Serve the path only through X-Accel-Redirect."),
		"basic_auth": yamldecode.NewStructType(l.declareBasicAuth).Into(&r.BasicAuth).
			Describe("Require a user name and password from an htpasswd file."),
		"route_param": yamldecode.NewStructType(declareRouteParam).Into(&r.RouteParam).
			Describe("Request parameter that the application treats as a path."),
		"exempt": l.newRangesDecoder(&r.Exempt).
			Describe("IP ranges that no limit applies to on this route."),
		"skip": yamldecode.NewTextType(l.parseSkipName).IntoListFunc(addSkippedLimits).
			Describe("Names of limits that do not apply on this route.").MarkDeferred(),

		// Settings.
		"upstream": yamldecode.NewTextType(l.parseUpstreamName).Into(&r.Upstream).
			Describe("Name of the upstream that serves the request."),
		"preset": presetType.Into(&r.Preset).
			Describe("Built-in routes for an application, added under this route's host and path."),
		"headers": newPairsDecoder(&r.Headers, validateResponseHeader).
			Describe("Response headers to add. An empty value cancels the header of a less specific route."),
		"redirect": yamldecode.NewStructType(declareRedirect).Into(&r.Redirect).
			Describe("Respond with a redirect."),
		"rewrite": yamldecode.NewTextType(parseRewriteTarget).IntoList(&r.Rewrite).RejectEmpty().
			Describe("Internal target, with the placeholders of redirect. Of a list, the first existing file applies, or else the last element."),
		"respond": yamldecode.NewStructType(l.declareRespond).Into(&r.Respond).
			Describe("Fixed response in place of the upstream's."),
		"error_pages": l.newErrorPagesDecoder(&r.ErrorPages).
			Describe("File for each status of the gateway's own errors."),
		"cors": yamldecode.NewTextType(parseOrigin).IntoList((*[]string)(&r.CORS)).RejectEmpty().
			Describe(`Origins, or "*", whose scripts may read responses. The gateway answers their preflights.`),
		"request_headers": newPairsDecoder(&r.RequestHeaders, validateRequestHeader).
			Describe("Headers to set on the upstream request. An empty value removes the header."),
		"remove_headers": yamldecode.NewTextType(parseRemovedHeader).IntoList(&r.RemoveHeaders).
			Describe("Names of headers to remove from responses."),
		"strip_prefix": yamldecode.NewTextType(parseStripPrefix).IntoPointer(&r.StripPrefix).
			Describe("Path prefix to remove for an HTTP upstream, or true for that of the route's path."),
		"bandwidth": bandwidthType.IntoPointer(&r.Bandwidth).
			Describe("Maximum transfer rate of each response, such as 1MB/s."),
		"messages": rateType.IntoPointer(&r.Messages).
			Describe("Maximum message rate of each WebSocket connection, such as 20/s."),
		"refusal": yamldecode.NewStructType(l.declareRefusal).Into(&r.Refusal).
			Describe("Response to a request that exceeds a limit."),
		"fallback": yamldecode.NewStructType(l.declareFallback).Into(&r.Fallback).
			Describe("Response or upstream that replaces the gateway's own 502, 503 and 504."),
		"session": sessionType.IntoPointer(&r.Session).
			Describe("Overrides the top-level session."),
		"rate_headers": boolType.IntoPointer(&r.RateHeaders).
			Describe("Overrides the top-level rate_headers."),
		"compress": boolType.IntoPointer(&r.Compress).
			Describe("Overrides the top-level compress."),
		"cache": newRouteCacheDecoder(&r.Cache).
			Describe("Cache responses: true follows their headers, and a duration also stores those that state no lifetime."),
		"max_body": sizeType.IntoPointer(&r.MaxBody).
			Describe("Overrides the top-level max_body."),
		"priority": priorityType.IntoPointer(&r.Priority).
			Describe("Class of the requests in the upstream's queue."),
		"challenge": challengeModeType.IntoPointer(&r.Challenge).
			Describe("Overrides the top-level challenge mode."),
		"timeout": durationType.IntoPointer(&r.Timeout).
			Describe("Overrides the upstream's timeout."),
	}}
}

func (l *loader) finishRoute(r *rawRoute, s yamldecode.Section) {
	r.source, r.Origin = s, Origin{File: s.File(), Line: s.Line()}
	if r.Upstream != "" && r.Redirect != nil {
		s.Locate("upstream").ReportWarning("gets no requests from a route that redirects; keep one of them")
	}
	if s.Has("only") && s.IsValid("only") && len(r.Only) == 0 {
		s.Locate("only").ReportError("has no range; add one to the file, or write deny: true")
	}
	r.validateTargets(s)
	r.resolveStripPrefix(s)
	r.warnAboutHeaders(s)
	if r.MaxBody != nil {
		l.validateMaxBody(s.Locate("max_body"), *r.MaxBody)
	}
}

var (
	pathPatternType = newPatternType("path", `^\s*[/~]`, parsePath)
	methodType      = yamldecode.NewScalarType(parseMethod, func() yamldecode.Schema { return yamldecode.BuildEnumSchema(knownMethods) })
)

var parseSuffix = newRegexpParser(`\.[a-z0-9]+`, "is not a suffix; write it in lower case, like .html")

func declareRouteParam(p *RouteParam) yamldecode.Mapping {
	return yamldecode.Mapping{Shorthand: "name", Fields: yamldecode.Fields{
		"name": stringType.Into(&p.Name).
			Describe("Name of the parameter, such as rest_route.").MarkRequired(),
		"prefix": yamldecode.NewTextType(parsePathPrefix).Into(&p.Prefix).
			Describe("Path prefix that the parameter's value is relative to, such as /wp-json."),
		"suffix": yamldecode.NewTextType(parseSuffix).Into(&p.Suffix).
			Describe("Suffix that the application ignores on any path, such as .html."),
	}}
}

// matchesAllRequests reports whether the route has no condition other than host.
func (r *Route) matchesAllRequests() bool {
	return len(r.Methods)+len(r.Params)+len(r.When)+len(r.Unless) == 0 && (len(r.Paths) == 0 || slices.Contains(r.Paths, "/*"))
}

func parsePath(text string) (string, error) {
	if expression, ok := strings.CutPrefix(text, "~"); ok {
		return parsePathRegexp(strings.TrimSpace(expression))
	}
	switch {
	case !strings.HasPrefix(text, "/"):
		return "", errors.New("does not start with a slash; write it like /login or /api/*")
	case strings.Contains(text, "?"):
		return "", errors.New("contains a query string; match that with params")
	case strings.Contains(text, " /") || strings.Contains(text, ",/"):
		return "", errors.New("looks like several paths; write a list, like [/a, /b]")
	}
	decoded, err := url.PathUnescape(text)
	if err != nil {
		return "", errors.New("has an invalid percent-encoding; write %25 for a literal %")
	}
	for segment := range strings.SplitSeq(decoded, "/") {
		if segment != "*" && strings.Contains(segment, "*") {
			return "", errors.New(`has a * that is not a whole segment; write /api/*, or a regular expression like ~\.php$`)
		}
		if strings.HasPrefix(segment, "{") || strings.HasPrefix(segment, ":") {
			return "", errors.New("has a placeholder; write * for any one segment")
		}
	}
	clean := path.Clean(decoded)
	if clean != "/" && strings.HasSuffix(decoded, "/") {
		clean += "/"
	}
	return clean, nil
}

func parsePathRegexp(expression string) (string, error) {
	if expression == "" {
		return "", errors.New(`has no regular expression; write it like ~\.php$`)
	}
	_, err := regexp.Compile(expression)
	if typedErr, ok := errors.AsType[*syntax.Error](err); ok {
		return "", fmt.Errorf("is not a regular expression (%s); the syntax is RE2, which has no lookaround", typedErr.Code)
	}
	return "~" + expression, nil
}

// parsePathPrefix parses a literal path and removes its trailing slash.
func parsePathPrefix(text string) (string, error) {
	prefix, err := parsePath(text)
	if err == nil && strings.ContainsAny(prefix, "*") || strings.HasPrefix(prefix, "~") {
		return "", errors.New("is a pattern; write a plain path, like /wp-json")
	}
	return strings.TrimSuffix(prefix, "/"), err
}

// knownMethods are those of HTTP and WebDAV, and those that caches and IIS add.
// Any other is probably a typo, which would leave a route unlimited.
var knownMethods = []string{
	"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "QUERY",
	"PROPFIND", "PROPPATCH", "MKCOL", "MKCALENDAR", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH", "ACL",
	"LINK", "UNLINK", "PURGE", "PURGEKEYS", "BAN", "TRACK", "DEBUG",
}

func parseMethod(text string) (string, error) {
	if method := strings.ToUpper(text); slices.Contains(knownMethods, method) {
		return method, nil
	}
	if closest := yamldecode.FindClosestName(text, knownMethods); closest != "" {
		return "", fmt.Errorf("is not a method; did you mean %q?", closest)
	}
	return "", errors.New("is not a method; write it like POST, and several as a list, like [GET, POST]")
}

func validateResponseHeader(p Pair) error {
	if _, err := parseHeaderName(p.Name); err != nil {
		return err
	}
	switch strings.ToLower(p.Name) {
	case "content-length", "content-encoding", "transfer-encoding", "connection", "keep-alive", "upgrade", "trailer":
		return errors.New("is set by the gateway for each response; remove it")
	}
	if strings.ContainsFunc(p.Value, unicode.IsControl) {
		return errors.New("contains a line break or another control character; write it on one line, or start it with >-")
	}
	return nil
}
