package htaccess

import (
	"errors"
	"mime"
	"slices"
	"strings"

	"gateway/internal/transport/httpmsg"
)

// contentConfig holds the directives of a section that describe static files.
type contentConfig struct {
	forcedType, defaultCharset *contentValue
	// The maps are keyed by lower-case extension.
	types, encodings, charsets map[string]*contentValue
}

// contentValue is the argument of a directive. An empty text cancels an inherited value.
type contentValue struct {
	directive *Directive
	text      []byte
}

// compileExtensionValues reads a value followed by extensions into entries.
func compileExtensionValues(n *node, entries *map[string]*contentValue) error {
	words := splitWords(n.arguments)
	if len(words) < 2 || slices.ContainsFunc([]byte(words[0]), isControl) {
		return errors.New("expected a value and at least one extension")
	}
	for _, extension := range words[1:] {
		setMapEntry(entries, normalizeExtension(extension), &contentValue{n.Directive, []byte(strings.ToLower(words[0]))})
	}
	return nil
}

func (c *compiler) compileAddType(n *node) error {
	mediaType, extensions := cutWord(n.arguments)
	kind := classifyHandler(mediaType)
	for _, extension := range splitWords(extensions) {
		// "AddType text/html .php" only names the type of the output.
		if kind != handlerStatic || normalizeExtension(extension) == "php" && !strings.HasPrefix(mediaType, "text/html") {
			c.setExtensionHandler(n, []string{extension}, kind)
		}
	}
	if kind != handlerStatic {
		return nil
	}
	return compileExtensionValues(n, &c.section.content.types)
}

func (c *compiler) compileRemoveType(n *node) error {
	extensions := splitWords(n.arguments)
	c.setExtensionHandler(n, extensions, handlerStatic)
	for _, extension := range extensions {
		setMapEntry(&c.section.content.types, normalizeExtension(extension), &contentValue{directive: n.Directive})
	}
	return nil
}

func (c *compiler) compileForceType(n *node) error {
	mediaType, _ := cutWord(strings.ToLower(n.arguments))
	switch kind := classifyHandler(mediaType); {
	case mediaType == "none":
		mediaType = ""
	case kind != handlerStatic:
		c.markAccessDirective()
		c.section.handlers.forced = &handlerRule{n.Directive, kind}
		return nil
	case !strings.HasPrefix(mediaType, "text/html"):
		c.setExtensionHandler(n, []string{"php"}, handlerStatic)
	}
	c.section.content.forcedType = &contentValue{n.Directive, []byte(mediaType)}
	return nil
}

func (c *compiler) compileAddEncoding(n *node) error {
	return compileExtensionValues(n, &c.section.content.encodings)
}

func (c *compiler) compileAddCharset(n *node) error {
	return compileExtensionValues(n, &c.section.content.charsets)
}

func (c *compiler) compileDefaultCharset(n *node) error {
	charset, _ := cutWord(strings.ToLower(n.arguments))
	switch charset {
	case "off":
		charset = ""
	case "on":
		charset = "iso-8859-1"
	}
	c.section.content.defaultCharset = &contentValue{n.Directive, []byte(charset)}
	return nil
}

// findContentValue returns the text of the most specific directive that get selects, or nil.
func (e *Evaluation) findContentValue(get func(*contentConfig) *contentValue) []byte {
	value := findSetting(e.sections, func(s *section) *contentValue { return get(&s.content) })
	if value == nil || len(value.text) == 0 {
		return nil
	}
	e.recordStep(value.directive, "applies", nil)
	return value.text
}

func (s activeSection) describesContent() bool {
	c := &s.content
	return c.forcedType != nil || c.defaultCharset != nil || c.types != nil || c.encodings != nil || c.charsets != nil
}

// applyContentType sets the Content-Type and Content-Encoding of a static file.
func (e *Evaluation) applyContentType(header httpmsg.Header) httpmsg.Header {
	if e.forcedType == nil && !slices.ContainsFunc(e.sections, activeSection.describesContent) {
		return header
	}
	stem, extension := e.cutExtension(e.getBasename())
	contentType := e.findContentValue(func(c *contentConfig) *contentValue { return c.types[string(extension)] })
	encoding := e.findContentValue(func(c *contentConfig) *contentValue { return c.encodings[string(extension)] })
	if encoding != nil && !header.Has("Content-Encoding") {
		header = e.setField(header, "Content-Encoding", encoding)
		if _, inner := e.cutExtension(stem); contentType == nil && inner != nil {
			contentType = []byte(mime.TypeByExtension("." + string(inner)))
		}
	}
	if forcedType := e.findContentValue(func(c *contentConfig) *contentValue { return c.forcedType }); forcedType != nil {
		contentType = forcedType
	}
	if e.forcedType != nil {
		contentType = e.forcedType
	}
	if len(contentType) == 0 {
		contentType = header.Get("Content-Type")
	}
	mediaType := httpmsg.GetMediaType(contentType)
	charset := e.findContentValue(func(c *contentConfig) *contentValue { return c.charsets[string(extension)] })
	if charset == nil && (string(mediaType) == "text/html" || string(mediaType) == "text/plain") {
		charset = e.findContentValue(func(c *contentConfig) *contentValue { return c.defaultCharset })
	}
	if charset != nil {
		contentType = e.concatenate(mediaType, []byte("; charset="), charset)
	}
	return e.setField(header, "Content-Type", contentType)
}
