package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"gateway/internal/logutil"
	"gateway/internal/ops/metrics"
	"gateway/limit"
)

// FormatText returns the status as the status command prints it.
func (s Status) FormatText() string {
	sections := []string{formatTable([]string{fmt.Sprintf("gateway %s, up %s", s.Version, formatSeconds(s.UptimeSeconds))})}
	for _, warning := range s.Warnings {
		sections = append(sections, formatTable([]string{"Warning: " + warning}))
	}
	sections = append(sections, formatTable(slices.Concat(s.buildTrafficRows(), s.Cache.buildSummaryRows(), s.buildStateRows())...))
	if len(s.Limits) > 0 {
		sections = append(sections, formatTable(buildLimitRows(s.Limits)...))
	}
	if len(s.Upstreams) > 0 {
		sections = append(sections, formatTable(buildUpstreamRows(s.Upstreams)...))
	}
	if rows := buildClassRows(s.Upstreams); len(rows) > 1 {
		sections = append(sections, formatTable(rows...))
	}
	if s.Cluster != nil && len(s.Cluster.Gateways) > 1 {
		sections = append(sections, formatTable(s.Cluster.buildRows()...))
	}
	return strings.Join(sections, "\n")
}

func (s *Status) buildTrafficRows() [][]string {
	rows := [][]string{
		{"Requests", formatTraffic(s.Requests)},
		{"Outcomes", formatCounts(s.Outcomes.ListCounts())},
		{"Last minute", formatCounts(s.LastMinute.Outcomes.ListCounts())},
	}
	addLatency := func(title string, l Latency) {
		if l.Count > 0 {
			rows = append(rows, []string{title, fmt.Sprintf("median %.1f ms, p99 %.1f ms (%s)", l.P50, l.P99, english.Plural(int(l.Count), "request", ""))})
		}
	}
	addLatency("  Upstream time", s.LastMinute.UpstreamTime)
	addLatency("  Queue time", s.LastMinute.QueueTime)
	addLatency("  Own responses", s.LastMinute.LocalTime)
	if reasons := formatReasons(s.Unavailable); reasons != "" {
		rows = append(rows, []string{"503 reasons", reasons})
	}
	if c := s.Challenges; c.Issued+c.Solved > 0 {
		rows = append(rows, []string{"Challenges", fmt.Sprintf("%s issued, %s solved, difficulty %d", formatCount(c.Issued), formatCount(c.Solved), c.Difficulty)})
	}
	return rows
}

func (s *Status) buildStateRows() [][]string {
	bans := formatCount(s.Bans)
	if s.BanEvictions > 0 {
		bans += ", " + formatCount(s.BanEvictions) + " evicted"
	}
	return [][]string{
		{"Store", s.formatStore()},
		{"Keys", fmt.Sprintf("%s of %s in memory, %s evicted", formatCount(s.Counters.Keys), formatCount(s.Counters.MaxKeys), formatCount(s.Counters.Evictions))},
		{"Resources", formatBounds(s.Bounds)},
		{"Bans", bans},
		{"Reloads", fmt.Sprintf("%d succeeded, %d failed", s.Reloads.Succeeded, s.Reloads.Failed)},
	}
}

// buildClassRows lists the classes in which a request has waited.
func buildClassRows(upstreams []Upstream) [][]string {
	rows := [][]string{{"QUEUE", "CLASS", "QUEUED", "REQUESTS", "MEAN WAIT"}}
	for i := range upstreams {
		for _, class := range upstreams[i].Classes {
			if class.Requests > 0 {
				meanWait := 1000 * class.WaitSeconds / max(float64(class.Requests)-float64(class.Queued), 1)
				rows = append(rows, []string{upstreams[i].Name, class.Name, formatCount(class.Queued), formatCount(class.Requests), fmt.Sprintf("%.1f ms", meanWait)})
			}
		}
	}
	return rows
}

func formatTraffic(t metrics.Traffic) string {
	return fmt.Sprintf("%s admitted, %s refused, %s rejected", formatCount(t.Admitted), formatCount(t.Refused), formatCount(t.Rejected))
}

func (s *Status) formatStore() string {
	switch {
	case s.Store.Kind == noStore:
		return "none; counters are local to this process"
	case !s.Store.Up:
		return s.Store.Kind + ", unreachable"
	}
	text := s.Store.Kind + ", connected"
	if s.Store.Kind == "redis" {
		text += ", " + english.Plural(s.Store.Gateways, "gateway", "")
	}
	if decisions := s.Decided.InMemory + s.Decided.InStore; decisions > 0 {
		text += fmt.Sprintf("; %d%% decided without it", 100*s.Decided.InMemory/decisions)
	}
	return text
}

func buildLimitRows(limits []Limit) [][]string {
	rows := [][]string{{"LIMIT", "RULE", "ADMITTED", "REFUSED", "BUSIEST LAST MINUTE"}}
	for i := range limits {
		l := &limits[i]
		refused, topClient := formatCount(l.Decisions.Refused), "-"
		if l.DryRun {
			refused = formatCount(l.Decisions.DryRun) + " (dry run)"
		}
		if len(l.TopClients) > 0 {
			client := l.TopClients[0]
			if limit.ParseClient(client.Label).String() == client.Key { // a masked or truncated label is no KEY for reset
				client.Key = client.Label
			}
			topClient = fmt.Sprintf("%s (%s)", client.Key, formatCount(client.Requests))
		}
		rows = append(rows, []string{l.Name, l.Rule, formatCount(l.Decisions.Admitted), refused, topClient})
	}
	return rows
}

func buildUpstreamRows(upstreams []Upstream) [][]string {
	rows := [][]string{{"UPSTREAM", "BUSY", "QUEUED", "SERVER", "BREAKER"}}
	for _, u := range upstreams {
		load := []string{u.Name, formatCount(u.Busy), formatCount(u.Queued)}
		if u.Workers > 0 {
			load[1] += " of " + formatCount(u.Workers)
		}
		for _, server := range u.Servers {
			rows = append(rows, append(load, server.Address, server.Breaker))
			load = []string{"", "", ""}
		}
	}
	return rows
}

// FormatText returns the list as the bans command prints it.
func (b Bans) FormatText() string {
	if b.Total == 0 {
		return "No bans.\n"
	}
	rows := [][]string{{"KEY", "LIMIT", "LEFT", "CLIENT"}}
	for _, ban := range b.Bans {
		rows = append(rows, []string{ban.Key, cmp.Or(ban.Limit, "(manual)"), formatSeconds(ban.SecondsLeft), ban.Label})
	}
	if !slices.ContainsFunc(b.Bans, func(ban Ban) bool { return ban.Label != ban.Key }) {
		for i := range rows {
			rows[i] = rows[i][:3]
		}
	}
	text := formatTable(rows...)
	if omittedCount := b.Total - len(b.Bans); omittedCount > 0 {
		text += fmt.Sprintf("and %s more; search for one, or raise --max\n", formatCount(omittedCount))
	}
	return text
}

// formatTable aligns the rows' cells, and makes them safe for a terminal.
func formatTable(rows ...[]string) string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = logutil.QuoteUnprintable(cell)
		}
		_, _ = fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	_ = columns.Flush() // A Builder never fails.
	return text.String()
}

func formatCount[N int | uint64](n N) string { return humanize.Comma(int64(n)) }

func formatSeconds(n int64) string { return (time.Duration(n) * time.Second).String() }
