package fairqueue

import (
	"testing"
	"time"
)

// newOverloadedQueue returns a queue of workerCount slots, all taken, whose requests take pageTime.
func newOverloadedQueue(t *testing.T) (q *Queue, tickets []*Ticket, now time.Time) {
	q, now = newQueue(workerCount, 100), start.Add(pageTime)
	q.Release(submitTicket(q, clientA, start), now)
	for range workerCount + 4 {
		tickets = append(tickets, submitTicket(q, clientB, now))
	}
	if q.Tick(now.Add(minStandingTime/2), CPULoad{}); q.IsOverloaded() {
		t.Fatal("a short burst is an overload")
	}
	now = now.Add(minStandingTime)
	if q.Tick(now, CPULoad{}); !q.IsOverloaded() {
		t.Fatal("a standing queue is not an overload")
	}
	return q, tickets, now
}

func TestChallengedRequestsSustainTheOverload(t *testing.T) {
	q, tickets, now := newOverloadedQueue(t)
	for _, ticket := range tickets {
		q.Release(ticket, now)
	}
	runSeconds := func(seconds, challengesPerSecond int) {
		for range seconds {
			for range challengesPerSecond {
				q.RecordChallenge()
			}
			now = now.Add(time.Second)
			q.Tick(now, CPULoad{})
		}
	}
	for range 60 {
		if runSeconds(1, 200); !q.IsOverloaded() {
			t.Fatal("the overload ended while challenged requests exceed the capacity of 160 per second")
		}
	}
	if runSeconds(4, 20); !q.IsOverloaded() {
		t.Error("the overload ended before recoveryTime")
	}
	if runSeconds(1, 20); q.IsOverloaded() {
		t.Error("the overload continues at an eighth of the capacity")
	}
}

func TestWorkersThatSaturateTheCPUAreAnOverloadWithoutAQueue(t *testing.T) {
	for _, cpu := range []CPULoad{{CoreCount: 2}, {CoreCount: 2, IsSaturated: true}} {
		q, now := newQueue(50, 100), start
		q.Tick(now, cpu)
		for range cpuBoundTickCount {
			for range 10 {
				q.Release(submitTicket(q, clientA, now), now.Add(time.Second))
			}
			now = now.Add(time.Second)
			q.Tick(now, cpu)
		}
		if q.IsOverloaded() != cpu.IsSaturated {
			t.Errorf("with %+v, IsOverloaded is %v", cpu, q.IsOverloaded())
		}
	}
}

func TestFastRequestsThatSaturateTheCPUAreNoOverload(t *testing.T) {
	q, now, cpu := newQueue(50, 100), start, CPULoad{CoreCount: 2, IsSaturated: true}
	q.Tick(now, cpu)
	for range 2 * cpuBoundTickCount {
		for range 2000 {
			q.Release(submitTicket(q, clientA, now), now.Add(5*time.Millisecond))
		}
		now = now.Add(time.Second)
		if q.Tick(now, cpu); q.IsOverloaded() {
			t.Fatal("10 busy workers with requests of 5 ms are an overload")
		}
	}
}

func TestTheLowClassYieldsASaturatedCPU(t *testing.T) {
	q, tickets, now := newOverloadedQueue(t)
	for _, ticket := range tickets {
		q.Release(ticket, now)
	}
	cleared := new(Ticket)
	q.Enqueue(cleared, newClearedClient(), now)
	for range 2 {
		now = now.Add(time.Second)
		q.Tick(now, CPULoad{CoreCount: 2, IsSaturated: true})
	}
	for range workerCount {
		submitTicket(q, clientC, now)
	}
	if running := q.Stats().Running; running != 3 {
		t.Errorf("%d requests run, expected the cleared one and one for each core", running)
	}
	if q.Tick(now.Add(priorityIdleTimeout), CPULoad{CoreCount: 2, IsSaturated: true}); q.Stats().Running != workerCount {
		t.Errorf("with no recent request of a higher class, %d requests run", q.Stats().Running)
	}
}

func TestCappedClientsShareAQuarterOfTheSlots(t *testing.T) {
	q, _, now := newOverloadedQueue(t)
	for i, expected := range []Class{High, High, Normal} {
		ticket := new(Ticket)
		if q.Enqueue(ticket, Client{Account: buildAddress("2001:%x::", i), Class: High, IsCapped: true}, now); ticket.Class() != expected {
			t.Errorf("request %d is in class %v, expected %v", i, ticket.Class(), expected)
		}
	}
}
