package scaffold

import (
	"fmt"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

func TestApplicationSettingsAreRead(t *testing.T) {
	type files = map[string]string
	createWordPress := func(config string) files { return files{"index.php": "", "wp-login.php": "", "wp-config.php": config} }
	createWiki := func(dir, settings string) files {
		return files{dir + "index.php": "", dir + "LocalSettings.php": settings}
	}
	for name, c := range map[string]struct {
		files    files
		expected string // preset, base_path and rewrite targets
	}{
		"network":           {createWordPress("\ufeff<?php // it's\r\ndefine( \"MULTISITE\", TRUE ); # comment\r\n"), "wordpress  [{path} /{1}]"},
		"network in a path": {createWordPress("define('MULTISITE', 1); define('PATH_CURRENT_SITE', '/my blog/');"), "wordpress /my blog [{path} /my%20blog/{1}]"},
		"commented network": {createWordPress("/*\ndefine('MULTISITE', true);\n*/ // define('MULTISITE', true);"), "wordpress  []"},
		"subdomain network": {createWordPress("define('MULTISITE', true); define('SUBDOMAIN_INSTALL', true);"), "wordpress  []"},
		"own directory":     {files{"index.php": "require __DIR__ . '/core/wp-blog-header.php';", "core/wp-login.php": ""}, "wordpress  []"},
		"Bedrock network": {
			files{"web/index.php": "", "web/wp-config.php": "", "web/wp/wp-login.php": "", "config/application.php": "Config::define('MULTISITE', true);"},
			"wordpress  [{path} /wp/{1}]",
		},
		"wiki below the root": {createWiki("w/", `$wgServer = "http://a"; $wgArticlePath = "/wiki/$1";`), "  [/w/index.php]"},
		"wiki directory":      {createWiki("", `$wgScriptPath = "/w"; $wgArticlePath = '/wiki/$1';`), " /w [/w/index.php /w/index.php]"},
		"titles in the root":  {createWiki("w/", `$wgArticlePath = '/$1';`), "  [{path} /w/index.php]"},
		"default wiki URLs":   {createWiki("", `$wgScriptPath = ""; $wgArticlePath = "$wgScriptPath/index.php/$1";`), "  []"},
	} {
		s, err := detectSite(testenv.CreateSite(t, c.files))
		var text strings.Builder
		if err != nil || renderConfig(&text, ":8080", s, nil) != nil {
			t.Fatalf("%s: %v", name, err)
		}
		loaded := mustParseConfig(t, text.String())
		var targets []string
		for _, r := range loaded.Routes {
			targets = append(targets, r.Rewrite...)
		}
		if actual := fmt.Sprintf("%s %s %v", s.Preset, loaded.Upstreams[0].BasePath, targets); actual != c.expected {
			t.Errorf("%s: got %q, expected %q", name, actual, c.expected)
		}
	}
}

func FuzzFindPHPSetting(f *testing.F) {
	f.Add(`<?php $wgScriptPath = "/w"; /* ' */`)
	f.Fuzz(func(t *testing.T, source string) {
		prefix := parseURLPrefix(findPHPSetting(phpTokenPattern.ReplaceAllString(source, "$1"), "wgScriptPath"))
		if prefix != "" && (prefix[0] != '/' || strings.HasSuffix(prefix, "/")) {
			t.Errorf("%q is not a path prefix", prefix)
		}
	})
}
