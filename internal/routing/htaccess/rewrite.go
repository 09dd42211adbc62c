package htaccess

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
	"time"

	"gateway/internal/transport/httpmsg"
)

const (
	maxRewriteRounds = 1000
	// maxRewrittenLength is twice Apache's LimitRequestLine, as in mod_rewrite.
	maxRewrittenLength = 2 * 8190
)

// rewriteRun is the state of applying one directory's rules, following mod_rewrite's hook_fixup.
type rewriteRun struct {
	rewriteConfig
	directory     []byte
	originalQuery []byte

	isChanged, noEscape bool
	redirectStatus      int
}

// mergeRewriteConfig computes the configuration that is in effect for the pass.
func (e *Evaluation) mergeRewriteConfig(run *rewriteRun) {
	for _, active := range e.sections {
		if active.rewrite == nil {
			continue
		}
		parent, merged := run.rewriteConfig, *active.rewrite
		merged.engine, merged.options = cmp.Or(merged.engine, parent.engine), cmp.Or(merged.options, parent.options)
		if merged.options&optionMergeBase != 0 && merged.base == nil {
			merged.base = parent.base
		}
		if merged.options&optionIgnoreInherit != 0 {
			parent.options = 0
		}
		if merged.options&optionInherit != 0 || parent.options&optionInheritDown != 0 {
			merged.rules = slices.Concat(merged.rules, parent.rules)
		} else if merged.options&optionInheritBefore != 0 || parent.options&optionInheritDownBefore != 0 {
			merged.rules = slices.Concat(parent.rules, merged.rules)
		}
		run.rewriteConfig, run.directory = merged, active.directory
	}
}

// applyRewriteRules returns a status, an internal redirect, or the zero outcome.
func (e *Evaluation) applyRewriteRules() outcome {
	run := rewriteRun{originalQuery: e.query}
	e.mergeRewriteConfig(&run)
	if run.engine != toggleOn || e.isRewriteEnded && !e.isSubrequest ||
		run.options&optionAllowNoSlash == 0 && bytes.Equal(e.filename, run.directory[:len(run.directory)-1]) {
		return outcome{}
	}
	pathInfo := e.pathInfo
	result := e.runRules(&run)
	if result.status == 0 && run.isChanged {
		result = e.concludeRewrite(&run)
	}
	if result.status == 0 && result.target == nil && len(e.pathInfo) < len(pathInfo) { // [DPI] on the same file
		e.uri, pathInfo = e.uri[:len(e.uri)-len(pathInfo)], nil
		e.Path, e.Query = e.uri, e.query
	}
	e.filename, e.pathInfo = e.walkedFilename, pathInfo
	return result
}

func (e *Evaluation) runRules(run *rewriteRun) outcome {
	for i, roundCount := 0, 1; i < len(run.rules) && e.chargeWork(workPerRule); i++ {
		rule := run.rules[i]
		if e.isSubrequest && rule.flags&(flagNoSubrequest|flagRedirect) != 0 {
			continue
		}
		isApplied, result := e.applyRule(run, rule)
		switch {
		case !isApplied:
			for i < len(run.rules) && run.rules[i].flags&flagChain != 0 {
				i++
			}
		case result.status != 0:
			e.recordStatus(rule.directive, result.status)
			return result
		case rule.flags&(flagEnd|flagLast) != 0:
			e.isRewriteEnded = e.isRewriteEnded || rule.flags&flagEnd != 0 && !e.isSubrequest
			return outcome{}
		case rule.flags&flagNext != 0:
			if i, roundCount = -1, roundCount+1; roundCount >= maxRewriteRounds {
				e.recordFailure(errRewriteLoop)
			}
		default:
			i += rule.skipCount
		}
	}
	return outcome{}
}

func (e *Evaluation) applyRule(run *rewriteRun, rule *rewriteRule) (isApplied bool, result outcome) {
	subject := e.filename
	if len(e.pathInfo) > 0 {
		subject = e.joinPathInfo()
	}
	subject = bytes.TrimPrefix(subject, run.directory)
	if e.matchPattern(rule.pattern, subject) == rule.isNegated {
		return false, outcome{}
	}
	e.ruleCaptures.setMatch(rule.pattern, subject)
	if e.conditionCaptures.pattern = nil; rule.isNegated {
		e.ruleCaptures.pattern = nil
	}
	stepCount := len(e.Steps)
	varyNames, isApplied := e.testConditions(rule.conditions)
	if isApplied {
		isApplied, result = e.executeRule(run, rule)
	}
	if !isApplied {
		e.Steps = e.Steps[:stepCount]
	} else if varyNames != nil && !e.extraHeader.HasToken("Vary", string(varyNames)) {
		e.extraHeader = e.appendToField(e.extraHeader, "Vary", varyNames)
	}
	return isApplied, result
}

