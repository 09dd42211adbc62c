package e2e

import (
	"net/url"
	"testing"

	"gateway/internal/testutil/testenv"
)

func TestOutcomes(t *testing.T) { runStandaloneAndClustered(t, "", outcomeScenarios) }

// expectRefunded sends more requests than the limit allows. A refund reaches the other gateways asynchronously, so
// each request may be retried.
func (d *deployment) expectRefunded(target string, status int) {
	d.Helper()
	for range 12 {
		testenv.WaitUntil(d, "a refund", func() bool {
			got := d.get(target).Status
			if got != status && (got != 429 || len(d.urls) == 1) {
				d.Fatalf("GET %s: got %d, expected %d", target, got, status)
			}
			return got == status
		})
	}
}

// expectRemainingAfterRefunds checks that exactly count requests get status once all refunds are applied.
func (d *deployment) expectRemainingAfterRefunds(count int, target string, status int) {
	d.Helper()
	for range count {
		testenv.WaitUntil(d, "quota for a request", func() bool { return d.get(target).Status == status })
	}
	d.expectRemaining(0, target)
}

var outcomeScenarios = []scenario{
	{"only failed logins count", "- {path: /refund, limits: {rate: 5/day, refund_on: 302}}", func(d *deployment) {
		d.expectRefunded("/refund?status=302", 302)
		d.expectRemainingAfterRefunds(5, "/refund?status=401", 401)
	}},
	{"fifty concurrent failed logins", "- {path: /parallel, limits: {rate: 5/day, refund_on: 302}}", func(d *deployment) {
		got := testenv.CountStatuses(50, 50, func(int) testenv.Response { return d.get("/parallel?status=401&ms=100") })
		d.expectCounts(got, testenv.StatusCounts{401: 5, 429: 45})
		if reached := d.countPHPRequests("/parallel"); reached != 5 {
			d.Errorf("%d reached PHP", reached)
		}
	}},
	{"count_on", "- {path: /count, limits: {rate: 3/day, count_on: 4xx}}", func(d *deployment) {
		d.expectRefunded("/count", 200)
		d.expectRemainingAfterRefunds(3, "/count?status=404", 404)
	}},
	{"a cookie marks a successful login", "- {path: /cookie, limits: {rate: 3/day, refund_on: 'cookie:in_*'}}", func(d *deployment) {
		d.expectRefunded("/cookie?header[]="+url.QueryEscape("Set-Cookie: in_1=alice"), 200)
		d.expectRemainingAfterRefunds(3, "/cookie?header[]="+url.QueryEscape("Set-Cookie: in_1=deleted; Max-Age=0"), 200)
	}},
	{"a refusal by a body key refunds the earlier charges", `
- {path: /sms/*, limits: {rate: 4/day}}
- {path: /sms/send, limits: {rate: 1/day, key: 'param:to:digits'}}`, func(d *deployment) {
		d.expectCounts(testenv.CountStatuses(6, 1, func(int) testenv.Response {
			return d.post("/sms/send", formContentType, "to=555-0100")
		}), testenv.StatusCounts{200: 1, 429: 5})
		d.expectRemainingAfterRefunds(3, "/sms/other", 200)
	}},
}
