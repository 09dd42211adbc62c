package config

import (
	"slices"
	"strings"
	"testing"
)

func listLimitNames(c *Config) []string {
	var names []string
	for _, r := range c.Routes {
		for _, d := range r.Limits {
			names = append(names, d.Name)
		}
	}
	return names
}

func TestDerivedNames(t *testing.T) {
	for route, expected := range map[string]string{
		"limits: 300/min": "/*:ip:1min",
		"path: /login, methods: post, limits: 5/15min":                     "POST:/login:ip:15min",
		"host: a.test, path: [/b, /a], limits: {concurrent: 2, key: user}": "a.test/a+/b:user:concurrent",
		"params: {token: hunter2}, limits: {upstream_time: 1s/h}":          "/*:token:ip:time/1h",
		"limits: {rate: 1/s, key: [ip, 'param:email']}":                    "/*:ip+param:email:1s",
		"limits: [3/min, 30/day]":                                          "/*:ip:1min /*:ip:1d",
		"limits: [{rate: 9/min, dry_run: true}, 50/min]":                   "/*:ip:1min~2 /*:ip:1min",
		"limits: [1/min, 1/min, {rate: 1/s, name: '/*:ip:1min~2'}]":        "/*:ip:1min /*:ip:1min~3 /*:ip:1min~2",
		"limits: [{name: api, rate: 9/s}, {name: api, rate: 9r/s}]":        "api api",
	} {
		assertEqual(t, route, strings.Join(listLimitNames(mustParse(t, "routes: {"+route+"}")), " "), expected)
	}
}

func TestUnusualPathsGetSafeDistinctNames(t *testing.T) {
	long := "/" + strings.Repeat("x", 100)
	seen := map[string]bool{}
	for _, path := range []string{`/é`, `/è`, `/a"b`, `/a\b`, `~^/a{2}$`, `~^/a[2]$`, long + "1", long + "2"} {
		name := listLimitNames(mustParse(t, "routes: {limits: 1/s, path: '"+path+"'}"))[0]
		if _, err := parseName(name); err != nil || seen[name] {
			t.Errorf("%s is named %q, which is unsafe or taken", path, name)
		}
		seen[name] = true
	}
}

func TestNamesSurviveReorderingAndNewCounts(t *testing.T) {
	before := listLimitNames(mustParse(t, `
routes:
  - {path: /a, methods: [GET, POST], limits: [100/min, {rate: 50/min, count_on: 404}, {rate: 70/min, algorithm: leaky_bucket}]}
  - {params: {do: x}, limits: 30/min}
  - {params: {do: y}, limits: 40/min}`))
	after := listLimitNames(mustParse(t, `
routes:
  - {params: {do: y}, limits: 25/min}
  - {params: {do: x}, limits: 90/60s}
  - {path: /a, methods: [POST, GET], limits: [{rate: 900/min, algorithm: leaky_bucket}, {rate: 500/min, count_on: 404}, 30/min]}`))
	slices.Reverse(after)
	assertEqual(t, "names", after, before)
}
