package route

import (
	"slices"
	"strings"
	"testing"
)

const jsonType = "|Content-Type: application/json|"

// countOperations returns how often the request invokes the last route of table, or 0 if it does not match.
func countOperations(t *testing.T, table *Table, request string) int {
	t.Helper()
	m, _ := mustMatch(t, table, request)
	last := table.routes[len(table.routes)-1]
	if !slices.Contains(m.Restrictions, last) {
		return 0
	}
	return m.CountOperations(func(r *Route) bool { return r == last })
}

func TestPresetsAddTheAliasesOfTheirRouter(t *testing.T) {
	const batch = `{"requests":[{"path":"/wp/v2/posts"},{"path":"/wp/v2/posts"},{"path":"//a/wp/v2/posts?a#b"},{"path":"/wp/v2/tags/1","method":"DELETE","body":{"force":true}}]}`
	for _, c := range []struct {
		preset, route string
		expected      map[string]int
	}{
		{"wordpress", "path: /wp-json/wp/v2/users", map[string]int{
			"GET /indexXphp/wp-json/wp/v2/users": 1, "GET /index/php/wp-json/wp/v2/users": 1, "GET /wp-blog-header.php/wp-json/wp/v2/users": 1,
			"GET /wp/index.php/wp-json/wp/v2/users": 1, "GET /index.php/wp-json/wp/v2/users%3Fx": 1, "GET /wp-%6ason/wp/v2/users%0Ax": 1,
			"GET /docs/wp-json/wp/v2/users": 0, "GET /wp-json/wp/v2/users/1": 0,
		}},
		{"wordpress, path: /blog/*", "path: /blog/wp-json/a", map[string]int{"GET /blog/index.php/blogwp-json/a": 1, "GET /wp-json/a": 0, "GET /wp-%6ason/a%0A/../../blog/": 1}},
		{"wordpress", "path: /shop/wp-json/a", map[string]int{"GET /shop/?rest_route=/a": 1, "GET /shop/indexXphp/wp-json/a": 1, "GET /?rest_route=/a": 0}},
		{"wordpress", "path: /search/*", map[string]int{"GET /wp-blog-header.php/search/a": 1, "GET /plugin.php/search/a": 0}},
		{"wordpress", "path: /wp-json/wp/v2/posts, methods: POST", map[string]int{
			"POST /wp-json/batch/v1" + jsonType + batch: 3, "POST /page/?rest_route=/BATCH/v1/" + jsonType + batch: 3, "POST /wp-json/other" + jsonType + batch: 0,
			"POST /|rest_route=/batch/v1&requests[a][path]=/wp/v2/posts&requests[b][path]=http://a/wp/v2/posts": 2,
		}},
		{"wordpress", "path: /wp-json/wp/v2/tags/*, methods: DELETE, params: {force: 1}", map[string]int{
			"POST /wp-json/batch/v1" + jsonType + batch: 1, "POST /wp-json/batch/v1" + jsonType + strings.Replace(batch, "DELETE", "PUT", 1): 0,
		}},
		{"thinkphp", "path: /user/login", map[string]int{
			"GET /user%7Clogin": 1, "GET /?s=user%7Clogin.html": 1, "GET /user/log%3Cb%3Ein": 1, "GET /user/login/x/y": 1, "GET /_user-/login%3Cb": 1,
			"GET /?s=us%00er/login/../x": 1, "GET /user/logins": 0, "GET /user": 0,
		}},
		{"thinkphp", "path: /admin/user_info/index", map[string]int{"GET /admin/UserInfo": 1, "GET /admin/UserInfo/0": 1, "GET /admin/user-info/index": 1, "GET /admin.x/user_info/index": 1}},
		{"thinkphp", "path: /blog/*/edit", map[string]int{"GET /blog/5/editor": 1, "GET /blog/5/view": 0}},
		{"thinkphp", "path: /admin/*, unless: {path: /admin/login}", map[string]int{"GET /admin/login": 0, "GET /_admin/users": 1, "GET /admin%7Cusers": 1}},
		{"thinkphp", "path: /user, unless: {path: /user/profile}", map[string]int{"GET /user/profile": 0, "GET /user/other": 1, "GET /user": 1}},
		{"laravel", "path: /rpc, when: {params: {'calls[*][name]': login}}", map[string]int{
			"POST /rpc" + jsonType + `{"calls":[{"name":"login"},{"name":"view"},{"name":"login"}]}`: 2, "POST /rpc|calls[x][name]=view": 0,
			"POST /rpc|" + strings.Repeat("calls[][name]=view&", 257): 256,
		}},
	} {
		table := newTestTable(t, "- {preset: "+c.preset+"}\n- {"+c.route+", deny: true}")
		for request, expected := range c.expected {
			if actual := countOperations(t, table, request); actual != expected {
				t.Errorf("%s, %s: %.120s matches %d times, expected %d", c.preset, c.route, request, actual, expected)
			}
		}
	}
}

func TestUnreadableApplicationPathsReturnErrors(t *testing.T) {
	for preset, request := range map[string]string{
		"thinkphp":  "GET /user/log%3Ca%22%3E%22%3Ein",
		"wordpress": "POST /wp-json/batch/v1|" + strings.Repeat("requests[][path]=/a&", 257),
	} {
		if _, _, err := matchRequest(newTestTable(t, "- {preset: "+preset+"}"), request); err == nil {
			t.Errorf("%s: %.60s gave no error", preset, request)
		}
	}
}

func FuzzPresetAliases(f *testing.F) {
	tables := []*Table{newTestTable(f, "- {preset: wordpress, path: /a/*}"), newTestTable(f, "- {preset: thinkphp, path: /a/*}\n- {path: /a/*/b, deny: true}")}
	f.Add("index.php/wp-json/batch/v1?requests[][path]=//h/p")
	f.Add("B_c.d/%3Cb%3E/bc?s=0//")
	f.Fuzz(func(t *testing.T, target string) {
		for _, table := range tables {
			if m, _, err := matchRequest(table, "GET /a/"+target); err == nil && slices.ContainsFunc(m.PathAliases(), func(alias []byte) bool { return alias[0] != '/' }) {
				t.Errorf("%q has a relative alias among %q", target, m.PathAliases())
			}
		}
	})
}
