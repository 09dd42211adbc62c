package fairqueue

import (
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var clientA, clientB, clientC = buildAddress("192.0.%d.1", 1), buildAddress("192.0.%d.1", 2), buildAddress("192.0.%d.1", 3)

func newQueue(slots, size int) *Queue {
	q := new(Queue)
	q.Configure(Settings{Slots: slots, Size: size, Timeout: 10 * time.Second}, start)
	return q
}

func submitTicket(q *Queue, client [16]byte, now time.Time) *Ticket {
	t := new(Ticket)
	if !q.TryAcquire(t, client, now) {
		q.Enqueue(t, newAddressClient(client), now)
	}
	return t
}

func newAddressClient(address [16]byte) Client {
	return Client{Address: address, Account: address, Class: Normal}
}

func isNeverDisconnected() bool { return false }

func TestFreeWorkersCostNothing(t *testing.T) {
	q, ticket := newQueue(2, 10), new(Ticket)
	allocations := testing.AllocsPerRun(100, func() {
		if !q.TryAcquire(ticket, clientA, start) {
			t.Fatal("had to wait")
		}
		q.Release(ticket, start.Add(time.Millisecond))
	})
	if allocations != 0 || len(q.usage.accounts) != 0 {
		t.Errorf("%v allocations and %d accounts", allocations, len(q.usage.accounts))
	}
}

func TestUsageBeforeTheQueueFormedCounts(t *testing.T) {
	q := newQueue(1, 10)
	q.Release(submitTicket(q, clientB, start), start) // so that both are in the normal class
	q.Release(submitTicket(q, clientA, start), start.Add(time.Second))
	now := start.Add(2 * time.Second)
	first, heavy, light := submitTicket(q, clientC, now), submitTicket(q, clientA, now), submitTicket(q, clientB, now)
	if q.Release(first, now); light.state != ticketRunning || heavy.state != ticketWaiting {
		t.Error("the client that had used a second went before the one that had used nothing")
	}
}

func TestAFullQueueDropsTheHeaviestClientsNewestRequest(t *testing.T) {
	q := newQueue(1, 2)
	submitTicket(q, clientC, start)
	older, newer := submitTicket(q, clientA, start), submitTicket(q, clientA, start)
	other := submitTicket(q, clientB, start)
	if err := q.Wait(newer, isNeverDisconnected); !errors.Is(err, ErrFull) || older.state != ticketWaiting || other.state != ticketWaiting {
		t.Fatalf("got %v, and states %v and %v", err, older.state, other.state)
	}
	if err := q.Wait(submitTicket(q, clientA, start), isNeverDisconnected); !errors.Is(err, ErrFull) || q.Stats().Dropped != 2 {
		t.Fatalf("the heaviest client's own arrival got %v; %+v", err, q.Stats())
	}
}

func TestWaitEndsOnTimeoutOrWhenTheClientDisconnects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, startedAt := newQueue(1, 10), time.Now()
		holder := submitTicket(q, clientC, startedAt)
		timedOut, disconnectsEarly, disconnectsLate := submitTicket(q, clientA, startedAt), submitTicket(q, clientA, startedAt), submitTicket(q, clientB, startedAt)
		if err := q.Wait(timedOut, isNeverDisconnected); !errors.Is(err, ErrTimeout) || time.Since(startedAt) != 10*time.Second {
			t.Errorf("got %v after %v", err, time.Since(startedAt))
		}
		q.Release(timedOut, time.Now())
		isDisconnected := func() bool { return true }
		if err := q.Wait(disconnectsEarly, isDisconnected); !errors.Is(err, ErrAbandoned) {
			t.Errorf("while waiting: got %v", err)
		}
		q.Release(disconnectsEarly, time.Now())
		q.Release(holder, time.Now())
		if err := q.Wait(disconnectsLate, isDisconnected); !errors.Is(err, ErrAbandoned) {
			t.Errorf("at its turn: got %v", err)
		}
		q.Release(disconnectsLate, time.Now())
		if stats := q.Stats(); stats.Running != 0 || stats.Waiting != 0 || stats.TimedOut != 1 {
			t.Errorf("%+v", stats)
		}
	})
}

func TestConfigureKeepsPositions(t *testing.T) {
	q := newQueue(1, 10)
	first, second, third := submitTicket(q, clientA, start), submitTicket(q, clientA, start), submitTicket(q, clientA, start)
	q.Configure(Settings{Slots: 2, Size: 10}, start)
	if second.state != ticketRunning || third.state != ticketWaiting {
		t.Fatal("a second slot should start exactly one request")
	}
	q.Configure(Settings{Slots: 1, Size: 10}, start)
	if q.Release(first, start); third.state != ticketWaiting {
		t.Fatal("started although the one slot is taken")
	}
	if q.Release(second, start); third.state != ticketRunning {
		t.Fatal("not started although the slot is free")
	}
}

func TestUsageStaysBoundedAndFinite(t *testing.T) {
	q, now := newQueue(1, 10), start
	for i := range 2 * maxIdleAccounts {
		ticket := submitTicket(q, [16]byte{0x20, byte(i >> 8), byte(i)}, now)
		now = now.Add(time.Second)
		q.Release(ticket, now)
	}
	now = now.AddDate(1, 0, 0)
	q.Release(submitTicket(q, clientA, now), now.Add(time.Second))
	if n := len(q.usage.accounts); n > maxIdleAccounts {
		t.Errorf("%d accounts", n)
	}
	for _, a := range q.usage.accounts {
		if math.IsNaN(a.weight) || math.IsInf(a.weight, 0) {
			t.Fatalf("a weight is %v", a.weight)
		}
	}
}

func TestSlotsAreNeverExceededAndAllAreReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := new(Queue)
		q.Configure(Settings{Slots: 3, Size: 20, Timeout: time.Second}, time.Now())
		var runningCount atomic.Int32
		var clients sync.WaitGroup
		for seed := range 40 {
			clients.Go(func() {
				random, ticket := rand.New(rand.NewPCG(uint64(seed), 0)), new(Ticket)
				disconnects := func() bool { return random.IntN(10) == 0 }
				for range 100 {
					client := buildAddress("192.0.%d.1", random.IntN(4))
					client[15] = byte(random.IntN(3))
					hasSlot := q.TryAcquire(ticket, client, time.Now())
					if !hasSlot {
						q.Enqueue(ticket, newAddressClient(client), time.Now())
					}
					if hasSlot || q.Wait(ticket, disconnects) == nil {
						if runningCount.Add(1) > 3 {
							t.Error("four requests ran at once")
						}
						time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
						runningCount.Add(-1)
					}
					q.Release(ticket, time.Now())
					time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
				}
			})
		}
		clients.Wait()
		stats := q.Stats()
		if stats.Running+stats.Waiting+len(q.classes[Low].networks) != 0 || q.usage.idle.length != len(q.usage.accounts) {
			t.Errorf("the queue is not empty: %+v", stats)
		}
		if stats.Dropped == 0 || stats.TimedOut == 0 {
			t.Errorf("the run should drop some requests and time out others: %+v", stats)
		}
	})
}

func TestQueueingAllocatesNothing(t *testing.T) {
	q, running, waiting := newQueue(1, 10), new(Ticket), new(Ticket)
	allocations := testing.AllocsPerRun(100, func() {
		q.TryAcquire(running, clientA, start)
		q.Enqueue(waiting, newAddressClient(clientB), start)
		q.Release(running, start)
		if err := q.Wait(waiting, isNeverDisconnected); err != nil {
			t.Fatal(err)
		}
		q.Release(waiting, start)
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
