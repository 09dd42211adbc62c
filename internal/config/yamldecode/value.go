package yamldecode

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"
)

const (
	nullTag  = "!!null"
	mergeTag = "!!merge"
)

// Value is a YAML node and its location. Its methods record errors in the Session.
type Value struct {
	session  *Session
	node     *yaml.Node // never an alias
	file     string
	path     string
	line     int
	isSecret bool // diagnostics must not quote this node or its descendants
}

func (v Value) newChild(node *yaml.Node, path string, line int) Value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	v.node, v.path, v.line = node, path, line
	return v
}

// File returns the name that was passed to ParseDocument.
func (v Value) File() string { return v.file }

// Line returns the line of the node, or of its key if it has one.
func (v Value) Line() int { return v.line }

// IsMapping reports whether the node is a YAML mapping.
func (v Value) IsMapping() bool { return v.node.Kind == yaml.MappingNode }

// ReportError records an error at v. Each of args replaces one %s in template.
func (v Value) ReportError(template string, args ...string) {
	if v.session.nodeCount <= maxNodeCount {
		v.session.Errors = append(v.session.Errors, v.newDiagnostic(template, args))
	}
}

// ReportWarning is like ReportError, but does not make decoding fail.
func (v Value) ReportWarning(template string, args ...string) {
	diagnostic := v.newDiagnostic(template, args)
	diagnostic.IsWarning = true
	v.session.Warnings = append(v.session.Warnings, diagnostic)
}

func (v Value) newDiagnostic(template string, args []string) Diagnostic {
	var message strings.Builder
	for _, arg := range args {
		before, after, _ := strings.Cut(template, "%s")
		message.WriteString(before + arg)
		template = after
	}
	return Diagnostic{File: v.file, Line: v.line, Path: v.path, Message: message.String() + template}
}

// countChildren adds v's children to the session's node count, and reports
// whether that is still within maxNodeCount.
func (v Value) countChildren() bool {
	nodeCount := v.session.nodeCount + len(v.node.Content)
	if nodeCount > maxNodeCount {
		v.ReportError("the file has more than %s values, counting each use of an *alias; use fewer", strconv.Itoa(maxNodeCount))
	}
	v.session.nodeCount = nodeCount
	return nodeCount <= maxNodeCount
}

// QuoteRedacted returns the scalar for use in a diagnostic. It hides secrets
// and URL credentials, and leaves environment variables unexpanded.
func (v Value) QuoteRedacted() string {
	const maxQuotedLength = 80
	text := v.node.Value
	if v.isSecret || len(text) > maxQuotedLength {
		return "the value"
	}
	if index := strings.LastIndex(text, "@"); index >= 0 {
		text = "..." + text[index:]
	}
	return strconv.Quote(text)
}

// decodeText returns the scalar with environment variables expanded.
func (v Value) decodeText() (string, bool) {
	switch {
	case v.node.Kind != yaml.ScalarNode:
		v.ReportError("takes one value, not a list or a mapping; if it is text with [ ], { } or a colon, put it in quotes")
		return "", false
	case !strings.HasPrefix(v.node.Tag, "!!"):
		v.ReportError("a value that starts with ! needs quotes around it")
		return "", false
	case v.node.Tag == nullTag:
		v.ReportError("has no value; give it one, or remove the line")
		return "", false
	}
	text, err := expandVariables(v.node.Value)
	if err != nil {
		v.ReportError(err.Error())
	}
	return text, err == nil
}

// variablePattern matches $${, ${NAME}, ${NAME:-default}, and a malformed ${.
var variablePattern = regexp.MustCompile(`\$\$\{|\$\{(?:([A-Za-z_]\w*)(:-[^}]*)?\})?`)

func expandVariables(text string) (string, error) {
	if !strings.Contains(text, "${") {
		return text, nil
	}
	var err error
	expanded := variablePattern.ReplaceAllStringFunc(text, func(match string) string {
		groups := variablePattern.FindStringSubmatch(match)
		name, defaultValue := groups[1], groups[2]
		value, isSet := os.LookupEnv(name)
		switch {
		case match == "$${":
			return "${"
		case name == "":
			err = errors.New("has a ${ that names no variable; write ${NAME}, or $${ for a literal ${")
		case value == "" && defaultValue != "":
			return strings.TrimPrefix(defaultValue, ":-")
		case !isSet:
			err = fmt.Errorf("the environment variable %s is not set; set it, or write ${%[1]s:-default}", name)
		}
		return value
	})
	return expanded, err
}

// listItems returns the elements of a sequence. Null has none, and any other
// node is a list of one.
func (v Value) listItems() []Value {
	if v.node.Tag == nullTag || !v.countChildren() {
		return nil
	}
	if v.node.Kind != yaml.SequenceNode {
		return []Value{v}
	}
	items := make([]Value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v.newChild(node, v.path+"["+strconv.Itoa(i)+"]", node.Line)
	}
	return items
}

// Entry is one "name: value" pair of a YAML mapping.
type Entry struct {
	Name string
	Value
}

// listEntries returns a mapping's own entries, then those that it merges with <<.
func (v Value) listEntries(mergeDepth int) []Entry {
	const maxMergeDepth = 16
	switch {
	case !v.IsMapping():
		v.ReportError(`takes a mapping; write each setting as "name: value", with a space after the colon`)
		return nil
	case mergeDepth > maxMergeDepth:
		v.ReportError("merges itself with <<; remove the cycle")
		return nil
	case !v.countChildren():
		return nil
	}
	var entries, merged []Entry
	lineByName := map[string]int{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		key, entry := pair[0], v.newEntry(pair[0], pair[1])
		switch firstLine, isDuplicate := lineByName[entry.Name]; {
		case key.Tag == mergeTag:
			for _, source := range v.newChild(pair[1], v.path, key.Line).listItems() {
				source.path = v.path
				merged = append(merged, source.listEntries(mergeDepth+1)...)
			}
		case key.Kind != yaml.ScalarNode || entry.Name == "":
			v.newChild(key, v.path, key.Line).ReportError("a name must be plain text")
		case isDuplicate:
			entry.ReportError("is already set on line %s; keep one of them", strconv.Itoa(firstLine))
		default:
			lineByName[entry.Name] = key.Line
			entries = append(entries, entry)
		}
	}
	for _, entry := range merged {
		if _, isOverridden := lineByName[entry.Name]; !isOverridden {
			lineByName[entry.Name] = entry.line
			entries = append(entries, entry)
		}
	}
	return entries
}

func (v Value) newEntry(key, node *yaml.Node) Entry {
	path := redactName(key.Value)
	if v.path != "" {
		path = v.path + "." + path
	}
	return Entry{key.Value, v.newChild(node, path, key.Line)}
}

// redactName truncates a key that may include its value, as "token:abc" does.
func redactName(name string) string {
	if end := strings.IndexAny(name, ":= \r\n"); end >= 0 {
		return name[:end] + "..."
	}
	return name
}
