package proxy

import (
	"errors"
	"io/fs"
	"net/http"

	"gateway/internal/backend/static"
	"gateway/internal/routing/docroot"
	"gateway/internal/transport/httpmsg"
)

func (x *exchange) serveFile() {
	if x.openFile() {
		x.reportOutcome(x.file.Status, nil)
		x.sendFile()
	}
}

// serveInternalRedirect sends the file that the application named in X-Accel-Redirect.
func (x *exchange) serveInternalRedirect(target []byte, upstreamHeader httpmsg.Header) {
	var preserved httpmsg.Header
	for _, field := range upstreamHeader {
		if field.Is("Content-Type") || field.Is("Content-Disposition") || field.Is("Cache-Control") ||
			field.Is("Expires") || field.Is("Set-Cookie") {
			preserved = append(preserved, field)
		}
	}
	if err := x.snapshot.Policy.RouteInternal(&x.rc, target); err != nil || x.rc.Target.Kind != docroot.File {
		x.logWarning("X-Accel-Redirect names no file under the root", err)
		x.writer.sendLocal(localResponse{status: http.StatusNotFound})
		return
	}
	if x.openFile() {
		x.writer.replaceFields(preserved)
		x.sendFile()
	}
}

// openFile prepares x.file and its header. On failure it sends an error response and returns false.
func (x *exchange) openFile() bool {
	err := x.Files.Open(&x.file, x.request, &x.rc.Target, x.writer.negotiateEncoding())
	switch {
	case err == nil:
		x.writer.header = append(x.writer.header, x.file.Header...)
	case errors.Is(err, static.ErrMethod):
		x.writer.addText("Allow", "GET, HEAD")
		x.sendStatus(http.StatusMethodNotAllowed)
	case errors.Is(err, fs.ErrNotExist):
		x.sendStatus(http.StatusNotFound)
	case errors.Is(err, fs.ErrPermission):
		x.logWarning("cannot read a static file", err)
		x.sendStatus(http.StatusForbidden)
	default:
		x.logWarning("cannot read a static file", err)
		x.sendStatus(http.StatusInternalServerError)
	}
	return err == nil
}

func (x *exchange) sendFile() {
	file := &x.file
	x.writer.send(&response{status: file.Status, length: file.Length, body: file.Body, file: file.File, fileOffset: file.Offset})
}
