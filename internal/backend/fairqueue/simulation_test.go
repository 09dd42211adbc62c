package fairqueue

import (
	"container/heap"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"
)

const (
	// roundTripTime passes between a response and the same connection's next request.
	roundTripTime = 200 * time.Microsecond
	queueTimeout  = 10 * time.Second
)

var start = time.Unix(1_700_000_000, 0)

func buildAddress(format string, n int) [16]byte {
	return netip.MustParseAddr(fmt.Sprintf(format, n)).As16()
}

// simClient loads a page of burstSize parallel requests, pauses, and repeats.
type simClient struct {
	Client
	pageTime, pause time.Duration
	burstSize       int // 0 means 1
	startAt         time.Duration
	changesAddress  bool // every page comes from a new network

	pageStart    time.Duration
	pendingCount int
	pageFailed   bool
	latencies    []time.Duration // of the pages that succeeded
	failureCount int
	workerTime   time.Duration
}

type simRequest struct {
	client    *simClient
	ticket    Ticket
	isWaiting bool
}

type simEvent struct {
	at  time.Duration
	run func()
}

type eventHeap []simEvent

func (h *eventHeap) Len() int           { return len(*h) }
func (h *eventHeap) Less(i, j int) bool { return (*h)[i].at < (*h)[j].at }
func (h *eventHeap) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *eventHeap) Push(item any)      { *h = append(*h, item.(simEvent)) } //nolint:forbidigo // heap.Interface
func (h *eventHeap) Pop() any { //nolint:forbidigo // heap.Interface
	event := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return event
}

// simulation runs clients against a real Queue, or against a FIFO queue as the reference, on a simulated clock.
type simulation struct {
	seed             uint64
	slots            int
	duration, jitter time.Duration // a request takes up to jitter longer than its pageTime
	useFIFO          bool
	cpu              CPULoad // reported at every tick; it does not affect page times

	queue       Queue
	random      *rand.Rand
	now         time.Duration
	events      eventHeap
	waiting     []*simRequest // in arrival order
	fifoRunning int
}

func (s *simulation) runClients(clients []*simClient) {
	s.random = rand.New(rand.NewPCG(s.seed, 0))
	s.queue.Configure(Settings{Slots: s.slots, Size: 1024, Timeout: queueTimeout}, start)
	for at := time.Second; at < s.duration; at += time.Second {
		s.scheduleEvent(at, func() { s.queue.Tick(start.Add(at), s.cpu) })
	}
	for _, c := range clients {
		s.scheduleEvent(c.startAt, func() { s.startPage(c) })
	}
	for len(s.events) > 0 && s.events[0].at <= s.duration {
		event := heap.Pop(&s.events).(simEvent)
		s.now = event.at
		event.run()
		if s.useFIFO && s.fifoRunning < s.slots || !s.useFIFO && len(s.waiting) != s.queue.waitingCount {
			s.waiting = slices.DeleteFunc(s.waiting, s.startIfGranted)
		}
	}
}

func (s *simulation) scheduleEvent(at time.Duration, run func()) {
	heap.Push(&s.events, simEvent{at, run})
}

func (s *simulation) startPage(c *simClient) {
	if c.changesAddress {
		binary.BigEndian.PutUint64(c.Address[:], s.random.Uint64())
		c.Account = c.Address
	}
	c.pageStart, c.pendingCount, c.pageFailed = s.now, max(1, c.burstSize), false
	for range c.pendingCount {
		r := &simRequest{client: c}
		if !s.useFIFO {
			if s.queue.TryAcquire(&r.ticket, c.Address, start.Add(s.now)) {
				s.runRequest(r, 0)
				continue
			}
			s.queue.Enqueue(&r.ticket, c.Client, start.Add(s.now))
		}
		r.isWaiting, s.waiting = true, append(s.waiting, r)
		s.scheduleEvent(s.now+queueTimeout, func() {
			if r.isWaiting {
				r.isWaiting, c.pageFailed = false, true
				s.finishRequest(r)
			}
		})
	}
}

// startIfGranted reports whether r has stopped waiting.
func (s *simulation) startIfGranted(r *simRequest) bool {
	switch {
	case !r.isWaiting:
	case s.useFIFO && s.fifoRunning < s.slots:
		s.fifoRunning++
		s.runRequest(r, 0)
	case r.ticket.state == ticketRunning:
		s.runRequest(r, (<-r.ticket.result).delay)
	}
	return !r.isWaiting
}

func (s *simulation) runRequest(r *simRequest, delay time.Duration) {
	work := r.client.pageTime + time.Duration(s.random.Int64N(int64(s.jitter)))
	r.isWaiting, r.client.workerTime = false, r.client.workerTime+work
	s.scheduleEvent(s.now+delay+work, func() {
		s.fifoRunning--
		s.finishRequest(r)
	})
}

func (s *simulation) finishRequest(r *simRequest) {
	s.queue.Release(&r.ticket, start.Add(s.now))
	c := r.client
	if c.pendingCount--; c.pendingCount > 0 {
		return
	}
	pause := c.pause + time.Duration(s.random.Int64N(int64(c.pause/4+1)))
	if c.pageFailed {
		c.failureCount++
		// Otherwise clients that time out together stay in phase, and arrival order alone decides who is ever served.
		pause += time.Duration(s.random.Int64N(int64(queueTimeout / 2)))
	} else {
		c.latencies = append(c.latencies, s.now-c.pageStart)
	}
	s.scheduleEvent(s.now+roundTripTime+pause, func() { s.startPage(c) })
}

// crawlerShape spreads 200 connections over addressCount addresses, or never repeats one if that is 0.
type crawlerShape struct {
	name, format string
	addressCount int
}

func (shape crawlerShape) buildClients(pageTime, startAt time.Duration) []*simClient {
	clients := make([]*simClient, 200)
	for i := range clients {
		address := buildAddress(shape.format, 1+i%max(1, shape.addressCount))
		clients[i] = &simClient{Client: newAddressClient(address), pageTime: pageTime, startAt: startAt, changesAddress: shape.addressCount == 0}
	}
	return clients
}

func computeP95(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)*95/100]
}

func sumWorkerTime(clients []*simClient) (seconds float64) {
	for _, c := range clients {
		seconds += c.workerTime.Seconds()
	}
	return seconds
}
