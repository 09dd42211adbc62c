// Package report prints results, as tables that grow while a run goes on and as a chart.
package report

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
)

// Report is the output of one run. It counts failed checks and missed targets.
type Report struct {
	Out io.Writer
	// HideTargets omits target columns and the chart's target marks. Missed targets still count as failures.
	HideTargets  bool
	Markdown     bool
	failureCount int
}

// Column is a table's column. Its width is fixed beforehand, because rows are printed as they come.
type Column struct {
	Title    string
	Width    int  // negative aligns left
	IsTarget bool // it holds a target or the verdict on one
}

// Table prints rows under a heading.
type Table struct {
	report  *Report
	columns []Column
}

// PrintNote prints a paragraph.
func (r *Report) PrintNote(text string) { r.printLine("\n" + text) }

// RecordVerdict returns passLabel if ok; otherwise it counts a failure and returns failLabel.
func (r *Report) RecordVerdict(ok bool, passLabel, failLabel string) string {
	if ok {
		return passLabel
	}
	r.failureCount++
	return failLabel
}

// RecordTarget records and returns the verdict on a target.
func (r *Report) RecordTarget(ok bool) string { return r.RecordVerdict(ok, "met", "MISSED") }

// RecordCheck records and returns the verdict on a check.
func (r *Report) RecordCheck(ok bool) string { return r.RecordVerdict(ok, "pass", "FAIL") }

// FailureCount returns the number of failed verdicts so far.
func (r *Report) FailureCount() int { return r.failureCount }

func (r *Report) printLine(line string) { _, _ = io.WriteString(r.Out, line+"\n") }

// StartTable starts a table.
func (r *Report) StartTable(columns ...Column) *Table {
	table := &Table{r, columns}
	var titles, rules []string
	for _, column := range columns {
		rule := strings.Repeat("-", max(column.Width, -column.Width))
		if r.Markdown && column.Width > 0 {
			rule = rule[1:] + ":"
		}
		titles, rules = append(titles, column.Title), append(rules, rule)
	}
	r.printLine("")
	table.PrintRow(titles...)
	table.PrintRow(rules...)
	return table
}

// PrintRow prints a row. Missing cells at its end are left empty.
func (t *Table) PrintRow(cells ...string) {
	allCells := make([]string, len(t.columns))
	copy(allCells, cells)
	var padded []string
	for i, column := range t.columns {
		if !column.IsTarget || !t.report.HideTargets {
			padded = append(padded, fmt.Sprintf("%*s", column.Width, allCells[i]))
		}
	}
	if t.report.Markdown {
		t.report.printLine("| " + strings.Join(padded, " | ") + " |")
	} else {
		t.report.printLine(strings.TrimRight(strings.Join(padded, "  "), " "))
	}
}

// FormatCount formats n as an integer with thousands separators.
func FormatCount[N int | int64 | float64](n N) string {
	digits := strconv.FormatFloat(float64(n), 'f', 0, 64)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// FormatDuration formats a duration in a suitable unit.
func FormatDuration(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return fmt.Sprintf("%.0f µs", d.Seconds()*1e6)
	case d < 100*time.Millisecond:
		return fmt.Sprintf("%.1f ms", d.Seconds()*1e3)
	default:
		return FormatCount(d.Milliseconds()) + " ms"
	}
}

// FormatSize formats a number of bytes in a suitable unit.
func FormatSize(bytes int64) string {
	switch size := max(bytes, -bytes); {
	case size < 1<<10:
		return fmt.Sprintf("%d B", bytes)
	case size < 1<<20:
		return fmt.Sprintf("%.1f KB", float64(bytes)/(1<<10))
	default:
		return fmt.Sprintf("%.1f MB", float64(bytes)/(1<<20))
	}
}

// FormatPercent formats a fraction as a percentage.
func FormatPercent(fraction float64) string { return fmt.Sprintf("%.0f%%", 100*fraction) }

// FormatRatio formats a factor.
func FormatRatio(factor float64) string { return fmt.Sprintf("%.2fx", factor) }
