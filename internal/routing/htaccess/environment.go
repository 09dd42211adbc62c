package htaccess

import (
	"bytes"
	"errors"
	"iter"
	"slices"
	"strconv"
	"strings"

	"gateway/internal/transport/httpmsg"
)

// environmentRule is a SetEnvIf, BrowserMatch or SetEnvIfExpr directive.
type environmentRule struct {
	// condition sets Evaluation.expressionCaptures.
	condition   condition
	assignments []assignment
}

// assignment sets an environment variable, or removes it if value is nil.
type assignment struct {
	directive   *Directive
	name, value []byte
}

var (
	redirectPrefix     = []byte("REDIRECT_")
	redirectStatusName = []byte("REDIRECT_STATUS")
	redirectURLName    = []byte("REDIRECT_URL")
	statusOKText       = []byte("200")
)

// maxPassedVariableSize lets a variable fit in one FastCGI record.
const maxPassedVariableSize = 32 << 10

// reservedVariables would let a .htaccess file choose the file that PHP runs, or the proxy that it uses.
var reservedVariables = []string{
	"PHP_VALUE", "PHP_ADMIN_VALUE", "SCRIPT_FILENAME", "SCRIPT_NAME", "PATH_TRANSLATED", "DOCUMENT_ROOT",
	"FCGI_ROLE", "HTTP_PROXY", "CONTENT_LENGTH", "PHPRC", "PHP_INI_SCAN_DIR",
}

func isReservedVariable(name []byte) bool {
	return slices.ContainsFunc(reservedVariables, func(reserved string) bool { return httpmsg.EqualFold(name, reserved) })
}

func (c *compiler) compileSetEnv(n *node) error {
	words := splitWords(n.arguments)
	if len(words) == 0 || n.name == "setenv" && len(words) > 2 {
		return errors.New("expected a variable name and at most one value")
	}
	if n.name == "unsetenv" {
		for _, name := range words {
			c.section.assignments = append(c.section.assignments, assignment{n.Directive, []byte(name), nil})
		}
		return nil
	}
	if isReservedVariable([]byte(words[0])) {
		return errors.New("a .htaccess file may not set this variable; use the upstream's env setting")
	}
	c.section.assignments = append(c.section.assignments, assignment{n.Directive, []byte(words[0]), []byte(strings.Join(words[1:], ""))})
	return nil
}

func (c *compiler) compileSetEnvIf(n *node) (err error) {
	words := splitWords(n.arguments)
	if strings.HasPrefix(n.name, "browsermatch") {
		words = slices.Insert(words, 0, "User-Agent")
	}
	rule := new(environmentRule)
	switch {
	case n.name == "setenvifexpr" && len(words) >= 2:
		rule.condition, err = c.compileCondition(words[0])
		words = words[1:]
	case len(words) >= 3:
		rule.condition, err = c.compileAttributeMatch(words[0], words[1], strings.HasSuffix(n.name, "nocase"))
		words = words[2:]
	default:
		err = errors.New("expected a condition and at least one variable")
	}
	if err != nil {
		return err
	}
	for _, word := range words {
		name, value, hasValue := bytes.Cut([]byte(word), []byte{'='})
		if unsetName, isUnset := bytes.CutPrefix(name, []byte{'!'}); isUnset && !hasValue {
			name = unsetName
		} else if len(value) == 0 {
			value = []byte{'1'}
		}
		rule.assignments = append(rule.assignments, assignment{n.Directive, name, value})
	}
	c.section.environmentRules = append(c.section.environmentRules, rule)
	return nil
}

func (c *compiler) compileAttributeMatch(attribute, source string, noCase bool) (condition, error) {
	valuePattern, err := c.compilePattern(source, noCase)
	if err != nil {
		return nil, err
	}
	getValue, err := c.compileAttribute(attribute, noCase)
	return func(e *Evaluation) bool { return e.matchAndCapture(valuePattern, getValue(e)) }, err
}

