package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

const explainedConfig = `upstreams:
  site: {php: '127.0.0.1:1', root: public}
tiers: {vip: {by: 'header:X-Key', values: gold}}
routes:
  - preset: wordpress
  - path: /wp-json/*
    headers: {X-Api: '1'}
    limits:
      - {name: api, rate: 10/min, key: 'param:email', tiers: {vip: 10x}}
  - {path: /wp-json/free, skip: api}
  - {path: /old, redirect: /new}
`

func TestExplain(t *testing.T) {
	dir := testenv.CreateSite(t, map[string]string{"gateway.yaml": explainedConfig, "public/index.php": "", "public/wp-login.php": "", "public/a.css": ""})
	explain := func(args ...string) testenv.Result {
		return testenv.RunGateway(t, append([]string{"explain", "-c", filepath.Join(dir, "gateway.yaml")}, args...)...)
	}
	for _, c := range []struct{ args, expected []string }{
		{[]string{"POST", "https://example.com//wp-login.php/x"}, []string{
			"gateway.yaml:5 (preset wordpress): POST /wp-login.php,/*/wp-login.php unless ... (limits)", "wordpress-login: 5/15min, sliding log, per ip",
			"counted as 203.0.113.1", "public/wp-login.php, with PATH_INFO /x",
		}},
		{[]string{"POST", "/", "-d", "rest_route=/users&email=a", "-H", "X-Key: gold"}, []string{"/wp-json/users", "counted as #", "tier vip: 100/min", "public/index.php"}},
		{[]string{"GET", "/wp-json/x", "--from", "2001:db8::1"}, []string{"the key is missing, so counted as 2001:db8::\n", "header X-Api: 1"}},
		{[]string{"GET", "/wp-json/free"}, []string{"not counted: a route skips it"}},
		{[]string{"get", "/a.css"}, []string{"not counted: this is a static file", "the file " + dir + "/public/a.css"}},
		{[]string{"GET", "/wp-content/uploads/a.php"}, []string{"(deny)", "403"}},
		{[]string{"GET", "/old"}, []string{"302: redirect to /new"}},
		{[]string{"GET", "/nope.php"}, []string{"404: there is no script /nope.php"}},
		{[]string{"GET", "/%zz"}, []string{"400: the path has a malformed percent escape"}},
	} {
		result := explain(c.args...)
		for _, expected := range c.expected {
			if result.ExitCode != 0 || !strings.Contains(result.Stdout, expected) {
				t.Errorf("explain %q lacks %q:\n%s%s", c.args, expected, result.Stdout, result.Stderr)
			}
		}
	}
	for expected, args := range map[string][]string{
		"is not a method": {"/login", "GET"}, "is not an HTTP URL": {"GET", "ftp://a/"}, "is not a header": {"GET", "/", "-H", "a"},
	} {
		if result := explain(args...); result.ExitCode != 2 || !strings.Contains(result.Stderr, expected) {
			t.Errorf("explain %q: got %+v", args, result)
		}
	}
}
