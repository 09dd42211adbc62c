package e2e

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"gateway/internal/testutil/testenv"
)

const (
	formContentType = "application/x-www-form-urlencoded"
	tokenSecret     = "a-secret-that-is-long-enough-for-tests"
	keySettings     = "jwt: {secret: " + tokenSecret + "}\ntiers: {vip: {by: 'header:X-Key', values: gold}, paid: {by: 'jwt:plan', values: pro}}"
)

func TestKeys(t *testing.T) { runStandaloneAndClustered(t, keySettings, keyScenarios) }

func (d *deployment) newBearerHeader(secret, subject, plan string) string {
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": subject, "plan": plan}).SignedString([]byte(secret))
	if err != nil {
		d.Fatal(err)
	}
	return "Authorization: Bearer " + token
}

// logIn associates session with user and tier on every gateway, and returns the Cookie header line.
func (d *deployment) logIn(session, user, tier string) string {
	query := url.Values{"header[]": {"Set-Cookie: PHPSESSID=" + session, "X-Gateway-User: " + user, "X-Gateway-Tier: " + tier}}
	for range d.urls {
		expectResponse(d.T, d.get("/?"+query.Encode()), 200, "X-Gateway-User:", "X-Gateway-Tier:")
	}
	return "Cookie: PHPSESSID=" + session
}

var keyScenarios = []scenario{
	{"the client behind a trusted proxy", "- {path: /client, limits: {rate: 1/day}}", func(d *deployment) {
		if got := d.get("/client", formatForwardedFor("203.0.113.7:1001"), "X-Forwarded-Proto: https"); got.Body != "203.0.113.7 on /client" {
			d.Errorf("PHP saw %q", got.Body)
		}
		d.expectStatus(429, "/client", formatForwardedFor("203.0.113.7:1002"))
		d.expectStatus(429, "/client", formatForwardedFor("198.51.100.1, 203.0.113.7"))
		d.expectStatus(200, "/client", formatForwardedFor("2001:db8::1"))
		d.expectStatus(429, "/client", formatForwardedFor("2001:db8::2"))
		d.expectStatus(429, "/client", formatForwardedFor("2001:db8::ffff:0:0:1"))
		d.expectStatus(200, "/client", formatForwardedFor("2001:db8:0:1::1"))

		d.client = testenv.NewClientFrom(d, "127.0.0.2")
		if got := d.get("/client", formatForwardedFor("203.0.113.8"), "X-Forwarded-Proto: https"); got.Body != "127.0.0.2 off /client" {
			d.Errorf("from an untrusted peer PHP saw %q", got.Body)
		}
		d.expectStatus(429, "/client", formatForwardedFor("203.0.113.9"))
	}},
	{"a parameter in any encoding", "- {path: /email, limits: {rate: 1/day, key: 'param:email'}}", func(d *deployment) {
		d.expectStatus(200, "/email?email=a@example.com")
		padding := strings.Repeat("x", 2<<20)
		for contentType, body := range map[string]string{
			formContentType:    "x=" + padding + "&+email=+A%40example.com",
			"application/json": `{"x":"` + padding + `","email":"\u00e0@example.com"}`,
			"multipart/form-data; boundary=B": "--B\nContent-Disposition: form-data; name=f; filename=f\n\n" + padding +
				"\n--B\nContent-Disposition: form-data; name='email'\n\nA@EXAMPLE.COM\n--B--",
		} {
			expectResponse(d.T, d.post("/email", contentType, body), 429)
		}
		expectResponse(d.T, d.post("/email?email=b@example.com", formContentType, "email=a@example.com"), 400)
		expectResponse(d.T, d.post("/email", formContentType, "email=b@example.com"), 200)
	}},
	{"two keys alternate on one connection", "- {path: /alternate, limits: {rate: 5/day, key: ['header:X-Key', 'cookie:c']}}", func(d *deployment) {
		keys, admitted := []string{"{a}", "}{"}, map[string]int{}
		for i := range 20 {
			if key := keys[i%2]; d.get("/alternate", "X-Key: "+key, "Cookie: c=1").Status == 200 {
				admitted[key]++
			}
		}
		if admitted[keys[0]] != 5 || admitted[keys[1]] != 5 {
			d.Errorf("admitted %v", admitted)
		}
	}},
	{"missing keys", `
- {path: /missing/ip, limits: {rate: 1/day, key: 'header:X-Key'}}
- {path: /missing/skip, limits: {rate: 1/day, key: bearer, missing: skip}}
- {path: /missing/refuse, limits: {rate: 1/day, key: 'cookie:c', missing: refuse}}`, func(d *deployment) {
		d.expectRemaining(1, "/missing/ip", "X-Key: 127.0.0.1")
		d.expectRemaining(1, "/missing/ip")
		d.expectRemaining(1, "/missing/skip", "Authorization: Bearer a")
		d.expectCounts(d.client.CountGetStatuses(3, d.nextURL("/missing/skip")), testenv.StatusCounts{200: 3})
		d.expectRemaining(1, "/missing/refuse", "Cookie: c=1")
		if got := d.get("/missing/refuse"); got.Status != 403 || !strings.Contains(got.Body, "cookie:c is missing") {
			d.Errorf("got %+v", got)
		}
	}},
	{"tiers", "- {path: /tiers, limits: {name: plan, rate: 2/day, key: 'header:X-Key', tiers: {vip: 10x}}}", func(d *deployment) {
		expectResponse(d.T, d.get("/tiers", "X-Key: gold"), 200, `RateLimit-Policy: "plan";q=20;w=86400`)
		d.expectRemaining(19, "/tiers", "X-Key: gold")
		d.expectRemaining(2, "/tiers", "X-Key: tin")
	}},
	{"a forged token gets no quota of its own", "- {path: /jwt, limits: {rate: 2/day, key: 'jwt:sub', tiers: {paid: 5/day}}}", func(d *deployment) {
		d.expectCounts(testenv.CountStatuses(10, 1, func(i int) testenv.Response {
			return d.get("/jwt", d.newBearerHeader("forged", fmt.Sprint(i), "pro"))
		}), testenv.StatusCounts{200: 2, 429: 8})
		d.expectRemaining(2, "/jwt", d.newBearerHeader(tokenSecret, "0", "free"))
		d.expectRemaining(5, "/jwt", d.newBearerHeader(tokenSecret, "1", "pro"))
	}},
	{"the application identifies the user", "- {path: /user, limits: {rate: 2/day, key: user, tiers: {vip: 2x}}}", func(d *deployment) {
		d.expectRemaining(2, "/user", "X-Gateway-User: bob", "X-Gateway-Tier: vip")
		laptop, phone := d.logIn("s1", "alice", ""), d.logIn("s2", "alice", "")
		d.expectStatus(200, "/user", laptop)
		d.expectRemaining(1, "/user", phone, formatForwardedFor("203.0.113.1"))
		d.expectRemaining(4, "/user", d.logIn("s3", "bob", "vip"))
		d.expectRemaining(2, "/user", d.logIn("s1", "", ""), formatForwardedFor("203.0.113.2"))
	}},
}
