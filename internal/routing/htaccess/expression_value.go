package htaccess

import (
	"fmt"
	"strings"

	"gateway/internal/transport/httpmsg"
)

// stringFunctions are the functions of expressions that take one string.
var stringFunctions = map[string]func(*Evaluation, []byte) []byte{
	"req": getRequestHeader, "http": getRequestHeader, "req_novary": getRequestHeader,
	"env": (*Evaluation).getVariable, "reqenv": (*Evaluation).getVariable, "v": (*Evaluation).getVariable,
	"resp":    func(e *Evaluation, name []byte) []byte { return e.responseHeader.Get(string(name)) },
	"tolower": func(e *Evaluation, text []byte) []byte { return e.mapCase(text, 'A', 'a') },
	"toupper": func(e *Evaluation, text []byte) []byte { return e.mapCase(text, 'a', 'A') },
	"escape":  (*Evaluation).escapePath,
	"unescape": func(_ *Evaluation, text []byte) []byte {
		decoded, _ := httpmsg.AppendUnescaped(nil, text)
		return decoded
	},
}

func getRequestHeader(e *Evaluation, name []byte) []byte { return e.getHeader(string(name)) }

// parseValue reads terms joined by the concatenation operator ".".
func (p *expressionParser) parseValue() (valueFunc, error) {
	defer func() { p.depth-- }()
	if err := p.enterNesting(); err != nil {
		return nil, err
	}
	terms, err := p.parseSeparated(".", p.parseTerm)
	if err != nil {
		return nil, err
	}
	return newConcatenation(terms), nil
}

// parseSeparated reads one or more items, with separator between them.
func (p *expressionParser) parseSeparated(separator string, parseItem func() (valueFunc, error)) ([]valueFunc, error) {
	var items []valueFunc
	for len(items) == 0 || p.consumeToken(separator) != "" {
		item, err := parseItem()
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

func (p *expressionParser) parseTerm() (valueFunc, error) {
	p.skipWhitespace()
	if reference, rest, err := p.cutReference(p.input); reference != nil || err != nil {
		p.input = rest
		return reference, err
	}
	length := 0
	for length < len(p.input) && (isAlphanumeric(p.input[length]) || p.input[length] == '_' || length == 0 && p.input[0] == '-') {
		length++
	}
	if length == 0 {
		text, err := p.parseQuoted()
		if err != nil {
			return nil, err
		}
		return p.parseInterpolation(text)
	}
	word := p.input[:length]
	if p.input = p.input[length:]; strings.Trim(word, "-0123456789") == "" {
		return newConstant(word), nil
	}
	if p.consumeToken("(") == "" {
		return nil, fmt.Errorf("unsupported expression: %q is not a quoted string or a function call", word)
	}
	argument, err := p.parseValue()
	if err != nil {
		return nil, err
	}
	if p.consumeToken(")") == "" {
		return nil, p.newSyntaxError(`")"`)
	}
	return newFunctionCall(word, argument)
}

func newFunctionCall(name string, argument valueFunc) (valueFunc, error) {
	function := stringFunctions[strings.ToLower(name)]
	if function == nil {
		return nil, fmt.Errorf("unsupported expression: unknown function %q", name)
	}
	return func(e *Evaluation) []byte {
		if value := argument(e); e.chargeWork(len(value)) {
			return function(e, value)
		}
		return nil
	}, nil
}

// parseQuoted returns the text between a pair of quotes, with its escapes intact.
func (p *expressionParser) parseQuoted() (string, error) {
	p.skipWhitespace()
	if p.input != "" && (p.input[0] == '\'' || p.input[0] == '"') {
		for i := 1; i < len(p.input); i++ {
			switch p.input[i] {
			case '\\':
				i++
			case p.input[0]:
				text := p.input[1:i]
				p.input = p.input[i+1:]
				return text, nil
			}
		}
	}
	return "", p.newSyntaxError("a quoted string")
}

// cutReference removes a leading %{NAME}, %{function:argument} or $N from text. reference is nil if there is none.
func (p *expressionParser) cutReference(text string) (reference valueFunc, rest string, err error) {
	if len(text) >= 2 && text[0] == '$' && isDigit(text[1]) {
		group := int(text[1] - '0')
		return func(e *Evaluation) []byte { return e.getGroup(&e.expressionCaptures, group) }, text[2:], nil
	}
	content, rest, found := cutBraces(text, "%{")
	if !found {
		return nil, text, nil
	}
	name, argumentText, isFunction := strings.Cut(content, ":")
	if !isFunction {
		if reference = serverVariables[strings.ToUpper(name)]; reference == nil {
			err = fmt.Errorf("unsupported expression: unknown variable %q", name)
		}
		return reference, rest, err
	}
	argument, err := p.parseInterpolation(argumentText)
	if err == nil {
		reference, err = newFunctionCall(name, argument)
	}
	return reference, rest, err
}

// cutBraces splits text, which must start with opening, at the matching "}".
func cutBraces(text, opening string) (content, rest string, found bool) {
	if !strings.HasPrefix(text, opening) {
		return "", text, false
	}
	for i, depth := len(opening), 1; i < min(len(text), maxPatternLength); i++ {
		switch text[i] {
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return text[len(opening):i], text[i+1:], true
			}
		}
	}
	return "", text, false
}

// parseInterpolation compiles a string that contains references.
func (p *expressionParser) parseInterpolation(text string) (valueFunc, error) {
	defer func() { p.depth-- }()
	if err := p.enterNesting(); err != nil {
		return nil, err
	}
	parts, err := splitTemplate(text, p.cutReference)
	values := make([]valueFunc, len(parts))
	for i, part := range parts {
		values[i] = part.value
	}
	return newConcatenation(values), err
}
