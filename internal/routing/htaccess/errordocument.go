package htaccess

import (
	"bytes"
	"errors"
	"net/http"
	"strconv"
	"strings"
)

// errorDocument is an ErrorDocument directive. All of its values are nil for "default".
type errorDocument struct {
	directive            *Directive
	path, location, text []byte
}

func (c *compiler) compileErrorDocument(n *node) error {
	words := splitWords(n.arguments)
	if len(words) != 2 {
		return errors.New("ErrorDocument takes a status and one path, URL or quoted text")
	}
	status, err := strconv.Atoi(words[0])
	if err != nil || status < 400 || status > 599 {
		return errors.New("the status must be between 400 and 599")
	}
	document := &errorDocument{directive: n.Directive}
	switch value := words[1]; {
	case strings.EqualFold(value, "default"):
	case strings.Contains(value, "%{"):
		return errors.New("expressions in ErrorDocument are not supported")
	case strings.Contains(value, " "):
		document.text = []byte(value)
	case strings.HasPrefix(value, "/"):
		document.path = []byte(value)
	case !hasURLScheme([]byte(value)):
		document.text = []byte(value)
	case status == http.StatusUnauthorized:
		return errors.New("the document for status 401 cannot be a URL")
	default:
		document.location = []byte(value)
	}
	if c.section.errorDocuments == nil {
		c.section.errorDocuments = map[int]*errorDocument{}
	}
	c.section.errorDocuments[status] = document
	return nil
}

func (e *Evaluation) findErrorDocument(status int) *errorDocument {
	document := findSetting(e.sections, func(s *section) *errorDocument { return s.errorDocuments[status] })
	if document == nil || document.path == nil && document.location == nil && document.text == nil {
		return nil
	}
	return document
}

// applyErrorDocument sets Result to the document for status, and reports whether there is a usable one.
func (e *Evaluation) applyErrorDocument(status int) bool {
	document := e.findErrorDocument(status)
	if document == nil {
		return false
	}
	e.recordStep(document.directive, "applies", nil)
	e.Path, e.Query = nil, nil
	switch {
	case document.location != nil:
		e.Status, e.Location = http.StatusFound, e.escapeControlBytes(document.location)
	case document.text != nil:
		e.Status, e.Body = status, document.text
	case e.resolveErrorDocument(document.path, status):
		e.Status = status
	default:
		return false
	}
	return true
}

// resolveErrorDocument sets Result.Path, and reports whether it is a permitted regular file.
func (e *Evaluation) resolveErrorDocument(url []byte, status int) bool {
	failedPass, realm := e.pass, e.Realm
	path, query, _ := bytes.Cut(url, []byte{'?'})
	e.isErrorDocument = true
	if e.startInternalRedirect(path, status) == 0 {
		e.query, e.Query = query, query
		if result := e.followRedirects(); result.status == 0 && e.Err == nil && e.fileType == TypeRegular {
			e.Realm = realm
			return true
		}
	}
	e.pass, e.Realm, e.Err = failedPass, realm, nil
	return false
}

// MapStatus returns the status to send for a script's or file's status: an error document keeps that of its error.
func (e *Evaluation) MapStatus(status int) int {
	if e.Status != 0 && status == http.StatusOK {
		return e.Status
	}
	return status
}
