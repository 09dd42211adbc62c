package metrics

// Snapshot holds the metrics at one instant, including every request recorded before it.
type Snapshot struct {
	Totals
	LastMinute Totals
	Reloads    Reloads
	Panics     uint64
	// Limits is keyed by name. A limit added since the last Tick may be absent.
	Limits map[string]Limit
}

// Limit is one limit's metrics.
type Limit struct {
	Decisions  Decisions `json:"decisions"`
	Decided    Decided   `json:"decided"`
	LastMinute Decisions `json:"last_minute"`
	PerSecond  PerSecond `json:"per_second"`
	TopClients []Client  `json:"top_clients,omitempty"`
}

// PerSecond is a limit's last minute, oldest second first.
type PerSecond struct {
	Admitted [minuteSeconds]uint64 `json:"admitted"`
	// Over is the requests refused, or that would have been without dry_run.
	Over [minuteSeconds]uint64 `json:"over"`
}

// Second is one second of history.
type Second struct {
	// Time is when it ended, in Unix seconds.
	Time int64 `json:"time"`
	Traffic
	// Failed counts responses with a 5xx status, from the upstream or the gateway.
	Failed   uint64   `json:"failed"`
	Outcomes Outcomes `json:"outcomes"`
}

// Snapshot returns the current metrics.
func (r *Recorder) Snapshot() Snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.collectShards()
	snapshot := Snapshot{Totals: r.totals, Reloads: r.reloads, Panics: r.panicCount.Load(), Limits: make(map[string]Limit, len(r.limits))}
	for tick := max(r.tickCount-minuteSeconds+1, 0); tick <= r.tickCount; tick++ {
		snapshot.LastMinute.add(&r.seconds[tick%len(r.seconds)].Totals)
	}
	for name, record := range r.limits {
		snapshot.Limits[name] = record.buildSnapshot(r.tickCount)
	}
	return snapshot
}

func (l *limitRecord) buildSnapshot(tickCount int) Limit {
	snapshot := Limit{Decisions: l.decisions, Decided: l.decided, TopClients: l.clients.listTopClients()}
	for i := range minuteSeconds {
		// The oldest second follows the current one in the ring buffer. PerSecond excludes
		// the current second, which is incomplete; LastMinute includes it.
		completed := l.seconds[(tickCount+1+i)%len(l.seconds)]
		snapshot.PerSecond.Admitted[i] = completed.Admitted
		snapshot.PerSecond.Over[i] = completed.Refused + completed.DryRun
		snapshot.LastMinute.add(l.seconds[(tickCount+2+i)%len(l.seconds)])
	}
	return snapshot
}

// History returns up to five minutes of complete seconds, oldest first.
func (r *Recorder) History() []Second {
	r.mu.Lock()
	defer r.mu.Unlock()
	history := make([]Second, 0, historySeconds)
	for tick := max(r.tickCount-historySeconds, 0); tick < r.tickCount; tick++ {
		s := &r.seconds[tick%len(r.seconds)]
		history = append(history, Second{Time: s.end.Unix(), Traffic: s.Requests, Failed: s.Responses[5], Outcomes: s.Outcomes})
	}
	return history
}
