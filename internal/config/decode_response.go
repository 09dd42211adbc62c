package config

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"gateway/internal/config/yamldecode"
)

func (l *loader) declareRespond(page *Page) yamldecode.Mapping {
	page.Status = http.StatusOK
	mapping := l.declarePage(page, nil, nil)
	mapping.Shorthand = "status"
	return mapping
}

var parseErrorStatus = newIntegerParser(400, 599)

func (l *loader) newErrorPagesDecoder(target *[]Page) yamldecode.Decoder {
	var file string
	validateStatus := func(entry yamldecode.Entry) {
		if _, err := parseErrorStatus(entry.Name); err != nil {
			entry.ReportError("is not an error status; write one from 400 to 599, like 404: not-found.html")
		}
	}
	return l.newFileType(&file).IntoMapFunc(validateStatus, func(entry yamldecode.Entry, body []byte) {
		if strings.EqualFold(file[strings.LastIndexByte(file, '.')+1:], "php") {
			entry.ReportError("is a script, and its source would be sent; name a static file")
		}
		status, _ := parseErrorStatus(entry.Name) // validateStatus has reported the error
		*target = append(*target, Page{Status: status, Body: body, ContentType: detectContentType(file, body)})
	})
}

func parseRemovedHeader(name string) (string, error) {
	return name, validateResponseHeader(Pair{Name: name})
}

func validateRequestHeader(p Pair) error {
	switch strings.ToLower(p.Name) {
	case "x-forwarded-for", "x-forwarded-proto":
		return errors.New("is set by the gateway; remove it, and list your proxies in trusted_proxies")
	case "connection", "upgrade":
		return errors.New("is set by the gateway, which proxies WebSockets without configuration; remove it")
	case "content-length", "transfer-encoding", "keep-alive", "trailer", "te", "expect":
		return errors.New("is set by the gateway for each request; remove it")
	case "host":
		if _, err := parseHost(p.Value); err != nil || strings.Contains(p.Value, "*") {
			return errors.New("is not a host name; write one like example.com, or remove it to pass the client's")
		}
	}
	return validateResponseHeader(p)
}

// requestOnlyHeaders have no meaning in a response, so under headers they are a mistranslated proxy_set_header.
var requestOnlyHeaders = []string{
	"host", "x-real-ip", "forwarded", "authorization", "cookie", "user-agent", "referer", "origin",
	"accept-language", "proxy", "if-none-match", "if-modified-since", "range",
}

func (r *Route) warnAboutHeaders(s yamldecode.Section) {
	for _, header := range r.Headers {
		if name := strings.ToLower(header.Name); slices.Contains(requestOnlyHeaders, name) || strings.HasPrefix(name, "x-forwarded-") {
			s.Locate("headers").ReportWarning("%s is a request header, and headers are sent to the client; use request_headers", header.Name)
		}
	}
	for field, headers := range map[string][]Pair{"headers": r.Headers, "request_headers": r.RequestHeaders} {
		for _, header := range headers {
			if variable := nginxVariablePattern.FindString(header.Value); len(variable) > len("$1") {
				s.Locate(field).ReportWarning("%s is an nginx variable, and is sent as written; header values are constant", variable)
			}
		}
	}
}
