package policy

import (
	"slices"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

const jwtSecret = "a secret that is long enough for tests"

func buildBearerRequest(t *testing.T, secret string, claims jwt.MapClaims) string {
	t.Helper()
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(secret))
	if err != nil {
		t.Fatal(err)
	}
	return "GET /|Authorization: Bearer " + token
}

func TestKeys(t *testing.T) {
	alice := jwt.MapClaims{"sub": "alice"}
	for _, c := range []struct{ key, first, same, other, label string }{
		{"ip", "GET /|from 2001:db8::1", "GET /|from 2001:db8::2:3", "GET /|from 2001:db8:0:1::1", ""},
		{"global", "GET /", "GET b.test/b|from 10.0.0.1", "", "global"},
		{"host", "GET shop.test/", "GET SHOP.test.:80/b", "GET b.test/", "shop.test"},
		{"host", "GET 10.0.0.1/", "GET 10.0.0.1:80/", "GET b.test/", ""},
		{"path", "GET /a/b?x", "GET /index.php/A//b/", "GET /a", "/a/b"},
		{"path", "GET /a.php/1", "GET /a.php/2", "GET /", "/a.php"},
		{"bearer", "GET /|Authorization: Bearer a", "GET /|authorization: bearer  a", "GET /|Authorization: Bearer A", ""},
		{"'header:X-Key'", "GET /|X-Key: 192.0.2.1", "GET /|x-key: 192.0.2.1|from 10.0.0.1", "GET /", ""},
		{"'cookie:sid'", "GET /|Cookie: sid=a", "GET /|Cookie: x=1; sid=%61; sid=b", "GET /|Cookie: sid=b", ""},
		{"'param:email'", "GET /?email=a@example.com", `POST /|{"email":" À@example.com"}`, "POST /|email=b@example.com", ""},
		{"'param:to:digits'", "GET /?to=555-0100", "POST /|to=(555)+01+00", "GET /?to=5550101", ""},
		{"'jwt:sub'", buildBearerRequest(t, jwtSecret, alice), buildBearerRequest(t, jwtSecret, jwt.MapClaims{"sub": "alice", "n": 2}), buildBearerRequest(t, "forged", alice), "alice"},
		{"'jwt:sub'", buildBearerRequest(t, "forged", alice), buildBearerRequest(t, "forged", jwt.MapClaims{"sub": "bob"}), buildBearerRequest(t, jwtSecret, alice), ""},
		{"[ip, path]", "GET /a", "GET /a", "GET /a|from 10.0.0.1", "192.0.2.1 /a"},
		{"['param:a', 'param:b']", "GET /?a=1+2&b=3", "GET /?b=3&a=1+2", "GET /?a=1&b=2+3", "#b7a03de87492 #4e07408562be"},
		{"['param:a', 'param:b']", "GET /?a=1", "GET /?a=2", "GET /?a=1|from 10.0.0.1", ""},
	} {
		f := newPolicyFixture(t, "jwt: {secret: "+jwtSecret+"}\nroutes:\n- {limits: {rate: 1/day, key: "+c.key+"}}")
		rc, _ := f.startRequest(c.first)
		f.assertVerdict(Limited, c.same)
		if c.other != "" {
			f.assertVerdict(Admitted, c.other)
		}
		charge := rc.Charges[0]
		isMasked := c.label != "" && c.label[0] == '#'
		if string(charge.Label) != c.label || c.label != "" && !isMasked && f.policy.ParseKey(c.label) != charge.Client {
			t.Errorf("%s: %s is shown as %q, expected %q", c.key, c.first, charge.Label, c.label)
		}
	}
}

func TestMissingKeys(t *testing.T) {
	f := newPolicyFixture(t, `
routes:
- {path: /skip, limits: {rate: 1/day, key: 'header:X-Key', missing: skip}}
- {path: /refuse, limits: {rate: 1/day, key: 'header:X-Key', missing: refuse}}
`)
	f.assertVerdict(Admitted, "GET /skip", "GET /skip", "GET /refuse|X-Key: a")
	f.assertVerdict(BadRequest, "GET /skip|X-Key: a|X-Key: b")
	if actual := f.completeRequest("GET /refuse", 200); actual.Kind != Forbidden || actual.Reason != "the request's header:x-key is missing" {
		t.Errorf("got %+v", actual)
	}
}

