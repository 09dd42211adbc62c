package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"gateway/internal/ops/metrics"
)

const (
	// ReportInterval is how often to call PublishReport.
	ReportInterval = 2 * time.Second
	// maxReportAge allows for missed reports, and for clocks that differ by a few seconds.
	maxReportAge  = 10 * time.Second
	reportTimeout = 500 * time.Millisecond
)

// The values of Gateway.Health.
const (
	healthOK       = "healthy"
	healthIncident = "incident"
	healthSilent   = "unreachable"
)

// Cluster is the gateways that share the store.
type Cluster struct {
	Gateways []Gateway `json:"gateways"`
	// Totals sums the gateways that are reporting.
	Totals Load `json:"totals"`
}

// Gateway is the report that a gateway publishes in the store.
type Gateway struct {
	// Name is its host name and first listen address.
	Name          string    `json:"name"`
	Version       string    `json:"version"`
	UptimeSeconds int64     `json:"uptime_seconds"`
	ReportedAt    time.Time `json:"reported_at"`
	// Self marks the gateway that responded.
	Self bool `json:"self,omitzero"`
	// Health is healthy, incident (see Incidents) or unreachable (it has stopped reporting).
	Health    string   `json:"health"`
	Incidents []string `json:"incidents,omitempty"`
	Load
}

// Load is the recent traffic of a gateway, and the sums over its upstreams.
type Load struct {
	LastMinute metrics.Outcomes `json:"last_minute"`
	Busy       int              `json:"busy"`
	Queued     int              `json:"queued"`
}

func (s *Server) buildReport(status *Status, now time.Time) Gateway {
	report := Gateway{
		Name: s.sources.GatewayName(), Version: status.Version, UptimeSeconds: status.UptimeSeconds, ReportedAt: now.UTC(),
		Health: healthOK, Incidents: status.Incidents, Load: Load{LastMinute: status.LastMinute.Outcomes},
	}
	if len(status.Incidents) > 0 {
		report.Health = healthIncident
	}
	for i := range status.Upstreams {
		if u := &status.Upstreams[i]; !u.SharesWorkers {
			report.Busy, report.Queued = report.Busy+u.Busy, report.Queued+u.Queued
		}
	}
	return report
}

// PublishReport writes this gateway's health to the shared store, if there is one.
func (s *Server) PublishReport() {
	if s.sources.Reports == nil {
		return
	}
	status := s.buildStatus(s.sources.Metrics.Snapshot())
	if report, err := json.Marshal(s.buildReport(&status, time.Now())); err == nil && status.Store.Up {
		ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
		defer cancel()
		_ = s.sources.Reports.PublishReport(ctx, report) // The limiter logs an unreachable store, and the next call retries.
	}
}

// RemoveReport tells the other gateways that this one has stopped on purpose.
func (s *Server) RemoveReport() {
	if s.sources.Reports != nil && isStoreUp(s.sources.Limiter.Stats().Store) {
		ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
		defer cancel()
		_ = s.sources.Reports.RemoveReport(ctx) // It expires otherwise.
	}
}

// addCluster reads the other gateways' reports into status, unless the store is absent or down.
func (s *Server) addCluster(ctx context.Context, status *Status) {
	if s.sources.Reports == nil || !status.Store.Up {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	reports, err := s.sources.Reports.ListReports(ctx, status.Store.Gateways-1)
	if err != nil {
		status.Warnings = append(status.Warnings, fmt.Sprintf("The list of gateways may be incomplete: %v.", err))
	}
	now := time.Now()
	gateways := []Gateway{s.buildReport(status, now)}
	gateways[0].Self = true
	for _, report := range reports {
		var gateway Gateway
		if json.Unmarshal(report, &gateway) == nil {
			gateways = append(gateways, gateway)
		}
	}
	status.Cluster = newCluster(gateways, now)
	for i := range status.Cluster.Gateways {
		if g := &status.Cluster.Gateways[i]; g.Health == healthSilent {
			status.Warnings = append(status.Warnings, fmt.Sprintf("Gateway %s has not reported for %s. It has crashed, or cannot reach the store.",
				g.Name, now.Sub(g.ReportedAt).Round(time.Second)))
		} else if !g.Self && len(g.Incidents) > 0 && len(status.Incidents) == 0 {
			status.Warnings = append(status.Warnings, fmt.Sprintf("Gateway %s has an incident. %s", g.Name, g.Incidents[0]))
		}
	}
}

// newCluster omits the outdated report of a gateway that has started again.
func newCluster(gateways []Gateway, now time.Time) *Cluster {
	slices.SortFunc(gateways, func(a, b Gateway) int { return cmp.Or(cmp.Compare(a.Name, b.Name), b.ReportedAt.Compare(a.ReportedAt)) })
	cluster := new(Cluster)
	for i := range gateways {
		g := &gateways[i]
		if now.Sub(g.ReportedAt) > maxReportAge {
			if i > 0 && gateways[i-1].Name == g.Name {
				continue
			}
			g.Health, g.Incidents, g.Load = healthSilent, nil, Load{}
		}
		cluster.Gateways = append(cluster.Gateways, *g)
		cluster.Totals.LastMinute.Add(g.LastMinute)
		cluster.Totals.Busy += g.Busy
		cluster.Totals.Queued += g.Queued
	}
	return cluster
}

func (c *Cluster) buildRows() [][]string {
	formatRow := func(name, version, health string, load *Load) []string {
		return []string{name, version, health, formatCount(load.Busy), formatCount(load.Queued), formatCounts(load.LastMinute.ListCounts())}
	}
	rows := [][]string{{"GATEWAY", "VERSION", "HEALTH", "BUSY", "QUEUED", "LAST MINUTE"}}
	for i := range c.Gateways {
		g := &c.Gateways[i]
		rows = append(rows, formatRow(g.Name, g.Version, g.Health, &g.Load))
	}
	return append(rows, formatRow("Total", "", "", &c.Totals))
}

// formatCounts lists the counts that are not zero.
func formatCounts(counts []metrics.NamedCount) string {
	var items []string
	for _, c := range counts {
		if c.Count > 0 {
			items = append(items, formatCount(c.Count)+" "+c.Name)
		}
	}
	return cmp.Or(strings.Join(items, ", "), "none")
}
