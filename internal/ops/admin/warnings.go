package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"gateway/internal/admission/policy"
	"gateway/internal/backend/upstream"
	"gateway/internal/config"
	"gateway/internal/ops/metrics"
	"gateway/limit"
)

const (
	// minCauseShare is the fraction of worker time from which a name is given as the cause of an overload.
	minCauseShare  = 0.3
	maxNamedLimits = 5
)

// buildIncidents describes what affects clients now: its cause, and what the gateway does about it.
func (s *Server) buildIncidents(status *Status, storeState limit.StoreState, now time.Time) []string {
	incidents := []string{}
	getCause := sync.OnceValue(func() string { return describeHeaviestUsage(s.sources.Metrics.GetTop(5)) })
	for i := range status.Upstreams {
		u := &status.Upstreams[i]
		if outage := u.describeOutage(); outage != "" {
			incidents = append(incidents, outage)
		}
		if u.Overloaded && u.Workers > 0 && !u.SharesWorkers {
			incidents = append(incidents, u.describeOverload(getCause(), status.LastMinute.Outcomes))
		}
	}
	if status.Store.Kind != noStore && !status.Store.Up {
		incidents = append(incidents, describeStoreOutage(status.Store.Kind, storeState, s.sources.Policy().Limits()))
	}
	incidents = append(incidents, buildBoundWarnings(status.Bounds)...)
	if s.keyEvictions.hasIncreasedRecently(status.Counters.Evictions, now) {
		incidents = append(incidents, fmt.Sprintf("The table of counters is full (max_keys is %s). "+
			"The gateway evicts the counters that are furthest from their limit, and those clients start again at zero.", formatCount(status.Counters.MaxKeys)))
	}
	if s.banEvictions.hasIncreasedRecently(status.BanEvictions, now) {
		incidents = append(incidents, "The table of bans is full. Each new ban ends an earlier one of the limit with the most bans; raise max_keys to keep more.")
	}
	return incidents
}

func (u *Upstream) describeOutage() string {
	var causes []string
	for _, server := range u.Servers {
		if server.Breaker != upstream.BreakerClosed.String() {
			cause := cmp.Or(server.Error, "failing")
			if _, rest, found := strings.Cut(cause, strings.TrimPrefix(server.Address, "unix:")+": "); found {
				cause = rest // without the repeated address
			}
			causes = append(causes, fmt.Sprintf("%s (%s)", server.Address, cause))
		}
	}
	switch len(causes) {
	case 0:
		return ""
	case len(u.Servers):
		return fmt.Sprintf("Upstream %s is down: %s. Its requests get 503, or a fallback or stale cached page if their route has one. "+
			"The gateway keeps probing it, and resumes as soon as it responds.", u.Name, strings.Join(causes, ", "))
	}
	return fmt.Sprintf("Upstream %s has lost %d of its %d servers: %s. The gateway sends requests to the others, and keeps probing.",
		u.Name, len(causes), len(u.Servers), strings.Join(causes, ", "))
}

func (u *Upstream) describeOverload(cause string, recent metrics.Outcomes) string {
	text := fmt.Sprintf("Upstream %s is overloaded: %d of %d workers are busy, with %s in the queue.%s The gateway serves known clients first",
		u.Name, u.Busy, u.Workers, english.Plural(u.Queued, "request", ""), cause)
	if u.Busy < u.Workers && u.Queued > 0 {
		text += ", and keeps workers free for them"
	}
	if recent.Challenged+recent.Dropped > 0 {
		text += ". In the last minute: " + formatCounts([]metrics.NamedCount{{Name: "challenged", Count: recent.Challenged}, {Name: "dropped", Count: recent.Dropped}})
	}
	return text + "."
}

