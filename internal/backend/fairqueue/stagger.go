package fairqueue

import "time"

const (
	// maxIdleFraction is the inverse of the worker time that staggering may leave unused: 1%.
	maxIdleFraction = 100
	// minDelay is the shortest delay that is worth a timer.
	minDelay = time.Millisecond
)

// startStagger desynchronizes the workers.
//
// A flood of equal pages starts them all together, so they all finish together, and a
// request that arrives just after waits for a whole page. Once the starts are spread
// out, a slot becomes free every typicalTime/slots.
type startStagger struct {
	typicalTime time.Duration // a moving average of the worker time of a request
	lastStart   time.Time
	unusedTime  time.Duration // worker time left unused, and not yet offset by work
}

func (s *startStagger) recordWork(used time.Duration) {
	s.typicalTime = updateAverage(s.typicalTime, used)
	s.unusedTime = max(0, s.unusedTime-used/maxIdleFraction)
}

// computeDelay returns how long a request that was granted a slot should wait
// to start. Only requests that have already waited long are delayed.
func (s *startStagger) computeDelay(now time.Time, waited time.Duration, slots int) time.Duration {
	gap := s.typicalTime / time.Duration(slots) * 3 / 4
	delay := s.lastStart.Add(gap).Sub(now)
	isWithinBudget := s.unusedTime < s.typicalTime/2*time.Duration(min(slots, 1024))
	if slots == 1 || delay < minDelay || delay > s.typicalTime || waited < 2*s.typicalTime || !isWithinBudget {
		if now.After(s.lastStart) {
			s.lastStart = now
		}
		return 0
	}
	s.lastStart = now.Add(delay)
	s.unusedTime += delay
	return delay
}
