package htaccess

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"gateway/internal/transport/httpmsg"
)

// redirectRule is a Redirect or RedirectMatch directive.
type redirectRule struct {
	directive *Directive
	status    int
	prefix    string   // of Redirect
	pattern   *pattern // of RedirectMatch
	target    []byte   // nil unless status is 3xx
}

var redirectStatusByName = map[string]int{
	"permanent": http.StatusMovedPermanently, "temp": http.StatusFound, "seeother": http.StatusSeeOther, "gone": http.StatusGone,
}

// parseStatus reads a status code or its name, and returns 0 for other text.
func parseStatus(text string) int {
	if status, err := strconv.Atoi(text); err == nil {
		return status
	}
	return redirectStatusByName[strings.ToLower(text)]
}

func isRedirectStatus(status int) bool { return status >= 300 && status < 400 }

func (c *compiler) compileRedirect(n *node) (err error) {
	rule := &redirectRule{directive: n.Directive, status: http.StatusFound}
	words := splitWordsBeforeComment(n.arguments)
	if n.name == "redirectpermanent" {
		rule.status = http.StatusMovedPermanently
	} else if len(words) > 0 && parseStatus(words[0]) != 0 {
		rule.status, words = parseStatus(words[0]), words[1:]
	}
	if rule.status >= http.StatusBadRequest {
		c.markAccessDirective()
	}
	switch {
	case rule.status < 200 || rule.status > 599:
		return fmt.Errorf("invalid status %d", rule.status)
	case len(words) == 0 && !isRedirectStatus(rule.status):
		words = []string{"/"}
	case isRedirectStatus(rule.status) && len(words) != 2:
		return errors.New("expected a path and a target URL")
	case isRedirectStatus(rule.status):
		rule.target = []byte(words[1])
	}
	if n.name == "redirectmatch" {
		if rule.pattern, err = c.compilePattern(words[0], false); err != nil {
			return err
		}
	} else if rule.prefix = words[0]; !strings.HasPrefix(rule.prefix, "/") {
		return fmt.Errorf("the path %q does not start with a slash", rule.prefix)
	}
	for strings.Contains(rule.prefix, "//") {
		rule.prefix = strings.ReplaceAll(rule.prefix, "//", "/")
	}
	c.section.redirectRules = append(c.section.redirectRules, rule)
	return nil
}

// applyRedirects applies the first matching rule. Those of a subdirectory precede its parent's.
func (e *Evaluation) applyRedirects() outcome {
	for _, active := range slices.Backward(e.sections) {
		for _, rule := range active.redirectRules {
			if !e.matchRedirect(rule) {
				continue
			}
			result := outcome{status: rule.status, isUnmatched: rule.status < http.StatusBadRequest}
			if rule.target != nil {
				if result.location = e.buildRedirectLocation(rule); e.skipsRedirect(result.location) {
					continue
				}
			}
			e.recordStatus(rule.directive, rule.status)
			return result
		}
	}
	return outcome{}
}

func (e *Evaluation) matchRedirect(rule *redirectRule) bool {
	if rule.pattern != nil {
		return e.matchPattern(rule.pattern, e.uri)
	}
	return hasPathPrefix(e.uri, rule.prefix) || strings.HasSuffix(rule.prefix, "/") && bytes.HasPrefix(e.uri, httpmsg.ViewBytes(rule.prefix))
}

func (e *Evaluation) buildRedirectLocation(rule *redirectRule) []byte {
	var location []byte
	if rule.pattern == nil {
		location = e.concatenate(rule.target, e.escapePath(e.uri[len(rule.prefix):]))
	} else {
		e.expressionCaptures.setMatch(rule.pattern, e.uri)
		location = e.substituteGroups(rule.target, &e.expressionCaptures)
		pathEnd := bytes.IndexAny(location, "?#")
		if pathEnd < 0 {
			pathEnd = len(location)
		}
		location = e.concatenate(e.escapePath(location[:pathEnd]), location[pathEnd:])
	}
	if !hasURLScheme(location) {
		location = e.qualifyURL(location)
	}
	if bytes.IndexByte(location, '?') < 0 {
		location = e.appendQuery(location, e.query)
	}
	return e.escapeControlBytes(location)
}

// substituteGroups replaces $0 to $9 in text, as Apache's ap_pregsub does.
func (e *Evaluation) substituteGroups(text []byte, groups *captures) []byte {
	start := len(e.arena)
	for i := 0; i < len(text) && len(e.arena)-start <= maxValueLength; i++ {
		hasNext := i+1 < len(text)
		if text[i] == '$' && hasNext && isDigit(text[i+1]) {
			i++
			e.arena = append(e.arena, e.getGroup(groups, int(text[i]-'0'))...)
			continue
		}
		if text[i] == '\\' && hasNext {
			i++
		}
		e.arena = append(e.arena, text[i])
	}
	return e.finishValue(start)
}
