package explain

import (
	"cmp"
	"fmt"
	"mime"
	"net/http"
	"path"

	"gateway/internal/logutil"
	"gateway/internal/routing/docroot"
	"gateway/internal/routing/htaccess"
	"gateway/internal/transport/httpmsg"
)

// addHtaccessSteps lists the .htaccess lines that applied, including those that a successful response would get.
func (r *report) addHtaccessSteps() {
	evaluation := &r.rc.Htaccess
	if !evaluation.IsActive() {
		return
	}
	response, contentType := htaccess.Response{Status: evaluation.MapStatus(http.StatusOK), Source: htaccess.SourceScript}, "text/html"
	if evaluation.Status != 0 && evaluation.Path == nil {
		response.Source = htaccess.SourceGateway
	} else if r.rc.Target.Kind == docroot.File {
		response.Source, contentType = htaccess.SourceFile, mime.TypeByExtension(path.Ext(string(r.rc.Target.Filename)))
	}
	evaluation.EditResponseHeader(httpmsg.Header{httpmsg.NewField("Content-Type", contentType)}, response)
	for _, step := range evaluation.Steps {
		r.addRow(".htaccess", logutil.QuoteUnprintable(fmt.Sprintf("%s: %s (%s)", step.FormatLocation(), step.FormatText(), step.Effect)))
	}
	if len(evaluation.Steps) == 0 {
		r.addRow(".htaccess", "no line applies")
	}
}

func describeHtaccessResponse(result *htaccess.Result) string {
	switch {
	case result.Location != nil:
		return fmt.Sprintf("%d: redirect to %s", result.Status, logutil.QuoteUnprintable(string(result.Location)))
	case result.Err != nil:
		return fmt.Sprintf("%d: %v", result.Status, result.Err)
	case result.Path != nil:
		return fmt.Sprintf("%d: the error document %s", result.Status, logutil.QuoteUnprintable(string(result.Path)))
	}
	return fmt.Sprintf("%d: %s, by .htaccess", result.Status, cmp.Or(http.StatusText(result.Status), "refused"))
}
