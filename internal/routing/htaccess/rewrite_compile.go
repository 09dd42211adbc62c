package htaccess

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// rewriteConfig holds the mod_rewrite directives of a section. Any one of them hides the parent directory's rules.
type rewriteConfig struct {
	engine  toggle
	base    []byte // RewriteBase with a trailing slash, or nil
	options rewriteOptions
	rules   []*rewriteRule
}

type rewriteOptions uint8

const (
	optionsSet rewriteOptions = 1 << iota
	optionInherit
	optionInheritBefore
	optionInheritDown
	optionInheritDownBefore
	optionIgnoreInherit
	optionAllowNoSlash
	optionMergeBase
)

var rewriteOptionByName = map[string]rewriteOptions{
	"inherit": optionInherit, "inheritbefore": optionInheritBefore, "inheritdown": optionInheritDown,
	"inheritdownbefore": optionInheritDownBefore, "ignoreinherit": optionIgnoreInherit,
	"allownoslash": optionAllowNoSlash, "mergebase": optionMergeBase,
}

type rewriteRule struct {
	directive    *Directive
	pattern      *pattern
	isNegated    bool
	conditions   []rewriteCondition
	substitution valueFunc // nil for "-"

	flags     ruleFlags
	status    int // of [R], [F] or [G]; otherwise 0
	skipCount int
	escaping  backreferenceEscaping

	environment, cookies []valueFunc
	forcedType           valueFunc
}

type ruleFlags uint32

const (
	flagChain ruleFlags = 1 << iota
	flagDiscardPathInfo
	flagEnd
	flagLast
	flagNext
	flagNoCase
	flagNoEscape
	flagNoSubrequest
	flagProxy
	flagRedirect
	flagQueryAppend
	flagQueryDiscard
	flagQueryLast
	flagQueryNone // the substitution ends in "?"
	flagAllowQuestionMark
)

var ruleFlagByName = map[string]ruleFlags{
	"c": flagChain, "chain": flagChain, "dpi": flagDiscardPathInfo, "discardpath": flagDiscardPathInfo, "end": flagEnd,
	"l": flagLast, "last": flagLast, "pt": flagLast, "passthrough": flagLast, "n": flagNext, "next": flagNext,
	"nc": flagNoCase, "nocase": flagNoCase, "ne": flagNoEscape, "noescape": flagNoEscape,
	"ns": flagNoSubrequest, "nosubreq": flagNoSubrequest, "p": flagProxy, "proxy": flagProxy,
	"qsa": flagQueryAppend, "qsappend": flagQueryAppend, "qsd": flagQueryDiscard, "qsdiscard": flagQueryDiscard,
	"qsl": flagQueryLast, "qslast": flagQueryLast, "unsafeallow3f": flagAllowQuestionMark, "unsafeprefixstat": 0, "unc": 0,
}

type rewriteCondition struct {
	directive    *Directive
	test         condition
	isOr, noVary bool
}

func (c *compiler) getRewriteConfig() *rewriteConfig {
	if c.section.rewrite == nil {
		c.section.rewrite = new(rewriteConfig)
	}
	return c.section.rewrite
}

func (c *compiler) compileRewriteEngine(n *node) (err error) {
	if c.getRewriteConfig().engine, err = parseSwitch(n.arguments); err != nil {
		c.markAccessDirective()
	}
	return err
}

func (c *compiler) compileRewriteBase(n *node) error {
	base, _ := cutWord(n.arguments)
	if !strings.HasPrefix(base, "/") {
		return errors.New("the base must start with a slash")
	}
	c.getRewriteConfig().base = []byte(strings.TrimSuffix(base, "/") + "/")
	return nil
}

func (c *compiler) compileRewriteOptions(n *node) (err error) {
	config := c.getRewriteConfig()
	for _, name := range splitWords(n.arguments) {
		option, isKnown := rewriteOptionByName[strings.ToLower(name)]
		if config.options |= optionsSet | option; !isKnown {
			err = fmt.Errorf("the option %q is not supported", name)
		}
	}
	return err
}

// queueRewriteCondition defers compilation, since the rule determines whether an error closes the directory.
func (c *compiler) queueRewriteCondition(n *node) error {
	c.getRewriteConfig()
	c.conditions = append(c.conditions, n)
	return nil
}

