package httpcache

import (
	"strings"
	"testing"
)

const (
	xmlRPCNewPost   = `<methodCall><methodName>wp.newPost</methodName></methodCall>`
	xmlRPCResult    = "<methodResponse>\n <params><param><value><string>7</string></value></param></params></methodResponse>"
	xmlRPCFaultBody = `<struct><member><name>faultCode</name><value><int>403</int></value></member></struct>`
)

func formatMulticall(methods ...string) string {
	calls := ""
	for _, method := range methods {
		calls += `<value><struct><member><name>methodName</name><value><string>` + method + `</string></value></member>` +
			`<member><name>params</name><value><array><data><value>1</value></data></array></value></member></struct></value>`
	}
	return `<methodCall><methodName>system.multicall</methodName><params><param><value><array><data>` + calls + `</data></array></value></param></params></methodCall>`
}

func isXMLRPCWrite(request, response string) bool {
	exchange := WordPressExchange{Body: strings.NewReader(request), BodySize: int64(len(request))}
	return exchange.IsXMLRPCWrite([]byte(response))
}

func TestXMLRPCWritesAreRecognized(t *testing.T) {
	formatResults := func(results string) string {
		return `<methodResponse><params><param><value><array><data><value>` + results + `</value></data></array></value></param></params></methodResponse>`
	}
	multicallResult := formatResults(`<array><data><value>7</value></data></array>`)
	for description, c := range map[string]struct {
		request, response string
		expected          bool
	}{
		"a write":               {xmlRPCNewPost, xmlRPCResult, true},
		"a declaration":         {"\r\n<?xml version='1.0' encoding='iso-8859-1'?>\r\n" + xmlRPCNewPost, xmlRPCResult, true},
		"a padded method name":  {strings.Replace(xmlRPCNewPost, "wp.newPost", "\n <![CDATA[wp.]]>editPost ", 1), xmlRPCResult, true},
		"a write and a read":    {formatMulticall("wp.editPost", "wp.getPost"), multicallResult, true},
		"a fault":               {xmlRPCNewPost, `<methodResponse><fault><value>` + xmlRPCFaultBody + `</value></fault></methodResponse>`, false},
		"faults in a multicall": {formatMulticall("wp.editPost"), formatResults(xmlRPCFaultBody), false},
		"only reads":            {formatMulticall("wp.getPost"), multicallResult, false},
		"an anonymous method":   {formatMulticall("wp.editPost", "demo.sayHello"), multicallResult, false},
		"a second value":        {formatMulticall("wp.editPost</string><string>demo.sayHello"), multicallResult, false},
		"a second method name":  {strings.Replace(xmlRPCNewPost, "</methodCall>", "<methodName>demo.sayHello</methodName></methodCall>", 1), xmlRPCResult, false},
		"a comment that WordPress ends early": {
			`<methodCall><methodName>wp.newPost</methodName><!-- -<?xml?>-><methodName>demo.sayHello</methodName><?a --><?b ?></methodCall>`, xmlRPCResult, false,
		},
		"a document type": {"<!DOCTYPE a>" + xmlRPCNewPost, xmlRPCResult, false},
		"a namespace":     {strings.ReplaceAll(xmlRPCNewPost, "methodName", "a:methodName"), xmlRPCResult, false},
		"malformed XML":   {xmlRPCNewPost + "<", xmlRPCResult, false},
		"a long request":  {xmlRPCNewPost + strings.Repeat(" ", maxXMLRPCRequestBytes), xmlRPCResult, false},
	} {
		if actual := isXMLRPCWrite(c.request, c.response); actual != c.expected {
			t.Errorf("%s: IsXMLRPCWrite is %v, expected %v", description, actual, c.expected)
		}
	}
}

func FuzzXMLRPCRequest(f *testing.F) {
	f.Add(xmlRPCNewPost)
	f.Add(formatMulticall("wp.editPost", "wp.getPost"))
	f.Add("</member></name><?xml?>")
	f.Fuzz(func(t *testing.T, prefix string) {
		if isXMLRPCWrite(prefix+"<methodName>demo.sayHello</methodName>", xmlRPCResult) {
			t.Errorf("%q followed by an anonymous method is a write", prefix)
		}
	})
}
