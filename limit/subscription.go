package limit

import (
	"context"

	"gateway/internal/syncutil"
	"gateway/limit/store"
)

// subscriber receives the store's notifications and dispatches them.
type subscriber struct {
	session    *storeSession
	membership *membership
	counters   *counterTable
	batcher    *syncBatcher
	reconciler *reconciler
	bans       *banReplicator

	attempted syncutil.Notifier // notified when subscribing has succeeded or failed
}

func (s *subscriber) runSubscriptionLoop(ctx context.Context) {
	for {
		err := s.session.store.Subscribe(ctx, s.handleNotification)
		if ctx.Err() != nil {
			return
		}
		s.setSubscribed(false)
		if !s.membership.isStoreDown() {
			s.session.throttledLog.Warn("lost the subscription to the shared store; resubscribing", "error", err)
		}
		s.membership.wakeup.Notify() // the heartbeat detects whether the store is down
		if !syncutil.Sleep(ctx, retryInterval) {
			return
		}
	}
}

func (s *subscriber) setSubscribed(subscribed bool) {
	s.membership.setSubscribed(subscribed)
	s.reconciler.wakeup.Notify()
	s.attempted.Notify()
}

func (s *subscriber) handleNotification(notification store.Notification) {
	key := notification.Key
	switch notification.Kind {
	case store.Subscribed:
		s.bans.requestFullSync()
		s.setSubscribed(true)
	case store.MembershipChanged:
		s.membership.wakeup.Notify()
	case store.KeysFlushed:
		s.membership.invalidateLocalQuota()
		s.reconciler.wakeup.Notify()
	case store.BanChanged:
		s.bans.applyRemoteBan(notification.Ban)
	case store.QuotaRevoked:
		if state := s.counters.rules.findOrCreateState(key.Rule); state != nil && notification.From != s.session.nodeID {
			s.syncKey(state, key.Client)
		}
	case store.KeyReset:
		if state := s.counters.rules.findOrCreateState(key.Rule); state != nil && s.counters.clearCounter(state, key.Client) {
			s.syncKey(state, key.Client)
		}
	}
}

// syncKey schedules a sync of one key. If the queue is full, it invalidates the
// local quota of all keys, which has the same effect on admissions.
func (s *subscriber) syncKey(state *ruleState, client Client) {
	if !s.batcher.tryScheduleSync(state, client) {
		s.membership.invalidateLocalQuota()
		s.reconciler.wakeup.Notify()
	}
}
