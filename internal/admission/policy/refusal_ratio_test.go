package policy

import (
	"fmt"
	"testing"
	"time"
)

const fallbackRoutes = `
routes:
- fallback: {body: later, when_refused: 50%}
  limits: [{rate: 10/day, key: global}]
- {path: /own, limits: {rate: 1/day}}
`

func (f *policyFixture) assertFallback(expected bool, text string) {
	f.t.Helper()
	if actual := f.completeRequest(text, 200); actual.Kind != Limited || actual.Fallback != expected {
		f.t.Errorf("%s: got %+v, expected a refusal whose Fallback is %v", text, actual, expected)
	}
}

func buildClientRequest(i int) string { return fmt.Sprintf("GET /|from 10.0.%d.%d", i/256, i%256) }

func TestManyRefusedClientsEnableTheFallbackForTenSeconds(t *testing.T) {
	f := newPolicyFixture(t, fallbackRoutes)
	f.assertRemaining(10, "GET /")
	for i := range 9 {
		f.assertFallback(false, buildClientRequest(i))
	}
	f.loadConfig(fallbackRoutes)
	f.now = f.now.Add(9 * time.Second)
	f.assertFallback(true, buildClientRequest(9))
	f.now = f.now.Add(time.Second)
	f.assertFallback(true, buildClientRequest(10)) // the admitted ones have left the window
}

func TestOneClientCannotEnableTheFallbackForOthers(t *testing.T) {
	f := newPolicyFixture(t, fallbackRoutes)
	for range 500 {
		f.completeRequest("GET /own", 200)
	}
	for range 500 {
		f.completeRequest("GET /", 200)
	}
	f.assertFallback(true, "GET /")
	f.assertFallback(false, "GET /own")
	for i := range 5 {
		f.assertFallback(false, buildClientRequest(i))
	}
}

func TestOldRefusalsExpire(t *testing.T) {
	f := newPolicyFixture(t, "routes:\n- {fallback: {body: later, when_refused: 50%}, limits: {rate: 10/5s, key: global}}")
	for i := range 300 {
		f.completeRequest(buildClientRequest(i), 200)
	}
	f.assertFallback(true, "GET /")
	f.now = f.now.Add(10 * time.Second)
	f.assertRemaining(10, "GET /")
	f.assertFallback(false, "GET /")
}

func (f *policyFixture) adaptForSeconds(seconds int, saturated func(upstream string) bool) {
	for range seconds {
		f.now = f.now.Add(time.Second)
		f.policy.AdaptRates(f.now, saturated)
	}
}

func TestAdaptiveLimitsFollowTheirOwnUpstreamAndTheCPU(t *testing.T) {
	const text = `
upstreams: {a: {http: '127.0.0.1:1', workers: 1}, b: {http: '127.0.0.1:2', workers: 1}}
routes:
- {path: /a, upstream: a, limits: {rate: 20/min, adaptive: true}}
- {path: /b, upstream: b, limits: {rate: 20/min, adaptive: true}}
`
	f, never := newPolicyFixture(t, text), func(string) bool { return false }
	f.assertVerdict(Admitted, "GET /a", "GET /b")
	f.adaptForSeconds(60, func(upstream string) bool { return upstream == "a" })
	f.loadConfig(text)
	f.assertRemaining(5, "GET /a|from 10.0.0.1")
	f.assertRemaining(20, "GET /b|from 10.0.0.1")
	f.adaptForSeconds(20, never)
	f.assertRemaining(20, "GET /a|from 10.0.0.2")
	f.adaptForSeconds(20, func(string) bool { return true }) // as when the CPU is saturated
	f.assertRemaining(5, "GET /b|from 10.0.0.2")
}
