package replay

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"gateway/internal/logutil"

	"github.com/dustin/go-humanize"
)

const barWidth = 30

// WriteText writes the report for a person to read.
func (r *Report) WriteText(to io.Writer) error {
	w := bufio.NewWriter(to)
	if len(r.Warnings) > 0 {
		fmt.Fprintf(w, "This report is unreliable:\n  %s\n\n", strings.Join(r.Warnings, "\n  "))
	}
	r.writeSummary(w)
	for i := range r.Limits {
		r.Limits[i].writeText(w)
	}
	if r.Skipped > 0 {
		fmt.Fprintf(w, "\nSkipped lines (%d of %s):\n", len(r.SkippedLines), humanize.Comma(r.Skipped))
	}
	for _, line := range r.SkippedLines {
		fmt.Fprintf(w, "  %s:%d: %s\n    %s\n", line.Log, line.Line, line.Reason, logutil.QuoteUnprintable(line.Text))
	}
	if len(r.Notes) > 0 {
		fmt.Fprintf(w, "\nNotes:\n  %s\n", strings.Join(r.Notes, "\n  "))
	}
	return w.Flush()
}

func (r *Report) writeSummary(w io.Writer) {
	fmt.Fprint(w, formatCount(r.Requests, "request"))
	if r.Requests > 0 {
		const layout = "2006-01-02 15:04:05 -0700"
		fmt.Fprintf(w, " from %s to %s", r.From.Format(layout), r.To.Format(layout))
	}
	fmt.Fprintf(w, "\n%s would have been refused\n", formatFraction(r.Refused, r.Requests))
	if r.DryRun > 0 {
		fmt.Fprintf(w, "%s more went over a limit that is a dry run\n", formatFraction(r.DryRun, r.Requests))
	}
	if r.Denied > 0 {
		fmt.Fprintf(w, "%s would have been denied, or rejected as malformed\n", formatFraction(r.Denied, r.Requests))
	}
	if r.Skipped > 0 {
		fmt.Fprintf(w, "%s skipped\n", formatCount(r.Skipped, "line"))
	}
}

func (l *LimitReport) writeText(w io.Writer) {
	fmt.Fprintf(w, "\nLimit %s: %s", l.Name, l.Setting)
	if l.DryRun {
		fmt.Fprint(w, " (dry run)")
	}
	if l.Requests == 0 {
		fmt.Fprint(w, "\n  Counted no request.\n")
		return
	}
	fmt.Fprintf(w, "\n  Refused %s of %s, from %s of %s.\n",
		formatFraction(l.Refused, l.Requests), formatCount(l.Requests, "request"), humanize.Comma(l.ClientsRefused), formatCount(l.Clients, "client"))
	l.writeTop(w)
	l.writePeaks(w)
	if s := l.Suggestion; s != nil {
		fmt.Fprintf(w, "\n  Suggested: rate: %s, burst: %d\n  %s\n", s.Rate, s.Burst, strings.ReplaceAll(s.Rule, ". ", ".\n  "))
	}
}

// newTable aligns cells to the right. What follows a line's last tab is left as it is.
func newTable(w io.Writer) *tabwriter.Writer {
	return tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
}

func (l *LimitReport) writeTop(w io.Writer) {
	if len(l.Top) == 0 {
		return
	}
	table := newTable(w)
	fmt.Fprint(table, "\nRefused\tRequests\tPeak\t  Client\n")
	for _, c := range l.Top {
		name, peak := c.Key, "-"
		if c.Label != "" {
			name = logutil.QuoteUnprintable(c.Label)
		}
		if c.Peak > 0 {
			peak = humanize.Comma(c.Peak)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t  %s\n", humanize.Comma(c.Refused), humanize.Comma(c.Requests), peak, name)
	}
	table.Flush()
}

func (l *LimitReport) writePeaks(w io.Writer) {
	if len(l.Peaks) == 0 {
		return
	}
	var maxClientCount int64
	for _, bar := range l.Peaks {
		maxClientCount = max(maxClientCount, bar.Clients)
	}
	table := newTable(w)
	fmt.Fprint(table, "\nPeak in one period\tClients\t\n")
	for _, bar := range l.Peaks {
		values := humanize.Comma(bar.To)
		if bar.From < bar.To {
			values = humanize.Comma(bar.From) + "-" + values
		}
		drawn := "  " + strings.Repeat("#", int((bar.Clients*barWidth+maxClientCount-1)/maxClientCount))
		fmt.Fprintf(table, "%s\t%s\t%s\n", values, humanize.Comma(bar.Clients), strings.TrimRight(drawn, " "))
	}
	table.Flush()
}

func formatCount(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}

func formatFraction(part, whole int64) string {
	if part == 0 {
		return "0"
	}
	return fmt.Sprintf("%s (%.2f%%)", humanize.Comma(part), 100*float64(part)/float64(whole))
}
