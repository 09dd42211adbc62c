package htaccess

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	// maxFileMemoryBytes bounds the estimated memory of one compiled file.
	maxFileMemoryBytes = 128 << 20
	// These estimate the memory of a compiled file.
	bytesPerSourceByte  = 12
	bytesPerPattern     = 1 << 10
	bytesPerInstruction = 48
	bytesPerFile        = 1 << 10
)

// file is a compiled .htaccess file. It is immutable.
type file struct {
	section
	diagnostics []*Diagnostic
	closedBy    *Diagnostic // the first diagnostic that closes the directory, or nil
	memoryBytes int
	userFiles   []string // named by AuthUserFile
}

// section holds the directives of a file's top level, or of one <Files> or <If> container.
type section struct {
	directive       *Directive // the container's start tag
	filesContainers []filesContainer
	ifChains        [][]ifBranch

	hostAccess     *hostAccess
	authorization  authorization
	authentication authentication
	handlers       handlers

	environmentRules []*environmentRule
	assignments      []assignment
	rewrite          *rewriteConfig
	redirectRules    []*redirectRule

	directoryIndex, fallbackResource *pathList
	directorySlash, directoryListing toggle
	errorDocuments                   map[int]*errorDocument

	headerRules []*headerRule
	expires     expiresConfig
	content     contentConfig
}

// compiler holds the state of compiling one file.
type compiler struct {
	file    *file
	section *section
	methods methodSet // of the enclosing <Limit> or <LimitExcept>
	// requireGroup is the enclosing <RequireAll>, <RequireAny> or <RequireNone>, or nil.
	requireGroup *requirement
	// accessDirectiveCount is the number of directives so far that can refuse a request.
	accessDirectiveCount int
	// isIfChainOpen is true if an <ElseIf> or <Else> may follow.
	isIfChainOpen bool
	// conditions are the RewriteCond lines that await their RewriteRule.
	conditions []*node
}

type directiveCompiler func(*compiler, *node) error

// accessDirectives can refuse a request. An error in one of them closes the directory.
var accessDirectives = map[string]directiveCompiler{
	"require":                     (*compiler).compileRequire,
	"authmerging":                 (*compiler).compileAuthMerging,
	"order":                       (*compiler).compileOrder,
	"allow":                       (*compiler).compileHostRule,
	"deny":                        (*compiler).compileHostRule,
	"satisfy":                     (*compiler).compileSatisfy,
	"authtype":                    (*compiler).compileAuthentication,
	"authname":                    (*compiler).compileAuthentication,
	"authuserfile":                (*compiler).compileAuthentication,
	"authgroupfile":               (*compiler).compileAuthentication,
	"authbasicprovider":           (*compiler).compileAuthentication,
	"authzsendforbiddenonfailure": (*compiler).compileAuthentication,
	"sslrequiressl":               (*compiler).compileRequireHTTPS,
	"sethandler":                  (*compiler).compileSetHandler,
	"addhandler":                  (*compiler).compileExtensionHandler,
	"removehandler":               (*compiler).compileExtensionHandler,
}

// otherDirectives are ignored after an error, unless they have called markAccessDirective.
var otherDirectives = map[string]directiveCompiler{
	"rewriteengine":      (*compiler).compileRewriteEngine,
	"rewritebase":        (*compiler).compileRewriteBase,
	"rewriteoptions":     (*compiler).compileRewriteOptions,
	"rewritecond":        (*compiler).queueRewriteCondition,
	"rewriterule":        (*compiler).compileRewriteRule,
	"redirect":           (*compiler).compileRedirect,
	"redirectmatch":      (*compiler).compileRedirect,
	"redirecttemp":       (*compiler).compileRedirect,
	"redirectpermanent":  (*compiler).compileRedirect,
	"setenv":             (*compiler).compileSetEnv,
	"unsetenv":           (*compiler).compileSetEnv,
	"setenvif":           (*compiler).compileSetEnvIf,
	"setenvifnocase":     (*compiler).compileSetEnvIf,
	"setenvifexpr":       (*compiler).compileSetEnvIf,
	"browsermatch":       (*compiler).compileSetEnvIf,
	"browsermatchnocase": (*compiler).compileSetEnvIf,
	"directoryindex":     (*compiler).compileDirectoryIndex,
	"directoryslash":     (*compiler).compileDirectorySlash,
	"fallbackresource":   (*compiler).compileFallbackResource,
	"options":            (*compiler).compileOptions,
	"errordocument":      (*compiler).compileErrorDocument,
	"header":             (*compiler).compileHeader,
	"expiresactive":      (*compiler).compileExpires,
	"expiresdefault":     (*compiler).compileExpires,
	"expiresbytype":      (*compiler).compileExpires,
	"addtype":            (*compiler).compileAddType,
	"removetype":         (*compiler).compileRemoveType,
	"forcetype":          (*compiler).compileForceType,
	"addencoding":        (*compiler).compileAddEncoding,
	"addcharset":         (*compiler).compileAddCharset,
	"adddefaultcharset":  (*compiler).compileDefaultCharset,
	"php_flag":           (*compiler).compilePHPSetting,
	"php_value":          (*compiler).compilePHPSetting,
	"php_admin_flag":     (*compiler).compilePHPSetting,
	"php_admin_value":    (*compiler).compilePHPSetting,
}

