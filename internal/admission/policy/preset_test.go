package policy

import (
	"strings"
	"testing"
)

func TestLivewireLoginsAreCharged(t *testing.T) {
	formatCalls := func(methods ...string) string {
		return `|Content-Type: application/json|{"components":[{"snapshot":"{}","updates":{},"calls":[{"method":"` + strings.Join(methods, `"},{"method":"`) + `"}]}]}`
	}
	f := newPolicyFixture(t, "routes: {preset: laravel}")
	f.assertVerdict(Admitted,
		"POST /livewire/update"+formatCalls("login"),
		"POST /livewire-0a1b2c3d/update"+formatCalls("authenticate", "$set", "authenticate"),
		`POST /livewire/message/auth.login|Content-Type: application/json|{"updates":[{"payload":{"method":"login"}}]}`,
		"POST /livewire/update"+formatCalls("increment"),
	)
	f.assertRemaining(6, "POST /login")
	f.assertVerdict(Limited, "POST /en/livewire/update"+formatCalls("login"))
	f.assertVerdict(Admitted, "POST /livewire/update"+formatCalls("increment"))
}

func TestLaravelSessionCookieHasAnyApplicationName(t *testing.T) {
	for _, name := range []string{"laravel_session", "my_shop_session", "my-shop-session"} {
		f := newPolicyFixture(t, "routes: [{preset: laravel}, {path: /a, limits: {rate: 2/min, key: user, missing: refuse}}]")
		cookie := "|Cookie: has_session=1; " + name + "=" + strings.Repeat("a", 40)
		f.completeRequest("GET /"+cookie, 200, "X-Gateway-User: 7")
		f.assertRemaining(2, "GET /a"+cookie)
		f.assertVerdict(Forbidden, "GET /a|Cookie: has_session=1")
	}
}

func TestBodyOutcomeIsFoundInAnyChunking(t *testing.T) {
	padding := strings.Repeat(".", 600)
	for chunkSize := 1; chunkSize < 700; chunkSize += 7 {
		f := newPolicyFixture(t, "routes: {limits: {rate: 5/min, count_on: 'body:fault', refund_on: 'body:free'}}")
		for _, c := range []struct {
			body       string
			isComplete bool
		}{{padding + "fault" + padding, true}, {padding, false}, {padding + "faul", true}, {"fault" + padding + "free", true}} {
			rc, _ := f.startRequest("GET /")
			f.policy.ObserveResponse(rc, 200, nil, f.now)
			for start := 0; start < len(c.body); start += chunkSize {
				f.policy.ObserveResponseBody(rc, []byte(c.body[start:min(start+chunkSize, len(c.body))]), false, f.now)
			}
			f.policy.ObserveResponseBody(rc, nil, c.isComplete, f.now)
			f.policy.FinishRequest(rc, 0, f.now)
		}
		f.assertRemaining(3, "GET /")
	}
}
