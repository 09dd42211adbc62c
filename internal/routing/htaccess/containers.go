package htaccess

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// emulatedVersion is what <IfVersion> compares with.
var emulatedVersion = []int{2, 4, 72}

// loadedModules are the modules for which <IfModule> is true: those whose directives are implemented.
// Every mod_php counts too, so that "php_flag engine off" is seen under each of its names.
var loadedModules = []string{
	"core", "access_compat", "alias", "auth_basic", "authn_core", "authn_file", "authz_core", "authz_groupfile", "authz_host",
	"authz_user", "autoindex", "dir", "env", "expires", "headers", "mime", "negotiation", "rewrite", "setenvif", "ssl", "version",
	"php", "php5", "php7", "php8",
}

type filesContainer struct {
	pattern *pattern
	section *section
}

// ifBranch is an <If>, <ElseIf> or <Else> container.
type ifBranch struct {
	condition condition
	section   *section
}

func (c *compiler) compileContainer(n *node) error {
	switch n.name {
	case "ifmodule", "ifdefine", "ifversion":
		return c.compileStaticCondition(n)
	case "files", "filesmatch":
		return c.compileFiles(n)
	case "if", "elseif", "else":
		return c.compileIf(n)
	case "limit", "limitexcept":
		return c.compileLimit(n)
	case "requireall", "requireany", "requirenone":
		return c.compileRequireGroup(n)
	}
	return c.discardContainer(n, errors.New("the container is not supported"))
}

// compileSection compiles the children of n into a section of their own.
func (c *compiler) compileSection(n *node) *section {
	inner := compiler{file: c.file, section: &section{directive: n.Directive}, methods: c.methods}
	inner.compileNodes(n.children)
	c.accessDirectiveCount += inner.accessDirectiveCount
	c.file.memoryBytes += bytesPerFile
	return inner.section
}

// discardContainer returns cause after counting the access directives in n, which decide whether it closes the directory.
func (c *compiler) discardContainer(n *node, cause error) error {
	c.compileSection(n)
	return cause
}

func (c *compiler) compileStaticCondition(n *node) error {
	argument, isNegated := strings.CutPrefix(strings.Join(splitWords(n.arguments), " "), "!")
	var isTrue bool // No parameter is defined for <IfDefine>.
	switch n.name {
	case "ifmodule":
		isTrue = isModuleLoaded(strings.TrimSpace(argument))
	case "ifversion":
		var err error
		if isTrue, err = compareVersion(argument); err != nil {
			return c.discardContainer(n, err)
		}
	}
	if isTrue != isNegated {
		c.compileNodes(n.children)
	}
	return nil
}

// isModuleLoaded accepts a source file name such as mod_rewrite.c, or an identifier such as rewrite_module.
func isModuleLoaded(name string) bool {
	if module, isSourceFile := strings.CutSuffix(name, ".c"); isSourceFile {
		return slices.Contains(loadedModules, strings.TrimPrefix(module, "mod_"))
	}
	module, isIdentifier := strings.CutSuffix(name, "_module")
	return isIdentifier && slices.Contains(loadedModules, module)
}

func compareVersion(argument string) (bool, error) {
	versionText := strings.TrimLeft(argument, "<=> ")
	version := make([]int, len(emulatedVersion))
	for i, part := range strings.SplitN(versionText, ".", len(version)) {
		var err error
		if version[i], err = strconv.Atoi(part); err != nil {
			return false, fmt.Errorf("expected an operator and a version number, got %q", argument)
		}
	}
	operator := strings.TrimSpace(strings.TrimSuffix(argument, versionText))
	if operator == "" {
		operator = "="
	}
	test := comparisonOperators[operator]
	if test == nil {
		return false, fmt.Errorf("unknown operator %q", operator)
	}
	return test(slices.Compare(emulatedVersion, version)), nil
}

func (c *compiler) compileFiles(n *node) error {
	var source string
	switch words := splitWords(n.arguments); {
	case c.section.directive != nil:
		return c.discardContainer(n, errors.New("a <Files> container inside <Files> or <If> is not supported"))
	case len(words) == 1 && n.name == "filesmatch":
		source = words[0]
	case len(words) == 1:
		source = convertGlob(words[0], ".")
	case len(words) == 2 && words[0] == "~":
		source = words[1]
	default:
		return c.discardContainer(n, errors.New("expected one file name pattern"))
	}
	p, err := c.compilePattern(source, false)
	if err != nil {
		return c.discardContainer(n, err)
	}
	c.section.filesContainers = append(c.section.filesContainers, filesContainer{p, c.compileSection(n)})
	return nil
}

func (c *compiler) compileIf(n *node) (err error) {
	branch := ifBranch{condition: func(*Evaluation) bool { return true }}
	if n.name != "if" && !c.isIfChainOpen {
		err = errors.New("no valid <If> precedes the container")
	} else if n.name != "else" {
		expression, rest := cutWord(n.arguments)
		if rest != "" {
			expression = n.arguments
		}
		branch.condition, err = c.compileCondition(expression)
	}
	if c.isIfChainOpen = err == nil && n.name != "else"; err != nil {
		return c.discardContainer(n, err)
	}
	branch.section = c.compileSection(n)
	if n.name == "if" {
		c.section.ifChains = append(c.section.ifChains, nil)
	}
	chain := &c.section.ifChains[len(c.section.ifChains)-1]
	*chain = append(*chain, branch)
	return nil
}

// methodSet has one bit for each of knownMethods, and one for all other methods.
type methodSet uint32

const allMethods = ^methodSet(0)

var knownMethods = []string{
	"GET", "POST", "PUT", "DELETE", "OPTIONS", "PATCH", "CONNECT", "TRACE", "PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE",
	"LOCK", "UNLOCK", "REPORT", "VERSION-CONTROL", "CHECKOUT", "UNCHECKOUT", "CHECKIN", "UPDATE", "LABEL", "MKWORKSPACE",
	"MKACTIVITY", "BASELINE-CONTROL", "MERGE",
}

// getMethodBit treats HEAD as GET. It ignores case, since PHP applications do.
func getMethodBit(method []byte) methodSet {
	if strings.EqualFold(string(method), "HEAD") {
		return 1
	}
	for i, known := range knownMethods {
		if strings.EqualFold(string(method), known) {
			return 1 << i
		}
	}
	return 1 << len(knownMethods)
}

func parseMethods(names []string) (methods methodSet, err error) {
	for _, name := range names {
		bit := getMethodBit([]byte(name))
		if bit == 1<<len(knownMethods) {
			return 0, fmt.Errorf("unknown method %q", name)
		}
		methods |= bit
	}
	if methods == 0 {
		return 0, errors.New("expected at least one method")
	}
	return methods, nil
}

func (c *compiler) compileLimit(n *node) error {
	methods, err := parseMethods(splitWords(n.arguments))
	if err != nil {
		return c.discardContainer(n, err)
	}
	if n.name == "limitexcept" {
		methods = ^methods
	}
	if c.methods&methods == 0 {
		return c.discardContainer(n, errors.New("the enclosing container excludes all of these methods"))
	}
	outerMethods := c.methods
	c.methods &= methods
	c.compileNodes(n.children)
	c.methods = outerMethods
	return nil
}
