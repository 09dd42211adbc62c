package proxy

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"gateway/internal/routing/docroot"
	"gateway/internal/routing/htaccess"
	"gateway/internal/transport/httpmsg"
)

// sendHtaccessResponse sends the refusal or redirect of a .htaccess file, and reports whether there is one.
func (x *exchange) sendHtaccessResponse() bool {
	result := &x.rc.Htaccess.Result
	if result.Status == 0 {
		return false
	}
	if result.Location != nil {
		x.writer.addField("Location", result.Location)
	}
	if result.Status == http.StatusUnauthorized {
		x.writer.addBasicChallenge(result.Realm)
	}
	if result.Path != nil {
		x.serveErrorDocument()
		return true
	}
	r := localResponse{status: result.Status}
	if result.Body != nil {
		r.body, r.contentType = result.Body, "text/html; charset=utf-8"
	}
	if retryAfter := x.rc.Authentication.RetryAfter; retryAfter > 0 {
		r.retryAfterSeconds = ceilSeconds(retryAfter)
	}
	x.reportOutcome(r.status, nil)
	x.writer.sendLocal(r)
	return true
}

// serveErrorDocument serves the request's target with an unconditional GET that has no body.
func (x *exchange) serveErrorDocument() {
	original, request := x.request, *x.request
	defer func() { x.request = original }()
	if !request.MethodIs("HEAD") {
		request.Method = httpmsg.ViewBytes("GET")
	}
	request.ContentLength = 0
	request.Header = slices.DeleteFunc(slices.Clone(request.Header), func(field httpmsg.Field) bool {
		return field.HasPrefix("If-") || field.Is("Range") || field.Is("Upgrade")
	})
	x.request = &request
	x.serveTarget()
}

var quotedStringEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func (b *headerBuilder) addBasicChallenge(realm string) {
	realm = strings.Map(func(r rune) rune {
		if r < ' ' || r == 0x7f {
			return -1
		}
		return r
	}, realm)
	b.addText("WWW-Authenticate", `Basic realm="`+quotedStringEscaper.Replace(realm)+`", charset="UTF-8"`)
}

// applyHtaccess sets the status of an error document, and applies the directives that change the header.
func (w *responseWriter) applyHtaccess(r *response) {
	evaluation := &w.rc.Htaccess
	if !evaluation.IsActive() {
		return
	}
	r.status = evaluation.MapStatus(r.status)
	description := htaccess.Response{Status: r.status, Source: htaccess.SourceScript}
	if target := &w.rc.Target; r.isLocal {
		description.Source = htaccess.SourceGateway
	} else if target.Kind == docroot.File && !target.Internal {
		description.Source, description.Modified = htaccess.SourceFile, time.Unix(0, target.Version.Modified)
	}
	w.header = evaluation.EditResponseHeader(w.header, description)
}
