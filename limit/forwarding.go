package limit

import (
	"time"

	"gateway/limit/meter"
	"gateway/localcache"
)

// Call is a TakeQuota, RefundCharge or AddUsage of a replaced process, which its successor applies. The reply is the
// same Call with the results. Its JSON is exchanged between releases, so fields can be added, but not changed.
type Call struct {
	Operation  string            `json:"operation"`
	Charges    []forwardedCharge `json:"charges"`
	ExtraUsage int64             `json:"extra_usage"`
}

// The values of Call.Operation.
const (
	operationTake   = "take"
	operationRefund = "refund"
	operationAdd    = "add"
)

type forwardedCharge struct {
	RuleHash    uint64      `json:"rule_hash"`
	Client      Client      `json:"client"`
	Label       []byte      `json:"label"`
	Decision    Decision    `json:"decision"`
	Entry       meter.Entry `json:"entry"`
	State       chargeState `json:"state"`
	ReportCount uint8       `json:"report_count"`
}

func (f *forwardedCharge) loadResult(charge *Charge) {
	f.Decision, f.Entry, f.State, f.ReportCount = charge.Decision, charge.entry, charge.state, charge.reportCount
}

func (f *forwardedCharge) storeResult(charge *Charge) {
	charge.Decision, charge.entry, charge.state, charge.reportCount = f.Decision, f.Entry, f.State, f.ReportCount
}

// CallSender delivers a Call to the successor's ApplyCall. If it fails, the call is applied locally.
type CallSender func(Call) (Call, error)

// StartForwarding precedes the export for a successor. A standalone Limiter then passes all charges and refunds to
// send. With a shared store both processes are members of the cluster, so each handles its own.
func (l *Limiter) StartForwarding(send CallSender) { l.callSender.Store(&send) }

// StopForwarding undoes StartForwarding.
func (l *Limiter) StopForwarding() { l.callSender.Store(nil) }

// forwardCharges is called with shards locked. It unlocks them if the successor has applied the call.
func (l *Limiter) forwardCharges(shards localcache.Shards, call Call, charges []Charge) (isApplied bool) {
	send := l.callSender.Load()
	if send == nil {
		return false
	}
	if l.coordinator != nil {
		l.notifySuccessor(shards, *send, call, charges)
		return false
	}
	l.counters.Unlock(shards)
	call.Charges = encodeCharges(charges)
	reply, err := (*send)(call)
	if err != nil || len(reply.Charges) != len(charges) {
		l.counters.Lock(shards)
		return false
	}
	for i := range charges {
		reply.Charges[i].storeResult(&charges[i])
	}
	return true
}

// notifySuccessor is forwardCharges with a shared store. The successor has a copy of the local usage, which it resends
// if the store has no record of a key. So the refund of a charge that precedes the export must change that copy too.
func (l *Limiter) notifySuccessor(shards localcache.Shards, send CallSender, call Call, charges []Charge) {
	switch {
	case call.Operation == operationTake:
		for i := range charges {
			charges[i].followsExport = true
		}
	case call.Operation == operationRefund && !charges[0].followsExport:
		l.counters.Unlock(shards)
		defer l.counters.Lock(shards)
		call.Charges = encodeCharges(charges)
		call.Charges[0].State = chargedStandalone
		_, _ = send(call) // without a successor there is no copy
	}
}

func encodeCharges(charges []Charge) []forwardedCharge {
	encoded := make([]forwardedCharge, len(charges))
	for i := range charges {
		charge := &charges[i]
		encoded[i] = forwardedCharge{RuleHash: charge.Rule.state.hash, Client: charge.Client, Label: charge.Label}
		encoded[i].loadResult(charge)
	}
	return encoded
}

// lockOrForward locks the table shard of charge, unless the successor has applied call.
func (l *Limiter) lockOrForward(call Call, charge *Charge) (isForwarded bool) {
	l.counters.Lock(charge.slot.Shard())
	if l.callSender.Load() == nil {
		return false
	}
	charges := []Charge{*charge}
	isForwarded = l.forwardCharges(charge.slot.Shard(), call, charges)
	*charge = charges[0]
	return isForwarded
}

// ApplyCall applies a predecessor's call, and returns the reply. A rule that this Limiter lacks allows the request.
func (l *Limiter) ApplyCall(now time.Time, call Call) Call {
	var charges []Charge
	var sources []*forwardedCharge
	for i := range call.Charges {
		source := &call.Charges[i]
		charge := Charge{Client: source.Client, Label: source.Label}
		if state := l.counters.rules.findConfiguredState(source.RuleHash); state != nil {
			charge.Rule, charge.slot = state.compiled.Load().rule, l.counters.NewSlot(state.newTableKey(source.Client))
		}
		if charge.Rule == nil {
			source.loadResult(&Charge{Decision: Decision{Allowed: true}})
			continue
		}
		source.storeResult(&charge)
		if l.coordinator == nil && charge.state != uncharged {
			charge.state = chargedStandalone // the process that made the charge may have had a store
		}
		charges, sources = append(charges, charge), append(sources, source)
	}
	if call.Operation == operationTake {
		l.TakeQuota(now, charges)
	}
	for i := range charges {
		switch call.Operation {
		case operationRefund:
			l.RefundCharge(now, &charges[i])
		case operationAdd:
			l.AddUsage(now, &charges[i], call.ExtraUsage)
		}
		sources[i].loadResult(&charges[i])
	}
	return call
}
