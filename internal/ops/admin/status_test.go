package admin

import (
	"strings"
	"testing"
	"time"

	"gateway/internal/admission/policy"
	"gateway/internal/config"
	"gateway/limit"
)

func TestStoreOutageSaysWhetherLimitsHold(t *testing.T) {
	newLimit := func(name string, onFailure limit.OnFailure) *policy.Limit {
		return &policy.Limit{Limit: &config.Limit{Name: name, OnFailure: onFailure}}
	}
	for expected, limits := range map[string][]*policy.Limit{
		"unreachable. Limits still hold: each":  {newLimit("site", limit.Split)},
		"unreachable. Limits do not hold: ever": {newLimit("site", limit.Allow)},
		"Limits hold only per gateway for a and b: each admits the whole quota. Limits refuse every request for c.": {
			newLimit("a", limit.Whole), newLimit("c", limit.Deny), newLimit("b", limit.Whole),
		},
	} {
		if actual := describeStoreOutage("redis", limit.StoreDown, limits); !strings.Contains(actual, expected) {
			t.Errorf("got %q, expected %q in it", actual, expected)
		}
	}
}

func TestClusterMarksOutdatedReports(t *testing.T) {
	now := time.Now()
	newReport := func(name string, age time.Duration) Gateway {
		return Gateway{Name: name, ReportedAt: now.Add(-age), Health: healthOK, Load: Load{Busy: 1}}
	}
	cluster := newCluster([]Gateway{
		newReport("restarted", time.Minute), newReport("killed", time.Minute), newReport("restarted", time.Second), newReport("other", 0),
	}, now)
	var actual []string
	for _, g := range cluster.Gateways {
		actual = append(actual, g.Name+" "+g.Health)
	}
	if strings.Join(actual, ", ") != "killed unreachable, other healthy, restarted healthy" || cluster.Totals.Busy != 2 {
		t.Errorf("got %q, with %d busy workers", actual, cluster.Totals.Busy)
	}
}
