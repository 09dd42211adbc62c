package route

import (
	"errors"
	"net/url"
	"strings"
	"testing"
)

func TestRedirectPlaceholdersAreEscapedForTheirPosition(t *testing.T) {
	for _, c := range []struct{ target, request, expected string }{
		{"https://b.test{uri}", "/a%2Fb?c=%20", "https://b.test/a%2Fb?c=%20"},
		{"https://b.test/{uri}", "/a", "https://b.test/a"},
		{"https://{host}{path}?{query}", "A.test:81/a%3F/./b", "https://a.test/a%3F/b"},
		{"/new?a=1&{query}", "/a?b=2&c", "/new?a=1&b=2&c"},
		{"/login?next={uri}", "/a?b=2&c=%20", "/login?next=/a%3Fb%3D2%26c%3D%2520"},
		{"/search?q={1}", "/a%26b%23c+d", "/search?q=a%26b%23c%2Bd"},
		{"/new{uri}?x=1", "/a?b", "/new/a?b&x=1"},
		{"/new/{1}", "/a%0D%0Ab", "/new/a%0D%0Ab"},
		{"{uri}", "//b.test/", "/b.test/"},
		{"/{1}", "/%5Cb.test", "/%5Cb.test"},
		{"https://b.test{1}", "/.c.test", "https://b.test/.c.test"},
		{"https://b.test{1}", "/@c.test", "https://b.test/@c.test"},
		{"https://{1}.b.test/", "/c.test/x", "https://c.test%2Fx.b.test/"},
	} {
		table := newTestTable(t, "- {path: '~(?s)^/(.*)', redirect: '"+c.target+"'}")
		m, _ := mustMatch(t, table, "GET "+c.request)
		if actual := string(m.AppendRedirectTarget(nil, m.Settings.RedirectTemplate)); actual != c.expected {
			t.Errorf("%s on %s: actual %q, expected %q", c.target, c.request, actual, c.expected)
		}
	}
}

func TestRewriteRejectsACaptureThatLeavesItsDirectory(t *testing.T) {
	m, _ := mustMatch(t, newTestTable(t, "- {path: '~^/files(.*)', rewrite: '/public/{1}'}"), "GET /files../secret")
	if path, _, err := m.ExpandRewrite(m.Settings.Rewrite[0]); !errors.Is(err, ErrDotSegment) {
		t.Errorf("actual %q and %v", path, err)
	}
}

func FuzzRedirectKeepsItsHost(f *testing.F) {
	var tables []*Table
	for _, target := range []string{"{uri}", "{1}", "/{1}", "/{query}", "{1}{query}{1}", "https://b.test{1}", "https://b.test{query}", "https://b.test{1}.html", "https://b.test?a={1}"} {
		tables = append(tables, newTestTable(f, "- {path: '~(?s)^/a?(.*)', redirect: '"+target+"'}"))
	}
	for _, seed := range []string{"/c.test", "a//c.test?//c.test", "\\c.test", "a@c.test?.c.test", "%09/c.test", "a?/c.test"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, target string) {
		for _, table := range tables {
			m, _, err := matchRequest(table, "GET /"+target)
			if err != nil || m.Settings.RedirectTemplate == nil {
				return
			}
			location := string(m.AppendRedirectTarget(nil, m.Settings.RedirectTemplate))
			parsed, err := url.Parse(location)
			hasUnsafeByte := strings.ContainsFunc(location, func(r rune) bool { return r <= ' ' || r == '\\' || r > '~' })
			if hasUnsafeByte || strings.HasPrefix(location, "//") || err == nil && parsed.Host != "" && parsed.Host != "b.test" {
				t.Errorf("%q is redirected to %q", target, location)
			}
		}
	})
}