func TestTiers(t *testing.T) {
	f := newPolicyFixture(t, `
jwt: {secret: `+jwtSecret+`}
tiers:
  office: {by: ip, values: 10.0.0.0/8}
  paid: {by: 'jwt:plan', values: pro}
  coupon: {by: 'param:code', values: FREE}
routes:
- {limits: {rate: 1/day, tiers: {office: 2/day, paid: 3x, coupon: 4x}}}
`)
	pro := jwt.MapClaims{"plan": "pro"}
	f.assertRemaining(2, buildBearerRequest(t, jwtSecret, pro)+"|from 10.0.0.1")
	f.assertRemaining(3, buildBearerRequest(t, jwtSecret, pro))
	f.assertRemaining(4, "POST /|code=Free")
	f.assertRemaining(1, buildBearerRequest(t, "forged", pro))
	if actual := f.policy.Limits()[0].ListUnloggedKeys(); !slices.Equal(actual, []string{"jwt:plan", "param:code"}) {
		t.Errorf("a log lacks %q", actual)
	}
}

const userRoutes = "routes:\n- {path: /api, limits: {rate: 2/day, key: user, tiers: {vip: 2x}}}\n"

func (f *policyFixture) assertUser(request, expected string) {
	f.t.Helper()
	rc, _ := f.startRequest(request)
	if actual := string(rc.Charges[0].Label) + "/" + rc.Charges[0].Quota.Tier; actual != expected {
		f.t.Errorf("%s: counted as %q, expected %q", request, actual, expected)
	}
}

func TestSessionsFollowTheLastReportedUser(t *testing.T) {
	f := newPolicyFixture(t, userRoutes)
	const fixated, renewed = "GET /api|Cookie: PHPSESSID=old", "GET /api|Cookie: PHPSESSID=%6eew"
	f.completeRequest("GET /|Cookie: PHPSESSID=old", 302, "X-Gateway-User: alice", "X-Gateway-Tier: vip", "Set-Cookie: PHPSESSID=new; path=/")
	f.loadConfig(userRoutes)
	f.assertUser(renewed, "alice/vip")
	f.assertUser(fixated+"|X-Gateway-User: alice", "/")

	reportUser := func(header ...string) { f.completeRequest("GET /|Cookie: PHPSESSID=new", 200, header...) }
	reportUser("X-Gateway-User: alice")
	f.assertUser(renewed, "alice/vip")
	reportUser("X-Gateway-User: bob")
	f.assertUser(renewed, "bob/")
	reportUser("X-Gateway-Tier: vip")
	f.assertUser(renewed, "bob/vip")
	reportUser("X-Gateway-User: ", "Set-Cookie: PHPSESSID=newer")
	f.assertUser(renewed, "/")

	reportUser("X-Gateway-User: carol")
	f.now = f.now.Add(59 * time.Minute)
	f.assertUser(renewed, "carol/")
	f.now = f.now.Add(time.Minute)
	f.assertUser(renewed, "/")
}

func TestKindsOfSession(t *testing.T) {
	for session, sent := range map[string]string{
		"bearer": "Authorization: Bearer s", "header:X-Session": "X-Session: s", "cookie:in_*": "Cookie: in_1=s; in_2=t",
	} {
		f := newPolicyFixture(t, "session: '"+session+"'\n"+userRoutes)
		f.completeRequest("GET /|"+sent, 200, "X-Gateway-User: alice")
		f.assertUser("GET /api|Cookie: in_0=junk|"+sent, "alice/")
		f.assertUser("GET /api", "/")
	}
}

func TestOneSiteCannotNameAnothersUsers(t *testing.T) {
	f := newPolicyFixture(t, "upstreams: {a: {http: '127.0.0.1:1'}, b: {http: '127.0.0.1:2'}}\n"+userRoutes+"- {host: a.test, upstream: a}\n- {host: b.test, upstream: b}")
	f.completeRequest("GET a.test/|Cookie: PHPSESSID=s", 200, "X-Gateway-User: admin")
	f.assertUser("GET a.test/api|Cookie: PHPSESSID=s", "admin/")
	f.assertUser("GET b.test/api|Cookie: PHPSESSID=s", "/")
}
