package htaccess

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"gateway/internal/transport/httpmsg"
)

// maxResponseFields bounds the header that Header directives can build.
const maxResponseFields = 256

// Response describes a response whose header is about to be sent.
type Response struct {
	Status int
	Source Source
	// Modified is the modification time of a SourceFile.
	Modified time.Time
}

// Source is the producer of a response.
type Source uint8

// The sources of a response.
const (
	SourceGateway Source = iota // an error page or a redirect, to which only "Header always" applies
	SourceScript
	SourceFile
)

// headerRule is a Header directive.
type headerRule struct {
	directive *Directive
	isAlways  bool
	action    string
	name      string
	value     valueFunc // the replacement, for edit
	pattern   *pattern  // for edit
	condition condition // nil if the rule is unconditional
}

// argumentCountByAction counts the arguments after the header name.
var argumentCountByAction = map[string]int{"set": 1, "setifempty": 1, "add": 1, "append": 1, "merge": 1, "unset": 0, "edit": 2, "edit*": 2}

// framingFields belong to the connection, so a .htaccess file may not change them.
var framingFields = []string{"connection", "content-length", "content-range", "keep-alive", "trailer", "transfer-encoding", "upgrade"}

func (c *compiler) compileHeader(n *node) (err error) {
	rule := &headerRule{directive: n.Directive}
	words := splitWords(n.arguments)
	if len(words) > 0 && (strings.EqualFold(words[0], "always") || strings.EqualFold(words[0], "onsuccess")) {
		rule.isAlways, words = strings.EqualFold(words[0], "always"), words[1:]
	}
	if len(words) < 2 {
		return errors.New("expected an action and a header name")
	}
	rule.action, rule.name, words = strings.ToLower(words[0]), strings.TrimSuffix(words[1], ":"), words[2:]
	argumentCount, isKnown := argumentCountByAction[rule.action]
	switch {
	case !isKnown:
		return fmt.Errorf("the action %q is not supported", rule.action)
	case !isIdentifier(rule.name) || slices.Contains(framingFields, strings.ToLower(rule.name)):
		return fmt.Errorf("a .htaccess file may not change the header %q", rule.name)
	case len(words) < argumentCount || len(words) > argumentCount+1:
		return fmt.Errorf("the action %q takes %d values and an optional condition", rule.action, argumentCount)
	}
	var patternError, valueError error
	if argumentCount == 2 {
		rule.pattern, patternError = c.compilePattern(words[0], false)
	}
	if argumentCount > 0 {
		rule.value, valueError = c.compileHeaderValue(words[argumentCount-1])
	}
	if len(words) > argumentCount {
		rule.condition, err = c.compileHeaderCondition(words[argumentCount])
	}
	if err = errors.Join(patternError, valueError, err); err == nil {
		c.section.headerRules = append(c.section.headerRules, rule)
	}
	return err
}

func (c *compiler) compileHeaderCondition(text string) (condition, error) {
	switch kind, argument, _ := strings.Cut(text, "="); strings.ToLower(kind) {
	case "expr":
		return c.compileCondition(argument)
	case "env":
		name, isNegated := strings.CutPrefix(argument, "!")
		return negateIf(isNegated, newVariableCondition([]string{name})), nil
	}
	return nil, fmt.Errorf("expected env= or expr=, got %q", text)
}

// compileHeaderValue reads a string expression, or text with %{NAME}e references.
func (c *compiler) compileHeaderValue(text string) (valueFunc, error) {
	if expression, isExpression := strings.CutPrefix(text, "expr="); isExpression {
		return (&expressionParser{compiler: c}).parseInterpolation(expression)
	}
	var parts []valueFunc
	for text != "" {
		literal, rest, hasTag := strings.Cut(text, "%")
		parts = append(parts, newConstant(literal))
		name, afterTag, isVariable := strings.Cut(rest, "}e")
		switch {
		case !hasTag:
			text = ""
		case rest == "" || rest[0] == '%':
			parts, text = append(parts, newConstant("%")), rest[min(1, len(rest)):]
		case isVariable && rest[0] == '{':
			parts, text = append(parts, newEnvironmentValue(name[1:])), afterTag
		default:
			return nil, fmt.Errorf("the format %q is not supported", "%"+rest)
		}
	}
	return newConcatenation(parts), nil
}