// compileAttribute reads the first argument of SetEnvIf: a request property, a header or
// variable name, or a regular expression for header names.
func (c *compiler) compileAttribute(attribute string, noCase bool) (valueFunc, error) {
	switch name := strings.ToUpper(attribute); name {
	case "REMOTE_ADDR", "REMOTE_HOST", "SERVER_ADDR", "REQUEST_URI", "REQUEST_METHOD":
		return serverVariables[name], nil
	case "REQUEST_PROTOCOL":
		return serverVariables["SERVER_PROTOCOL"], nil
	}
	if isIdentifier(attribute) {
		name := []byte(attribute)
		return func(e *Evaluation) []byte {
			if value := e.getHeader(attribute); value != nil {
				return value
			}
			return e.getVariable(name)
		}, nil
	}
	namePattern, err := c.compilePattern(attribute, noCase)
	return func(e *Evaluation) []byte {
		for _, field := range slices.Backward(e.request.HTTP.Header) {
			if e.matchPattern(namePattern, field.Name) {
				return field.Value
			}
		}
		if e.matchPattern(namePattern, []byte("Host")) {
			return e.request.HTTP.Host
		}
		return nil
	}, err
}

func isIdentifier(text string) bool {
	for i := range len(text) {
		if c := text[i]; !isAlphanumeric(c) && c != '-' && c != '_' {
			return false
		}
	}
	return text != ""
}

func (e *Evaluation) applyConditionalEnvironment() {
	for _, active := range e.sections {
		for _, rule := range active.environmentRules {
			if e.expressionCaptures.pattern = nil; !rule.condition(e) {
				continue
			}
			for _, a := range rule.assignments {
				if a.value != nil {
					a.value = e.substituteGroups(a.value, &e.expressionCaptures)
				}
				e.applyAssignment(a)
			}
		}
	}
}

func (e *Evaluation) applyStaticEnvironment() {
	for _, active := range e.sections {
		for _, a := range active.assignments {
			e.applyAssignment(a)
		}
	}
}

func (e *Evaluation) applyAssignment(a assignment) {
	if a.value == nil {
		e.recordStep(a.directive, "unsets ", a.name)
		e.environment = e.environment.Without(string(a.name))
		return
	}
	e.recordStep(a.directive, "sets ", a.name)
	e.setVariable(a.name, a.value)
}

// findVariable returns the index of a variable, or -1. As in Apache, names are case-insensitive.
func (e *Evaluation) findVariable(name []byte) int {
	e.work += len(e.environment)
	for i, variable := range e.environment {
		if len(variable.Name) == len(name) && bytes.EqualFold(variable.Name, name) {
			return i
		}
	}
	return -1
}

func (e *Evaluation) getVariable(name []byte) []byte {
	if i := e.findVariable(name); i >= 0 {
		return e.environment[i].Value
	}
	return nil
}

func (e *Evaluation) setVariable(name, value []byte) {
	if i := e.findVariable(name); i >= 0 {
		e.environment[i].Value = value
	} else if len(e.environment) < maxEnvironmentSize {
		e.environment = append(e.environment, httpmsg.Field{Name: name, Value: value})
	} else {
		e.recordFailure(errTooManyVariables)
	}
}

// renameEnvironment prefixes every variable with REDIRECT_, as an internal redirect does.
func (e *Evaluation) renameEnvironment(status int) {
	for i := range e.environment {
		e.environment[i].Name = e.concatenate(redirectPrefix, e.environment[i].Name)
	}
	statusText := statusOKText
	if status != 200 {
		statusText = strconv.AppendInt(nil, int64(status), 10)
	}
	e.setVariable(redirectStatusName, statusText)
	e.setVariable(redirectURLName, e.uri)
}

// AllVariables yields the environment variables that may be passed to a script.
func (e *Evaluation) AllVariables() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		if !e.IsActive() || e.site.AccessOnly {
			return
		}
		for _, variable := range e.environment {
			// PHP-FPM would truncate a name at a NUL byte, which could make it a reserved one.
			isValid := len(variable.Name) > 0 && len(variable.Name)+len(variable.Value) <= maxPassedVariableSize && bytes.IndexByte(variable.Name, 0) < 0
			if isValid && !isReservedVariable(variable.Name) && !yield(variable.Name, variable.Value) {
				return
			}
		}
	}
}
