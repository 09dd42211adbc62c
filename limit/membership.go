package limit

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"gateway/internal/syncutil"
	"gateway/limit/store"
)

const (
	heartbeatInterval = time.Second
	retryInterval     = 250 * time.Millisecond // between heartbeats or subscriptions that fail
)

var errSlowHeartbeat = errors.New("slow heartbeat")

// membership sends heartbeats, holds the node's state and the membership list,
// and publishes both as a clusterView.
type membership struct {
	session *storeSession
	hooks   membershipHooks
	wakeup  syncutil.Notifier // requests an immediate heartbeat

	view            atomic.Pointer[clusterView] // written with mu held
	outageCount     atomic.Uint64
	lastTimeoutAt   atomic.Int64
	deadPredecessor store.NodeID // used by the heartbeat goroutine only

	mu             sync.Mutex
	state          nodeState // assigned only by transitionLocked
	outageStart    time.Time
	list           store.Membership
	ackedVersion   int64 // the list version that this node has rebalanced for
	reconnectCount int
	rejoinCount    int // heartbeats that found this node unlisted
	subscribed     bool
	// generation increases whenever a revocation may have been missed. A scan that
	// began in an earlier generation does not restore the local quota.
	generation int
}

// membershipHooks are called with no lock held.
type membershipHooks struct {
	// onStoreDown follows every store failure, and shutdown.
	onStoreDown func()
	// onHeartbeat follows every successful heartbeat. rejoined means that the store
	// did not list this node: it is new or had expired, or the store lost its data.
	onHeartbeat func(rejoined bool)
}

func newMembership(session *storeSession, hooks membershipHooks) *membership {
	m := &membership{session: session, hooks: hooks, wakeup: syncutil.NewNotifier()}
	m.view.Store(&clusterView{storeDown: true})
	return m
}

func (m *membership) loadView() *clusterView { return m.view.Load() }

func (m *membership) isStoreDown() bool { return m.loadView().storeDown }

// updateView calls modify with m.mu held, on a copy of the view that it then publishes.
func (m *membership) updateView(modify func(*clusterView)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	view := *m.loadView()
	modify(&view)
	m.view.Store(&view)
}

// transitionLocked applies event to the node state, and performs the side effects
// of the change. cause is the error of an eventStoreFailed.
func (m *membership) transitionLocked(view *clusterView, event nodeEvent, cause error) {
	from, to := m.state, nextNodeState(m.state, event)
	m.state, view.storeDown = to, !to.isConnected()
	if to.isConnected() && !from.isConnected() {
		m.reconnectCount++
	}
	switch {
	case to.isLeaving():
		view.reconciledEpoch = 0
	case to == stateActive && from != stateActive:
		m.session.log.Info("the shared store is up", "gateways", len(m.list.Members))
	case to == stateDisconnected && !from.isInOutage():
		m.outageStart = m.session.now()
		m.outageCount.Add(1)
		m.session.log.Warn("the shared store is down; on_failure applies until it recovers", "error", cause)
	case to == stateDisconnected && event == eventStoreFailed:
		if elapsed := m.session.now().Sub(m.outageStart); elapsed >= warningInterval {
			m.session.throttledLog.Warn("the shared store is still down", "duration", elapsed.Round(time.Second), "error", cause)
		}
	}
}

func (m *membership) applyEvent(event nodeEvent, cause error) {
	m.updateView(func(view *clusterView) { m.transitionLocked(view, event, cause) })
}

// markStoreDown makes OnFailure decide all requests, including those already
// waiting, until a heartbeat succeeds.
func (m *membership) markStoreDown(cause error) {
	m.applyEvent(eventStoreFailed, cause)
	m.hooks.onStoreDown()
}

// handleRequestTimeout marks the store down. An isolated timeout is usually
// transient, so it triggers an immediate heartbeat; repeated timeouts do not,
// which keeps a slow store from flapping many times a second.
func (m *membership) handleRequestTimeout() {
	m.markStoreDown(m.session.newTimeoutError())
	if now := m.session.nowMicros(); toDuration(now-m.lastTimeoutAt.Swap(now)) > retryInterval {
		m.wakeup.Notify()
	}
}

// beginLeaving gives up the local quota permanently.
func (m *membership) beginLeaving() { m.applyEvent(eventLeaveRequested, nil) }

// markStopped follows beginLeaving, and releases every goroutine that waits for the store.
func (m *membership) markStopped() {
	m.applyEvent(eventStopped, nil)
	m.hooks.onStoreDown()
}

// getStoreState summarizes the node state for operators.
func (m *membership) getStoreState(ruleEpoch uint32) StoreState {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case !m.state.isConnected():
		return StoreDown
	case m.loadView().isDegraded():
		return StoreDegraded
	case m.state != stateActive || m.loadView().reconciledEpoch < ruleEpoch || m.loadView().expectedNodeCount > 0:
		return StoreJoining
	default:
		return StoreUp
	}
}

