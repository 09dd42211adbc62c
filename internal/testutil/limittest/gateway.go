package limittest

import (
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/limit"
)

// LongPeriod is longer than any test, so that a window rarely ends during one.
const LongPeriod = limit.MaxPeriod

// Gateway is a Limiter with one rule and a captured log.
type Gateway struct {
	*limit.Limiter
	Rule *limit.Rule
	Now  func() time.Time

	log testenv.LogBuffer
}

// NewGateway starts a gateway that closes when the test ends. Its timeout is
// long unless the options set one, so that a busy machine is not a failure.
func NewGateway(t *testing.T, options limit.Options, rule *limit.Rule) *Gateway {
	t.Helper()
	return NewRestoredGateway(t, options, rule, func(*Gateway) {})
}

// NewRestoredGateway is NewGateway, and calls restore just before the gateway starts.
func NewRestoredGateway(t *testing.T, options limit.Options, rule *limit.Rule, restore func(*Gateway)) *Gateway {
	t.Helper()
	g := &Gateway{Rule: rule, Now: options.Now}
	if g.Now == nil {
		g.Now = time.Now
	}
	if options.Timeout == 0 {
		options.Timeout = 10 * time.Second
	}
	options.Log = g.log.NewLogger()
	g.Limiter = limit.New(options)
	g.SetRules(g.Now(), []*limit.Rule{rule})
	restore(g)
	g.Start()
	t.Cleanup(g.Close)
	return g
}

// CountLogMatches returns the number of occurrences of text in the log.
func (g *Gateway) CountLogMatches(text string) int { return g.log.CountMatches(text) }

// SendRequest makes one request for a client.
func (g *Gateway) SendRequest(client string) *limit.Charge {
	charges := []limit.Charge{{Rule: g.Rule, Client: limit.ParseClient(client)}}
	g.TakeQuota(g.Now(), charges)
	return &charges[0]
}

// Cluster is a set of gateways that share a store.
type Cluster []*Gateway

// SendRequests sends a client's requests to the gateways round-robin, and returns how many were allowed.
func (c Cluster) SendRequests(client string, requests int) (allowed int) {
	for i := range requests {
		if c[i%len(c)].SendRequest(client).Decision.Allowed {
			allowed++
		}
	}
	return allowed
}

// AssertAdmitted sends requests, and fails the test unless exactly expected are allowed.
func (c Cluster) AssertAdmitted(t *testing.T, client string, requests, expected int) {
	t.Helper()
	if got := c.SendRequests(client, requests); got != expected {
		t.Fatalf("%s: %d of %d requests were allowed, expected %d", client, got, requests, expected)
	}
}

// CountStoreCalls returns how many calls the gateways have made to the store.
func (c Cluster) CountStoreCalls() (requests uint64) {
	for _, g := range c {
		requests += g.Stats().StoreCalls
	}
	return requests
}

// WaitUntilConverged waits until every gateway is in StoreUp and counts exactly len(c) members.
func (c Cluster) WaitUntilConverged(t *testing.T) {
	t.Helper()
	c.WaitUntil(t, "the cluster to converge", func(g *Gateway) bool {
		stats := g.Stats()
		return stats.Store == limit.StoreUp && stats.Gateways == len(c)
	})
}

// WaitUntil waits until condition holds for every gateway.
func (c Cluster) WaitUntil(t *testing.T, description string, condition func(*Gateway) bool) {
	t.Helper()
	testenv.WaitUntil(t, description, func() bool {
		for _, g := range c {
			if !condition(g) {
				return false
			}
		}
		return true
	})
}

// StoreFactory returns a new connection to the same store on each call.
type StoreFactory func() limit.Store

// Cluster starts three gateways and waits for them to converge.
func (open StoreFactory) StartCluster(t *testing.T, timeout time.Duration, rule func() *limit.Rule) Cluster {
	t.Helper()
	c := make(Cluster, 3)
	for i := range c {
		c[i] = NewGateway(t, limit.Options{Store: open(), Timeout: timeout}, rule())
	}
	c.WaitUntilConverged(t)
	return c
}

// NewRuleFactory returns a constructor of rules that allow 100 requests per LongPeriod.
func NewRuleFactory(algorithm limit.Algorithm) func() *limit.Rule {
	return func() *limit.Rule {
		return &limit.Rule{Name: "hundred", Algorithm: algorithm, Count: 100, Period: LongPeriod, SyncAt: 0.8}
	}
}
