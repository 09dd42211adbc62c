package policy

import (
	"fmt"
	"strings"
	"testing"

	"gateway/internal/transport/httpmsg"
)

const (
	largeLimit = "- {limits: {rate: 1000000000/s}}\n"
	twoLimits  = largeLimit + "- {path: /api/*, limits: {rate: 1000000000/min}}\n"
)

func buildLargeConfig() string {
	var text strings.Builder
	text.WriteString("routes:\n- {upstream: site}\n" + largeLimit)
	for i := range 200 {
		for _, match := range []string{"path: /api/exact%d", "path: /prefix%d/*", "path: /api/*/star%d", "host: site%d.test", `path: '~^/api/regexp%d/\d+$'`} {
			fmt.Fprintf(&text, "- {"+match+", limits: {rate: 5/s}}\n", i)
		}
	}
	text.WriteString("deny:\n")
	for i := range 10_000 {
		fmt.Fprintf(&text, "- %d.%d.%d.0/24\n", 150+i%50, i/50, 1+i%200)
	}
	return text.String()
}

var benchmarkCases = []struct{ name, config, request string }{
	{"no limit", "", "GET /api/items/7"},
	{"one limit", "routes:\n" + largeLimit, "GET /api/items/7"},
	{"two limits", "routes:\n" + twoLimits, "GET /api/items/7"},
	{"refused", "routes:\n- {limits: {rate: 1/day}}", "GET /api/items/7"},
	{"1000 routes and 10000 ranges", buildLargeConfig(), "GET /api/items/7"},
	{"merged settings", "routes:\n- {headers: {A: b}}\n- {path: /api/*, timeout: 1s}\n" + largeLimit, "GET /api/items/7"},
	{"behind a proxy", "trusted_proxies: 192.0.2.0/24\nroutes:\n" + largeLimit, "GET /api/items/7|X-Forwarded-For: 2001:db8::1"},
	{"concurrent", "routes:\n- {limits: {concurrent: 9}}", "GET /api/items/7"},
	{"header key", "routes:\n- {limits: {rate: 1000000000/s, key: 'header:X-Key'}}", "GET /api/items/7|X-Key: 0123456789abcdef"},
	{"wordpress", "routes:\n- {preset: wordpress}", "GET /2030/01/hello-world/"},
}

func (f *policyFixture) evaluateAndFinish(rc *RequestContext, req *httpmsg.Request, body BodyReader) Verdict {
	f.policy.IdentifyClient(rc, req)
	verdict, err := f.policy.Evaluate(rc, body, f.now)
	if err != nil {
		f.t.Fatal(err)
	}
	f.policy.FinishRequest(rc, 0, f.now)
	return verdict
}

func TestDecidingAllocatesNothing(t *testing.T) {
	for _, c := range benchmarkCases {
		f, rc := newPolicyFixture(t, c.config), new(RequestContext)
		req, _ := parseTestRequest(c.request)
		if allocations := testing.AllocsPerRun(100, func() { f.evaluateAndFinish(rc, req, nil) }); allocations > 0 {
			t.Errorf("%s: %v allocations", c.name, allocations)
		}
	}
}

func BenchmarkDecide(b *testing.B) {
	for _, c := range benchmarkCases {
		b.Run(c.name, func(b *testing.B) {
			f, rc := newPolicyFixture(b, c.config), new(RequestContext)
			req, _ := parseTestRequest(c.request + "|User-Agent: benchmark|Accept: */*")
			b.ReportAllocs()
			for b.Loop() {
				f.evaluateAndFinish(rc, req, nil)
			}
		})
	}
}
