// Package fairqueue decides which request gets the next free worker, and detects overload.
//
// While a slot is free, a request takes it. Otherwise requests wait in three classes, which are
// served by priority with a minimum share each. Within a class the next slot goes to the network
// that has recently used the least worker time, and within it to the client that has, as long as
// that overtakes only a bounded part of the queue.
//
// Time is a parameter everywhere except in wait.go.
package fairqueue

import (
	"math"
	"sync"
	"time"
)

const (
	// minHeavyConcurrency is the least average of outstanding requests at which a client is
	// heavy. It is above the six connections of a browser that loads pages without a pause.
	minHeavyConcurrency = 8
	// maxBurstFactor scales that threshold for the requests that are outstanding at one moment.
	maxBurstFactor = 8
	// heavyNetworkFactor scales that threshold for a network.
	heavyNetworkFactor = 4
	// historyMargin keeps the first requests of a flood, which find free slots, out of the normal class.
	historyMargin = time.Second
)

// Queue allocates an upstream's slots. It is safe for concurrent use. The zero
// value has no slots until it is configured.
type Queue struct {
	mu       sync.Mutex
	settings Settings
	classes  [ClassCount]classQueue
	usage    usageTracker
	history  addressHistory
	stagger  startStagger
	overload overloadDetector

	runningCount, runningLowCount int
	waitingCount                  int
	cappedCount                   int // outstanding requests that are High although their Client.IsCapped
	nonEmptySince                 time.Time
	sequence                      uint64

	classStats                  [ClassCount]ClassStats
	droppedCount, timedOutCount uint64
}

// Settings bound a queue.
type Settings struct {
	Slots   int           // requests that may run
	Size    int           // requests that may wait
	Timeout time.Duration // the longest wait
}

// Stats is a queue's current load, and its totals.
type Stats struct {
	Settings
	Running, Waiting  int
	Dropped, TimedOut uint64
	IsOverloaded      bool
	// Capacity is the estimated number of requests per second that the slots serve, or 0 if unknown.
	Capacity float64
	Classes  [ClassCount]ClassStats
}

// ClassStats counts the requests of one class that found no free slot.
type ClassStats struct {
	Waiting  int
	Queued   uint64
	WaitTime time.Duration // the sum over requests that have left the queue
}

// Client is the identity and the class with which a request waits.
type Client struct {
	// Address is an IPv6 or IPv4-mapped address.
	Address [16]byte
	// Account is what usage is charged to: Address, or an identifier whose first six bytes act as its network.
	Account [16]byte
	// Class is the highest class that the request may get. Normal applies only if
	// Address was served before the congestion began, or if IsKnown. A heavy client is always Low.
	Class   Class
	IsKnown bool
	// IsCapped limits High to a quarter of the slots for all such requests together. The rest are Normal.
	IsCapped bool
}

type ticketState uint8

const (
	ticketIdle ticketState = iota
	ticketWaiting
	ticketRunning
)

// Ticket is one request's entry in a Queue. The zero value is ready, and it may be reused after Release.
type Ticket struct {
	state          ticketState
	address        [16]byte
	since          time.Time // when it began to wait, or to run
	class          Class
	isCapped       bool
	sequence       uint64
	timeout        time.Duration
	account        *account      // nil if it was never enqueued
	prechargedTime time.Duration // charged when it began to run, and corrected by Release

	inAll, inLight, inAccount listNode[Ticket]
	result                    chan grant
	timer                     *time.Timer
}

// Class returns the class that Enqueue assigned.
func (t *Ticket) Class() Class { return t.class }

// grant ends a ticket's wait. The zero value drops it from the queue.
type grant struct {
	hasSlot bool
	waited  time.Duration
	delay   time.Duration // how long to hold the slot before using it; see startStagger
}

// Configure changes the bounds. Running and waiting requests keep their positions.
func (q *Queue) Configure(settings Settings, now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.settings, q.overload.lowSlotLimit = settings, math.MaxInt
	if q.overload.lastTick.IsZero() {
		q.overload.lastTick = now
	}
	q.grantSlots(now)
}

// Stats returns the queue's statistics.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	stats := Stats{
		Settings: q.settings, Running: q.runningCount, Waiting: q.waitingCount, Dropped: q.droppedCount, TimedOut: q.timedOutCount,
		IsOverloaded: q.IsOverloaded(), Classes: q.classStats,
	}
	if typical := q.stagger.typicalTime; typical > 0 {
		stats.Capacity = float64(q.settings.Slots) / typical.Seconds()
	}
	for class := range stats.Classes {
		stats.Classes[class].Waiting = q.classes[class].all.length
	}
	return stats
}

// TryAcquire takes a free slot if the request's class cannot matter, which spares
// the caller from classifying it. Otherwise call Enqueue. Release must follow in either case.
func (q *Queue) TryAcquire(t *Ticket, address [16]byte, now time.Time) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.runningCount >= q.settings.Slots || q.IsOverloaded() {
		return false
	}
	q.history.recordAddress(address, now)
	q.runningCount++
	t.state, t.address, t.since, t.prechargedTime = ticketRunning, address, now, 0
	return true
}

