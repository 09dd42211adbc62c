package htaccess

import (
	"fmt"
	"strings"

	"gateway/internal/textutil"
)

const (
	maxNestingDepth = 32
	whitespace      = " \t\v\f\r\n"
)

// node is a directive, or a container such as <Files> with its children.
type node struct {
	*Directive
	name        string // lower case, without "<"
	arguments   string
	isContainer bool
	children    []*node
}

// parseNodes builds the syntax tree of a file. A structural error yields a diagnostic and no nodes.
func parseNodes(filename, text string) ([]*node, *Diagnostic) {
	if strings.IndexByte(text, 0) >= 0 {
		return nil, &Diagnostic{&Directive{File: filename}, "the file contains NUL bytes; save it as UTF-8, not UTF-16", true}
	}
	stack := []*node{{}}
	for _, directive := range splitLines(filename, text) {
		parent := stack[len(stack)-1]
		if name, isEndTag := strings.CutPrefix(directive.Text, "</"); isEndTag {
			name, _, _ = strings.Cut(name, ">")
			if len(stack) == 1 || !strings.EqualFold(strings.TrimSpace(name), parent.name) {
				return nil, &Diagnostic{directive, "the end tag has no matching start tag", true}
			}
			stack = stack[:len(stack)-1]
			continue
		}
		child := &node{Directive: directive}
		line, isContainer := strings.CutPrefix(directive.Text, "<")
		if isContainer {
			end := strings.LastIndexByte(line, '>')
			if end < 0 {
				return nil, &Diagnostic{directive, `the start tag lacks ">"`, true}
			}
			if len(stack) > maxNestingDepth {
				return nil, &Diagnostic{directive, fmt.Sprintf("containers are nested more than %d deep", maxNestingDepth), true}
			}
			line, stack = line[:end], append(stack, child)
		}
		name, arguments := cutWord(line)
		child.name, child.arguments, child.isContainer = strings.ToLower(name), strings.TrimRight(arguments, whitespace), isContainer
		parent.children = append(parent.children, child)
	}
	if len(stack) > 1 {
		return nil, &Diagnostic{stack[len(stack)-1].Directive, "the container has no end tag", true}
	}
	return stack[0].children, nil
}

// splitLines joins continuation lines, and drops blank lines and comments.
func splitLines(filename, text string) []*Directive {
	var directives []*Directive
	var joined strings.Builder
	lineNumber, firstLineNumber := 0, 1
	for line := range strings.SplitSeq(textutil.NormalizeLineEndings(strings.TrimPrefix(text, "\ufeff"))+"\n", "\n") {
		lineNumber++
		line, isContinued := strings.CutSuffix(line, `\`)
		joined.WriteString(line)
		if isContinued {
			continue
		}
		if line = strings.Trim(joined.String(), whitespace); line != "" && line[0] != '#' {
			directives = append(directives, &Directive{File: filename, Line: firstLineNumber, Text: line})
		}
		joined.Reset()
		firstLineNumber = lineNumber + 1
	}
	return directives
}

func isWhitespace(c byte) bool { return c == ' ' || c >= '\t' && c <= '\r' }

// cutWord removes the first argument from text, with the quoting rules of Apache's ap_getword_conf.
func cutWord(text string) (word, rest string) {
	text = strings.TrimLeft(text, whitespace)
	var quote byte
	if text != "" && (text[0] == '"' || text[0] == '\'') {
		quote, text = text[0], text[1:]
	}
	var builder strings.Builder
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == quote || quote == 0 && isWhitespace(c) {
			return builder.String(), strings.TrimLeft(text[i+1:], whitespace)
		}
		if c == '\\' && i+1 < len(text) && (text[i+1] == '\\' || text[i+1] == quote) {
			i++
		}
		builder.WriteByte(text[i])
	}
	return builder.String(), ""
}

// splitWords returns all arguments.
func splitWords(text string) []string {
	var words []string
	for text != "" {
		var word string
		word, text = cutWord(text)
		words = append(words, word)
	}
	return words
}

// splitWordsBeforeComment is splitWords for directives in which no argument can start with "#".
func splitWordsBeforeComment(text string) []string {
	words := splitWords(text)
	for i, word := range words {
		if strings.HasPrefix(word, "#") {
			return words[:i]
		}
	}
	return words
}

// splitRewriteArguments returns up to three arguments as mod_rewrite splits them:
// backslashes are kept, and one before whitespace makes it part of the argument.
func splitRewriteArguments(text string) []string {
	var arguments []string
	for text != "" && len(arguments) < 3 {
		var quote byte
		if text[0] == '"' || text[0] == '\'' {
			quote, text = text[0], text[1:]
		}
		end := 0
		for end < len(text) && text[end] != quote && (quote != 0 || !isWhitespace(text[end])) {
			if text[end] == '\\' && end+1 < len(text) && isWhitespace(text[end+1]) {
				end++
			}
			end++
		}
		arguments = append(arguments, text[:end])
		text = strings.TrimLeft(text[min(end+1, len(text)):], whitespace)
	}
	return arguments
}

// parseSwitch reads On or Off.
func parseSwitch(text string) (toggle, error) {
	switch word, _ := cutWord(text); strings.ToLower(word) {
	case "on":
		return toggleOn, nil
	case "off":
		return toggleOff, nil
	}
	return toggleUnset, fmt.Errorf("expected On or Off, got %q", text)
}

// toggle is a boolean setting that a subdirectory inherits while it is unset.
type toggle uint8

const (
	toggleUnset toggle = iota
	toggleOn
	toggleOff
)
