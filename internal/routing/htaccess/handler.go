package htaccess

import (
	"bytes"
	"errors"
	"net/http"
	"slices"
	"strings"
)

// handlerKind says what Apache would do with a file.
type handlerKind uint8

const (
	handlerStatic handlerKind = iota // send its content
	handlerPHP
	handlerCGI
)

// handlerRule is a directive that selects a handler.
type handlerRule struct {
	directive *Directive
	kind      handlerKind
}

// handlers holds the directives of a section that turn PHP on or off.
type handlers struct {
	engine      *handlerRule // php_flag engine
	forced      *handlerRule // SetHandler or ForceType
	byExtension map[string]*handlerRule
}

// classifyHandler reads a handler name or a media type.
func classifyHandler(name string) handlerKind {
	switch name = strings.ToLower(name); {
	case name == "cgi-script" || name == "application/x-httpd-cgi":
		return handlerCGI
	case strings.HasSuffix(name, "-source"):
		return handlerStatic
	case strings.Contains(name, "php") || strings.Contains(name, "fcgi") || strings.Contains(name, "fastcgi"):
		return handlerPHP
	}
	return handlerStatic
}

func (c *compiler) compilePHPSetting(n *node) error {
	words := splitWords(strings.ToLower(n.arguments))
	if len(words) < 2 || words[0] != "engine" {
		return errors.New("PHP-FPM does not read it; move the setting to .user.ini or to the pool's configuration")
	}
	c.markAccessDirective()
	c.section.handlers.engine = &handlerRule{n.Directive, handlerStatic}
	if slices.Contains([]string{"on", "1", "true", "yes"}, words[1]) {
		c.section.handlers.engine.kind = handlerPHP
	}
	return nil
}

func (c *compiler) compileSetHandler(n *node) error {
	name, _ := cutWord(n.arguments)
	c.section.handlers.forced = &handlerRule{n.Directive, classifyHandler(name)}
	return nil
}

func (c *compiler) compileExtensionHandler(n *node) error {
	extensions, kind := splitWords(n.arguments), handlerStatic
	if n.name == "addhandler" && len(extensions) > 0 {
		extensions, kind = extensions[1:], classifyHandler(extensions[0])
	}
	c.setExtensionHandler(n, extensions, kind)
	return nil
}

func (c *compiler) setExtensionHandler(n *node, extensions []string, kind handlerKind) {
	for _, extension := range extensions {
		extension = normalizeExtension(extension)
		if kind == handlerPHP && !strings.HasPrefix(extension, "ph") {
			c.addDiagnostic(n.Directive, "only .php files are run, so ."+extension+" files get 403 instead of exposing their source", false)
		}
		if kind != handlerStatic || extension == "php" {
			c.markAccessDirective()
		}
		setMapEntry(&c.section.handlers.byExtension, extension, &handlerRule{n.Directive, kind})
	}
}

func normalizeExtension(extension string) string {
	return strings.ToLower(strings.TrimPrefix(extension, "."))
}

func setMapEntry[V any](entries *map[string]V, key string, value V) {
	if *entries == nil {
		*entries = map[string]V{}
	}
	(*entries)[key] = value
}

// cutExtension splits name at its last dot, and returns the extension in lower case.
func (e *Evaluation) cutExtension(name []byte) (stem, extension []byte) {
	dot := bytes.LastIndexByte(name, '.')
	if dot < 0 {
		return name, nil
	}
	return name[:dot], e.mapCase(name[dot+1:], 'A', 'a')
}

// checkHandler refuses a script for which PHP is turned off, and any other file that Apache
// would execute, since sending either would expose source code. It returns 0 or a status.
func (e *Evaluation) checkHandler() int {
	rule := findSetting(e.sections, func(s *section) *handlerRule { return s.handlers.forced })
	if rule == nil && slices.ContainsFunc(e.sections, func(s activeSection) bool { return s.handlers.byExtension != nil }) {
		_, extension := e.cutExtension(e.getBasename())
		rule = findSetting(e.sections, func(s *section) *handlerRule { return s.handlers.byExtension[string(extension)] })
	}
	expectedKind := handlerStatic
	if isScript(e.walkedFilename) {
		expectedKind = handlerPHP
		if engine := findSetting(e.sections, func(s *section) *handlerRule { return s.handlers.engine }); engine != nil && engine.kind != handlerPHP {
			rule = engine
		}
	}
	if rule == nil || rule.kind == expectedKind {
		return 0
	}
	e.recordStatus(rule.directive, http.StatusForbidden)
	return http.StatusForbidden
}
