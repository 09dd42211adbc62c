package route

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/routing/phpparam"
	"gateway/internal/transport/httpmsg"
)

func newTestTable(t testing.TB, routes string) *Table {
	t.Helper()
	const upstreams = "upstreams: {a: {http: '127.0.0.1:1'}, b: {http: '127.0.0.1:2'}}\nroutes:\n- {upstream: a}\n- {host: b.test, upstream: b}\n"
	cfg, err := config.Parse("test.yaml", []byte(upstreams+routes), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	table, err := New(cfg, new(phpparam.Names))
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// parseTestRequest parses "METHOD [host]/target", then any "|Name: value" and "|form".
func parseTestRequest(text string) (req *httpmsg.Request, form string) {
	parts := strings.Split(text, "|")
	method, url, _ := strings.Cut(parts[0], " ")
	host, target, _ := strings.Cut(url, "/")
	req = &httpmsg.Request{Method: []byte(method), Host: []byte(cmp.Or(host, "a.test")), Target: []byte("/" + target)}
	for _, part := range parts[1:] {
		if name, value, ok := strings.Cut(part, ": "); ok {
			req.Header = append(req.Header, httpmsg.NewField(name, value))
		} else {
			form, req.ContentLength = part, int64(len(part))
		}
	}
	return req, form
}

func matchRequest(table *Table, text string) (m *Match, neededBody bool, err error) {
	m = &Match{Client: testClient{}}
	req, form := parseTestRequest(text)
	if err := table.Match(m, req); err != nil {
		return nil, false, err
	}
	if err := m.FindRestrictions("", "app.php", nil); err != nil || !m.NeedsBody {
		return m, false, err
	}
	if err := m.Params.ReadBody(req.Header, strings.NewReader(form), req.ContentLength); err != nil {
		return nil, true, err
	}
	return m, true, m.AddBodyParams()
}

func mustMatch(t *testing.T, table *Table, text string) (m *Match, neededBody bool) {
	t.Helper()
	m, neededBody, err := matchRequest(table, text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return m, neededBody
}

const (
	wordpress = "- {route_param: {name: rest_route, prefix: /wp-json}}\n"
	thinkphp  = "- {route_param: {name: s, suffix: .html}}\n"
)

type requests = []string

func TestRestrictionsMatchAnyAlias(t *testing.T) {
	for _, c := range []struct {
		otherRoutes, route string
		match, nonMatching requests
	}{
		{"", "path: /api/login", requests{
			"GET /api/login", "GET /api//login", "GET /api/%6cogin", "GET /API/Login/", "GET /x/../api/./login", "GET /api%2Flogin",
			"GET /index.php/api/login", "GET /INDEX.PHP/api/login", "GET /app.php/api/login", "GET /api/index.php/login",
			"GET /api/login/index.php", "GET /api/login%0A", "GET /app.phpapi/login", "GET /api/login?x=1",
		}, requests{"GET /api", "GET /api/login/x", "GET /api/logins", "GET /x.php/api/login", "GET /api/login.html", "GET /api/%256cogin"}},
		{"", "path: /wp-login.php", requests{"GET /wp-login.php/x", "GET /WP-LOGIN.PHP/x.php/y"}, requests{"GET /wp-login.phpx", "GET /a/wp-login.php"}},
		{"", "path: /index.php/Login/", requests{"GET /login", "GET /index.php/login"}, requests{"GET /"}},
		{"", "path: /index.php/*", requests{"GET /index.php/x"}, requests{"GET /x"}},
		{"", "path: /", requests{"GET /", "GET /index.php", "GET /a/.."}, requests{"GET /a"}},
		{"", "path: /a/*", requests{"GET /a", "GET /a/", "GET /a/b/c", "GET /a/../b"}, requests{"GET /ab", "GET /"}},
		{"", "path: /a/*/c", requests{"GET /a/b/c", "GET /a/*/c"}, requests{"GET /a/c", "GET /a//c", "GET /a/b/b/c"}},
		{"", "path: /Ärger", requests{"GET /%C3%A4RGER"}, requests{"GET /arger"}},
		{"", `path: '~^/Item/\d+$'`, requests{"GET /item/1/", "GET /index.php/ITEM/22"}, requests{"GET /item/x", "GET /x/item/1"}},
		{"", `path: '~^/a/$'`, requests{"GET /a", "GET /a/"}, requests{"GET /a/b"}},
		{"", `path: '~^/up/.*\.php$'`, requests{"GET /up/a%0Ab.PHP/x"}, requests{"GET /up/a.jpg"}},
		{"", `path: '~^/[^a-z]+$'`, requests{"GET /AB", "GET /1"}, requests{"GET /ab"}},
		{"", `path: '~^/a|/b$'`, requests{"GET /ax", "GET /x/b"}, requests{"GET /x"}},
		{"", "host: shop.test", requests{"GET SHOP.test.:8080/x"}, requests{"GET x.shop.test/", "GET [::1]:80/"}},
		{"", "host: '*.shop.test'", requests{"GET a.shop.test/", "GET a.B.shop.test:1/"}, requests{"GET shop.test/", "GET ashop.test/"}},
		{"", "methods: GET", requests{"HEAD /", "get /", "POST /?_method=GET"}, requests{"POST /"}},
		{"", "methods: DELETE", requests{
			"GET /?_method=delete", "GET /?.method=DELETE", "POST /|x-http-method-override: Delete", "POST /|_method=DELETE",
			`POST /|Content-Type: application/json|{"_method":"DELETE"}`, "DELETE /?_method=GET",
		}, requests{"POST /|_method=PUT", "POST /|Content-Type: text/plain|_method=DELETE"}},
		{"", "params: {action: login, s: '*'}", requests{"GET /?action=LOGIN&s", "POST /?s=1&action=x|action=login"}, requests{"GET /?action=login", "POST /?s=1|action=x"}},
		{wordpress, "path: /wp-json/v2/*", requests{
			"GET /?rest_route=/v2/users", "GET /any?rest.route=V2//users", "POST /?rest_route=/x|rest_route=/v2", "GET /?rest_route=/v2/../../..",
		}, requests{"GET /?rest_route=/v3", "GET /?rest_route="}},
		{thinkphp, "path: /user/pay", requests{"GET /user/pay.html", "GET /x?s=/User/pay.HTML", "GET /index.php/user/pay.html/"}, requests{"GET /user/pay.htm"}},
	} {
		table := newTestTable(t, c.otherRoutes+"- {deny: true, "+c.route+"}")
		for expectedCount, texts := range []requests{c.nonMatching, c.match} {
			for _, text := range texts {
				if m, _ := mustMatch(t, table, text); len(m.Restrictions) != expectedCount {
					t.Errorf("%s: %s matched %d routes", c.route, text, len(m.Restrictions))
				}
			}
		}
	}
}

func TestExemptionsRequireEveryAliasToMatch(t *testing.T) {
	for _, c := range []struct {
		route              string
		match, nonMatching requests
	}{
		{"path: /hook", requests{"GET /hook", "GET //%68ook", "POST /hook|x=1"}, requests{
			"GET /HOOK", "GET /hook/", "GET /search/../hook", "GET /x.php/../hook", "GET /hook?rest_route=/users", "POST /hook|rest_route=/users",
		}},
		{"path: /wp-json/open/*", requests{"GET /wp-json/open/a?rest_route=/open/b"}, requests{"GET /wp-json/open/a?rest_route=/shut", "GET /?rest_route=/open"}},
		{"methods: [GET, POST]", requests{"HEAD /", "POST /|_method=GET"}, requests{"GET /?_method=PUT", "POST /|X-HTTP-Method-Override: PUT", "POST /|_method=PUT", "PUT /?_method=GET"}},
		{"params: {action: beat}", requests{"GET /?action=beat", "POST /|action=beat"}, requests{"GET /", "POST /|x=1", "GET /?action=BEAT", "POST /?action=beat|action=login"}},
	} {
		table := newTestTable(t, wordpress+"- {exempt: 10.0.0.0/8, "+c.route+"}")
		for expectedCount, texts := range []requests{c.nonMatching, c.match} {
			for _, text := range texts {
				if m, _ := mustMatch(t, table, text); len(m.Exemptions) != expectedCount {
					t.Errorf("%s: %s matched %d exemptions", c.route, text, len(m.Exemptions))
				}
			}
		}
	}
}

func TestBodyIsReadOnlyIfItCanAffectTheMatch(t *testing.T) {
	const routes = `
- {limits: {rate: 9/s}}
- {path: /login, methods: POST, deny: true}
- {path: /item, methods: DELETE, deny: true}
- {path: /ajax, params: {action: x}, deny: true}
`
	withoutREST, withREST := newTestTable(t, wordpress+routes), newTestTable(t, wordpress+"- {path: /wp-json/users, deny: true}")
	for _, c := range []struct {
		table    *Table
		text     string
		expected bool
	}{
		{withoutREST, "POST /other|a=1", false},
		{withoutREST, "POST /login|a=1", false},
		{withoutREST, "POST /item|a=1", true},
		{withoutREST, "POST /item", false},
		{withoutREST, "PUT /item|a=1", false},
		{withoutREST, "POST /item?_method=DELETE|a=1", false},
		{withoutREST, "POST /item|Content-Type: image/png|a=1", false},
		{withoutREST, "POST /ajax|a=1", true},
		{withoutREST, "POST /ajax?action=x|a=1", false},
		{withREST, "POST /other|a=1", true},
	} {
		if _, actual := mustMatch(t, c.table, c.text); actual != c.expected {
			t.Errorf("%s: needed the body: %v", c.text, actual)
		}
	}
}

func TestInvalidTargetsReturnErrors(t *testing.T) {
	table := newTestTable(t, wordpress+"- {path: /wp-json/users, deny: true}")
	for text, expected := range map[string]string{
		"GET /login#x": "the target contains a fragment",
		"POST /|rest_route=" + strings.Repeat("/", 70_000) + "users": "the parameter rest_route is longer than 64 KB or has more than 32 values",
	} {
		if _, _, err := matchRequest(table, text); fmt.Sprint(err) != expected {
			t.Errorf("%.30s: got %v", text, err)
		}
	}
}

func TestTheMostSpecificSettingWins(t *testing.T) {
	table := newTestTable(t, `
- {host: x.shop.test, timeout: 1s}
- {host: '*.shop.test', path: /a/*, timeout: 2s}
- {path: /a/b, timeout: 3s}
- {path: /a/*, timeout: 4s}
- {path: /a/*, methods: [PUT, GET], timeout: 5s}
- {path: '~^/a/long\d', timeout: 6s}
- {path: /q, params: {v: 2}, timeout: 7s}
`)
	for text, expected := range map[string]time.Duration{
		"GET x.shop.test/a/b": 1, "GET y.shop.test/a/b": 2, "GET /a//%62": 3, "POST /a/b/": 4, "POST /a/B": 4, "POST /a?_method=PUT": 4,
		"HEAD /a": 5, "GET /a/long1": 6, "GET /q?v=2": 7, "GET /q?v=3": 0, "GET /A/b": 0, "GET /index.php/a/b": 0,
	} {
		if m, _ := mustMatch(t, table, text); m.Settings.Timeout != expected*time.Second || m.Settings.Upstream != "a" {
			t.Errorf("%s: got %v from %s, expected %ds", text, m.Settings.Timeout, m.Settings.Upstream, expected)
		}
	}
}

func TestHeadersMergeByName(t *testing.T) {
	table := newTestTable(t, "- {path: /a/*, headers: {b: inner, C: ''}}\n- {headers: {A: outer, B: outer, C: outer}}")
	for text, expected := range map[string]string{"GET /a": "A: outer\r\nb: inner\r\n", "GET /": "A: outer\r\nB: outer\r\nC: outer\r\n"} {
		if m, _ := mustMatch(t, table, text); !strings.EqualFold(string(m.Settings.Headers.AppendTo(nil)), expected) {
			t.Errorf("%s: got %q", text, m.Settings.Headers.AppendTo(nil))
		}
	}
}

func FuzzMatch(f *testing.F) {
	table := newTestTable(f, wordpress+thinkphp+"- {path: ['/a/*/c', '~^/b.*', /d.php], deny: true, exempt: 10.0.0.0/8}")
	f.Add("POST ./index.php/a/b/c.html?s=..|rest_route=/.")
	f.Add("GET /d.php")
	f.Fuzz(func(t *testing.T, text string) {
		if m, _, err := matchRequest(table, text); err == nil && len(m.Exemptions) > len(m.Restrictions) {
			t.Errorf("%q matches strictly but not loosely", text)
		}
	})
}
