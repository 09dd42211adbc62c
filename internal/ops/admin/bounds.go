package admin

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"gateway/internal/transport/fairshare"
)

// boundWarningDuration is how long a bound stays in Status.Warnings after it was reached.
const boundWarningDuration = time.Minute

// Bound is a resource that all clients share. When it is exhausted, the heaviest client is evicted.
type Bound struct {
	// Name is descriptors, memory, buffers or admin_connections.
	Name string `json:"name"`
	// Unit is bytes or count.
	Unit     string `json:"unit"`
	Used     int64  `json:"used"`
	Capacity int64  `json:"capacity"`
	// Evicted counts the connections, requests and bodies that were evicted or refused.
	Evicted uint64 `json:"evicted"`
	// Reached is true if the bound was reached in the last minute.
	Reached bool `json:"reached"`
	// ReachedAt is when it was last reached, and Client the address or network that used the most then.
	ReachedAt time.Time `json:"reached_at,omitzero"`
	Client    string    `json:"client,omitempty"`
}

// boundDescriptions has the unit of each bound, and its name in a sentence.
var boundDescriptions = map[string]struct{ unit, title string }{
	"descriptors":       {"count", "file descriptors for clients"},
	"memory":            {"bytes", "connection memory"},
	"buffers":           {"bytes", "buffered bodies"},
	"admin_connections": {"count", "admin connections"},
}

func (s *Server) buildBounds(now time.Time) (bounds []Bound) {
	for _, stats := range append(s.sources.ConnectionStats(), s.sources.Budget.GetStats(), s.adminConnections.GetStats()) {
		bounds = append(bounds, newBound(stats, now))
	}
	return bounds
}

func newBound(stats fairshare.Stats, now time.Time) Bound {
	return Bound{
		Name: stats.Name, Unit: boundDescriptions[stats.Name].unit, Used: stats.Used, Capacity: stats.Capacity, Evicted: stats.EvictedCount,
		Reached: now.Sub(stats.ReachedAt) < boundWarningDuration, ReachedAt: stats.ReachedAt, Client: stats.HeaviestClient,
	}
}

func (b *Bound) formatAmount(amount int64) string {
	if b.Unit == "bytes" {
		return humanize.IBytes(uint64(amount))
	}
	return humanize.Comma(amount)
}

// FormatWarning returns a sentence about a bound that was reached.
func (b *Bound) FormatWarning() string {
	return fmt.Sprintf("The bound on %s (%s) was reached in the last minute. The heaviest client was %s. Evictions since the start: %s.",
		boundDescriptions[b.Name].title, b.formatAmount(b.Capacity), b.Client, formatCount(b.Evicted))
}

func buildBoundWarnings(bounds []Bound) (warnings []string) {
	for i := range bounds {
		if bounds[i].Reached {
			warnings = append(warnings, bounds[i].FormatWarning())
		}
	}
	return warnings
}

func formatBounds(bounds []Bound) string {
	parts := make([]string, len(bounds))
	for i := range bounds {
		b := &bounds[i]
		parts[i] = fmt.Sprintf("%s %s of %s", strings.ReplaceAll(b.Name, "_", " "), b.formatAmount(b.Used), b.formatAmount(b.Capacity))
	}
	return strings.Join(parts, ", ")
}

func (s metricSink) collectBoundMetrics(bounds []Bound) {
	used := s.newGauge("bound_used", "Usage of a shared resource: bytes for memory and buffers, otherwise a count.", "bound")
	capacity := s.newGauge("bound_capacity", "The usage at which the heaviest client is evicted.", "bound")
	evictions := s.newCounter("bound_evictions_total", "Connections, requests and bodies evicted or refused at a bound.", "bound")
	reached := s.newGauge("bound_reached", "1 for a minute after a bound was reached. At most one series per bound.", "bound", "client")
	for _, b := range bounds {
		used(float64(b.Used), b.Name)
		capacity(float64(b.Capacity), b.Name)
		evictions(float64(b.Evicted), b.Name)
		if b.Reached {
			reached(1, b.Name, b.Client)
		}
	}
}
