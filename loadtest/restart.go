package main

import (
	"time"

	"gateway/internal/testutil/restartload"
	"gateway/internal/testutil/testenv"
	"gateway/loadtest/harness"
	"gateway/loadtest/report"
)

func init() { registerSuite("restart", (*session).runRestartSuite) }

// runRestartSuite restarts a gateway 20 times under load, with slow requests in flight.
func (s *session) runRestartSuite(h *harness.Harness) {
	checks := s.startChecklist()
	checks.runChecks(h, "standalone", func(c *checklist, h *harness.Harness) { c.checkRestarts(h, "") })
	checks.runChecks(h, "redis", func(c *checklist, h *harness.Harness) {
		c.checkRestarts(h, "redis: redis://"+testenv.StartRedis(h).Addr)
	})
}

func (c *checklist) checkRestarts(h *harness.Harness, extraConfig string) {
	result := restartload.Run(h, restartload.Options{
		Binary: h.Binary, ExtraConfig: extraConfig, ClientCount: c.scaleCount(20), RequestsPerRestart: int64(c.scaleCount(10_000)),
	})
	c.printValue("Requests", report.FormatCount(result.RequestCount))
	c.printValue("Slowest of 20 restarts", result.SlowestRestart.Round(time.Millisecond).String())
	for _, check := range result.Checks {
		c.checkEqual(check.Description, check.Measured, check.Expected)
	}
}
