package policy

import (
	"fmt"
	"testing"
	"time"

	"gateway/internal/routing/docroot"
	"gateway/internal/testutil/testenv"
)

func TestExemptDenyAndManualBans(t *testing.T) {
	f := newPolicyFixture(t, `
exempt: [10.0.0.0/8, 10.1.1.1]
deny: [10.1.0.0/16]
routes:
- {limits: {rate: 1/day}}
- {path: /admin/*, only: 192.0.2.0/24}
- {path: /hook, exempt: 198.51.100.0/24}
`)
	f.assertVerdict(Admitted, "GET /|from 10.0.0.1", "GET /|from 10.0.0.1", "GET /|from 10.1.1.1", "GET /|from 10.1.1.1", "GET /admin")
	f.assertVerdict(Forbidden, "GET /|from 10.1.1.2", "GET /ADMIN/x|from 10.0.0.1", "GET /admin|from 198.51.100.1")
	f.assertVerdict(Admitted, "GET /hook|from 198.51.100.1", "GET /hook|from 198.51.100.1")
	f.assertRemaining(1, "GET /|from 198.51.100.1")

	if f.policy.ParseKey("2001:db8::/64") != f.policy.ParseKey("2001:db8::1") {
		t.Error("a network and an address in it are different keys")
	}
	if err := f.state.limiter.BanClient(f.now, f.policy.ParseKey("2001:db8::1"), time.Hour); err != nil {
		t.Fatal(err)
	}
	if actual := f.completeRequest("GET /|from 2001:db8::2", 200); actual.Kind != Limited || !actual.Banned || actual.RetryAfter != time.Hour {
		t.Errorf("a banned network got %+v", actual)
	}
}

func TestARefusedRequestIsChargedToNoLimit(t *testing.T) {
	f := newPolicyFixture(t, `
routes:
- {limits: [{rate: 10/day}, {concurrent: 1}]}
- {path: /head, limits: {rate: 2/day}}
- {path: /body, limits: {rate: 1/day, key: 'param:email'}}
- {path: /body, params: {evil: '*'}, deny: true}
`)
	f.assertRemaining(2, "GET /head")
	f.assertRemaining(1, "POST /body|email=a")
	f.assertVerdict(BadRequest, "POST /body?email=b|email=c", "GET /body?email=b&email=c")
	f.assertVerdict(Forbidden, "POST /body|email=d&evil")
	f.assertRemaining(7, "GET /")
}

func TestLimitsThatNeedNoBodyDecideFirst(t *testing.T) {
	f := newPolicyFixture(t, "routes:\n- {limits: [{rate: 1/day}, {rate: 5/day, key: 'param:email'}]}")
	f.assertVerdict(Admitted, "POST /|email=a")
	rc := new(RequestContext)
	req, _ := parseTestRequest("POST /|email=b")
	body := &testBody{content: "email=b", arrivalTime: f.now}
	f.evaluateAndFinish(rc, req, body)
	if body.wasRead || rc.FindTightestCharge().Decision.Allowed {
		t.Errorf("the refusal waited for the body: %+v", rc.Charges)
	}
}

func TestSharedNamesCostAndSkip(t *testing.T) {
	f := newPolicyFixture(t, `
routes:
- {path: /a/*, limits: {name: shared, rate: 6/day, cost: 2}}
- {path: [/a/b, /c], limits: {name: shared, rate: 6/day, cost: 2}}
- {path: /a/free, params: {action: beat}, skip: shared}
`)
	f.assertVerdict(Admitted, "GET /a/b", "GET /c")
	f.assertRemaining(1, "GET /a")
	f.assertVerdict(Admitted, "GET /a/free?action=beat", "POST /a/free|action=beat")
	f.assertVerdict(Limited, "GET /a/free", "POST /a/free?action=beat|action=login")
}

func TestFilesDirectoriesAndInternalRoutes(t *testing.T) {
	root := testenv.CreateSite(t, map[string]string{"index.php": "", "a.css": "", "admin/index.php": "", "private/a.zip": ""})
	f := newPolicyFixture(t, fmt.Sprintf(`
upstreams: {site: {php: '127.0.0.1:1', root: %q}}
routes:
- {limits: [{rate: 2/day}, {name: all, rate: 6/day, static: true}]}
- {path: /admin/index.php, deny: true}
- {path: /private/*, internal: true, bandwidth: 1MB/s}
`, root))
	f.assertVerdict(Forbidden, "GET /admin/")
	f.assertVerdict(NotFound, "GET /private/a.zip", "GET //PRIVATE/a.zip")
	rc, _ := f.startRequest("GET /download")
	if err := f.policy.RouteInternal(rc, []byte("/private/%61.zip?x")); err != nil || rc.Target.Kind != docroot.File || string(rc.Target.Filename) != root+"/private/a.zip" {
		t.Errorf("X-Accel-Redirect led to %v %s, %v", rc.Target.Kind, rc.Target.Filename, err)
	}
	if rc.Settings.Bandwidth == nil {
		t.Error("the internal route's bandwidth does not apply")
	}
	f.assertRemaining(1, "POST /a.css")
	f.assertVerdict(Limited, "GET /missing.css")
	f.assertRemaining(4, "GET /a.css")
}

