package htaccess

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
)

// templatePart is a run of literal text, or a reference.
type templatePart struct {
	value       valueFunc
	isReference bool
}

// referenceParser removes a leading reference from text, and returns nil if there is none.
type referenceParser func(text string) (reference valueFunc, rest string, err error)

// splitTemplate splits text into references and literals. A backslash makes the next byte literal.
func splitTemplate(text string, cutReference referenceParser) ([]templatePart, error) {
	if len(text) > maxPatternLength {
		return nil, fmt.Errorf("the argument is longer than %d bytes", maxPatternLength)
	}
	var parts []templatePart
	var literal strings.Builder
	flushLiteral := func() {
		if literal.Len() > 0 {
			parts = append(parts, templatePart{value: newConstant(literal.String())})
			literal.Reset()
		}
	}
	for text != "" {
		reference, rest, err := cutReference(text)
		if err != nil {
			return nil, err
		}
		if reference != nil {
			flushLiteral()
			parts, text = append(parts, templatePart{reference, true}), rest
			continue
		}
		if text[0] == '\\' && len(text) > 1 {
			text = text[1:]
		}
		literal.WriteByte(text[0])
		text = text[1:]
	}
	flushLiteral()
	return parts, nil
}

// backreferenceEscaping holds the flags B, BCTLS, BNP and BNE.
type backreferenceEscaping struct {
	isEnabled, isControlsOnly, encodesSpace bool
	included, excluded                      string
}

// compileRewriteTemplate compiles a test string, or the value of a flag.
func compileRewriteTemplate(text string) (valueFunc, error) {
	return compileSubstitution(text, backreferenceEscaping{}, false, false)
}

// compileSubstitution compiles mod_rewrite's template syntax. If checksQuestionMark is set, evaluating the
// result sets hasUnsafeQuestionMark when a reference supplies the "?" that would start the query.
func compileSubstitution(text string, escaping backreferenceEscaping, checksQuestionMark, splitsAtLast bool) (valueFunc, error) {
	parts, err := splitTemplate(text, escaping.cutRewriteReference)
	values := make([]valueFunc, len(parts))
	for i, part := range parts {
		values[i] = part.value
		if !checksQuestionMark {
			continue
		}
		values[i] = func(e *Evaluation) []byte {
			value := part.value(e)
			if (splitsAtLast || !e.hasQuestionMark) && bytes.IndexByte(value, '?') >= 0 {
				e.hasQuestionMark, e.hasUnsafeQuestionMark = true, part.isReference
			}
			return value
		}
	}
	return newConcatenation(values), err
}

func (b backreferenceEscaping) cutRewriteReference(text string) (reference valueFunc, rest string, err error) {
	if len(text) >= 2 && (text[0] == '$' || text[0] == '%') && isDigit(text[1]) {
		isRuleGroup, group := text[0] == '$', int(text[1]-'0')
		return func(e *Evaluation) []byte {
			groups := &e.conditionCaptures
			if isRuleGroup {
				groups = &e.ruleCaptures
			}
			return e.escapeBackreference(e.getGroup(groups, group), &b)
		}, text[2:], nil
	}
	if content, _, found := cutBraces(text, "${"); found && strings.Contains(content, ":") {
		return nil, "", errors.New("RewriteMap lookups are not supported")
	}
	content, rest, found := cutBraces(text, "%{")
	if !found {
		return nil, text, nil
	}
	switch prefix, name, hasPrefix := strings.Cut(content, ":"); {
	case !hasPrefix && serverVariables[strings.ToUpper(content)] != nil:
		return serverVariables[strings.ToUpper(content)], rest, nil
	case strings.EqualFold(prefix, "ENV"):
		return newEnvironmentValue(name), rest, nil
	case strings.EqualFold(prefix, "HTTP"):
		return newHeaderValue(name), rest, nil
	case strings.EqualFold(prefix, "LA-U"), strings.EqualFold(prefix, "LA-F"):
		return nil, "", errors.New("look-ahead variables are not supported")
	}
	return newConstant(""), rest, nil // Apache expands an unknown variable to nothing.
}

func (e *Evaluation) escapeBackreference(text []byte, b *backreferenceEscaping) []byte {
	if !b.isEnabled {
		return text
	}
	start := len(e.arena)
	for _, c := range text {
		isSelected := b.isControlsOnly && (isControl(c) || c == ' ') || !b.isControlsOnly && b.included == "" || strings.IndexByte(b.included, c) >= 0
		switch {
		case !isSelected || isAlphanumeric(c) || c == '_' || strings.IndexByte(b.excluded, c) >= 0:
			e.arena = append(e.arena, c)
		case c == ' ' && !b.encodesSpace:
			e.arena = append(e.arena, '+')
		default:
			e.arena = appendPercentEncoded(e.arena, c)
		}
	}
	return e.finishValue(start)
}
