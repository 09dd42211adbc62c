package limit

import "testing"

func TestNodeStateInvariants(t *testing.T) {
	for state := stateStarting; state <= stateStopped; state++ {
		if nextNodeState(state, eventStoreFailed).isConnected() {
			t.Errorf("state %d is connected after a store failure", state)
		}
		if next := nextNodeState(state, eventHeartbeatSucceeded); next.isConnected() == (state == stateStopped) {
			t.Errorf("a heartbeat leads from state %d to %d; it must connect every state except stateStopped", state, next)
		}
		if next := nextNodeState(nextNodeState(state, eventLeaveRequested), eventStopped); next != stateStopped {
			t.Errorf("shutdown from state %d ends in state %d", state, next)
		}
		for event := eventHeartbeatSucceeded; event <= eventStopped; event++ {
			next := nextNodeState(state, event)
			if state.isLeaving() && !next.isLeaving() {
				t.Errorf("event %d cancels the shutdown in state %d", event, state)
			}
			if next.isConnected() && !state.isConnected() && event != eventHeartbeatSucceeded {
				t.Errorf("event %d connects state %d without a heartbeat", event, state)
			}
		}
	}
}
