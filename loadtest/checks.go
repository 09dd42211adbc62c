package main

import (
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
)

// checklist is a table of measured and expected values.
type checklist struct {
	*session
	table        *report.Table
	scenarioName string // of the scenario, until its first row is printed
}

func (s *session) startChecklist() *checklist {
	return &checklist{session: s, table: s.StartTable(
		report.Column{Title: "Scenario", Width: -14}, report.Column{Title: "Check", Width: -44},
		report.Column{Title: "Measured", Width: 24}, report.Column{Title: "Expected", Width: 18}, report.Column{Width: -4},
	)}
}

// runChecks runs a scenario that adds rows to the table.
func (c *checklist) runChecks(h *harness.Harness, name string, step func(*checklist, *harness.Harness)) {
	c.scenarioName = name
	c.runScenario(h, c.table, name, func(h *harness.Harness) { step(c, h) })
}

// printValue prints a value that has no target.
func (c *checklist) printValue(description, measured string) { c.printRow(description, measured) }

func (c *checklist) recordCheck(description, measured, expected string, ok bool) {
	c.printRow(description, measured, expected, c.RecordCheck(ok))
}

func (c *checklist) checkEqual(description string, measured, expected int64) {
	c.recordCheck(description, report.FormatCount(measured), report.FormatCount(expected), measured == expected)
}

func (c *checklist) checkBytesAtMost(description string, measured, upperBound int64) {
	c.recordCheck(description, report.FormatSize(measured), "≤ "+report.FormatSize(upperBound), measured <= upperBound)
}

func (c *checklist) printRow(cells ...string) {
	c.table.PrintRow(append([]string{c.scenarioName}, cells...)...)
	c.scenarioName = ""
}
