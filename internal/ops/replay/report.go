package replay

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/config"
	"gateway/internal/ops/accesslog"
)

const (
	maxSkippedLines = 5
	maxSkippedText  = 120
)

// Report is the outcome of a replay. docs/replay.md describes its JSON.
type Report struct {
	Requests int64 `json:"requests"`
	Refused  int64 `json:"refused"` // by a limit that is not a dry run
	Skipped  int64 `json:"skipped"` // lines that could not be read; not among Requests
	DryRun   int64 `json:"dry_run"` // admitted only because a limit is a dry run
	Denied   int64 `json:"denied"`  // by deny, only or internal, or as malformed

	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`

	// Warnings are signs that the log was misread. With any, the statistics are unreliable.
	Warnings []string `json:"warnings"`

	Limits       []LimitReport `json:"limits"`
	SkippedLines []SkippedLine `json:"skipped_lines"` // the first few
	Notes        []string      `json:"notes"`         // where the replay may differ from serving
}

// LimitReport is what one limit saw. A request over several limits is in the Refused of each.
type LimitReport struct {
	Name    string `json:"name"`
	Setting string `json:"setting"`
	DryRun  bool   `json:"dry_run"`
	// Unlogged names what the limit reads and a log cannot supply.
	Unlogged []string `json:"unlogged,omitempty"`

	Requests       int64 `json:"requests"`
	Refused        int64 `json:"refused"`
	Clients        int64 `json:"clients"`
	ClientsRefused int64 `json:"clients_refused"`
	// Approximate says that idle clients were evicted, and counted again if they returned.
	Approximate bool `json:"approximate"`

	Top        []Client    `json:"top"`
	Peaks      []Bar       `json:"peaks"`
	Suggestion *Suggestion `json:"suggestion,omitempty"`
}

// Client is one of a limit's most refused clients.
type Client struct {
	Key      string `json:"key"`             // an address or a hash
	Label    string `json:"label,omitempty"` // the key's text, if that is not a credential
	Requests int64  `json:"requests"`
	Refused  int64  `json:"refused"`
	Peak     int64  `json:"peak,omitempty"` // its highest demand in one period
}

// Bar counts the clients whose peak lies between From and To, inclusive.
type Bar struct {
	From    int64 `json:"from"`
	To      int64 `json:"to"`
	Clients int64 `json:"clients"`
}

// Suggestion is a token bucket that fits the log, with the rule that gave it.
type Suggestion struct {
	Rate  string `json:"rate"`
	Burst int64  `json:"burst"`
	Rule  string `json:"rule"`
}

// SkippedLine is a line that could not be read.
type SkippedLine struct {
	Log    string `json:"log"`
	Line   int    `json:"line"`
	Reason string `json:"reason"`
	Text   string `json:"text"` // its start
}

func (r *Report) addSkippedLine(log string, lineErr *accesslog.LineError) {
	if r.Skipped++; len(r.SkippedLines) < maxSkippedLines {
		text := string(lineErr.Text[:min(len(lineErr.Text), maxSkippedText)])
		r.SkippedLines = append(r.SkippedLines, SkippedLine{Log: log, Line: lineErr.Line, Reason: lineErr.Reason, Text: text})
	}
}

func (r *Report) extendTimeRange(t time.Time) {
	if r.From.IsZero() || t.Before(r.From) {
		r.From = t
	}
	if t.After(r.To) {
		r.To = t
	}
}

func newLimitReport(l *policy.Limit) LimitReport {
	return LimitReport{Name: l.Name, Setting: l.Summary(), DryRun: l.DryRun, Unlogged: l.ListUnloggedKeys(), Top: []Client{}}
}

func (r *Report) addNoteIf(condition bool, text string) {
	if condition {
		r.Notes = append(r.Notes, text)
	}
}

func (r *Report) addNotes(cfg *config.Config, e *engine) {
	usesHosts := slices.ContainsFunc(cfg.Routes, func(route *config.Route) bool { return len(route.Hosts) > 0 })
	r.addNoteIf(usesHosts && e.noHostCount > 0,
		fmt.Sprintf("%d lines name no host, so no route with a host matched them. Give their host with --host.", e.noHostCount))
	r.addNoteIf(e.proxyAsClientCount > 0,
		fmt.Sprintf("%d lines come from a trusted proxy and give no client in %s, so the proxy was counted as the client.", e.proxyAsClientCount, cfg.ClientIPHeader))
	r.addNoteIf(e.untrustedForwardingCount > 0,
		fmt.Sprintf("%d lines have X-Forwarded-For from an address outside trusted_proxies. If that is your proxy, list it, or all its clients count as one.", e.untrustedForwardingCount))
	r.addNoteIf(e.rewindCount > 0,
		fmt.Sprintf("The time jumped back %d times, and each time the counters started empty. Name the logs as files to have them merged.", e.rewindCount))
	r.addNoteIf(e.outOfOrderCount > 0, fmt.Sprintf("%d lines were too far out of order to be sorted, and were decided late.", e.outOfOrderCount))
	for _, upstream := range cfg.Upstreams {
		if _, err := os.Stat(upstream.Root); upstream.Root != "" && err != nil {
			r.addNoteIf(true, fmt.Sprintf("The root %s cannot be read here, so requests for its static files were counted like pages.", upstream.Root))
		}
	}
	for _, t := range e.limitStats {
		if t.requests > 0 || len(t.limit.ListUnloggedKeys()) > 0 {
			r.addLimitNotes(t, e)
		}
	}
}

func (r *Report) addLimitNotes(t *limitStats, e *engine) {
	l, name := t.limit, t.limit.Name+": "
	byCookie := slices.ContainsFunc(slices.Concat(l.RefundOn, l.CountOn), func(o config.Outcome) bool { return o.Cookie != "" })
	unlessInQuery, counted := "", "by address"
	if slices.ContainsFunc(l.ListUnloggedKeys(), func(part string) bool { return strings.HasPrefix(part, "param:") }) {
		unlessInQuery = " (parameters only from the query)"
	}
	if l.Missing != config.MissingIP {
		counted = "not at all"
	}
	r.addNoteIf(len(l.ListUnloggedKeys()) > 0, fmt.Sprintf("%sa log cannot supply %s%s. Requests that lacked the key were counted %s.",
		name, strings.Join(l.ListUnloggedKeys(), ", "), unlessInQuery, counted))
	r.addNoteIf(slices.ContainsFunc(slices.Concat(l.RefundOn, l.CountOn), func(o config.Outcome) bool { return o.Body != "" }),
		name+"a log does not show response bodies, so no request was refunded because of its body.")
	r.addNoteIf(byCookie, name+"a log does not show cookies, so every response counted as setting none.")
	r.addNoteIf(l.Kind != config.LimitRate && e.noDurationCount > 0,
		fmt.Sprintf("%s%d lines do not say how long their request took, so they used nothing of this limit.", name, e.noDurationCount))
	r.addNoteIf(l.Adaptive, name+"a log does not show the load, so the rate was never lowered.")
	r.addNoteIf(e.coarseTimeCount > 0 && l.Kind == config.LimitRate && l.Rate.Period < 10*time.Second,
		name+"the log has whole seconds, so each second's requests arrived at once. A short period may refuse more or fewer live.")
	r.addNoteIf(t.hasEvicted, name+"there were too many clients to track at once, so one that returned after a long idle time counts as two.")
}
