package upstream

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"gateway/internal/backend/fairqueue"
	"gateway/internal/config"
)

// workerQueue limits the requests in flight to a group.
type workerQueue struct {
	fairQueue         fairqueue.Queue
	throttledCount    atomic.Int64 // see spool.WorkerPool
	hasLoggedOverload bool         // guarded by Registry.mu
	lastTurnover      atomic.Int64 // when a slot was last acquired, as a time.Duration since clockOrigin
}

// minStallDuration is the least time without a free slot after which requests are not queued.
const minStallDuration = 20 * time.Second

var (
	clockOrigin     = time.Now()
	errQueueStalled = fmt.Errorf("%w, for any recent request", fairqueue.ErrTimeout)
)

func (q *workerQueue) recordTurnover(now time.Time) {
	q.lastTurnover.Store(int64(now.Sub(clockOrigin)))
}

// isStalled reports whether all slots have been held for so long that a new request would very likely time out.
func (q *workerQueue) isStalled(now time.Time) bool {
	heldFor := now.Sub(clockOrigin) - time.Duration(q.lastTurnover.Load())
	return heldFor > minStallDuration && q.isSaturated() && heldFor > 2*q.fairQueue.Stats().Timeout
}

// configureSlots sets the bounds. A slotCount of 0 means no cap.
func (q *workerQueue) configureSlots(slotCount int, settings config.Queue) {
	if slotCount == 0 {
		slotCount = math.MaxInt32 // admits the requests that were queued before a reload removed the limit
	}
	q.fairQueue.Configure(fairqueue.Settings{Slots: slotCount, Size: settings.Size, Timeout: settings.Timeout}, time.Now())
}

func (q *workerQueue) isSaturated() bool {
	stats := q.fairQueue.Stats()
	return stats.Running >= stats.Slots
}

// getStats returns a Stats with only the queue's fields set.
func (q *workerQueue) getStats() Stats {
	stats := q.fairQueue.Stats()
	return Stats{
		Workers: stats.Slots, Waiting: stats.Waiting, QueueSize: stats.Size, Dropped: stats.Dropped, TimedOut: stats.TimedOut,
		IsOverloaded: stats.IsOverloaded, Classes: stats.Classes,
	}
}

// queueSlot is one request's entry in a workerQueue. It is reusable after release.
type queueSlot struct {
	queue  *workerQueue      // nil unless release is pending
	ticket *fairqueue.Ticket // a pointer, so that a held slot can be moved to a workerWatch
}

// acquireSlot waits for a slot in queue, and returns the time at which the wait ended. The
// error is ErrClientDisconnected, ErrChallengeNeeded or the queue's rejection. Call release in every case.
func (s *queueSlot) acquireSlot(queue *workerQueue, call *Call, now time.Time) (time.Time, error) {
	if s.queue = queue; s.ticket == nil {
		s.ticket = new(fairqueue.Ticket)
	}
	if queue.fairQueue.TryAcquire(s.ticket, call.Key, now) {
		queue.recordTurnover(now)
		return now, nil
	}
	if queue.isStalled(now) {
		return now, errQueueStalled
	}
	client := fairqueue.Client{Address: call.Key, Account: call.Key, Class: fairqueue.Normal}
	if call.Classifier != nil {
		client = call.Classifier.ClassifyClient()
	}
	queue.fairQueue.Enqueue(s.ticket, client, now)
	var abandonErr error
	err := queue.fairQueue.Wait(s.ticket, func() bool {
		abandonErr = call.checkWorkerNeeded(queue.fairQueue.IsOverloaded())
		return abandonErr != nil
	})
	if errors.Is(err, fairqueue.ErrAbandoned) {
		err = abandonErr
	}
	end := time.Now()
	if err == nil {
		queue.recordTurnover(end)
	}
	call.WasQueued, call.QueueClass, call.QueueTime = true, s.ticket.Class(), end.Sub(now)
	return end, err
}

func (s *queueSlot) isHeld() bool { return s.queue != nil }

func (s *queueSlot) release(now time.Time) {
	if s.queue != nil {
		s.queue.fairQueue.Release(s.ticket, now)
		s.queue = nil
	}
}