func (c *compiler) compileRewriteRule(n *node) error {
	config, conditionNodes := c.getRewriteConfig(), c.conditions
	c.conditions = nil
	rule := &rewriteRule{directive: n.Directive}
	err := c.compileRuleArguments(rule, splitRewriteArguments(n.arguments))
	if rule.status >= http.StatusBadRequest || err != nil && mentionsRefusalFlag(n.arguments) {
		c.markAccessDirective()
	}
	if err != nil {
		return err
	}
	for _, conditionNode := range conditionNodes {
		compiled, err := c.compileRewriteCondition(conditionNode)
		if err != nil {
			return fmt.Errorf("RewriteCond on line %d: %w", conditionNode.Line, err)
		}
		rule.conditions = append(rule.conditions, compiled)
	}
	if rule.flags&flagProxy != 0 {
		c.addDiagnostic(n.Directive, "a .htaccess file may not proxy, so a match gets 403; use a route with an HTTP upstream", false)
	}
	config.rules = append(config.rules, rule)
	return nil
}

// mentionsRefusalFlag looks for F, G or R=4xx in a rule that cannot be parsed.
func mentionsRefusalFlag(arguments string) bool {
	flags := strings.ToLower(arguments[strings.LastIndexByte(arguments, '[')+1:])
	for flag := range strings.FieldsFuncSeq(flags, func(r rune) bool { return r == ',' || r == ']' || r == ' ' }) {
		if flag == "f" || flag == "forbidden" || flag == "g" || flag == "gone" || strings.Contains(flag, "=4") {
			return true
		}
	}
	return false
}

func (c *compiler) compileRuleArguments(rule *rewriteRule, arguments []string) error {
	if len(arguments) < 2 {
		return errors.New("expected a pattern and a substitution")
	}
	flags, err := splitFlags(arguments)
	for _, flag := range flags {
		err = cmp.Or(err, rule.parseFlag(flag))
	}
	if err != nil {
		return err
	}
	source, isNegated := strings.CutPrefix(arguments[0], "!")
	rule.isNegated = isNegated
	if rule.pattern, err = c.compilePattern(source, rule.flags&flagNoCase != 0); err != nil {
		return err
	}
	substitution := arguments[1]
	if substitution == "-" || rule.status != 0 && !isRedirectStatus(rule.status) {
		if rule.flags&flagProxy != 0 { // Without a target, [P] acts as [L].
			rule.flags = rule.flags&^flagProxy | flagLast
		}
		return nil
	}
	if trimmed, hasEmptyQuery := strings.CutSuffix(substitution, "?"); hasEmptyQuery && rule.flags&flagQueryAppend != 0 {
		rule.flags |= flagQueryLast
	} else if hasEmptyQuery || rule.flags&flagQueryDiscard != 0 && !strings.Contains(substitution, "?") {
		rule.flags, substitution = rule.flags|flagQueryNone, trimmed
	}
	rule.substitution, err = compileSubstitution(substitution, rule.escaping, rule.flags&flagAllowQuestionMark == 0, rule.flags&flagQueryLast != 0)
	return err
}

// splitFlags returns the flags in the third argument.
func splitFlags(arguments []string) ([]string, error) {
	if len(arguments) < 3 || strings.HasPrefix(arguments[2], "#") {
		return nil, nil
	}
	text, hasStart := strings.CutPrefix(arguments[2], "[")
	text, hasEnd := strings.CutSuffix(text, "]")
	if !hasStart || !hasEnd {
		return nil, fmt.Errorf("the flags %q must be in brackets, without spaces", arguments[2])
	}
	var flags []string
	for flag := range strings.SplitSeq(text, ",") {
		if flag = strings.TrimSpace(flag); flag != "" {
			flags = append(flags, flag)
		}
	}
	return flags, nil
}

