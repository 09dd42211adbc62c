package limit

// nodeState is the lifecycle state of this node in the cluster.
type nodeState uint8

const (
	stateStarting            nodeState = iota // no heartbeat has succeeded or failed yet
	stateJoining                              // connected for the first time; the first rebalance is pending
	stateActive                               // connected and rebalanced
	stateDisconnected                         // in an outage
	stateRecovering                           // connected again; the outage's usage is not yet reported
	stateLeaving                              // connected, and flushing usage before shutdown
	stateLeavingDisconnected                  // shutting down during an outage
	stateStopped                              // terminal, so that late replies are discarded
)

// nodeEvent is an input to nextNodeState.
type nodeEvent uint8

const (
	eventHeartbeatSucceeded nodeEvent = iota
	eventStoreFailed                  // a command failed, or a request timed out
	eventRebalanced                   // all usage above the local quota has been reported
	eventLeaveRequested
	eventStopped
)

// nodeTransitions lists every state change. An unlisted event leaves the state unchanged.
var nodeTransitions = map[nodeState]map[nodeEvent]nodeState{
	stateStarting:            {eventHeartbeatSucceeded: stateJoining, eventStoreFailed: stateDisconnected, eventLeaveRequested: stateLeavingDisconnected},
	stateJoining:             {eventRebalanced: stateActive, eventStoreFailed: stateDisconnected, eventLeaveRequested: stateLeaving},
	stateActive:              {eventStoreFailed: stateDisconnected, eventLeaveRequested: stateLeaving},
	stateDisconnected:        {eventHeartbeatSucceeded: stateRecovering, eventLeaveRequested: stateLeavingDisconnected},
	stateRecovering:          {eventRebalanced: stateActive, eventStoreFailed: stateDisconnected, eventLeaveRequested: stateLeaving},
	stateLeaving:             {eventStoreFailed: stateLeavingDisconnected, eventStopped: stateStopped},
	stateLeavingDisconnected: {eventHeartbeatSucceeded: stateLeaving, eventStopped: stateStopped},
}

func nextNodeState(state nodeState, event nodeEvent) nodeState {
	if next, ok := nodeTransitions[state][event]; ok {
		return next
	}
	return state
}

// isConnected reports whether requests may be sent to the store. In the other
// states, each rule's OnFailure decides.
func (s nodeState) isConnected() bool {
	return s == stateJoining || s == stateActive || s == stateRecovering || s == stateLeaving
}

// isInOutage reports whether an outage has been logged and its recovery has not.
func (s nodeState) isInOutage() bool { return s == stateDisconnected || s == stateRecovering }

func (s nodeState) isLeaving() bool {
	return s == stateLeaving || s == stateLeavingDisconnected || s == stateStopped
}
