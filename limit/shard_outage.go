package limit

import (
	"maps"
	"time"

	"gateway/limit/store"
)

// findShard returns the address of the shard that holds key, or "" if the store is not sharded.
func (s *storeSession) findShard(key store.Key) string {
	if s.shardedStore == nil {
		return ""
	}
	return s.shardedStore.FindShard(key)
}

// isShardDown reports whether shard, or the whole store, is down.
func (v *clusterView) isShardDown(shard string) bool {
	_, hasFailed := v.failedShards[shard]
	return hasFailed || v.storeDown
}

// isDegraded reports whether a shard is down.
func (v *clusterView) isDegraded() bool { return len(v.failedShards) > 0 || v.membershipShardDown }

// loadViewForKey is loadView, with storeDown set if the key's shard is down.
func (m *membership) loadViewForKey(state *ruleState, client Client) *clusterView {
	view := m.loadView()
	if len(view.failedShards) == 0 || !view.isShardDown(m.session.findShard(store.Key{Rule: state.hash, Client: client})) {
		return view
	}
	outageView := *view
	outageView.storeDown = true
	return &outageView
}

func (m *membership) addFailedShard(shard string, cause error) {
	m.updateView(func(view *clusterView) {
		now := m.session.now()
		if failedAt, hasFailed := view.failedShards[shard]; hasFailed {
			if elapsed := now.Sub(failedAt); elapsed >= warningInterval {
				m.session.throttledLog.Warn("a shard of the shared store is still down", "shard", shard, "duration", elapsed.Round(time.Second), "error", cause)
			}
			return
		}
		failedShards := map[string]time.Time{shard: now}
		maps.Copy(failedShards, view.failedShards)
		view.failedShards = failedShards
		m.outageCount.Add(1)
		m.session.log.Warn("a shard of the shared store is down; on_failure applies to its keys until it recovers", "shard", shard, "error", cause)
	})
}

// removeFailedShard ends a shard's outage. The reconciler has skipped its keys, so it must run again.
func (m *membership) removeFailedShard(shard string) {
	m.updateView(func(view *clusterView) {
		view.failedShards = maps.Clone(view.failedShards)
		delete(view.failedShards, shard)
		m.reconnectCount++
		m.invalidateLocalQuotaLocked(view)
		m.session.log.Info("a shard of the shared store is up", "shard", shard)
	})
	m.wakeup.Notify()
}

// keepMembershipList handles a heartbeat that failed on its shard only. The node keeps
// using the other shards with its last list. The list may be outdated, so it has no local quota.
func (m *membership) keepMembershipList(cause error) {
	m.updateView(func(view *clusterView) {
		view.membershipShardDown = true
		m.invalidateLocalQuotaLocked(view)
		m.transitionLocked(view, eventHeartbeatSucceeded, nil)
	})
	m.session.throttledLog.Warn("cannot send a heartbeat; every admission is sent to the shared store", "error", cause)
	m.hooks.onHeartbeat(false)
}
