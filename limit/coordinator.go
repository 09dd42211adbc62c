package limit

import (
	"context"
	"sync"
	"time"

	"gateway/internal/syncutil"
)

const (
	joinStepTimeout      = 400 * time.Millisecond // for subscribing, and again for reconciling
	banLoadTimeout       = 20 * time.Second
	shutdownFlushTimeout = time.Minute
	// maxRevocationGracePeriod caps the delay between the final flush and leaving.
	maxRevocationGracePeriod = 200 * time.Millisecond
)

// coordinator makes a Limiter one node of a cluster of gateways. It connects the
// components that use the shared store, and starts and stops their goroutines.
type coordinator struct {
	session    *storeSession
	membership *membership
	batcher    *syncBatcher
	reconciler *reconciler
	bans       *banReplicator
	subscriber *subscriber

	cancel     context.CancelFunc // nil until joinCluster
	goroutines sync.WaitGroup
	closeOnce  sync.Once
}

func newCoordinator(session *storeSession, counters *counterTable, bans *banTable) *coordinator {
	c := &coordinator{session: session}
	c.membership = newMembership(session, membershipHooks{
		onStoreDown: func() {
			c.batcher.failWaiters()
			c.reconciler.joined.Notify()
			c.bans.loaded.Notify()
		},
		onHeartbeat: func(rejoined bool) {
			if rejoined {
				c.bans.requestFullSync()
			}
			c.batcher.wakeup.Notify()
			c.reconciler.wakeup.Notify()
		},
	})
	c.batcher = newSyncBatcher(session, c.membership, counters)
	c.bans = newBanReplicator(session, c.membership, bans, counters)
	c.reconciler = newReconciler(session, c.membership, counters, c.batcher, c.bans)
	c.subscriber = &subscriber{
		session: session, membership: c.membership, counters: counters,
		batcher: c.batcher, reconciler: c.reconciler, bans: c.bans,
		attempted: syncutil.NewNotifier(),
	}
	return c
}

// joinCluster starts the goroutines and waits, at most twice joinStepTimeout,
// until the node has its local quota or the store is known to be down. If the store is
// up, it then waits for the bans.
func (c *coordinator) joinCluster() {
	ctx, cancel := context.WithCancel(context.Background())
	c.cancel = cancel
	// Subscribe before the first heartbeat: every member must answer revocations.
	c.goroutines.Go(func() { c.subscriber.runSubscriptionLoop(ctx) })
	c.subscriber.attempted.WaitWithTimeout(ctx, joinStepTimeout)
	c.goroutines.Go(func() { c.batcher.runSyncLoop(ctx) })
	c.goroutines.Go(func() { c.membership.runHeartbeatLoop(ctx) })
	c.goroutines.Go(func() { c.reconciler.runReconcileLoop(ctx) })
	c.goroutines.Go(func() { c.bans.runReplicationLoop(ctx) })
	c.reconciler.joined.WaitWithTimeout(ctx, joinStepTimeout)
	if !c.membership.isStoreDown() {
		c.bans.loaded.WaitWithTimeout(ctx, banLoadTimeout)
	}
}

// leaveCluster flushes local state, stops the goroutines and closes the store.
func (c *coordinator) leaveCluster() {
	if c.cancel != nil {
		c.membership.beginLeaving()
		c.flushLocalState()
		reachable := !c.membership.isStoreDown()
		c.cancel()
		c.membership.markStopped()
		c.goroutines.Wait()
		if reachable {
			c.membership.deregisterNode()
		}
	}
	if err := c.session.store.Close(); err != nil {
		c.session.log.Warn("cannot close the shared store", "error", err)
	}
}

// flushLocalState sends all unreported usage and pending bans. It then waits for
// the revocations that this may have started, so that they complete before the
// other nodes divide this node's local quota among themselves.
func (c *coordinator) flushLocalState() {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownFlushTimeout)
	defer cancel()
	err := c.reconciler.flushUsage(ctx)
	if err == nil && !c.membership.isStoreDown() {
		err = c.bans.flushChanges(ctx)
	}
	if err != nil {
		c.session.log.Warn("stopping with usage or bans not sent to the shared store", "error", err)
	} else if len(c.membership.loadView().members) > 1 {
		time.Sleep(min(c.session.timeout, maxRevocationGracePeriod))
	}
}
