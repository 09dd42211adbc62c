//go:build !race

package policy

import (
	"fmt"
	"testing"
)

func TestConditionsAndRewritesAllocateNothing(t *testing.T) {
	routes := `routes:
- {unless: {path: /a, cookie: {id: '~^1'}}, limits: 1000000/s, request_headers: {X-A: b}}
- {path: /page, when: {params: {id: '*'}}, rewrite: '/new{path}', remove_headers: X-B}
- {path: /PAGE, request_headers: {X-C: d}, cache: false}
`
	for i := range 100 {
		routes += fmt.Sprintf("- {when: {%s}, deny: true}\n", fmt.Sprintf([]string{"header: {User-Agent: '~crawler%d'}", "ip: 10.0.0.%d"}[i%2], i))
	}
	f, rc := newPolicyFixture(t, routes), new(RequestContext)
	request, _ := parseTestRequest("GET /page?id=1|User-Agent: Mozilla/5.0|Cookie: id=1")
	allocations := testing.AllocsPerRun(100, func() {
		f.policy.IdentifyClient(rc, request)
		verdict, err := f.policy.Evaluate(rc, nil, f.now)
		if target := f.policy.BuildUpstreamRequest(rc, request, rc.Query).Target; err != nil || verdict.Kind != Admitted || string(target) != "/new/page?id=1" {
			t.Fatalf("actual %v, %v and %s", verdict.Kind, err, target)
		}
		f.policy.FinishRequest(rc, 0, f.now)
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
