// Package yamldecode decodes YAML into Go values from declarations, and
// generates a JSON Schema from the same declarations.
//
// A [Type] converts a YAML node to a Go value. Binding it to a destination, as
// [Type.Into] does, gives a [Decoder]. Adding a description gives a [Field],
// and a [Mapping] lists its fields by name:
//
//	"timeout": durationType.Into(&u.Timeout).Describe("Read timeout of a server."),
//
// Decoding continues after an error, so that one run reports all of them, each
// with its file, line and path. Scalars may refer to environment variables.
package yamldecode

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"

	"gopkg.in/yaml.v3"
)

// maxNodeCount bounds the nodes that one Session decodes, since nested aliases
// can repeat a node exponentially often.
const maxNodeCount = 2_000_000

// Session collects the diagnostics of the documents that make up one config.
// The zero value is ready to use. It is not safe for concurrent use.
type Session struct {
	Errors, Warnings []Diagnostic

	// EmptyFileHint is appended to the error for a file with no document.
	EmptyFileHint string

	nodeCount int
}

// hasFailedSince reports whether decoding has failed since Errors had errorCount elements.
func (s *Session) hasFailedSince(errorCount int) bool {
	return len(s.Errors) > errorCount || s.nodeCount > maxNodeCount
}

// ParseDocument returns the root of the only YAML document in text, or records
// an error and returns false. Diagnostics are attributed to file.
func (s *Session) ParseDocument(file string, text []byte) (Value, bool) {
	roots, err := parseRoots(text)
	var line int
	var message string
	switch {
	case err != nil:
		line, message = locateSyntaxError(text, err)
	case len(roots) == 0:
		line, message = 1, "the file is empty"+s.EmptyFileHint
	case len(roots) > 1:
		line, message = roots[1].Line, `a second YAML document starts here; remove the "---" above it`
	default:
		return Value{session: s, file: file}.newChild(roots[0], "", roots[0].Line), true
	}
	s.Errors = append(s.Errors, Diagnostic{File: file, Line: line, Message: message})
	return Value{}, false
}

// parseRoots returns the root node of each non-empty document.
func parseRoots(text []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		if root := document.Content[0]; root.Tag != nullTag {
			roots = append(roots, root)
		}
	}
}

var (
	errorPrefixPattern      = regexp.MustCompile(`^yaml: (line \d+: )?`)
	leadingIndicatorPattern = regexp.MustCompile("(: |- |[\\[,] ?)[*@%`]")
	homoglyphPattern        = regexp.MustCompile(`^[ \w-]*(:?[\x{a0}\x{3000}]|\x{ff1a})`)
	flowVariablePattern     = regexp.MustCompile(`[\[{].*\$\{`)
)

// locateSyntaxError returns the line and the explanation of parseErr. The YAML
// parser reports the start of the enclosing block, or no line at all, so this
// searches for the shortest prefix of text that fails with the same error.
func locateSyntaxError(text []byte, parseErr error) (line int, message string) {
	lines := bytes.SplitAfter(text, []byte("\n"))
	index := sort.Search(len(lines)-1, func(i int) bool {
		_, err := parseRoots(bytes.Join(lines[:i+1], nil))
		return err != nil && err.Error() == parseErr.Error()
	})
	// The parser treats a homoglyph as plain text, and may fail many lines later.
	if homoglyphIndex := slices.IndexFunc(lines[:index+1], homoglyphPattern.Match); homoglyphIndex >= 0 {
		return homoglyphIndex + 1, "the line has a no-break space or a full-width character, as pasted text often does; retype its spaces and colon"
	}
	cause := errorPrefixPattern.ReplaceAllString(parseErr.Error(), "")
	return index + 1, explainSyntaxError(cause, string(lines[index]))
}

func explainSyntaxError(cause, line string) string {
	indent := line[:len(line)-len(strings.TrimLeft(line, " \t"))]
	switch {
	case strings.Contains(indent, "\t"):
		return "the line is indented with a tab; YAML needs spaces"
	case strings.HasPrefix(line, "```"):
		return "a Markdown fence was pasted with the config; remove the line"
	case strings.Contains(cause, "UTF-8"):
		return "the line is not UTF-8; save the file as UTF-8"
	case strings.Contains(cause, "unknown anchor"): // its name may be a password that starts with *
		return "a value that starts with * refers to an &anchor, and there is none; put the value in quotes"
	case strings.Contains(cause, "escape"), strings.Contains(cause, "hexdecimal"):
		return "a backslash in double quotes starts an escape; use single quotes"
	case leadingIndicatorPattern.MatchString(line):
		return "a value that starts with *, @, % or ` needs quotes around it"
	case flowVariablePattern.MatchString(line):
		return "inside [ ] or { }, a value with ${NAME} needs quotes around it"
	}
	return "not valid YAML (" + cause + "); check the indentation, the quotes and the space after each colon, here and just above"
}
