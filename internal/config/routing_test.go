package config

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"gateway/internal/config/yamldecode"
	"gateway/internal/testutil/testenv"
)

const phpUpstreamYAML = "upstreams: {site: {php: ':9000', php_root: /app}}\n"

func TestRoutingDiagnostics(t *testing.T) {
	dir := createDirectory(t, map[string]string{
		"empty.txt": "# none\n", "invalid.txt": "192.0.2.1\n192.0.2.1 192.0.2.2\n", "unclosed.txt": "a\n\"b\n", "index.php": "",
		"same.yaml": "\nupstreams: {site: {root: .}}", "invalid.yaml": "routes:\n- {upstream: absent}", "nested.yaml": "include: a.yaml",
	})
	for text, expected := range map[string]string{
		"routes: {redirect: 'https://a.test$request_uri'}":     "warning: routes.redirect: $request_uri is an nginx variable",
		"routes: {path: '~/(a)', rewrite: '/index.php?a=$1'}":  "$1 is an nginx variable",
		"routes: {rewrite: '/{url}'}":                          "{url} is not a placeholder",
		"routes: {path: ['~/(a)', /b], rewrite: '/{1}'}":       "{1} needs a path that is a regular expression",
		"routes: {rewrite: 'https://a.test/'}":                 "use redirect for a URL",
		"routes: {rewrite: /a/../b}":                           "has a dot segment",
		"routes: {rewrite: /a, respond: 200}":                  "cannot be used with respond",
		"routes: {headers: {X-Forwarded-Host: a}}":             "X-Forwarded-Host is a request header",
		"routes: {request_headers: {X-Real-IP: $remote_addr}}": "$remote_addr is an nginx variable",
		"routes: {request_headers: {Content-Length: '1'}}":     "is set by the gateway",
		"routes: {deny: false}":                                "false does not cancel another route's deny",
		"routes: {limits: {rate: 1/s, key: 'header:API_KEY'}}": "PHP never receives the header api_key",
		"routes: {path: /a/*, strip_prefix: true}":             "applies only to http upstreams",
		"routes: {path: /a, strip_prefix: true}":               "true needs one path like /api/*",
		"routes: {when: {}, deny: true}":                       "has no condition",
		"routes: {when: {header: {A: '~('}}}":                  "is not a regular expression",
		"routes: {error_pages: {200: empty.txt}}":              "is not an error status",
		"routes: {error_pages: {404: index.php}}":              "is a script",
		"routes: {only: {file: empty.txt}}":                    "has no range",
		"deny: [192.0.2.9, {file: invalid.txt}]":               `line 2 of "invalid.txt" is not an IP address`,
		"tiers: {a: {by: bearer, file: unclosed.txt}}":         `line 2 of "unclosed.txt" has an unclosed quote`,
		"deny: {file: empty.txt}":                              `warning: deny.file: "empty.txt" has no range`,
		"routes: {preset: laravel, when: {ip: private}}":       "cannot be used with a preset",
		"include: absent.yaml":                                 "cannot be read",
		"include: same.yaml":                                   "same.yaml:2: upstreams.site: is already defined on line 1 of g.yaml",
		"include: inv*.yaml":                                   `invalid.yaml:2: routes[0].upstream: "absent" is not an upstream`,
		"include: nested.yaml":                                 "nested.yaml:1: include: unknown name",
	} {
		if report := formatReport(phpUpstreamYAML+text, dir); !strings.Contains(report, expected) {
			t.Errorf("%s: the report lacks %q:\n%s", text, expected, report)
		}
	}
	if report := formatReport("upstreams: {site: {root: .}}", dir); !strings.Contains(report, "add php to run scripts") {
		t.Errorf("no warning for a static site with an index.php: %s", report)
	}
	c := mustParse(t, "upstreams: {site: {php: 'unix:/absent/php.sock', php_root: /app}}")
	assertEqual(t, "socket warnings", len(c.ListSocketWarnings()), 1)
}

func TestInclude(t *testing.T) {
	dir := testenv.CreateSite(t, map[string]string{
		"gateway.yaml":   "include: ['*.yaml', sites/*.yaml, sites/a.yaml, absent/*.yaml]\nroutes: {path: /main, upstream: b}",
		"sites/a.yaml":   "routes: {path: /a, upstream: b}",
		"sites/b.yaml":   "\ufeffupstreams: {b: {http: ':80'}}\r\nroutes: {path: /b}\r\n",
		"sites/off.yaml": "# routes: {path: /off}\n\n",
		"sites/.#a.yaml": "an editor's lock file",
	})
	c, err := Load(filepath.Join(dir, "gateway.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	var origins []string
	for _, r := range c.Routes {
		origins = append(origins, strings.TrimPrefix(r.Origin.String(), dir))
	}
	assertEqual(t, "origins", origins, []string{"/gateway.yaml:2", "/sites/a.yaml:1", "/sites/b.yaml:2"})
	assertEqual(t, "watched files", strings.ReplaceAll(fmt.Sprint(c.Files), dir, ""), "[/gateway.yaml /absent /sites /sites/a.yaml /sites/b.yaml /sites/off.yaml]")
}

func TestListFilesAsPeopleWriteThem(t *testing.T) {
	dir := createDirectory(t, map[string]string{
		"ranges.txt": "\ufeff; header\r\n192.0.2.1 # office\r\n\"192.0.2.2\"\r'2001:db8::/32' # quoted\n\n 198.51.100.7/24 ; SBL1\n192.0.2.3#x",
		"keys.txt":   "\ufeffa # customer\r\n\"b # c\"\t# quoted\n'd'\ne#f\n# g\n",
	})
	c, err := Parse("g.yaml", []byte(phpUpstreamYAML+"deny: {file: ranges.txt}\ntiers: {a: {by: bearer, file: keys.txt}, b: {by: ip, file: ranges.txt}}"), dir)
	if err != nil {
		t.Fatal(err)
	}
	assertEqual(t, "deny", fmt.Sprint(c.Deny), "[192.0.2.1/32 192.0.2.2/32 2001:db8::/32 198.51.100.0/24 192.0.2.3/32]")
	assertEqual(t, "tier values", c.Tiers[0].Values, []string{"a", "b # c", "d", "e#f"})
	assertEqual(t, "tier ranges", c.Tiers[1].Ranges, c.Deny)
}

func FuzzParseListLine(f *testing.F) {
	for _, seed := range []string{"a # b", `"a" # b`, `'a`, "\ufeff;a", `""`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		if value, err := parseListLine(line, "#;"); !strings.Contains(line, value) || !utf8.ValidString(value) || err != nil && value != "" {
			t.Errorf("%q gives %q and %v", line, value, err)
		}
	})
}

func BenchmarkRangesFile(b *testing.B) {
	var text []byte
	for i := range 500_000 {
		text = append(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}).AppendTo(text), " # listed\n"...)
	}
	for b.Loop() {
		if len(parseRangesFile(yamldecode.Value{}, text)) != 500_000 {
			b.Fatal("ranges are missing")
		}
	}
}
