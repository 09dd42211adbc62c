// Package explain shows what a config would do with one request. It evaluates
// the request with the policy that serves live requests, with empty counters.
package explain

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"text/tabwriter"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/config"
	"gateway/limit"
)

// Write explains a request. A request that would be refused is not an error.
func Write(w io.Writer, cfg *config.Config, request Request) error {
	req, err := request.buildMessage(cfg.TLS != nil && cfg.TLS.Redirect)
	if err != nil {
		return err
	}
	const maxKeys = 10_000
	log, now := slog.Default(), time.Now()
	limiter := limit.New(limit.Options{MaxKeys: maxKeys, Log: log})
	defer limiter.Close()
	state := policy.NewState(limiter, log)
	defer state.Close()
	p, err := policy.Prepare(cfg, state)
	if err != nil {
		return err
	}
	p.Commit(now)

	r := &report{cfg: cfg}
	rc := &r.rc
	rc.Htaccess.Trace = true
	p.IdentifyClient(rc, req)
	defer p.FinishRequest(rc, 0, now)
	r.addRow("Request", fmt.Sprintf("%s %s%s from %s", req.Method, req.Host, req.Target, rc.ClientAddr))
	if r.verdict, err = p.Evaluate(rc, stringBody{request.Body, now}, now); err != nil {
		return err
	}
	if rc.Path != nil { // otherwise the path is malformed
		r.addPaths()
		r.addRoutes()
		r.addRewrite()
		r.addLimits()
		r.addHtaccessSteps()
		r.addSettings()
		r.addCache()
	}
	r.addResponse()
	return r.writeTo(w)
}

// stringBody is a policy.BodyReader whose content has arrived at now.
type stringBody struct {
	content string
	now     time.Time
}

func (b stringBody) ReadBody() (io.ReaderAt, int64, time.Time, error) {
	return strings.NewReader(b.content), int64(len(b.content)), b.now, nil
}

// report is rows of text under headings.
type report struct {
	cfg     *config.Config
	rc      policy.RequestContext
	verdict policy.Verdict

	text    strings.Builder
	heading string
}

// addRow adds a line. A heading is shown only on its first line.
func (r *report) addRow(heading, text string) {
	if heading != r.heading {
		r.heading = heading
		r.text.WriteString(heading)
	}
	r.text.WriteString("\t" + text + "\n")
}

func (r *report) writeTo(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, r.text.String()); err != nil {
		return err
	}
	return table.Flush()
}
