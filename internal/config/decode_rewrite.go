package config

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gateway/internal/config/yamldecode"
)

var (
	parseRewriteSyntax = newRegexpParser(`(?:/|\{(?:uri|path|[1-9])\})[!-"$-~]*`,
		"is not an internal target; write it like /index.php?title={1}, with spaces and special characters percent-encoded, or use redirect for a URL")
	nginxVariablePattern = regexp.MustCompile(`\$(?:[1-9]|(?:request_uri|uri|document_uri|args|is_args|query_string|host|server_name|scheme|remote_addr|proxy_add_x_forwarded_for|(?:http|arg)_\w+)\b)`)
	bracedNamePattern    = regexp.MustCompile(`\{\w+\}`)
)

func parseRewriteTarget(text string) (string, error) {
	path, _, _ := strings.Cut(text, "?")
	decoded, err := url.PathUnescape(path)
	if err != nil || strings.Contains(decoded, "\x00") {
		return "", errors.New("has an invalid percent-encoding; write %25 for a literal %")
	}
	if segments := strings.Split(decoded, "/"); slices.Contains(segments, "..") || slices.Contains(segments, ".") {
		return "", errors.New("has a dot segment; write the path that it resolves to")
	}
	if strings.HasPrefix(text, "$") {
		return "", errors.New(`is an nginx variable; write "{uri}", "{path}" or "{1}"`)
	}
	return parseRewriteSyntax(text)
}

// validateTarget checks the placeholders in a target of r, which is at location.
func (r *Route) validateTarget(location yamldecode.Value, target string) {
	if variable := nginxVariablePattern.FindString(target); variable != "" {
		location.ReportWarning("%s is an nginx variable, and is sent as written; use {uri}, {path}, {query}, {host}, or {1} to {9}", variable)
	}
	for _, part := range ParseTemplate(target) {
		if name := bracedNamePattern.FindString(part.Literal); name != "" {
			location.ReportWarning("%s is not a placeholder, and is sent as written; use {uri}, {path}, {query}, {host}, or {1} to {9}", name)
		}
		if number := int(part.Placeholder); part.Placeholder.IsCapture() && number > r.countCaptureGroups() {
			location.ReportError("{%s} needs a path that is a regular expression with that many groups, like '~^/wiki/(.*)'", strconv.Itoa(number))
		}
	}
}

// countCaptureGroups returns the number of groups that every path of r has.
func (r *Route) countCaptureGroups() int {
	var counts []int
	for _, path := range r.ListMatchedPaths() {
		expression, isRegexp := strings.CutPrefix(path, "~")
		compiled, err := regexp.Compile(expression)
		if !isRegexp || err != nil {
			return 0
		}
		counts = append(counts, compiled.NumSubexp())
	}
	if len(counts) == 0 {
		return 0
	}
	return slices.Min(counts)
}

func (r *Route) validateTargets(s yamldecode.Section) {
	s.RequireAtMostOne("redirect", "respond", "rewrite")
	if !s.IsValid("path", "when") {
		return
	}
	if r.Redirect != nil {
		r.validateTarget(s.Locate("redirect"), r.Redirect.To)
	}
	for _, target := range r.Rewrite {
		r.validateTarget(s.Locate("rewrite"), target)
	}
}

// stripOwnPrefix is the value of strip_prefix: true until resolveStripPrefix replaces it.
const stripOwnPrefix = "true"

func parseStripPrefix(text string) (string, error) {
	switch isOn, err := yamldecode.ParseBool(text); {
	case err != nil:
		return parsePathPrefix(text)
	case isOn:
		return stripOwnPrefix, nil
	}
	return "", nil
}

func (r *Route) resolveStripPrefix(s yamldecode.Section) {
	if r.StripPrefix == nil || *r.StripPrefix != stripOwnPrefix {
		return
	}
	prefix, isPrefix := "", false
	if len(r.Paths) == 1 {
		prefix, isPrefix = strings.CutSuffix(r.Paths[0], "/*")
	}
	if s.IsValid("path") && (!isPrefix || strings.Contains(prefix, "*") || strings.HasPrefix(prefix, "~")) {
		s.Locate("strip_prefix").ReportError("true needs one path like /api/*; write the prefix instead, like /api")
	}
	*r.StripPrefix = prefix
}
