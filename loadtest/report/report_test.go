package report

import (
	"encoding/xml"
	"strings"
	"testing"
)

func TestMarkdownTable(t *testing.T) {
	var out strings.Builder
	report := Report{Out: &out, Markdown: true}
	table := report.StartTable(Column{"Proxy", -7, false}, Column{"Req/s", 9, false}, Column{"Verdict", -7, true})
	table.PrintRow("gateway", FormatCount(1234567))
	table.PrintRow("nginx", FormatCount(-999), report.RecordTarget(false))

	const expected = `
| Proxy   |     Req/s | Verdict |
| ------- | --------: | ------- |
| gateway | 1,234,567 |         |
| nginx   |      -999 | MISSED  |
`
	if out.String() != expected || report.FailureCount() != 1 {
		t.Errorf("got %d failures and%s\nexpected 1 and%s", report.FailureCount(), &out, expected)
	}
}

func TestChartMarksAMissedTarget(t *testing.T) {
	var chart struct {
		Rects []struct {
			Class string `xml:"class,attr"`
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	svg := new(Report).RenderChart([]Bar{{"a & b", "<refuse>", 4, 3}, {"a & b", "forward", 1, 2}})
	if err := xml.Unmarshal([]byte(svg), &chart); err != nil {
		t.Fatal(err)
	}
	bars := chart.Rects[1:] // after the background
	if len(bars) != 2 || bars[0].Class != "bar" || bars[0].Width != "400.0" || bars[1].Class != "missed" || bars[1].Width != "100.0" {
		t.Errorf("got the bars %+v", bars)
	}
}

func TestHideTargets(t *testing.T) {
	var out strings.Builder
	report := Report{Out: &out, HideTargets: true}
	table := report.StartTable(Column{"Proxy", -5, false}, Column{"Verdict", -7, true}, Column{"Ratio", 5, false})
	table.PrintRow("nginx", report.RecordTarget(false), FormatRatio(0.9))
	if expected := "\nProxy  Ratio\n-----  -----\nnginx  0.90x\n"; out.String() != expected || report.FailureCount() != 1 {
		t.Errorf("got %d failures and %q, expected 1 and %q", report.FailureCount(), &out, expected)
	}
	if svg := report.RenderChart([]Bar{{"nginx", "forward", 1, 2}}); strings.Contains(svg, `class="missed"`) || strings.Contains(svg, `class="target"`) {
		t.Errorf("the chart shows a target:\n%s", svg)
	}
}
