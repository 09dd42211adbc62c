package config

import (
	"encoding/json"
	"errors"
	"maps"
	"mime"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"gateway/internal/config/yamldecode"
)

var parseRedirectTarget = newRegexpParser(`(?:(?i:/|https?://)|\{(?:uri|path|[1-9])\})[!-~]*`, "is not a redirect target; write it like /new or https://example.com/, with spaces and special characters percent-encoded")

func parseRedirectStatus(text string) (int, error) {
	status, _ := strconv.Atoi(text)
	if !slices.Contains([]int{301, 302, 303, 307, 308}, status) {
		return 0, errors.New("is not a redirect status; use 301, 302, 303, 307 or 308")
	}
	return status, nil
}

func declareRedirect(r *Redirect) yamldecode.Mapping {
	r.Status = http.StatusFound
	return yamldecode.Mapping{Shorthand: "to", Fields: yamldecode.Fields{
		"to": yamldecode.NewTextType(parseRedirectTarget).Into(&r.To).
			Describe("Path or URL for the Location header. It may have {uri}, {path}, {query}, {host}, and {1} to {9}.").MarkRequired(),
		"status": yamldecode.NewTextType(parseRedirectStatus).Into(&r.Status).
			Describe("Status code: 301, 302, 303, 307 or 308."),
	}}
}

func (l *loader) declareRefusal(r *Refusal) yamldecode.Mapping {
	r.Status = http.StatusTooManyRequests
	return l.declarePage(&r.Page, nil, yamldecode.Fields{
		"cors": yamldecode.NewTextType(parseOrigin).IntoList((*[]string)(&r.CORS)).
			Describe(`Origins, or "*", whose scripts may read the response.`),
	})
}

func (l *loader) declareFallback(f *Fallback) yamldecode.Mapping {
	f.Status = http.StatusServiceUnavailable
	return l.declarePage(&f.Page, f.validateFields, yamldecode.Fields{
		"upstream": yamldecode.NewTextType(l.parseUpstreamName).Into(&f.Upstream).
			Describe("Upstream that serves the request, instead of a fixed response."),
		"when_refused": fractionType.Into(&f.WhenRefused).
			Describe("Fraction of requests refused by global limits above which those requests get the fallback too."),
	})
}

func (f *Fallback) validateFields(s yamldecode.Section) {
	if s.Has("upstream") {
		s.IgnoreFields("has no effect with upstream", "status", "body", "file")
	}
	if s.IsValid("when_refused") && s.Has("when_refused") && f.WhenRefused == 0 {
		s.Locate("when_refused").ReportError("is zero; use a percentage like 50%, or remove it")
	}
}

// declarePage returns a mapping with the fields of page and extraFields.
// validateExtraFields may be nil.
func (l *loader) declarePage(page *Page, validateExtraFields func(yamldecode.Section), extraFields yamldecode.Fields) yamldecode.Mapping {
	var file string
	fields := yamldecode.Fields{
		"status": newIntegerType(200, 599).Into(&page.Status).
			Describe("Status code of the response."),
		"file": l.newFileType(&file).Into(&page.Body).
			Describe("File that contains the response body."),
		"body": yamldecode.RawTextType.IntoFunc(func(text string) { page.Body = []byte(text) }).
			Describe("Response body."),
	}
	maps.Copy(fields, extraFields)
	return yamldecode.Mapping{Fields: fields, Finish: func(s yamldecode.Section) {
		s.RequireAtMostOne("body", "file")
		if page.Body != nil {
			page.ContentType = detectContentType(file, page.Body)
		}
		if validateExtraFields != nil {
			validateExtraFields(s)
		}
	}}
}

func detectContentType(file string, body []byte) string {
	if byName := mime.TypeByExtension(filepath.Ext(file)); byName != "" {
		return byName
	}
	if json.Valid(body) {
		return "application/json"
	}
	return http.DetectContentType(body)
}

func parseOrigin(text string) (string, error) {
	if text == "*" {
		return text, nil
	}
	origin := strings.TrimSuffix(strings.ToLower(text), "/")
	scheme, host, _ := strings.Cut(origin, "://")
	if scheme == "" || host == "" || strings.ContainsAny(host, "/*?@ ") {
		return "", errors.New(`is not an origin; write it like https://app.example.com, or "*"`)
	}
	return origin, nil
}
