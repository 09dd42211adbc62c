package policy

import (
	"strings"
	"testing"

	"gateway/internal/config"
)

const restRouteParam = "routes:\n- {route_param: {name: rest_route, prefix: /api}}\n"

func TestOverrideOfProtectiveSettingNeedsEveryAlias(t *testing.T) {
	f := newPolicyFixture(t, restRouteParam+`
- {respond: 503, challenge: always, cache: false}
- {path: [/api/ok, /ping], rewrite: "/index.php?rest_route=/status", challenge: off, cache: 1h}`)
	for request, expected := range map[string]bool{
		"GET /other": true, "GET /api/ok": false, "GET /ping": false, "GET /PING": true,
		"GET /api/ok?rest_route=/users": true, "GET /users/../ping": true, "POST /ping|rest_route=/users": true,
	} {
		rc, _ := f.startRequest(request)
		s := rc.Settings
		if (s.Respond != nil) != expected || (s.Challenge == config.ChallengeAlways) != expected || s.Cache.Enabled == expected {
			t.Errorf("%s: respond %v, challenge %v and cache %v, expected protection %v", request, s.Respond, s.Challenge, s.Cache.Enabled, expected)
		}
	}
}

func TestAliasGetsRequestHeaderValueOnlyForTheSameHandler(t *testing.T) {
	f := newPolicyFixture(t, restRouteParam+`
- {path: /api/hook, methods: POST, request_headers: {X-Role: hook}}
- {path: /staff/reports, request_headers: {X-Role: reports}}
- {path: /staff/*, request_headers: {X-Role: staff}}
- {path: /staff/guest, request_headers: {X-Role: ""}}
- {path: /key, when: {header: {X-Key: Secret}}, request_headers: {X-Role: key}}
- {path: /docs, request_headers: {X-Role: file}}
- {path: /docs/, request_headers: {X-Role: directory}}`)
	const removed, unchanged = "", "the client's"
	for request, expected := range map[string]string{
		"POST /api/hook": "hook", "POST /index.php/API/hook/": "hook", "POST /?rest_route=/hook": "hook", "POST /|rest_route=/hook": "hook",
		"POST /admin.php?rest_route=/hook": removed, "POST /?rest_route=/hook|rest_route=/users": removed,
		"GET /api/hook?_method=POST": removed, "GET /api/hook": unchanged, "GET /staff/../admin": removed,
		"GET /STAFF/a": "staff", "GET /STAFF/reports": "reports", "GET /staff/REPORTS": "reports", "GET /staff/GUEST": removed,
		"GET /key|X-Key: Secret": "key", "GET /key|X-Key: secret": removed,
		"GET /docs": "file", "GET /docs/": "directory", "GET /other": unchanged,
	} {
		rc, _ := f.startRequest(request)
		actual := unchanged
		if rc.Settings.RequestHeaders.Has("X-Role") {
			actual = string(rc.Settings.RequestHeaders.Get("X-Role"))
		}
		if actual != expected {
			t.Errorf("%s: X-Role is %q, expected %q", request, actual, expected)
		}
	}
}

func TestCacheRefreshHasTheProtectiveSettingsOfItsRequest(t *testing.T) {
	f := newPolicyFixture(t, "routes: [{cache: 1h}, {path: /a, request_headers: {X-Role: guest}, remove_headers: X-Debug}]")
	rc, _ := f.startRequest("GET /A")
	refresh := new(RequestContext)
	f.policy.IdentifyClient(refresh, rc.CloneForRefresh())
	if err := f.policy.RouteRefreshRequest(refresh, f.now); err != nil {
		t.Fatal(err)
	}
	if s := refresh.Settings; string(s.RequestHeaders.Get("X-Role")) != "guest" || len(s.RemoveHeaders) != 1 {
		t.Errorf("request_headers are %q, and remove_headers %q", s.RequestHeaders, s.RemoveHeaders)
	}
}

func TestEnvelopeStatusIsFoundInAnyChunking(t *testing.T) {
	padding := strings.Repeat(" ", 600)
	formatEnvelope := func(innerStatus, status string) string {
		return `{"body":{"status":` + innerStatus + `,"headers":[]` + padding + `},"status":` + status + `,"headers":{` + padding + `}}`
	}
	for chunkSize := 1; chunkSize < 1400; chunkSize += 37 {
		for body, expected := range map[string]int{formatEnvelope("200", "401"): 4, formatEnvelope("401", "200"): 5, "": 4} {
			for _, outcome := range []string{"count_on: 401", "refund_on: 2xx"} {
				f := newPolicyFixture(t, "routes: [{preset: wordpress}, {limits: {rate: 5/min, "+outcome+"}}]")
				rc, _ := f.startRequest("GET /wp-json/a?_envelope")
				f.policy.ObserveResponse(rc, 200, nil, f.now)
				for start := 0; start < len(body); start += chunkSize {
					f.policy.ObserveResponseBody(rc, []byte(body[start:min(start+chunkSize, len(body))]), false, f.now)
				}
				f.policy.ObserveResponseBody(rc, nil, true, f.now)
				if next, _ := f.startRequest("GET /"); int(next.FindTightestCharge().Decision.Remaining)+1 != expected {
					t.Fatalf("%s, chunks of %d, body %.40q: expected %d remaining", outcome, chunkSize, body, expected)
				}
			}
		}
	}
}
