package config

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
)

// describeLimits returns one line per limit, with its rate, hosts and paths.
func describeLimits(c *Config) []string {
	var lines []string
	for _, r := range c.Routes {
		for _, d := range r.Limits {
			lines = append(lines, fmt.Sprint(d.Name, " ", d.Rate, " ", r.Hosts, r.Paths))
		}
	}
	return lines
}

func TestEveryPresetLimitsLoginsAndForbidsUploadedScripts(t *testing.T) {
	for name, upload := range map[string]string{
		"wordpress": "/wp-content/uploads/2024/", "laravel": "/storage/", "symfony": "/uploads/", "thinkphp": "/storage/topic/",
	} {
		c := mustParse(t, "routes: {path: /my.app/*, preset: "+name+"}"+upstreamYAML)
		assertEqual(t, name+" warnings", c.Warnings, nil)
		assertEqual(t, name+" has a login limit", slices.Contains(listLimitNames(c), name+"-login"), true)
		assertEqual(t, name+" has a site-wide dry run", c.Routes[0].Limits[0].DryRun, true)
		assertEqual(t, name+" origin", c.Routes[0].Origin.String(), "g.yaml:1 (preset "+name+")")

		denied := c.Routes[slices.IndexFunc(c.Routes, func(r *Route) bool { return r.Deny })]
		pattern := regexp.MustCompile(denied.Paths[0][1:])
		for path, expected := range map[string]bool{
			"/my.app" + upload + "a.php": true, "/my.app" + upload + "a.png": false,
			"/my-app" + upload + "a.php": false, upload + "a.php": false,
		} {
			assertEqual(t, name+" denies "+path, pattern.MatchString(path), expected)
		}
	}
}

func TestPresetIsMountedUnderItsRoute(t *testing.T) {
	c := mustParse(t, "routes: {host: a.test, path: /blog/*, preset: wordpress}")
	assertEqual(t, "limits", describeLimits(c), []string{
		"wordpress-all 600/min [a.test] [/blog/*]",
		"wordpress-login 5/15min [a.test] [/blog/wp-login.php /blog/*/wp-login.php]",
		"wordpress-login 5/15min [a.test] [/blog/*]",
		"wordpress-post-password 20/5min [a.test] [/blog/wp-login.php /blog/*/wp-login.php]",
		"wordpress-application-password 60/15min [a.test] [/blog/wp-json/* /blog/*/wp-json/*]",
		"wordpress-xmlrpc 5/15min [a.test] [/blog/xmlrpc.php /blog/*/xmlrpc.php]",
	})
	assertEqual(t, "route_param", *c.Routes[0].RouteParam, RouteParam{Name: "rest_route", Prefix: "/blog/wp-json"})
}

func TestPresetIsMountedUnderBasePath(t *testing.T) {
	c := mustParse(t, "routes: {path: /*, preset: laravel}\nupstreams: {site: {php: ':9000', root: /, base_path: /shop}}")
	assertEqual(t, "first login path", c.Routes[1].Paths[0], "/shop/login")
	assertEqual(t, "session", *c.Routes[0].Session, Session{Kind: KeyCookie, Name: "session", Suffix: true})
}

func TestPresetLimitIsReplacedByName(t *testing.T) {
	c := mustParse(t, `
routes:
  - {preset: wordpress, limits: [{name: wordpress-login, rate: 9/h}, {name: mine, rate: 1/s}]}
  - {path: /rpc, limits: {name: wordpress-xmlrpc, rate: 50/h}}`)
	assertEqual(t, "limits", describeLimits(c), []string{
		"wordpress-all 600/min [] [/*]",
		"wordpress-login 9/h [] [/wp-login.php /*/wp-login.php]",
		"wordpress-login 9/h [] [/*]",
		"wordpress-post-password 20/5min [] [/wp-login.php /*/wp-login.php]",
		"wordpress-application-password 60/15min [] [/wp-json/* /*/wp-json/*]",
		"wordpress-xmlrpc 50/h [] [/xmlrpc.php /*/xmlrpc.php]",
		"mine 1/s [] []",
		"wordpress-xmlrpc 50/h [] [/rpc]",
	})
}

func TestSitesWithOnePresetHaveSeparateCounters(t *testing.T) {
	c := mustParse(t, `
routes:
  - {host: a.test, preset: thinkphp, limits: {name: thinkphp-all, rate: 9/s}}
  - {host: b.test, path: /shop/*, preset: thinkphp}
  - {path: /ping, skip: thinkphp-all}`)
	assertEqual(t, "names", listLimitNames(c), []string{
		"thinkphp-all@a.test", "thinkphp-login@a.test", "thinkphp-all@b.test/shop", "thinkphp-login@b.test/shop",
	})
	assertEqual(t, "the other site's rate", describeLimits(c)[2], "thinkphp-all@b.test/shop 600/min [b.test] [/shop/*]")
	assertEqual(t, "skip", c.Routes[len(c.Routes)-1].Skip, []string{"thinkphp-all@a.test", "thinkphp-all@b.test/shop"})
}

func TestExplicitSettingsOverridePresets(t *testing.T) {
	assertEqual(t, "preset's session", *mustParse(t, "routes: {preset: wordpress}").Routes[0].Session, Session{Kind: KeyCookie, Name: "wordpress_logged_in_", Prefix: true})
	assertEqual(t, "with a top-level session", mustParse(t, "session: bearer\nroutes: {preset: wordpress}").Routes[0].Session, nil)

	const thinkPHP = "routes: {preset: thinkphp}\nupstreams: {site: {php: ':9000', root: /"
	assertEqual(t, "path_info", mustParse(t, thinkPHP+"}}").Upstreams[0].PathInfo, true)
	assertEqual(t, "path_info turned off", mustParse(t, thinkPHP+", path_info: false}}").Upstreams[0].PathInfo, false)
}
