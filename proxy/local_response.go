package proxy

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"html"
	"net/http"
	"strconv"

	"gateway/internal/config"
)

// localResponse is a response that the gateway generates itself.
type localResponse struct {
	status            int
	reason            string // for the client, as a clause in lower case; may be empty
	retryAfterSeconds int64  // 0 for none

	// If contentType is empty, the body is rendered from the fields above.
	body        []byte
	contentType string
}

// applyPage replaces the status and body with those that the operator configured.
func (r *localResponse) applyPage(page *config.Page) {
	r.status, r.body, r.contentType = page.Status, page.Body, page.ContentType
}

func (w *responseWriter) sendLocal(r localResponse) {
	if r.contentType == "" {
		w.applyErrorPage(&r)
	}
	if r.contentType == "" {
		r.reason = cmp.Or(r.reason, getDefaultReason(r.status, w.rc.Service.Unavailable))
		start := len(w.scratch)
		w.scratch, r.contentType = r.appendBody(w.scratch, w.rc.Request.Header.Get("Accept"))
		r.body = w.scratch[start:]
	}
	w.addText("Content-Type", r.contentType)
	if r.retryAfterSeconds > 0 {
		w.addNumber("Retry-After", r.retryAfterSeconds)
	}
	if r.retryAfterSeconds > 0 || r.status >= http.StatusInternalServerError {
		w.addText("Cache-Control", "no-store")
	}
	w.send(&response{status: r.status, length: int64(len(r.body)), body: r.body, isLocal: true})
}

// appendBody appends HTML, JSON or plain text, according to accept, and returns its content type.
func (r *localResponse) appendBody(dst, accept []byte) ([]byte, string) {
	switch {
	case bytes.Contains(accept, []byte("text/html")):
		dst = r.appendTitle(append(dst, `<!doctype html><html lang="en"><meta name="viewport" content="width=device-width">`+
			`<meta name="color-scheme" content="light dark"><title>`...))
		dst = r.appendTitle(append(dst, `</title><body style="font:1.1rem/1.5 system-ui;max-width:34rem;margin:20vh auto;padding:0 1rem"><h1>`...))
		dst = r.appendDetail(append(dst, "</h1><p>"...), html.EscapeString(r.reason))
		return append(dst, "</p>\n"...), "text/html; charset=utf-8"
	case bytes.Contains(accept, []byte("json")):
		dst = strconv.AppendInt(append(dst, `{"type":"about:blank","status":`...), int64(r.status), 10)
		dst = append(append(dst, `,"title":"`...), http.StatusText(r.status)...)
		var detail [256]byte
		dst, _ = jsontext.AppendQuote(append(dst, `","detail":`...), r.appendDetail(detail[:0], r.reason)) // invalid UTF-8 is replaced
		if r.retryAfterSeconds > 0 {
			dst = strconv.AppendInt(append(dst, `,"retry_after":`...), r.retryAfterSeconds, 10)
		}
		return append(dst, "}\n"...), "application/problem+json"
	}
	dst = append(r.appendTitle(dst), '\n')
	if r.reason != "" || r.retryAfterSeconds > 0 {
		dst = append(r.appendDetail(dst, r.reason), '\n')
	}
	return dst, "text/plain; charset=utf-8"
}

func (r *localResponse) appendTitle(dst []byte) []byte {
	return append(append(strconv.AppendInt(dst, int64(r.status), 10), ' '), http.StatusText(r.status)...)
}

// appendDetail appends the reason and the retry delay as sentences.
func (r *localResponse) appendDetail(dst []byte, reason string) []byte {
	if reason != "" {
		first := reason[0]
		if 'a' <= first && first <= 'z' {
			first -= 'a' - 'A'
		}
		dst = append(append(append(dst, first), reason[1:]...), '.')
	}
	if r.retryAfterSeconds > 0 {
		if reason != "" {
			dst = append(dst, ' ')
		}
		dst = append(appendWaitTime(append(dst, "Try again in "...), r.retryAfterSeconds), '.')
	}
	return dst
}