func (r *rewriteRule) parseFlag(flag string) (err error) {
	name, value, _ := strings.Cut(flag, "=")
	name = strings.ToLower(name)
	if bits, isKnown := ruleFlagByName[name]; isKnown {
		r.flags |= bits
		return nil
	}
	template, templateError := compileRewriteTemplate(value)
	switch name {
	case "f", "forbidden":
		r.status = http.StatusForbidden
	case "g", "gone":
		r.status = http.StatusGone
	case "r", "redirect":
		r.flags |= flagRedirect
		if r.status = cmp.Or(parseStatus(value), r.status, http.StatusFound); r.status < 200 || r.status > 599 {
			return fmt.Errorf("invalid status %d", r.status)
		}
	case "s", "skip":
		if r.skipCount, err = strconv.Atoi(value); err != nil || r.skipCount < 0 || r.skipCount > maxFileSize {
			return fmt.Errorf("invalid rule count in flag %q", flag)
		}
	case "e", "env":
		r.environment = append(r.environment, template)
	case "co", "cookie":
		r.cookies = append(r.cookies, template)
	case "t", "type":
		r.forcedType = template
	case "b":
		r.escaping.isEnabled, r.escaping.included = true, value
	case "bctls":
		r.escaping.isEnabled, r.escaping.isControlsOnly = true, true
	case "bnp", "backrefnoplus":
		r.escaping.encodesSpace = true
	case "bne":
		r.escaping.excluded = value
	default:
		return fmt.Errorf("the flag %q is not supported", flag)
	}
	return templateError
}

func (c *compiler) compileRewriteCondition(n *node) (rewriteCondition, error) {
	compiled := rewriteCondition{directive: n.Directive}
	arguments := splitRewriteArguments(n.arguments)
	if len(arguments) < 2 {
		return compiled, errors.New("expected a test string and a pattern")
	}
	flags, err := splitFlags(arguments)
	var noCase bool
	for _, flag := range flags {
		switch strings.ToLower(flag) {
		case "nc", "nocase":
			noCase = true
		case "or", "ornext":
			compiled.isOr = true
		case "nv", "novary":
			compiled.noVary = true
		default:
			err = fmt.Errorf("the flag %q is not supported", flag)
		}
	}
	if err != nil {
		return compiled, err
	}
	source, isNegated := strings.CutPrefix(arguments[1], "!")
	test, err := c.compileConditionTest(arguments[0], source, noCase, !isNegated)
	compiled.test = negateIf(isNegated, test)
	return compiled, err
}

// compileConditionTest compiles a RewriteCond without its negation. If capturesGroups is set, a regex match defines %0 to %9.
func (c *compiler) compileConditionTest(testString, source string, noCase, capturesGroups bool) (condition, error) {
	if strings.EqualFold(testString, "expr") {
		test, err := c.compileCondition(source)
		return func(e *Evaluation) bool {
			e.expressionCaptures.pattern = nil
			isTrue := test(e)
			if isTrue && capturesGroups && e.expressionCaptures.pattern != nil {
				e.conditionCaptures = e.expressionCaptures
			}
			return isTrue
		}, err
	}
	input, err := compileRewriteTemplate(testString)
	switch {
	case err != nil:
		return nil, err
	case source == "-U":
		return nil, errors.New("the test -U is not supported")
	case len(source) == 2 && source[0] == '-' && strings.ContainsAny(source[1:], "fFdsxlLh"):
		return func(e *Evaluation) bool { return e.testFile(source[1], input(e)) }, nil
	case len(source) > 3 && source[0] == '-' && integerOperators[source[1:3]] != "":
		return newIntegerComparison(input, newConstant(source[3:]), integerOperators[source[1:3]]), nil
	case len(source) > 1 && strings.ContainsAny(source[:1], "<=>"):
		return newStringComparison(input, source, noCase), nil
	}
	p, err := c.compilePattern(source, noCase)
	return func(e *Evaluation) bool {
		subject := input(e)
		isMatch := e.matchPattern(p, subject)
		if isMatch && capturesGroups {
			e.conditionCaptures.setMatch(p, subject)
		}
		return isMatch
	}, err
}

// newStringComparison compiles a pattern such as "=on" or ">=b". Without noCase, mod_rewrite orders by length first.
func newStringComparison(input valueFunc, source string, noCase bool) condition {
	operatorLength := 1
	if source[0] != '=' && source[1] == '=' {
		operatorLength = 2
	}
	test, operand := comparisonOperators[source[:operatorLength]], []byte(source[operatorLength:])
	if source == `=""` {
		operand = nil
	}
	return func(e *Evaluation) bool {
		value := input(e)
		if noCase {
			return test(bytes.Compare(e.mapCase(value, 'A', 'a'), e.mapCase(operand, 'A', 'a')))
		}
		return test(cmp.Or(cmp.Compare(len(value), len(operand)), bytes.Compare(value, operand)))
	}
}