// joinPathInfo returns filename + pathInfo, without a copy while they are still adjacent.
func (e *Evaluation) joinPathInfo() []byte {
	if length := len(e.filename); cap(e.filename) >= length+len(e.pathInfo) && &e.filename[:length+1][length] == &e.pathInfo[0] {
		return e.filename[:length+len(e.pathInfo)]
	}
	return e.concatenate(e.filename, e.pathInfo)
}

// testConditions also returns the request headers that the matching conditions have read.
func (e *Evaluation) testConditions(conditions []rewriteCondition) (varyNames []byte, isTrue bool) {
	for i := 0; i < len(conditions); i++ {
		current := &conditions[i]
		if e.varyNames = nil; !e.chargeWork(workPerRule) || !current.test(e) {
			if current.isOr {
				continue
			}
			return nil, false
		}
		e.recordStep(current.directive, "matches", nil)
		if e.varyNames != nil && !current.noVary {
			varyNames = e.joinList(varyNames, e.varyNames)
		}
		for i < len(conditions) && conditions[i].isOr {
			i++
		}
	}
	return varyNames, true
}

// executeRule applies a rule whose pattern and conditions match. isApplied is false for a redirect that access mode skips.
func (e *Evaluation) executeRule(run *rewriteRun, rule *rewriteRule) (isApplied bool, result outcome) {
	if rule.flags&flagProxy != 0 {
		return !e.site.AccessOnly || e.isExistingFile, outcome{status: http.StatusForbidden}
	}
	var target []byte
	if rule.substitution != nil {
		e.hasQuestionMark, e.hasUnsafeQuestionMark = false, false
		if target = rule.substitution(e); e.hasUnsafeQuestionMark { // CVE-2024-38474
			return !e.site.AccessOnly || e.isExistingFile, outcome{status: http.StatusForbidden}
		}
	}
	e.applyRuleSideEffects(rule)
	if rule.substitution != nil {
		return e.applySubstitution(run, rule, target), outcome{}
	}
	if rule.status == 0 || isRedirectStatus(rule.status) {
		e.recordStep(rule.directive, "matches", nil)
		return true, outcome{}
	}
	return true, outcome{status: rule.status, isUnmatched: rule.status < http.StatusBadRequest}
}

func (e *Evaluation) applySubstitution(run *rewriteRun, rule *rewriteRule, target []byte) (isApplied bool) {
	if !bytes.HasPrefix(target, []byte{'/'}) && getSchemeLength(target) == 0 {
		target = e.concatenate(run.directory, target)
	}
	target, query := e.splitQuery(target, rule.flags)
	if rule.flags&flagRedirect != 0 {
		target = e.qualifyURL(target)
	} else {
		target = e.removeOwnOrigin(target)
	}
	if getSchemeLength(target) > 0 {
		if e.site.AccessOnly && e.skipsRedirect(e.applyBaseToURL(run, target)) {
			return false
		}
		run.redirectStatus = cmp.Or(rule.status, http.StatusFound)
	}
	if len(target) > maxRewrittenLength {
		e.recordFailure(errValueTooLong)
	}
	if e.filename, e.query = target, query; rule.flags&flagDiscardPathInfo != 0 {
		e.pathInfo = nil
	}
	run.isChanged, run.noEscape = true, rule.flags&flagNoEscape != 0
	if e.Trace {
		e.recordStep(rule.directive, "rewrites to ", e.appendQuery(e.convertToURL(run, target), query))
	}
	return true
}

// splitQuery separates the query from a substitution, and combines it with the current one.
func (e *Evaluation) splitQuery(target []byte, flags ruleFlags) (path, query []byte) {
	if flags&flagQueryNone != 0 {
		return target, nil
	}
	if flags&flagQueryDiscard == 0 {
		query = e.query
	}
	separator := bytes.IndexByte(target, '?')
	if flags&flagQueryLast != 0 {
		separator = bytes.LastIndexByte(target, '?')
	}
	if separator < 0 {
		return target, query
	}
	if newQuery := target[separator+1:]; flags&flagQueryAppend == 0 {
		query = newQuery
	} else if len(newQuery) > 0 {
		query = e.concatenate(newQuery, []byte{'&'}, query)
	}
	return target[:separator], bytes.TrimSuffix(query, []byte{'&'})
}

// removeOwnOrigin turns an absolute URL on the request's own scheme, host and port into a path.
func (e *Evaluation) removeOwnOrigin(url []byte) []byte {
	if getSchemeLength(url) == 0 {
		return url
	}
	origin, path := splitOrigin(url)
	if own := e.qualifyURL([]byte{'/'}); !bytes.EqualFold(origin, own[:len(own)-1]) {
		return url
	}
	if len(path) == 0 {
		return httpmsg.ViewBytes("/")
	}
	return path
}

