package fairqueue

import (
	"math"
	"net/netip"
	"time"

	"gateway/internal/routing/iprange"
)

const (
	// usageHalfLife is how fast usage decays.
	usageHalfLife = 10 * time.Second
	// idleHalfLife is how fast it decays while a client has no request in the queue. A person
	// is idle between pages and a crawler is not, which separates them even when each of
	// the crawler's addresses uses less than the person.
	idleHalfLife = 250 * time.Millisecond
	// minRecordedTime is worker time too short to record while nobody waits, or to keep after an idle period.
	minRecordedTime = 5 * time.Millisecond
	// concurrencyHalfLife smooths a client's number of outstanding requests, so that a page's burst hardly counts.
	concurrencyHalfLife = 3 * time.Second
	// maxIdleAccounts bounds the accounts of clients and networks with no request in the queue.
	maxIdleAccounts = 16384
	// scaleResolution is how long usageTracker.scale is reused. It changes by less than 0.01% in that time.
	scaleResolution = time.Millisecond
	// rescaleInterval keeps usageTracker.scale well within a float64.
	rescaleInterval = 60 * usageHalfLife
)

// usageTracker keeps the worker time that clients and their networks have used.
//
// Instead of decaying every account, it inflates new charges: an account's weight is its
// usage times scale, which doubles every usageHalfLife. So the order of accounts changes only by a charge.
type usageTracker struct {
	accounts map[accountKey]*account
	idle     linkedList[account] // longest idle first
	epoch    time.Time
	scale    float64
	scaledAt time.Time
}

type accountKey struct {
	id        [16]byte
	isNetwork bool
}

// account is a client, or a network of clients.
type account struct {
	key     accountKey
	weight  float64
	network *account // a client's, while it has outstanding requests

	outstandingCount int       // requests that wait, or that run after having waited
	concurrency      float64   // a moving average of outstandingCount
	changedAt        time.Time // when outstandingCount last changed
	inIdle           listNode[account]

	nodes [ClassCount]*rankNode // created on first use
}

func (a *account) getNode(class Class) *rankNode {
	if a.nodes[class] == nil {
		a.nodes[class] = &rankNode{account: a}
	}
	return a.nodes[class]
}

func (a *account) addOutstanding(delta int, now time.Time) {
	if elapsed := now.Sub(a.changedAt); elapsed > 0 {
		count := float64(a.outstandingCount)
		a.concurrency = count + (a.concurrency-count)*computeDecay(elapsed, concurrencyHalfLife)
		a.changedAt = now
	}
	a.outstandingCount += delta
}

// computeDecay returns the fraction that remains after elapsed. A short time, the usual case, is computed linearly.
func computeDecay(elapsed, halfLife time.Duration) float64 {
	halfLifeCount := float64(elapsed) / float64(halfLife)
	if halfLifeCount < 1.0/1024 {
		return 1 - halfLifeCount*math.Ln2
	}
	return math.Exp2(-halfLifeCount)
}

// MaskNetwork returns the /24 of an IPv4-mapped address, or the /48 of any other 16 bytes.
func MaskNetwork(address [16]byte) [16]byte {
	return iprange.GetNetwork(netip.AddrFrom16(address).Unmap()).Addr().As16()
}

// acquireAccount returns the client's account, which stays until releaseAccount.
func (u *usageTracker) acquireAccount(id [16]byte, now time.Time) *account {
	u.updateScale(now)
	a := u.openAccount(accountKey{id: id}, now)
	a.network = u.openAccount(accountKey{id: MaskNetwork(id), isNetwork: true}, now)
	return a
}

func (u *usageTracker) openAccount(key accountKey, now time.Time) *account {
	a := u.accounts[key]
	if a == nil {
		a = &account{key: key, changedAt: now}
		u.accounts[key] = a
	} else if a.outstandingCount == 0 {
		u.idle.removeNode(&a.inIdle)
		u.decayIdleUsage(a, max(0, now.Sub(a.changedAt)))
	}
	a.addOutstanding(1, now)
	return a
}

// decayIdleUsage decays usage for an idle period, but by no more than its
// length, so that a short break does not erase heavy use.
func (u *usageTracker) decayIdleUsage(a *account, idleTime time.Duration) {
	a.weight = max(a.weight*computeDecay(idleTime, idleHalfLife), a.weight-u.toWeight(idleTime))
	if idleTime > idleHalfLife && a.weight < u.toWeight(minRecordedTime) {
		a.weight = 0
	}
}

func (u *usageTracker) releaseAccount(client *account, now time.Time) {
	for _, a := range [...]*account{client, client.network} {
		if a.addOutstanding(-1, now); a.outstandingCount == 0 {
			u.idle.pushBack(&a.inIdle, a)
			a.network = nil
		}
	}
	for u.idle.length > maxIdleAccounts {
		delete(u.accounts, u.idle.front.item.key)
		u.idle.removeNode(u.idle.front)
	}
}

// chargeAccount adds worker time, which may be negative, to a client and its network.
func (u *usageTracker) chargeAccount(client *account, used time.Duration, now time.Time) {
	u.updateScale(now)
	for _, a := range [...]*account{client, client.network} {
		a.weight = max(0, a.weight+u.toWeight(used))
		for _, node := range a.nodes {
			if node != nil {
				node.updatePosition()
			}
		}
	}
}

func (u *usageTracker) toWeight(d time.Duration) float64 { return d.Seconds() * u.scale }

func (u *usageTracker) updateScale(now time.Time) {
	if u.accounts == nil {
		u.accounts, u.epoch = map[accountKey]*account{}, now
	} else if now.Sub(u.scaledAt).Abs() < scaleResolution {
		return
	}
	age := now.Sub(u.epoch)
	u.scaledAt, u.scale = now, math.Exp2(float64(age)/float64(usageHalfLife))
	if age > rescaleInterval {
		for _, a := range u.accounts {
			a.weight /= u.scale
		}
		u.epoch, u.scale = now, 1
	}
}