// redundantDirectives ask for what the gateway does anyway, or configure directory listings, which it lacks.
var redundantDirectives = []string{
	"cgipassauth", "serversignature", "indexignore", "indexoptions", "acceptpathinfo",
	"authbasicauthoritative", "authauthoritative",
}

var errUnsupported = errors.New("the directive is not supported")

func newClosedFile(diagnostic *Diagnostic) *file {
	return &file{diagnostics: []*Diagnostic{diagnostic}, closedBy: diagnostic, memoryBytes: bytesPerFile}
}

func compileFile(filename, text string) *file {
	nodes, diagnostic := parseNodes(filename, text)
	if diagnostic != nil {
		return newClosedFile(diagnostic)
	}
	compiled := &file{memoryBytes: bytesPerFile + bytesPerSourceByte*len(text)}
	c := compiler{file: compiled, section: &compiled.section, methods: allMethods}
	c.compileNodes(nodes)
	if compiled.memoryBytes > maxFileMemoryBytes {
		reason := fmt.Sprintf("the compiled rules need more than %d MB of memory", maxFileMemoryBytes>>20)
		return newClosedFile(&Diagnostic{&Directive{File: filename}, reason, true})
	}
	return compiled
}

func (c *compiler) compileNodes(nodes []*node) {
	for _, n := range nodes {
		if c.file.memoryBytes > maxFileMemoryBytes {
			return
		}
		previousCount := c.accessDirectiveCount
		if err := c.compileNode(n); err != nil {
			c.addDiagnostic(n.Directive, err.Error(), c.accessDirectiveCount > previousCount)
		}
	}
}

func (c *compiler) compileNode(n *node) error {
	if n.isContainer {
		return c.compileContainer(n)
	}
	if compile := accessDirectives[n.name]; compile != nil {
		c.markAccessDirective()
		return compile(c, n)
	}
	if compile := otherDirectives[n.name]; compile != nil {
		if strings.HasPrefix(n.name, "setenvif") || strings.HasPrefix(n.name, "browsermatch") {
			c.markAccessDirective() // Its variables may be the input of Deny or Require.
		}
		return compile(c, n)
	}
	if slices.Contains(redundantDirectives, n.name) {
		return nil
	}
	if !isIdentifier(n.name) {
		c.markAccessDirective()
		return fmt.Errorf("%+q is not a directive name", n.name)
	}
	if resemblesAccessDirective(n.name) {
		c.markAccessDirective()
	}
	return errUnsupported
}

// resemblesAccessDirective reports whether an unknown directive may restrict access. Apache
// answers 500 to a misspelled one, so ignoring it would expose what Apache never serves.
func resemblesAccessDirective(name string) bool {
	for _, prefix := range []string{"auth", "require", "deny", "sslrequire", "sslverifyclient", "allowmethods"} {
		if strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return len(name) < 16 && slices.ContainsFunc([]string{"require", "order", "allow", "deny", "satisfy", "rewriterule", "rewriteengine"},
		func(known string) bool { return levenshtein.ComputeDistance(name, known) <= 2 })
}

// markAccessDirective makes an error in the current directive, or in a container around it, close the directory.
func (c *compiler) markAccessDirective() { c.accessDirectiveCount++ }

func (c *compiler) addDiagnostic(directive *Directive, reason string, closesDirectory bool) {
	diagnostic := &Diagnostic{directive, reason, closesDirectory}
	c.file.diagnostics = append(c.file.diagnostics, diagnostic)
	if closesDirectory && c.file.closedBy == nil {
		c.file.closedBy = diagnostic
	}
}

func (c *compiler) compilePattern(source string, noCase bool) (*pattern, error) {
	if c.file.memoryBytes > maxFileMemoryBytes {
		return nil, errors.New("the file has too many regular expressions")
	}
	p, err := compilePattern(source, noCase)
	if err == nil {
		c.file.memoryBytes += bytesPerPattern + bytesPerInstruction*p.size
	}
	return p, err
}
