package limit

import (
	"encoding/json"
	"errors"
	"testing"
	"time"
)

func TestForwardedCallsChangeOnlyTheSuccessorsCounters(t *testing.T) {
	for _, algorithm := range []Algorithm{FixedWindow, SlidingLog, TokenBucket} {
		now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
		startLimiter := func() (*Limiter, *Rule) {
			limiter, rule := New(Options{Now: func() time.Time { return now }}), &Rule{Name: "login", Algorithm: algorithm, Count: 10, Burst: 10, Period: time.Hour}
			limiter.SetRules(now, []*Rule{rule})
			return limiter, rule
		}
		predecessor, oldRule := startLimiter()
		successor, newRule := startLimiter()
		requireRemaining := func(limiter *Limiter, rule *Rule, expected int64) *Charge {
			t.Helper()
			charges := []Charge{{Rule: rule, Client: Client{1}}}
			if admitted := limiter.TakeQuota(now, charges); admitted != (expected >= 0) || charges[0].Decision.Remaining != max(expected, 0) {
				t.Fatalf("%v: admitted = %t with %+v; expected %d remaining", algorithm, admitted, charges[0].Decision, expected)
			}
			return &charges[0]
		}

		earlyCharge := requireRemaining(predecessor, oldRule, 9)
		var sendErr error
		predecessor.StartForwarding(func(call Call) (Call, error) {
			var decoded Call
			encoded, _ := json.Marshal(call)
			if err := errors.Join(sendErr, json.Unmarshal(encoded, &decoded)); err != nil {
				return Call{}, err
			}
			return successor.ApplyCall(now, decoded), nil
		})
		_ = predecessor.ExportSnapshots(now, ExportAll, func(snapshot Snapshot) error {
			successor.ImportSnapshots(now, []Snapshot{snapshot})
			return nil
		})

		requireRemaining(successor, newRule, 8)
		lateCharge := requireRemaining(predecessor, oldRule, 7)
		predecessor.RefundCharge(now, earlyCharge)
		predecessor.RefundCharge(now, earlyCharge) // idempotent
		requireRemaining(successor, newRule, 7)
		predecessor.AddUsage(now, lateCharge, 6)
		requireRemaining(successor, newRule, 0)
		requireRemaining(predecessor, oldRule, -1)

		sendErr = errors.New("the successor has exited")
		requireRemaining(predecessor, oldRule, 8)
	}
}
