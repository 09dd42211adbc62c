package policy

import "testing"

func TestRewriteAfterAdmissionChargesEachLimitOnce(t *testing.T) {
	f := newPolicyFixture(t, `
routes:
- {limits: [{name: site, rate: 100/m}]}
- {path: /public/*, exempt: 192.0.2.9}
- {path: /login.php, limits: [{name: login, rate: 2/m}]}
- {path: /search.php, params: {q: "*"}, deny: true}
`)
	for _, c := range []struct {
		request, path, query string
		expected             Kind
		chargeCount          int
	}{
		{"GET /a", "/other.php", "", Admitted, 1},
		{"GET /a", "/login.php", "", Admitted, 2},
		{"GET /login.php", "/login.php/x", "", Admitted, 2},
		{"GET /a", "/login.php", "", Limited, 2},
		{"GET /public/a|from 192.0.2.9", "/other.php", "", Admitted, 0},
		{"GET /public/a|from 192.0.2.9", "/login.php", "", Admitted, 1},
		{"GET /a", "/search.php", "", Admitted, 1},
		{"GET /a", "/search.php", "q=1", Forbidden, 0},
	} {
		rc, _ := f.startRequest(c.request)
		if err := f.policy.rewriteRequest(rc, []byte(c.path), []byte(c.query)); err != nil {
			t.Fatal(err)
		}
		if verdict := f.policy.applyRestrictions(rc, f.now); verdict.Kind != c.expected || len(rc.Charges) != c.chargeCount {
			t.Errorf("%+v: %v with %d charges", c, verdict.Kind, len(rc.Charges))
		}
	}
}
