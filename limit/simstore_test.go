package limit_test

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"gateway/limit/meter"
	"gateway/limit/store"
)

// simStore is the store's side of the protocol in memory, behind a network that
// delays and loses messages. It is meant for a synctest bubble.
type simStore struct {
	mu         sync.Mutex
	random     *rand.Rand
	maxDelay   time.Duration // each way
	counters   map[store.Key]*simCounter
	membership store.Membership
	bans       map[simBanKey]store.Ban
	conns      []*simConn
}

type simBanKey struct {
	rule   string
	client [16]byte
}

type simCounter struct {
	store.SharedCounter
	expires int64
}

func newSimStore(seed uint64, maxDelay time.Duration) *simStore {
	return &simStore{
		random: rand.New(rand.NewPCG(seed, 1)), maxDelay: maxDelay,
		counters: map[store.Key]*simCounter{}, bans: map[simBanKey]store.Ban{},
	}
}

// The store's clock is deliberately offset from the gateways' clocks.
const storeClockOffset = 7*time.Hour + 123*time.Millisecond

func storeNow() time.Time { return time.Now().Add(storeClockOffset) }

// simConn is one gateway's connection.
type simConn struct {
	*simStore
	fault         connFault
	notifications chan delayedNotification // nil unless subscribed
}

type connFault int

const (
	noFault connFault = iota
	faultRefuse
	faultHang
	faultDropReplies
)

type delayedNotification struct {
	store.Notification
	arrivesAt time.Time
}

var errConnBroken = errors.New("connection failed")

func (s *simStore) openConn() *simConn {
	s.mu.Lock()
	defer s.mu.Unlock()
	conn := &simConn{simStore: s}
	s.conns = append(s.conns, conn)
	return conn
}

func (c *simConn) setFault(fault connFault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fault = fault; fault == faultRefuse && c.notifications != nil {
		close(c.notifications)
		c.notifications = nil
	}
}

// deleteData empties the store, as FLUSHALL does. With keepsMembership it loses only the
// counters, as a shard does that does not hold the membership list.
func (s *simStore) deleteData(keepsMembership bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.counters)
	if !keepsMembership {
		clear(s.bans)
		s.membership = store.Membership{}
	}
}

// randomDelay requires s.mu to be held.
func (s *simStore) randomDelay() time.Duration {
	return 50*time.Microsecond + time.Duration(s.random.Int64N(int64(s.maxDelay)+1))
}

// publishNotification requires s.mu to be held.
func (s *simStore) publishNotification(notification store.Notification) {
	for _, conn := range s.conns {
		if conn.notifications != nil {
			conn.notifications <- delayedNotification{notification, time.Now().Add(s.randomDelay())}
		}
	}
}

func (c *simConn) roundTrip(ctx context.Context, command func()) error {
	c.mu.Lock()
	requestDelay, replyDelay := c.randomDelay(), c.randomDelay()
	c.mu.Unlock()
	time.Sleep(requestDelay)
	c.mu.Lock()
	fault := c.fault
	if fault == noFault || fault == faultDropReplies {
		command()
	}
	c.mu.Unlock()
	time.Sleep(replyDelay)
	switch fault {
	case noFault:
		return nil
	case faultRefuse:
		return errConnBroken
	default:
		select {
		case <-ctx.Done():
		case <-time.After(10 * time.Second):
		}
		return errConnBroken
	}
}

func (c *simConn) SyncCounters(ctx context.Context, calls []store.SyncRequest) error {
	return c.roundTrip(ctx, func() {
		now := storeNow().UnixMicro()
		for i := range calls {
			call := &calls[i]
			counter := c.counters[call.Key]
			if counter == nil || counter.expires < now {
				counter = new(simCounter)
				c.counters[call.Key] = counter
			}
			if counter.ApplyRequest(call) {
				c.publishNotification(store.Notification{Kind: store.QuotaRevoked, Key: call.Key, From: call.From})
			}
			if call.Params != nil {
				counter.expires = now + counter.ExpiresAt(call) - call.Now + 1e6
			}
		}
	})
}

func (c *simConn) SendHeartbeat(ctx context.Context, heartbeat store.Heartbeat) (membership store.Membership, err error) {
	err = c.roundTrip(ctx, func() {
		if c.membership.ApplyHeartbeat(heartbeat, storeNow().UnixMicro()) {
			c.publishNotification(store.Notification{Kind: store.MembershipChanged})
		}
		membership = c.membership
		membership.Members = slices.Clone(membership.Members)
	})
	return membership, err
}

func (c *simConn) Subscribe(ctx context.Context, handle func(store.Notification)) error {
	notifications := make(chan delayedNotification, 1<<12)
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.notifications = nil
	}()
	if err := c.roundTrip(ctx, func() { c.notifications = notifications }); err != nil {
		return err
	}
	handle(store.Notification{Kind: store.Subscribed})
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case notification, open := <-notifications:
			if !open {
				return errConnBroken
			}
			time.Sleep(time.Until(notification.arrivesAt))
			handle(notification.Notification)
		}
	}
}

func (c *simConn) ScanKeys(ctx context.Context, found func([]store.Key) error) error {
	var keys []store.Key
	if err := c.roundTrip(ctx, func() { keys = slices.Collect(maps.Keys(c.counters)) }); err != nil {
		return err
	}
	return found(keys)
}

func (c *simConn) ResetKeys(ctx context.Context, keys []store.Key) error {
	return c.roundTrip(ctx, func() {
		for _, key := range keys {
			if counter := c.counters[key]; counter != nil {
				counter.Usage = meter.Usage{}
			}
			c.publishNotification(store.Notification{Kind: store.KeyReset, Key: key})
		}
	})
}

func (c *simConn) PublishRescan(ctx context.Context) error {
	return c.roundTrip(ctx, func() { c.publishNotification(store.Notification{Kind: store.KeysFlushed}) })
}

func (c *simConn) PutBans(ctx context.Context, _ int64, bans []store.Ban) error {
	return c.roundTrip(ctx, func() {
		for _, ban := range bans {
			if key := (simBanKey{ban.Rule, ban.Client}); ban.UpdatedAt > c.bans[key].UpdatedAt {
				c.bans[key] = ban
			}
			c.publishNotification(store.Notification{Kind: store.BanChanged, Ban: ban})
		}
	})
}

func (c *simConn) ListBans(ctx context.Context) (bans []store.Ban, err error) {
	err = c.roundTrip(ctx, func() { bans = slices.Collect(maps.Values(c.bans)) })
	return bans, err
}

func (c *simConn) SupportsRevocation() bool { return true }
func (c *simConn) Close() error             { return nil }

// slowConn delays SyncCounters, and no other command.
type slowConn struct {
	*simConn
	delay time.Duration
}

func (c slowConn) SyncCounters(ctx context.Context, calls []store.SyncRequest) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(c.delay):
		return c.simConn.SyncCounters(ctx, calls)
	}
}

// slowBanListConn takes as long to list the bans as a store that has very many.
type slowBanListConn struct{ *simConn }

func (c slowBanListConn) ListBans(ctx context.Context) ([]store.Ban, error) {
	time.Sleep(5 * time.Second)
	return c.simConn.ListBans(ctx)
}
