package htaccess

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// condition is a compiled boolean expression.
type condition func(*Evaluation) bool

func negateIf(isNegated bool, test condition) condition {
	if !isNegated {
		return test
	}
	return func(e *Evaluation) bool { return !test(e) }
}

// comparisonOperators test the result of a three-way comparison.
var comparisonOperators = map[string]func(order int) bool{
	"=":  func(order int) bool { return order == 0 },
	"==": func(order int) bool { return order == 0 },
	"!=": func(order int) bool { return order != 0 },
	"<":  func(order int) bool { return order < 0 },
	"<=": func(order int) bool { return order <= 0 },
	">":  func(order int) bool { return order > 0 },
	">=": func(order int) bool { return order >= 0 },
}

// integerOperators maps the integer comparisons to keys of comparisonOperators.
var integerOperators = map[string]string{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

// expressionParser is a recursive descent parser for a subset of Apache's ap_expr.
type expressionParser struct {
	*compiler
	input string
	depth int
}

func (c *compiler) compileCondition(text string) (condition, error) {
	if len(text) > maxPatternLength {
		return nil, fmt.Errorf("the expression is longer than %d bytes", maxPatternLength)
	}
	p := expressionParser{compiler: c, input: text}
	test, err := p.parseDisjunction()
	if p.skipWhitespace(); err == nil && p.input != "" {
		err = p.newSyntaxError("an operator")
	}
	return test, err
}

func (p *expressionParser) newSyntaxError(expected string) error {
	return fmt.Errorf("unsupported expression: expected %s at %q", expected, p.input)
}

func (p *expressionParser) skipWhitespace() { p.input = strings.TrimLeft(p.input, whitespace) }

// consumeToken removes the first of tokens that starts the input, and returns it or "".
func (p *expressionParser) consumeToken(tokens ...string) string {
	p.skipWhitespace()
	for _, token := range tokens {
		rest, found := strings.CutPrefix(p.input, token)
		if found && (rest == "" || !isLetter(token[len(token)-1]) || !isAlphanumeric(rest[0]) && rest[0] != '_') {
			p.input = rest
			return token
		}
	}
	return ""
}

// enterNesting bounds the recursion. The caller decrements depth.
func (p *expressionParser) enterNesting() error {
	if p.depth++; p.depth > maxNestingDepth {
		return fmt.Errorf("the expression is nested more than %d deep", maxNestingDepth)
	}
	return nil
}

func (p *expressionParser) parseDisjunction() (condition, error) {
	return p.parseOperands(p.parseConjunction, true, "||", "or")
}

func (p *expressionParser) parseConjunction() (condition, error) {
	return p.parseOperands(p.parseUnary, false, "&&", "and")
}

// parseOperands reads a list whose result is decisiveResult as soon as one operand has that result.
func (p *expressionParser) parseOperands(parseOperand func() (condition, error), decisiveResult bool, operators ...string) (condition, error) {
	var operands []condition
	for len(operands) == 0 || p.consumeToken(operators...) != "" {
		operand, err := parseOperand()
		if err != nil {
			return nil, err
		}
		operands = append(operands, operand)
	}
	if len(operands) == 1 {
		return operands[0], nil
	}
	return func(e *Evaluation) bool {
		return slices.ContainsFunc(operands, func(operand condition) bool { return operand(e) == decisiveResult }) == decisiveResult
	}, nil
}

func (p *expressionParser) parseUnary() (condition, error) {
	defer func() { p.depth-- }()
	if err := p.enterNesting(); err != nil {
		return nil, err
	}
	switch token := p.consumeToken("!", "not", "(", "true", "false", "-n", "-z", "-T", "-R", "-f", "-d", "-e", "-s", "-L", "-h"); token {
	case "":
		return p.parseComparison()
	case "true", "false":
		return func(*Evaluation) bool { return token == "true" }, nil
	case "!", "not":
		operand, err := p.parseUnary()
		return negateIf(true, operand), err
	case "(":
		inner, err := p.parseDisjunction()
		if err == nil && p.consumeToken(")") == "" {
			err = p.newSyntaxError(`")"`)
		}
		return inner, err
	case "-R":
		return p.parseNetworkMatch(serverVariables["REMOTE_ADDR"])
	default:
		operand, err := p.parseValue()
		return func(e *Evaluation) bool { return e.testValue(token[1], operand(e)) }, err
	}
}

// testValue evaluates a unary operator, named by its letter.
func (e *Evaluation) testValue(operator byte, value []byte) bool {
	switch operator {
	case 'n':
		return len(value) > 0
	case 'z':
		return len(value) == 0
	case 'T':
		return !slices.ContainsFunc([]string{"", "0", "off", "false", "no"}, func(text string) bool { return strings.EqualFold(string(value), text) })
	}
	return e.testFile(operator, value)
}

func (p *expressionParser) parseComparison() (condition, error) {
	left, err := p.parseValue()
	if err != nil {
		return nil, err
	}
	operator := p.consumeToken("=~", "!~", "==", "!=", "<=", ">=", "=", "<", ">", "in", "-in", "-ipmatch", "-strmatch", "-strcmatch", "-fnmatch",
		"-eq", "-ne", "-lt", "-le", "-gt", "-ge", "eq", "ne", "lt", "le", "gt", "ge")
	switch operator {
	case "":
		return nil, p.newSyntaxError("a comparison operator")
	case "=~", "!~":
		regex, err := p.parseRegex()
		return negateIf(operator == "!~", func(e *Evaluation) bool { return e.matchAndCapture(regex, left(e)) }), err
	case "in", "-in":
		return p.parseListMatch(left)
	case "-ipmatch":
		return p.parseNetworkMatch(left)
	case "-strmatch", "-strcmatch", "-fnmatch":
		return p.parseGlobMatch(left, operator)
	}
	right, err := p.parseValue()
	if symbol, isInteger := integerOperators[strings.TrimPrefix(operator, "-")]; isInteger {
		return newIntegerComparison(left, right, symbol), err
	}
	test := comparisonOperators[operator]
	return func(e *Evaluation) bool { return test(bytes.Compare(left(e), right(e))) }, err
}

func newIntegerComparison(left, right valueFunc, operator string) condition {
	test := comparisonOperators[operator]
	return func(e *Evaluation) bool { return test(cmp.Compare(parseInteger(left(e)), parseInteger(right(e)))) }
}

// matchAndCapture is matchPattern, and makes a match the source of $0 to $9 in expressions.
func (e *Evaluation) matchAndCapture(p *pattern, subject []byte) bool {
	isMatch := e.matchPattern(p, subject)
	if isMatch {
		e.expressionCaptures.setMatch(p, subject)
	}
	return isMatch
}

// parseRegex reads /source/ or m#source#, with an optional flag i.
func (p *expressionParser) parseRegex() (*pattern, error) {
	p.skipWhitespace()
	text, hasPrefix := strings.CutPrefix(p.input, "m")
	if text == "" || !hasPrefix && text[0] != '/' {
		return nil, p.newSyntaxError("a regular expression")
	}
	source, rest, isTerminated := strings.Cut(text[1:], text[:1])
	if !isTerminated {
		return nil, p.newSyntaxError("a terminated regular expression")
	}
	var noCase bool
	p.input, noCase = strings.CutPrefix(rest, "i")
	return p.compilePattern(source, noCase)
}

func (p *expressionParser) parseListMatch(left valueFunc) (condition, error) {
	if p.consumeToken("{") == "" {
		return nil, p.newSyntaxError(`"{"`)
	}
	items, err := p.parseSeparated(",", p.parseValue)
	if err != nil {
		return nil, err
	}
	if p.consumeToken("}") == "" {
		return nil, p.newSyntaxError(`"}"`)
	}
	return func(e *Evaluation) bool {
		value := left(e)
		return slices.ContainsFunc(items, func(item valueFunc) bool { return bytes.Equal(value, item(e)) })
	}, nil
}

// parseConstantString reads a quoted string that has no variables.
func (p *expressionParser) parseConstantString() (string, error) {
	text, err := p.parseQuoted()
	if err == nil && strings.Contains(text, "%{") {
		err = errors.New("unsupported expression: a pattern or a network must not contain variables")
	}
	return text, err
}

func (p *expressionParser) parseNetworkMatch(left valueFunc) (condition, error) {
	text, err := p.parseConstantString()
	if err != nil {
		return nil, err
	}
	network, err := parseNetwork(text)
	return func(e *Evaluation) bool {
		address, err := netip.ParseAddr(string(left(e)))
		return err == nil && network.Contains(address)
	}, err
}

func (p *expressionParser) parseGlobMatch(left valueFunc, operator string) (condition, error) {
	glob, err := p.parseConstantString()
	if err != nil {
		return nil, err
	}
	anyCharacter := "."
	if operator == "-fnmatch" {
		anyCharacter = "[^/]"
	}
	compiled, err := p.compilePattern(convertGlob(glob, anyCharacter), operator == "-strcmatch")
	return func(e *Evaluation) bool { return e.matchPattern(compiled, left(e)) }, err
}
