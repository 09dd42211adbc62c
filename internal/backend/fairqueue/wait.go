package fairqueue

import (
	"errors"
	"time"
)

// The errors of Wait.
var (
	ErrFull      = errors.New("the queue is full")
	ErrTimeout   = errors.New("no worker became free within queue.timeout")
	ErrAbandoned = errors.New("the request no longer needs a worker")
)

// abandonCheckInterval is how often a waiting request checks that it still needs a worker.
const abandonCheckInterval = 500 * time.Millisecond

// minCheckedWait is the wait below which a client has hardly had time to disconnect, so the system call is skipped.
const minCheckedWait = 50 * time.Millisecond

// Wait follows Enqueue, and blocks until the ticket has a slot or cannot get one. It calls isAbandoned periodically.
func (q *Queue) Wait(t *Ticket, isAbandoned func() bool) error {
	if len(t.result) > 0 { // during an overload, a slot may have been free
		return (<-t.result).waitForStart(isAbandoned)
	}
	defer t.stopTimer()
	for remaining := t.timeout; remaining > 0; remaining -= abandonCheckInterval {
		select {
		case result := <-t.result:
			return result.waitForStart(isAbandoned)
		case <-t.startTimer(min(remaining, abandonCheckInterval)):
			if isAbandoned() {
				return ErrAbandoned
			}
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.timedOutCount++
	return ErrTimeout
}

func (g grant) waitForStart(isAbandoned func() bool) error {
	if !g.hasSlot {
		return ErrFull
	}
	time.Sleep(g.delay)
	if g.waited >= minCheckedWait && isAbandoned() {
		return ErrAbandoned
	}
	return nil
}

func (t *Ticket) startTimer(d time.Duration) <-chan time.Time {
	if t.timer == nil {
		t.timer = time.NewTimer(d)
	} else {
		t.timer.Reset(d)
	}
	return t.timer.C
}

func (t *Ticket) stopTimer() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

// HasOtherWaiter reports whether a request waits whose account is not id.
func (q *Queue) HasOtherWaiter(id [16]byte) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for class := range q.classes {
		for element := q.classes[class].all.front; element != nil; element = element.next {
			if element.item.account.key.id != id {
				return true
			}
		}
	}
	return false
}