func TestDryRunsRefuseNothing(t *testing.T) {
	f := newPolicyFixture(t, `
routes:
- limits:
  - {rate: 1/day, dry_run: true}
  - {concurrent: 1, dry_run: true}
  - {rate: 1/s, algorithm: leaky_bucket, dry_run: true}
  - {rate: 9/day, key: 'param:a', missing: refuse, dry_run: true}
`)
	f.startRequest("GET /?a=1")
	for _, text := range []string{"GET /", "GET /?a=1&a=2"} {
		rc, verdict := f.startRequest(text)
		var allowed []bool
		for _, c := range rc.Charges {
			allowed = append(allowed, c.Decision.Allowed)
		}
		if verdict != (Verdict{}) || rc.FindTightestCharge() != nil || fmt.Sprint(allowed) != "[false false true false]" {
			t.Errorf("%s: got %+v with %v", text, verdict, allowed)
		}
	}
}

func TestTightestChargeAndItsHeaderValues(t *testing.T) {
	f := newPolicyFixture(t, `
routes:
- limits: [{name: slots, concurrent: 2}, {name: wide, rate: 10/s, burst: 50}]
- {path: /a, limits: [{name: minute, rate: 1/min}, {name: hour, rate: 1/hour}]}
`)
	rc, _ := f.startRequest("GET /")
	if q := rc.FindTightestCharge().Quota; q.PolicyHeader != `"wide";q=50;w=5` || q.HeaderPrefix != `"wide";r=` || q.CountText != "50" {
		t.Errorf("got %+v", q)
	}
	f.assertVerdict(Admitted, "GET /a")
	if actual := f.completeRequest("GET /a", 200); actual.Limit.Name != "hour" || actual.RetryAfter.Round(time.Second) != time.Hour {
		t.Errorf("got %s after %v", actual.Limit.Name, actual.RetryAfter)
	}
}

func TestDelayIncludesTheBodyTransferTime(t *testing.T) {
	f := newPolicyFixture(t, "routes:\n- {limits: [{rate: 1/s, algorithm: leaky_bucket}, {rate: 9/day, key: 'param:a'}]}")
	f.assertVerdict(Admitted, "GET /")
	rc := new(RequestContext)
	req, _ := parseTestRequest("POST /|a=1")
	if actual := f.evaluateAndFinish(rc, req, &testBody{content: "a=1", arrivalTime: f.now.Add(400 * time.Millisecond)}); actual.Delay != 600*time.Millisecond {
		t.Errorf("got %+v", actual)
	}
}

func TestSlotsAreReleasedAcrossReloads(t *testing.T) {
	const routes = "routes:\n- {limits: [{concurrent: 2}, {rate: 3/day}]}"
	f := newPolicyFixture(t, routes)
	old := f.policy
	first, _ := f.startRequest("GET /")
	second, _ := f.startRequest("GET /")
	f.loadConfig(routes)
	f.assertVerdict(Limited, "GET /", "GET /")
	f.assertVerdict(Admitted, "GET /|from 192.0.2.2")
	for _, rc := range []*RequestContext{first, first, second} {
		old.FinishRequest(rc, 0, f.now)
	}
	f.assertRemaining(1, "GET /")
	for i := range f.state.concurrency.shards {
		if remaining := f.state.concurrency.shards[i].inFlight; len(remaining) > 0 {
			t.Errorf("slots are left: %v", remaining)
		}
	}
}

func TestUpstreamTime(t *testing.T) {
	f := newPolicyFixture(t, "routes:\n- {limits: {upstream_time: 1s/min}}")
	for range 3 {
		rc, verdict := f.startRequest("GET /")
		if verdict.Kind != Admitted {
			t.Fatalf("got %+v", verdict)
		}
		f.policy.FinishRequest(rc, 400*time.Millisecond, f.now)
	}
	verdict := f.completeRequest("GET /", 200)
	if verdict.Kind != Limited {
		t.Fatalf("after 1.2 s: got %+v", verdict)
	}
	f.now = f.now.Add(verdict.RetryAfter)
	f.assertVerdict(Admitted, "GET /")
}

func TestOutcomes(t *testing.T) {
	for _, c := range []struct {
		option   string
		status   int
		header   string
		refunded bool
	}{
		{"refund_on: 302", 302, "A: b", true},
		{"refund_on: 302", 301, "A: b", false},
		{"count_on: [4xx, 500]", 200, "A: b", true},
		{"count_on: [4xx, 500]", 499, "A: b", false},
		{"refund_on: 'cookie:in_*'", 200, "Set-Cookie: in_1=x", true},
		{"refund_on: 'cookie:in_*'", 200, "Set-Cookie: in_1=x; Max-Age=0", false},
	} {
		f := newPolicyFixture(t, "routes:\n- {limits: {rate: 1/day, "+c.option+"}}")
		f.completeRequest("GET /", c.status, c.header)
		if _, verdict := f.startRequest("GET /"); (verdict.Kind == Admitted) != c.refunded {
			t.Errorf("%+v: the next request was %v", c, verdict.Kind)
		}
		f.assertVerdict(Limited, "GET /") // the outcome of the one before is unknown
	}
}