// EditResponseHeader applies the directives that change a response's header, in place.
// New values are valid until the next Evaluate.
func (e *Evaluation) EditResponseHeader(header httpmsg.Header, response Response) httpmsg.Header {
	return e.editHeader(header, response, e.IsActive() && e.site.AccessOnly)
}

// PreviewResponseHeader is EditResponseHeader as if all directives applied, even under AccessOnly.
// It tells a cache whether the site has declared the response private.
func (e *Evaluation) PreviewResponseHeader(header httpmsg.Header, response Response) httpmsg.Header {
	return e.editHeader(header, response, false)
}

func (e *Evaluation) editHeader(header httpmsg.Header, response Response, isAccessOnly bool) httpmsg.Header {
	if !e.IsActive() {
		return header
	}
	for _, field := range e.extraHeader {
		if field.Is("Vary") && response.Source != SourceGateway || !field.Is("Vary") && !isAccessOnly {
			header = append(header, field)
		}
	}
	if isAccessOnly {
		return header
	}
	e.responseStatus, e.deadline = response.Status, time.Time{}
	if response.Source == SourceFile && header.Has("Content-Type") {
		header = e.applyContentType(header)
	}
	if response.Source != SourceGateway {
		header = e.applyHeaderRules(e.applyExpires(header, &response), false)
	}
	return e.applyHeaderRules(header, true)
}

func (e *Evaluation) applyHeaderRules(header httpmsg.Header, isAlways bool) httpmsg.Header {
	for _, active := range e.sections {
		for _, rule := range active.headerRules {
			if e.responseHeader = header; rule.isAlways == isAlways && (rule.condition == nil || rule.condition(e)) {
				e.recordStep(rule.directive, "applies", nil)
				header = e.applyHeaderRule(header, rule)
			}
		}
	}
	return header
}

func (e *Evaluation) applyHeaderRule(header httpmsg.Header, rule *headerRule) httpmsg.Header {
	if rule.action == "unset" {
		return header.Without(rule.name)
	}
	value := rule.value(e)
	switch {
	case !e.chargeWork(workPerRule * len(header)):
	case rule.action == "set", rule.action == "setifempty" && !header.Has(rule.name):
		return e.setField(header, rule.name, value)
	case rule.action == "add":
		return e.addField(header, rule.name, value)
	case rule.action == "append", rule.action == "merge" && !header.HasToken(rule.name, string(value)):
		return e.appendToField(header, rule.name, value)
	case rule.pattern != nil:
		for i, field := range header {
			if field.Is(rule.name) {
				header[i].Value = e.sanitizeValue(e.replaceMatches(field.Value, rule.pattern, value, rule.action == "edit*"))
			}
		}
	}
	return header
}

// replaceMatches replaces the first match of p in text, or all of them.
func (e *Evaluation) replaceMatches(text []byte, p *pattern, replacement []byte, replacesAll bool) []byte {
	var edited []byte
	for groups := &e.expressionCaptures; e.matchAndCapture(p, text); {
		e.computeGroups(groups)
		start, end := groups.offsets[0], groups.offsets[1]
		edited, text = e.concatenate(edited, text[:start], e.substituteGroups(replacement, groups)), text[end:]
		if !replacesAll || end == 0 || len(text) == 0 || e.Err != nil {
			break
		}
	}
	return e.concatenate(edited, text)
}

// sanitizeValue percent-encodes control bytes, which a variable may have taken from the request's path.
func (e *Evaluation) sanitizeValue(value []byte) []byte {
	if slices.ContainsFunc(value, func(c byte) bool { return isControl(c) && c != '\t' }) {
		return e.escapeControlBytes(value)
	}
	return value
}

func (e *Evaluation) addField(header httpmsg.Header, name string, value []byte) httpmsg.Header {
	if len(header) >= maxResponseFields {
		return header
	}
	return append(header, httpmsg.Field{Name: httpmsg.ViewBytes(name), Value: e.sanitizeValue(value)})
}

func (e *Evaluation) setField(header httpmsg.Header, name string, value []byte) httpmsg.Header {
	return e.addField(header.Without(name), name, value)
}

// appendToField adds value to the comma-separated list in the first field of that name.
func (e *Evaluation) appendToField(header httpmsg.Header, name string, value []byte) httpmsg.Header {
	for i, field := range header {
		if field.Is(name) {
			header[i].Value = e.joinList(field.Value, e.sanitizeValue(value))
			return header
		}
	}
	return e.addField(header, name, value)
}
