package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"gateway/internal/testutil/testenv"
)

const protectiveSettingsRoutes = `
routes:
- {route_param: {name: rest_route, prefix: /api}}
- {path: [/closed, /api/closed, /error.php], respond: {status: 503, body: maintenance}}
- {path: /shortcut, rewrite: /closed}
- {path: [/trusted, /api/trusted], request_headers: {X-Role: guest, X-Debug: ""}}
- {path: /cached/*, cache: 1h}
- {path: /cached/account, headers: {Cache-Control: private}}
- {path: /cached/language, headers: {Vary: Accept-Language}}
- {path: /cached/shortcut, rewrite: /cached/account}`

func TestProtectiveSettingsCoverAliases(t *testing.T) {
	t.Parallel()
	const script = `<?php echo $_SERVER['REMOTE_ADDR'], ' ', $_SERVER['HTTP_X_ROLE'] ?? '', $_SERVER['HTTP_X_DEBUG'] ?? '', $_SERVER['HTTP_ACCEPT_LANGUAGE'] ?? '';`
	site := startHtaccessSite(t, map[string]string{
		"index.php": script, "cached/index.php": script, "error.php": script, "denied/.htaccess": "Require all denied",
		".htaccess": "ErrorDocument 403 /error.php\nRewriteEngine On\nRewriteRule ^legacy/(.*) /index.php/$1 [L]",
	})
	gateway := testenv.StartGateway(t, "upstreams: {site: "+site+"}"+protectiveSettingsRoutes)
	first, second := testenv.NewClient(t), testenv.NewClientFrom(t, "127.0.0.2")

	for _, target := range []string{"/closed", "/index.php/closed", "/CLOSED", "/closed/", "/?rest_route=/closed", "/shortcut", "/legacy/closed"} {
		if response := first.Get(gateway.URL(target)); response.Status != http.StatusServiceUnavailable || response.Body != "maintenance" {
			t.Errorf("%s: got %d %q, expected the route's respond", target, response.Status, response.Body)
		}
	}
	assertResponseStatus(t, "rest_route in the body", first.PostForm(gateway.URL("/"), "rest_route=/closed"), http.StatusServiceUnavailable)
	assertResponseStatus(t, "a blocked error document", first.Get(gateway.URL("/denied/a")), http.StatusForbidden)
	assertResponseStatus(t, "another path", first.Get(gateway.URL("/open")), http.StatusOK)

	for _, target := range []string{"/trusted", "/index.php/trusted", "/TRUSTED", "/trusted/", "/?rest_route=/trusted", "/legacy/trusted"} {
		if body := first.Get(gateway.URL(target), "X-Role: admin", "X-Debug: 1").Body; body != "127.0.0.1 guest" {
			t.Errorf("%s: PHP received %q, expected the route's request_headers", target, body)
		}
	}

	for _, target := range []string{"/cached/account", "/cached/index.php/account", "/cached/ACCOUNT", "/cached/account/", "/cached/shortcut", "/cached/language/"} {
		first.Get(gateway.URL(target), "Accept-Language: de")
		if body := second.Get(gateway.URL(target), "Accept-Language: fr").Body; body != "127.0.0.2 fr" {
			t.Errorf("%s: the second client got %q", target, body)
		}
	}
	first.Get(gateway.URL("/cached/page"))
	assertCacheStatus(t, second.Get(gateway.URL("/cached/page")), "hit")
}

func TestCacheFollowsHtaccessHeadersInAccessMode(t *testing.T) {
	t.Parallel()
	const script = `<?php echo $_SERVER['REMOTE_ADDR'];`
	root := testenv.CreateSite(t, map[string]string{
		"private/index.php": script, "private/.htaccess": `Header set Cache-Control "private"`,
		"public/index.php": script, "public/.htaccess": `Header set X-Site a`,
	})
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{Workers: 2})
	gateway := testenv.StartGateway(t, fmt.Sprintf("upstreams: {site: {php: %q, root: %q}}\nroutes: {cache: 1h}", php.Addr, root))
	for path, expected := range map[string]string{"/private/": "127.0.0.2", "/public/": "127.0.0.1"} {
		testenv.NewClient(t).Get(gateway.URL(path))
		if response := testenv.NewClientFrom(t, "127.0.0.2").Get(gateway.URL(path)); response.Body != expected || response.Header.Get("X-Site") != "" {
			t.Errorf("%s: the second client got %q and %v, expected %q without X-Site", path, response.Body, response.Header, expected)
		}
	}
}
