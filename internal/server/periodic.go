package server

import (
	"context"
	"runtime"
	"time"

	"gateway/internal/admission/adaptive"
	"gateway/internal/backend/fairqueue"
	"gateway/internal/ops/admin"
)

// startPeriodicTasks starts the tasks that run until stopPeriodicTasks.
func (s *Server) startPeriodicTasks() {
	var ctx context.Context
	ctx, s.cancelTasks = context.WithCancel(context.Background())
	var cpuMonitor adaptive.CPUMonitor
	s.runPeriodically(ctx, time.Second, func() {
		now, policy := time.Now(), s.getSnapshot().Policy
		cpu := fairqueue.CPULoad{CoreCount: runtime.NumCPU(), IsSaturated: cpuMonitor.IsSaturated()}
		policy.AdaptRates(now, func(upstream string) bool { return cpu.IsSaturated || s.upstreams.IsSaturated(upstream) })
		s.policyState.Challenges.AdjustDifficulty(now, s.upstreams.UpdateOverload(now, cpu))
		s.handler.Metrics.Tick(now, policy.Limits())
		s.handler.Cache.TuneGarbageCollector()
	})
	s.runPeriodically(ctx, admin.ReportInterval, s.admin.PublishReport)
	s.runPeriodically(ctx, admin.ReportInterval, s.admin.SampleEvictions)
	s.runPeriodically(ctx, keySyncInterval, s.syncChallengeKey)
	s.runPeriodically(ctx, memoryCheckInterval, newMemoryMonitor(getMemoryLimit().getPercentage(shedMemoryPercent), s.httpServer.ShedMemory))
	if s.Watch {
		s.runPeriodically(ctx, watchInterval, newFileWatcher(s.getWatchedFiles, s.Reload).pollFiles)
	}
}

func (s *Server) stopPeriodicTasks() {
	s.cancelTasks()
	s.tasks.Wait()
	s.admin.RemoveReport()
}

func (s *Server) runPeriodically(ctx context.Context, interval time.Duration, task func()) {
	s.tasks.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				task()
			case <-ctx.Done():
				return
			}
		}
	})
}
