package config

import (
	"strings"
	"testing"
	"time"
)

func TestRouteCacheForms(t *testing.T) {
	for text, expected := range map[string]RouteCache{
		"true":                           {Enabled: true, Stale: time.Hour},
		"off":                            {Stale: time.Hour},
		"1 min":                          {Enabled: true, TTL: time.Minute, Stale: time.Hour},
		"{ttl: 5s, stale: off}":          {Enabled: true, TTL: 5 * time.Second},
		"{stale: 0}":                     {Enabled: true},
		"{ignore_must_revalidate: true}": {Enabled: true, Stale: time.Hour, IgnoreMustRevalidate: true},
	} {
		cfg := mustParse(t, "routes: {cache: "+text+"}")
		assertEqual(t, text, *cfg.Routes[0].Cache, expected)
		assertEqual(t, text+": UsesCache", cfg.UsesCache(), expected.Enabled)
	}
}

func TestCacheDiagnostics(t *testing.T) {
	for text, expected := range map[string]string{
		"routes: {cache: 60}":                 "has no unit",
		"routes: {cache: always}":             "write true, false or a duration",
		"routes: {cache: {tll: 1min}}":        `did you mean "ttl"`,
		"cache: 1min":                         "belongs in a route",
		"cache: true":                         "belongs in a route",
		"cache: {size: 100KB}":                "minimum of 1MB",
		"cache: {size: 8MB, max_object: 5MB}": "more than half of size",
		"cache: {ignore_cookies: 'a, b'}":     "several as a list",
		"cache: {ignore_params: '*'}":         "is not a name or a prefix",
		"cache: {allow_headers: '*'}":         "allow_headers",
		"cache: {purge_from: 0.0.0.0/0}":      "lets every client empty the cache",
	} {
		if report := formatReport(text+"\n"+upstreamYAML, t.TempDir()); !strings.Contains(report, expected) {
			t.Errorf("%s: got %q, expected %q", text, report, expected)
		}
	}
}
