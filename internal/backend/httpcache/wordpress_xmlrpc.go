package httpcache

import (
	"bufio"
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

const (
	// maxXMLRPCRequestBytes bounds the memory of the XML decoder. A longer request does not purge.
	maxXMLRPCRequestBytes = 8 << 20
	// xmlDeclarationRange is the length of the prefix from which WordPress deletes an XML declaration before it parses the rest.
	xmlDeclarationRange = 100
	multicallMethod     = "system.multicall"
)

var (
	// xmlRPCWriteMethods change public pages, and return a fault without a valid password. A site can
	// allow wp.newComment to anonymous clients, so it is not listed.
	xmlRPCWriteMethods = []string{
		"wp.newPost", "wp.editPost", "wp.deletePost", "wp.restoreRevision", "wp.newPage", "wp.editPage", "wp.deletePage",
		"wp.newTerm", "wp.editTerm", "wp.deleteTerm", "wp.newCategory", "wp.deleteCategory", "wp.editComment", "wp.deleteComment",
		"wp.uploadFile", "wp.deleteFile", "wp.editProfile", "wp.setOptions", "blogger.newPost", "blogger.editPost", "blogger.deletePost",
		"metaWeblog.newPost", "metaWeblog.editPost", "metaWeblog.deletePost", "metaWeblog.newMediaObject",
		"mt.setPostCategories", "mt.publishPost",
	}
	// xmlRPCReadMethod matches the methods that change nothing, and return a fault without a valid password.
	xmlRPCReadMethod = regexp.MustCompile(`^(wp|blogger|metaWeblog)\.get[A-Za-z]+$`)
	// WordPress escapes the text in a response, so a client cannot insert these tags.
	xmlRPCSuccess = regexp.MustCompile(`<methodResponse>\s*<params>`)
)

// IsXMLRPCResponse reports whether the response is from WordPress's XML-RPC server. Its body is then needed for IsXMLRPCWrite.
func (w *WordPressExchange) IsXMLRPCResponse() bool {
	return w.BodySize > 0 && w.Status == http.StatusOK && bytes.Contains(w.Path, []byte("/xmlrpc.php")) &&
		bytes.HasPrefix(w.ResponseHeader.Get("Content-Type"), []byte("text/xml"))
}

// IsXMLRPCWrite reports whether an authenticated XML-RPC request has changed what anonymous clients see.
// Each method in the request must require a password, so that any successful result proves authentication.
func (w *WordPressExchange) IsXMLRPCWrite(responseBody []byte) bool {
	if w.BodySize > maxXMLRPCRequestBytes || !xmlRPCSuccess.Match(responseBody) {
		return false
	}
	hasWrite := false
	for _, method := range parseXMLRPCMethods(io.NewSectionReader(w.Body, 0, w.BodySize)) {
		switch {
		case slices.Contains(xmlRPCWriteMethods, method):
			hasWrite = true
		case method == multicallMethod:
			// The result is an array, of an array for each successful call and a struct for each fault.
			if bytes.Count(responseBody, []byte("<data>")) < 2 {
				return false
			}
		case !xmlRPCReadMethod.MatchString(method):
			return false
		}
	}
	return hasWrite
}

// parseXMLRPCMethods returns every text that WordPress may use as a method name: that of a methodName element, and that
// of a struct member named methodName, as in system.multicall. It returns nil for a document that WordPress may parse differently.
func parseXMLRPCMethods(body io.Reader) (methods []string) {
	reader := bufio.NewReader(body)
	prefix, _ := reader.Peek(xmlDeclarationRange) // the decoder reports a read error
	if bytes.LastIndex(bytes.TrimSpace(prefix), []byte("<?xml")) > 0 {
		return nil
	}
	decoder := xml.NewDecoder(reader)
	// WordPress deletes the declaration, and so ignores its encoding.
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	var text []byte // since the latest tag
	var memberNames []string
	for {
		token, err := decoder.RawToken()
		if errors.Is(err, io.EOF) {
			return methods
		} else if err != nil {
			return nil
		}
		switch token := token.(type) {
		case xml.Directive:
			return nil
		case xml.CharData:
			text = append(text, token...)
		case xml.StartElement:
			text = text[:0]
		case xml.EndElement:
			value, lastIndex := strings.Trim(string(text), " \t\r\n"), len(memberNames)-1
			switch text = text[:0]; {
			case token.Name.Space != "":
				return nil
			case token.Name.Local == "name":
				memberNames = append(memberNames, value)
			case token.Name.Local == "member":
				memberNames = memberNames[:max(lastIndex, 0)]
			case token.Name.Local == "methodName" || value != "" && lastIndex >= 0 && memberNames[lastIndex] == "methodName":
				methods = append(methods, value)
			}
		}
	}
}