// concludeRewrite converts the rewritten filename to an external or internal redirect.
func (e *Evaluation) concludeRewrite(run *rewriteRun) outcome {
	isExternal := getSchemeLength(e.filename) > 0
	isUnsafe := func(c byte) bool { return isControl(c) || c == ' ' }
	switch {
	case (!isExternal || run.noEscape) && slices.ContainsFunc(e.query, isUnsafe): // CVE-2023-25690
		return outcome{status: http.StatusForbidden, isUnmatched: true}
	case isExternal:
		return outcome{status: run.redirectStatus, location: e.buildRewriteLocation(run), isUnmatched: true}
	case !bytes.HasPrefix(e.filename, []byte{'/'}):
		return outcome{status: http.StatusBadRequest, isUnmatched: true}
	case bytes.Equal(e.filename, e.walkedFilename):
		if !bytes.Equal(e.query, run.originalQuery) {
			e.Path, e.Query = e.uri, e.query
		}
		return outcome{}
	}
	return outcome{target: e.convertToURL(run, e.filename)}
}

// convertToURL replaces the directory prefix of filename by RewriteBase, or else the root by the base path.
func (e *Evaluation) convertToURL(run *rewriteRun, filename []byte) []byte {
	if rest, found := bytes.CutPrefix(filename, run.directory); found && run.base != nil {
		return e.concatenate(run.base, rest)
	}
	if len(filename) > len(e.site.Root) && hasPathPrefix(filename, e.site.Root) {
		return e.concatenate(httpmsg.ViewBytes(e.site.BasePath), filename[len(e.site.Root):])
	}
	return filename
}

// applyBaseToURL is convertToURL for the path of an absolute URL. Without RewriteBase, Apache would send the root's path to the client.
func (e *Evaluation) applyBaseToURL(run *rewriteRun, url []byte) []byte {
	origin, path := splitOrigin(url)
	return e.concatenate(origin, e.convertToURL(run, path))
}

func (e *Evaluation) buildRewriteLocation(run *rewriteRun) []byte {
	location, query := e.applyBaseToURL(run, e.filename), e.query
	if !run.noEscape {
		origin, path := splitOrigin(location)
		location = e.concatenate(origin, e.escapePath(path))
		if !bytes.Equal(query, run.originalQuery) {
			query = e.escapePath(query)
		}
	}
	return e.escapeControlBytes(e.appendQuery(location, query))
}

// applyRuleSideEffects applies the flags E, CO and T.
func (e *Evaluation) applyRuleSideEffects(rule *rewriteRule) {
	for _, template := range rule.environment {
		text := template(e)
		if name, isUnset := bytes.CutPrefix(text, []byte{'!'}); isUnset {
			e.environment = e.environment.Without(string(name))
		} else {
			name, value, _ := bytes.Cut(text, []byte{':'})
			e.setVariable(name, value)
		}
	}
	for _, template := range rule.cookies {
		e.addCookie(template(e))
	}
	if rule.forcedType != nil {
		if mediaType := rule.forcedType(e); len(mediaType) > 0 {
			e.forcedType = e.mapCase(mediaType, 'A', 'a')
		}
	}
}

// addCookie reads NAME:VALUE:DOMAIN[:minutes[:path[:secure[:httponly[:samesite]]]]].
func (e *Evaluation) addCookie(text []byte) {
	separator := ':'
	if bytes.HasPrefix(text, []byte{';'}) {
		separator = ';'
	}
	var fields [8][]byte
	if copy(fields[:], bytes.FieldsFunc(text, func(r rune) bool { return r == separator })) < 3 {
		return
	}
	prefix := e.concatenate(fields[0], []byte{'='})
	if slices.ContainsFunc(e.extraHeader, func(field httpmsg.Field) bool { return bytes.HasPrefix(field.Value, prefix) }) {
		return
	}
	if fields[4] == nil {
		fields[4] = []byte{'/'}
	}
	cookie := slices.Concat(prefix, fields[1], []byte("; path="), fields[4], []byte("; domain="), fields[2])
	if minutes := parseInteger(fields[3]); minutes != 0 {
		expiry := e.request.Time.Add(time.Duration(minutes) * time.Minute).UTC()
		cookie = expiry.AppendFormat(append(cookie, "; expires="...), "Mon, 02-Jan-2006 15:04:05 GMT")
	}
	for i, attribute := range []string{"secure", "HttpOnly"} {
		if value := fields[5+i]; string(value) == "1" || httpmsg.EqualFold(value, "true") || httpmsg.EqualFold(value, attribute) {
			cookie = append(append(cookie, "; "...), attribute...)
		}
	}
	if sameSite := fields[7]; sameSite != nil && string(sameSite) != "0" && !httpmsg.EqualFold(sameSite, "false") {
		cookie = append(append(cookie, "; SameSite="...), sameSite...)
	}
	e.extraHeader = e.addField(e.extraHeader, "Set-Cookie", cookie)
}
