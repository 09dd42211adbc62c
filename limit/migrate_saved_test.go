package limit_test

import (
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/testutil/limittest"
	"gateway/limit"
)

func TestStandaloneUsageSurvivesRestartWithAnotherAlgorithm(t *testing.T) {
	for _, previous := range limittest.NonDelayingAlgorithms {
		for _, next := range limittest.NonDelayingAlgorithms {
			t.Run(previous.String()+" to "+next.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					dir := t.TempDir()
					for _, step := range []struct {
						algorithm      limit.Algorithm
						sent, admitted int
					}{{previous, 3, 3}, {next, 1, 1}, {next, 5, 1}} {
						rule := &limit.Rule{Name: "login", Algorithm: step.algorithm, Count: 5, Period: limittest.LongPeriod}
						limittest.Cluster{startWithState(t, limit.Options{}, rule, dir)}.AssertAdmitted(t, "client", step.sent, step.admitted)
						time.Sleep(time.Second)
						dir = copyDirectory(t, dir)
					}
				})
			})
		}
	}
}

func TestSharedUsageSurvivesRestartWithAnotherAlgorithm(t *testing.T) {
	for size := 1; size <= 2; size++ {
		for _, next := range limittest.NonDelayingAlgorithms {
			withPersistentCluster(t, size, func(t *testing.T, c *persistentCluster) {
				c.AssertAdmitted(t, "client", 4, 4)
				c.algorithm = next
				for range 2 { // the second restart must not migrate the usage again
					time.Sleep(time.Second)
					for i := range size {
						c.killAndRestart(i)
					}
				}
				c.WaitUntilConverged(t)
				c.AssertAdmitted(t, "client", 5, 1)
			})
		}
	}
}
