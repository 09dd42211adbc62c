package main

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
)

// The bounds scale with the load, so each case still exhausts its resource.
func TestIsolationCasesAtOneEighthScale(t *testing.T) {
	root := harness.Harness{Context: t.Context(), Binary: testenv.BuildGateway(t)}
	for _, program := range []string{"php-fpm", "prlimit", "ab", "wrk"} {
		testenv.RequireProgram(t, program)
	}
	for _, test := range listIsolationCases() {
		t.Run(test.name, func(t *testing.T) {
			var out strings.Builder
			s := &session{Report: report.Report{Out: &out}, scenarioFilter: regexp.MustCompile(""), scale: 0.125, duration: 200 * time.Millisecond}
			if s.startChecklist().runChecks(&root, test.name, test.checkIsolation); s.FailureCount() > 0 {
				t.Error(out.String())
			}
		})
	}
}