// describeHeaviestUsage returns a sentence, after a space, about the path and the source that dominate the workers, or "".
func describeHeaviestUsage(top metrics.Top) string {
	var causes []string
	addCause := func(kind string, entries []metrics.TopEntry) bool {
		if len(entries) == 0 || entries[0].Share < minCauseShare {
			return false
		}
		causes = append(causes, fmt.Sprintf("%s %s (%.0f%%)", kind, entries[0].Name, 100*entries[0].Share))
		return true
	}
	if addCause("path", top.Paths); !addCause("client", top.Clients) {
		addCause("network", top.Networks)
	}
	if len(causes) == 0 {
		return ""
	}
	return " The most worker time goes to " + strings.Join(causes, " and ") + "."
}

// describeStoreOutage says whether the limits still hold, which depends on each one's on_failure.
func describeStoreOutage(kind string, state limit.StoreState, limits []*policy.Limit) string {
	text := fmt.Sprintf("The shared store (%s) is unreachable.", kind)
	if state == limit.StoreDegraded {
		text = fmt.Sprintf("The shared store (%s) has an unreachable shard, which affects only that shard's keys.", kind)
	}
	names := map[limit.OnFailure][]string{}
	for _, l := range limits {
		if l.Kind != config.LimitConcurrent && !l.DryRun {
			names[l.OnFailure] = append(names[l.OnFailure], l.Name)
		}
	}
	for onFailure, effect := range [...]string{
		limit.Split: "Limits still hold%s: each gateway admits its share of the quota.",
		limit.Whole: "Limits hold only per gateway%s: each admits the whole quota.",
		limit.Allow: "Limits do not hold%s: every request is admitted.",
		limit.Deny:  "Limits refuse every request%s.",
	} {
		affected, scope := names[limit.OnFailure(onFailure)], ""
		if len(affected) > maxNamedLimits {
			affected = append(slices.Clip(affected[:maxNamedLimits]), "others")
		}
		if len(names) > 1 {
			scope = " for " + english.WordSeries(affected, "and")
		}
		if len(affected) > 0 {
			text += " " + fmt.Sprintf(effect, scope)
		}
	}
	return text + " The gateway reconnects automatically."
}

// buildWarnings returns the incidents, and then what needs attention without being urgent.
func (s *Status) buildWarnings(recentUntrustedCount uint64, upstreams []upstream.Stats) []string {
	warnings := append([]string{}, s.Incidents...)
	warnIf := func(condition bool, warning string) {
		if condition {
			warnings = append(warnings, warning)
		}
	}
	warnIf(s.Reloads.LastFailed,
		"The last reload failed, so the previous config is still in use. `gateway reload` shows why.")
	warnIf(recentUntrustedCount > 0,
		"Forwarding headers are arriving from untrusted addresses, and are dropped. "+
			"If a proxy is in front of the gateway, list it under trusted_proxies, or all its clients count as one client.")
	warnIf(s.DroppedLogLines > 0,
		fmt.Sprintf("The access log's output was blocked or failed. Lines dropped: %d.", s.DroppedLogLines))
	warnIf(s.Panics > 0,
		fmt.Sprintf("Requests that caused a panic in the gateway: %d. Its log has the stack traces.", s.Panics))
	for i := range upstreams {
		warnIf(upstreams[i].WorkersWarning != "", upstreams[i].WorkersWarning)
	}
	return warnings
}

// increaseTracker remembers when a cumulative counter was last seen to increase.
type increaseTracker struct {
	mu          sync.Mutex
	count       uint64
	increasedAt time.Time
}

func (t *increaseTracker) hasIncreasedRecently(count uint64, now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if count > t.count {
		t.count, t.increasedAt = count, now
	}
	return now.Sub(t.increasedAt) < boundWarningDuration
}

// SampleEvictions dates the evictions for the warnings. Call it every few seconds.
func (s *Server) SampleEvictions() {
	now, stats := time.Now(), s.sources.Limiter.Stats()
	s.keyEvictions.hasIncreasedRecently(stats.Evictions, now)
	s.banEvictions.hasIncreasedRecently(stats.BanEvictions, now)
}
