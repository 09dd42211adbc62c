package fairqueue

import (
	"time"
)

// Class is a request's priority in the queue.
type Class uint8

// The classes, in ascending priority.
const (
	Low Class = iota
	Normal
	High
	ClassCount = 3
)

func (c Class) String() string { return [...]string{"low", "normal", "high"}[c] }

// minShares is the fraction of worker time that each class gets while it waits, whatever the higher classes need.
var minShares = [ClassCount]float64{Low: 0.1, Normal: 0.2}

const (
	// overtakeCost is how many requests must be served in arrival order for each one that overtakes
	// them. A request that is not heavy thus waits at most 4/3 of its time in a FIFO queue.
	overtakeCost = 3
	// maxOvertakeBurst bounds the overtakes that a class saves up, which is enough for one page's requests.
	maxOvertakeBurst = 8
	// overdueGrantInterval keeps heavy clients from starving: one grant in this many goes
	// to the oldest request, if it has waited for half the timeout.
	overdueGrantInterval = 8
)

// classQueue holds the waiting requests of one class.
type classQueue struct {
	all      linkedList[Ticket] // oldest first
	light    linkedList[Ticket] // those of them whose client and network are not heavy
	networks ranking

	typicalTime  time.Duration // a moving average of the class's worker time per request
	shareCredit  time.Duration // worker time that the minimum share entitles the class to
	overtakeDebt int           // overtakeCost for each overtake, less one for each other grant
	grantCount   int
}

func (c *classQueue) addTicket(t *Ticket, isLight bool) {
	c.all.pushBack(&t.inAll, t)
	if isLight {
		c.light.pushBack(&t.inLight, t)
	}
	client, network := t.account.getNode(t.class), t.account.network.getNode(t.class)
	client.tickets.pushBack(&t.inAccount, t)
	network.clients.addWaiter(client, t.sequence)
	c.networks.addWaiter(network, t.sequence)
}

func (c *classQueue) removeTicket(t *Ticket) {
	c.all.removeNode(&t.inAll)
	c.light.removeNode(&t.inLight)
	client, network := t.account.getNode(t.class), t.account.network.getNode(t.class)
	client.tickets.removeNode(&t.inAccount)
	network.clients.removeWaiter(client)
	c.networks.removeWaiter(network)
}

// selectNext returns the request to serve: that of the client with the least usage, unless
// that would overtake too many requests.
func (c *classQueue) selectNext(now time.Time, timeout time.Duration) *Ticket {
	c.grantCount++
	if oldest := c.all.front.item; c.grantCount%overdueGrantInterval == 0 && now.Sub(oldest.since) > timeout/2 {
		return oldest
	}
	next := c.networks[0].clients[0].tickets.front.item
	if c.light.length > 0 {
		if oldest := c.light.front.item; oldest.sequence < next.sequence {
			if c.allowsOvertake(now.Sub(next.since), now.Sub(oldest.since), timeout) {
				c.overtakeDebt += overtakeCost
				return next
			}
			next = oldest
		}
	}
	c.overtakeDebt = max(0, c.overtakeDebt-1)
	return next
}

// allowsOvertake reports whether a request that has waited for ownWait may overtake one that has waited for oldestWait.
func (c *classQueue) allowsOvertake(ownWait, oldestWait, timeout time.Duration) bool {
	if ownWait < oldestWait/2 { // the burst is reserved for requests that gain much
		return c.overtakeDebt <= overtakeCost*min(maxOvertakeBurst-1, c.all.length/10)
	}
	return c.overtakeDebt == 0 && oldestWait < timeout/2 // close to the timeout, being overtaken means failing
}

// selectVictim returns the newest request of the heaviest client. Each waiting request counts as weightPerRequest.
func (c *classQueue) selectVictim(weightPerRequest float64) *Ticket {
	return c.networks.findHeaviest(weightPerRequest).clients.findHeaviest(weightPerRequest).tickets.back.item
}

// selectClass returns the class to serve next, or false if none may be served. The
// highest class goes first, unless a lower one has fallen below its minimum share.
func (q *Queue) selectClass() (selected Class, found bool) {
	for class := range Class(ClassCount) {
		c := &q.classes[class]
		if c.all.length == 0 || class == Low && q.runningLowCount >= q.overload.lowSlotLimit {
			continue
		}
		if c.shareCredit > 0 && minShares[class] > 0 {
			return class, true
		}
		selected, found = class, true
	}
	return selected, found
}

// chargeClass accounts for worker time, which may be negative, that a request of the charged class used.
func (q *Queue) chargeClass(charged Class, used time.Duration) {
	for class := range Class(ClassCount) {
		c := &q.classes[class]
		if c.all.length > 0 {
			c.shareCredit += time.Duration(minShares[class] * float64(used))
		}
		if class == charged {
			c.shareCredit -= used
		}
		// Bounded, so that a class neither saves up its share nor repays what it used while no other class waited.
		bound := q.estimateTime(class)
		c.shareCredit = max(-bound, min(c.shareCredit, 2*bound))
	}
}

// selectVictimClass returns the lowest class that holds more than its minimum share of a full queue.
func (q *Queue) selectVictimClass() Class {
	for class := range High {
		if float64(q.classes[class].all.length) > minShares[class]*float64(q.settings.Size) {
			return class
		}
	}
	return High
}

// estimateTime returns the expected worker time of a request of class.
func (q *Queue) estimateTime(class Class) time.Duration {
	if typical := q.classes[class].typicalTime; typical > 0 {
		return typical
	}
	return q.stagger.typicalTime
}

// updateAverage returns an exponential moving average after one more sample.
func updateAverage(average, sample time.Duration) time.Duration {
	if average == 0 {
		return sample
	}
	return average + (sample-average)/16
}
