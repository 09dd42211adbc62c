// Package replay runs access logs through the policy that serves live requests,
// on the logs' clock, and reports who would have been refused.
//
// Lines pass through a merger, which joins the logs, and a sorter, which corrects
// local disorder. On a second goroutine an engine decides them, and on a
// third a limitStats for each limit aggregates the decisions.
package replay

import (
	"cmp"
	"io"

	"gateway/internal/config"
	"gateway/internal/ops/accesslog"
	"gateway/internal/syncutil"
)

// Log is one access log, which may be gzipped.
type Log struct {
	Name string
	io.Reader
}

// Options adjust a replay.
type Options struct {
	// Host is the host of the lines that name none.
	Host string
	// Top is how many of the most refused clients each limit lists, up to MaxTop.
	Top int
}

// recordPool reuses records.
var recordPool syncutil.Pool[accesslog.Record]

// Run replays the logs as one. It counts in memory only, whatever store cfg names.
func Run(cfg *config.Config, logs []Log, options Options) (*Report, error) {
	report := &Report{Limits: []LimitReport{}, SkippedLines: []SkippedLine{}, Notes: []string{}, Warnings: []string{}}
	engine, err := startEngine(cfg, options.Host, report)
	if err != nil {
		return nil, err
	}
	sorter := sorter{out: startBatchChannel(engine.processRecord)}
	readErr := mergeLogs(logs, report, sorter.addRecord)
	sorter.flushRecords()
	if err := cmp.Or(readErr, engine.finishReplay()); err != nil {
		return nil, err
	}
	for _, stats := range engine.limitStats {
		report.Limits = append(report.Limits, stats.buildReport(options.Top))
	}
	report.addNotes(cfg, engine)
	report.addWarnings(cfg, engine)
	return report, nil
}
