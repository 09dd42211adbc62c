package proxy

import (
	"bytes"
	"net/http"

	"gateway/internal/config"
)

// sendRouteResponse sends the response that the request's routes give in place of the
// upstream's, and reports whether there is one.
func (x *exchange) sendRouteResponse() bool {
	switch rc := &x.rc; {
	case rc.AnswersPreflight:
		x.writer.sendPreflightResponse(preflightMaxAge)
	case rc.Redirect != nil:
		x.sendRedirect(rc.Redirect.Status, rc.Redirect.To)
	case rc.Settings.Respond != nil:
		x.sendPage(rc.Settings.Respond)
	default:
		return false
	}
	return true
}

func (x *exchange) sendPage(page *config.Page) {
	if page.Body == nil && page.Status >= http.StatusBadRequest {
		x.sendStatus(page.Status)
		return
	}
	x.reportOutcome(page.Status, nil)
	if page.Body != nil {
		x.writer.addText("Content-Type", page.ContentType)
	}
	x.writer.send(&response{status: page.Status, length: int64(len(page.Body)), body: page.Body, mayCompress: true})
}

// applyErrorPage gives r the body that error_pages has for its status. A client that asks for JSON keeps the gateway's.
func (w *responseWriter) applyErrorPage(r *localResponse) {
	pages := w.rc.Settings.ErrorPages
	for i := len(pages) - 1; i >= 0; i-- { // the most specific route's is last
		if pages[i].Status != r.status {
			continue
		}
		if accept := w.rc.Request.Header.Get("Accept"); bytes.Contains(accept, []byte("text/html")) || !bytes.Contains(accept, []byte("json")) {
			r.applyPage(&pages[i])
		}
		return
	}
}