// Enqueue adds a request to the queue. Wait must follow.
func (q *Queue) Enqueue(t *Ticket, client Client, now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.result == nil {
		t.result = make(chan grant, 1)
	}
	if q.waitingCount == 0 {
		q.nonEmptySince = now
	}
	q.detectStandingQueue(now)
	q.sequence++
	t.state, t.since, t.sequence, t.timeout = ticketWaiting, now, q.sequence, q.settings.Timeout
	t.account = q.usage.acquireAccount(client.Account, now)
	isLight := q.assignClass(t, client, now)
	q.classes[t.class].addTicket(t, isLight)
	q.classStats[t.class].Queued++
	q.waitingCount++

	q.grantSlots(now)
	if q.waitingCount > q.settings.Size {
		victim := q.classes[q.selectVictimClass()].selectVictim(q.usage.toWeight(max(q.stagger.typicalTime, time.Microsecond)))
		q.withdrawTicket(victim, now)
		q.droppedCount++
		victim.result <- grant{}
	}
}

// assignClass sets t.class, and reports whether neither the client nor its network is heavy.
func (q *Queue) assignClass(t *Ticket, client Client, now time.Time) (isLight bool) {
	if !q.IsOverloaded() {
		q.history.recordAddress(client.Address, now)
	}
	t.class, isLight = q.computeClass(t.account, client, now)
	if t.isCapped = t.class == High && client.IsCapped; t.isCapped {
		q.cappedCount++
	}
	if t.class != Low {
		q.overload.lastPriorityAt = now
	}
	return isLight
}

func (q *Queue) computeClass(a *account, client Client, now time.Time) (class Class, isLight bool) {
	threshold := float64(max(minHeavyConcurrency, q.settings.Slots/2))
	isHeavyClient := a.concurrency > threshold || float64(a.outstandingCount) > maxBurstFactor*threshold
	isHeavyNetwork := a.network.concurrency > heavyNetworkFactor*threshold
	congestedSince := now
	if q.IsOverloaded() {
		congestedSince = q.overload.congestedSince
	} else if q.waitingCount > 0 {
		congestedSince = q.nonEmptySince
	}
	class = client.Class
	if class == High && client.IsCapped && q.cappedCount >= max(1, q.settings.Slots/4) {
		class, client.IsKnown = Normal, true
	}
	isKnown := client.IsKnown || q.history.wasSeenBefore(client.Address, congestedSince.Add(-historyMargin), now)
	if isHeavyClient || class == Normal && (isHeavyNetwork || !isKnown) {
		class = Low
	}
	return class, !isHeavyClient && !isHeavyNetwork
}

// PredictClass returns the class that Enqueue would assign to client.
func (q *Queue) PredictClass(client Client, now time.Time) Class {
	q.mu.Lock()
	defer q.mu.Unlock()
	a := q.usage.acquireAccount(client.Account, now)
	defer q.usage.releaseAccount(a, now)
	class, _ := q.computeClass(a, client, now)
	return class
}

// Release frees the ticket's slot or removes it from the queue, if either applies.
func (q *Queue) Release(t *Ticket, now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch t.state {
	case ticketWaiting:
		q.withdrawTicket(t, now)
	case ticketRunning:
		q.finishTicket(t, now)
		q.grantSlots(now)
	case ticketIdle:
	}
	if len(t.result) > 0 {
		<-t.result
	}
}

// finishTicket frees a slot, and charges the worker time that the request really used.
func (q *Queue) finishTicket(t *Ticket, now time.Time) {
	used := max(0, now.Sub(t.since))
	q.runningCount--
	q.overload.workSinceTick += used
	q.overload.completedSinceTick++
	q.stagger.recordWork(used)
	switch {
	case t.account != nil:
		if t.class == Low {
			q.runningLowCount--
		}
		q.classes[t.class].typicalTime = updateAverage(q.classes[t.class].typicalTime, used)
		q.chargeClass(t.class, used-t.prechargedTime)
	case used < minRecordedTime && q.waitingCount == 0:
		t.state = ticketIdle
		return
	default:
		t.account = q.usage.acquireAccount(t.address, t.since)
	}
	q.usage.chargeAccount(t.account, used-t.prechargedTime, now)
	q.closeTicket(t, now)
}

func (q *Queue) grantSlots(now time.Time) {
	for q.runningCount < q.settings.Slots && q.waitingCount > 0 {
		class, found := q.selectClass()
		if !found {
			return
		}
		estimate := q.estimateTime(class)
		t := q.classes[class].selectNext(now, q.settings.Timeout)
		q.removeTicket(t, now)
		if q.runningCount++; class == Low {
			q.runningLowCount++
		}
		waited := now.Sub(t.since)
		delay := q.stagger.computeDelay(now, waited, q.settings.Slots)
		// Precharging keeps one client or class from taking all the slots that become free together.
		t.state, t.since, t.prechargedTime = ticketRunning, now.Add(delay), estimate
		q.usage.chargeAccount(t.account, estimate, now)
		q.chargeClass(class, estimate)
		t.result <- grant{hasSlot: true, waited: waited, delay: delay}
	}
}

func (q *Queue) withdrawTicket(t *Ticket, now time.Time) {
	q.removeTicket(t, now)
	q.closeTicket(t, now)
}

func (q *Queue) removeTicket(t *Ticket, now time.Time) {
	q.classes[t.class].removeTicket(t)
	q.classStats[t.class].WaitTime += max(0, now.Sub(t.since))
	q.waitingCount--
}

func (q *Queue) closeTicket(t *Ticket, now time.Time) {
	if t.isCapped {
		q.cappedCount--
	}
	q.usage.releaseAccount(t.account, now)
	t.state, t.account, t.isCapped = ticketIdle, nil, false
}