func (m *membership) runHeartbeatLoop(ctx context.Context) {
	for {
		err := m.sendHeartbeat(ctx)
		if errors.Is(err, errSlowHeartbeat) {
			err = m.sendHeartbeat(ctx) // the first may have included dialing and loading the script
		}
		switch {
		case err == nil || ctx.Err() != nil:
		case errors.Is(err, store.ErrMembershipShardDown):
			m.keepMembershipList(err)
		default:
			m.markStoreDown(err)
		}
		interval := heartbeatInterval
		if m.isStoreDown() {
			interval = retryInterval
		}
		if !m.wakeup.WaitWithTimeout(ctx, interval) {
			return
		}
	}
}

func (m *membership) sendHeartbeat(ctx context.Context) error {
	session := m.session
	ctx, cancel := session.withCommandTimeout(ctx)
	defer cancel()
	m.mu.Lock()
	heartbeat := store.Heartbeat{From: session.nodeID, AckedVersion: m.ackedVersion}
	m.mu.Unlock()
	sentAt := session.now()
	list, err := session.store.SendHeartbeat(ctx, heartbeat)
	if err != nil {
		return err
	}
	receivedAt := session.now()
	session.clock.adjustOffset(list.Now, sentAt, receivedAt)
	if latency := receivedAt.Sub(sentAt); latency > session.timeout && m.isStoreDown() {
		return fmt.Errorf("%w: latency %s exceeds the timeout of %s", errSlowHeartbeat, latency.Round(time.Millisecond), session.timeout)
	}
	if list, err = m.removeDeadPredecessor(ctx, list); err != nil {
		return err
	}
	m.hooks.onHeartbeat(m.applyMembershipList(list))
	return nil
}

func (m *membership) applyMembershipList(list store.Membership) (rejoined bool) {
	m.updateView(func(view *clusterView) {
		previous, _ := m.list.FindMember(m.session.nodeID)
		current, _ := list.FindMember(m.session.nodeID)
		if rejoined = current.JoinVersion != previous.JoinVersion; rejoined {
			// Keys may have entered synchronous mode while this node was not listed.
			m.invalidateLocalQuotaLocked(view)
			if m.rejoinCount++; m.state != stateStarting {
				view.expectedNodeCount = max(view.expectedNodeCount, countLineages(view.members))
			}
		}
		if len(list.Members) != len(m.list.Members) && m.state == stateActive {
			m.session.log.Info("the number of gateways changed", "gateways", len(list.Members))
		}
		view.membershipShardDown = false
		m.list, view.members = list, make([]store.NodeID, len(list.Members))
		for i, member := range list.Members {
			view.members[i] = member.ID
		}
		m.transitionLocked(view, eventHeartbeatSucceeded, nil)
	})
	return rejoined
}

func (m *membership) deregisterNode() {
	ctx, cancel := m.session.withCommandTimeout(context.Background())
	defer cancel()
	if _, err := m.session.store.SendHeartbeat(ctx, store.Heartbeat{From: m.session.nodeID, Leaving: true}); err != nil {
		m.session.log.Debug("cannot deregister from the shared store; the membership entry will expire", "error", err)
	}
}

// setSubscribed records a change of the subscription. Revocations may have been
// missed in either case, so it invalidates the local quota.
func (m *membership) setSubscribed(subscribed bool) {
	m.updateView(func(view *clusterView) {
		m.subscribed = subscribed
		m.invalidateLocalQuotaLocked(view)
	})
}

// invalidateLocalQuota sends every admission to the store until restoreLocalQuota.
func (m *membership) invalidateLocalQuota() { m.updateView(m.invalidateLocalQuotaLocked) }

func (m *membership) invalidateLocalQuotaLocked(view *clusterView) {
	m.generation++
	view.reconciledEpoch = 0
}

// restoreLocalQuota enables the local quota of the rules up to ruleEpoch, unless
// it has been invalidated again since generation.
func (m *membership) restoreLocalQuota(generation int, ruleEpoch uint32) {
	m.updateView(func(view *clusterView) {
		if m.generation == generation && !m.state.isLeaving() {
			view.reconciledEpoch = ruleEpoch
		}
	})
}

// acknowledgeVersion tells the other members that this node's unreported usage
// fits its local quota under that version of the membership list.
func (m *membership) acknowledgeVersion(version int64) {
	m.updateView(func(view *clusterView) {
		if m.ackedVersion != version {
			m.ackedVersion = version
			m.wakeup.Notify()
		}
		m.transitionLocked(view, eventRebalanced, nil)
	})
}

// membershipStatus is a consistent copy of the fields that the reconciler reads.
type membershipStatus struct {
	state           nodeState
	listVersion     int64
	acknowledged    bool // by all other members
	subscribed      bool
	reconnectCount  int
	rejoinCount     int
	generation      int
	reconciledEpoch uint32
}

func (m *membership) getStatus() membershipStatus {
	m.mu.Lock()
	defer m.mu.Unlock()
	self, _ := m.list.FindMember(m.session.nodeID)
	return membershipStatus{
		state: m.state, listVersion: m.list.Version, acknowledged: m.list.IsAcknowledged(self), subscribed: m.subscribed,
		reconnectCount: m.reconnectCount, rejoinCount: m.rejoinCount, generation: m.generation, reconciledEpoch: m.loadView().reconciledEpoch,
	}
}
