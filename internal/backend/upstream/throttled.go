package upstream

// throttledSlotDivisor is the reciprocal of the fraction of the workers that
// responses with no buffer space may keep while other clients wait.
const throttledSlotDivisor = 4

// AddThrottledCount implements spool.WorkerPool.
func (q *workerQueue) AddThrottledCount(delta int64) { q.throttledCount.Add(delta) }

// IsWorkerNeeded implements spool.WorkerPool.
func (q *workerQueue) IsWorkerNeeded(client [16]byte) bool {
	return q.throttledCount.Load()*throttledSlotDivisor > int64(q.fairQueue.Stats().Slots) && q.fairQueue.HasOtherWaiter(client)
}
