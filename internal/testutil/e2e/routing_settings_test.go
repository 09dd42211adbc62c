package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

const routingSettingsConfig = `
include: %[3]s/*.yaml
upstreams:
  site: {php: '%[1]s', root: %[2]s, expose: /downloads/*, missing_script: index}
  admin: {php: '%[1]s', root: %[2]s/tool, base_path: /admin}
  manual: {root: %[2]s/tool, base_path: /manual}
routes:
  - {upstream: site, error_pages: {404: %[2]s/404.html, 403: %[2]s/404.html}}
  - {path: /admin/*, upstream: admin, error_pages: {404: %[2]s/tool/a.css}}
  - {path: /admin/login, deny: true}
  - {path: /manual/*, upstream: manual}
  - {host: www.a.test, redirect: {to: 'https://a.test{uri}', status: 301}}
  - {path: '~^/wiki/(.*)', rewrite: '/wiki.php?title={1}'}
  - {path: /wiki.php, params: {title: Secret}, deny: true}
  - {path: [/wiki/Once, /wiki.php], when: {params: {title: Once}}, limits: {rate: 2/day}}
  - {path: /health, respond: {body: ok}, headers: {Content-Type: text/x-status}}
  - {path: /gone, respond: 410}
  - {path: /empty, respond: 204}
  - {when: {header: {User-Agent: '~badbot'}}, deny: true}
  - {path: /articles/*, when: {client: ai_crawler}, deny: true}
  - {path: /keyed/*, limits: [{rate: 2/day, key: 'header:X-Key', missing: refuse}, {rate: 100/day}]}
  - {path: /shared/*, methods: POST, cors: 'https://app.test', limits: {rate: 1/day}}
  - {path: /open/*, cors: '*'}
  - {path: [/build/*, /app/*], headers: {Cache-Control: 'public, max-age=9', X-Added: '1'}}
  - {path: /app/secret, headers: {Cache-Control: no-store}}
  - {path: /header.php, request_headers: {X-Env: live, X-Real-IP: fixed, X-Debug: ''}}
`

const includedRoutingConfig = `
upstreams: {app: {http: '%s'}}
routes:
  - {path: /app/*, upstream: app, strip_prefix: true, remove_headers: X-Internal}
  - {path: /app/header, request_headers: {Host: inner.test, X-Env: live}}
  - {path: '~^/app/old/(.*)', rewrite: '/app/new/{1}?from=old'}
`

func echoRoutedRequest(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Internal", "1")
	for _, field := range r.URL.Query()["header"] {
		name, value, _ := strings.Cut(field, ":")
		w.Header().Add(name, value)
	}
	if r.URL.Query().Has("fail") {
		w.WriteHeader(http.StatusInternalServerError)
	}
	_, _ = fmt.Fprint(w, r.Host, r.RequestURI, strings.Join(r.Header["X-Env"], ","), strings.Join(r.Header["X_env"], ","))
}

func TestRoutingSettings(t *testing.T) {
	root := createRoutingSite(t, `index.php wiki.php 404.html build/a.css wp-content/debug.log backup.sql downloads/schema.sql
		downloads/a.php.bak Acme.Inc.pdf highlight.php/a.css tool/index.php tool/sql.php tool/a.css tool/docs/index.html tool/composer.json`)
	testenv.WriteFile(t, root+"/header.php", `<?php echo $_SERVER['HTTP_X_ENV'], $_SERVER['HTTP_X_REAL_IP'], $_SERVER['HTTP_X_DEBUG'] ?? '';`)
	application := httptest.NewServer(http.HandlerFunc(echoRoutedRequest))
	defer application.Close()
	included := testenv.CreateSite(t, map[string]string{"app.yaml": fmt.Sprintf(includedRoutingConfig, application.URL)})
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{Workers: 2})
	gateway := testenv.StartGateway(t, fmt.Sprintf(routingSettingsConfig, php.Addr, root, included))
	const preflight = "|Access-Control-Request-Method: POST|Origin: "
	for name, cases := range map[string][]routingCase{
		"private files": {
			{"/wp-content/debug.log", 404, "404.html"}, {"/backup.sql", 404, ""}, {"/manual/composer.json", 404, ""}, {"/downloads/a.php.bak", 404, ""},
			{"/downloads/schema.sql", 200, "downloads/schema.sql"}, {"/Acme.Inc.pdf", 200, "Acme.Inc.pdf"}, {"/highlight.php/a.css", 200, "highlight.php/a.css"},
		},
		"base_path, static sites and missing_script": {
			{"/admin?a", 301, "/admin/?a"}, {"/admin/", 200, "/admin/index.php"}, {"/admin/sql.php/a", 200, "/admin/sql.php /a"},
			{"/admin/pretty", 200, "/admin/index.php"}, {"/admin/a.css", 200, "tool/a.css"}, {"/admin/index.php/login", 403, "404.html"},
			{"/admin/absent.php", 404, "tool/a.css"}, {"/absent.php/a", 200, "/index.php"},
			{"/manual/docs/", 200, "tool/docs/index.html"}, {"/manual/docs", 301, "/manual/docs/"}, {"/manual/", 404, ""}, {"/manual/sql.php", 404, "404.html"},
			{"/manual/absent|Accept: application/json", 404, "|Content-Type: application/problem+json"},
		},
		"rewrite, redirect and respond": {
			{"/a%20b?c=d|Host: www.a.test", 301, "https://a.test/a%20b?c=d"},
			{"/wiki/A%26B?action=edit", 200, "/wiki.php ?title=A%26B&action=edit"}, {"/wiki/secret", 403, ""},
			{"/wiki/Once", 200, ""}, {"/wiki.php?title=Once", 200, ""}, {"/wiki/Once", 429, ""},
			{"/health", 200, "ok|Content-Type: text/x-status"}, {"/gone", 410, ""}, {"/empty", 204, ""},
		},
		"when": {
			{"/|User-Agent: a BadBot/1", 403, ""}, {"/articles/1|User-Agent: GPTBot/1.2", 403, ""}, {"/articles/1|User-Agent: Mozilla", 200, ""},
		},
		"preflights under missing: refuse": {
			{"OPTIONS /keyed/a?_method=GET" + preflight + "https://b.test", 403, ""},
			{"/keyed/a", 403, ""}, {"OPTIONS /keyed/a", 403, ""}, {"OPTIONS /keyed/a" + preflight + "https://b.test", 200, ""},
			{"OPTIONS /keyed/a" + preflight + "https://b.test", 200, ""}, {"OPTIONS /keyed/a" + preflight + "https://b.test", 429, ""},
		},
		"cors": {
			{"OPTIONS /shared/a" + preflight + "https://app.test|Access-Control-Request-Headers: x-key", 204,
				"|Access-Control-Allow-Origin: https://app.test|Access-Control-Allow-Methods: POST|Access-Control-Allow-Headers: x-key|Vary: Origin"},
			{"OPTIONS /shared/a" + preflight + "https://other.test", 200, "/index.php|Access-Control-Allow-Origin: "},
			{"POST /shared/a|Origin: https://app.test", 200, "|Access-Control-Allow-Origin: https://app.test|Access-Control-Allow-Credentials: true"},
			{"POST /shared/a|Origin: https://app.test", 429, "|Access-Control-Allow-Origin: https://app.test"},
			{"/open/a|Origin: https://other.test", 200, "|Access-Control-Allow-Origin: *|Access-Control-Allow-Credentials: "},
		},
		"Cache-Control": {
			{"/build/a.css", 200, "|Cache-Control: public, max-age=9"},
			{"/app/?header=Cache-Control:no-cache", 200, "|Cache-Control: public, max-age=9"},
			{"/app/?fail", 500, "|Cache-Control: |X-Added: 1"},
			{"/build/.absent", 404, "|Cache-Control: "},
			{"/app/?header=Cache-Control:private,max-age=1", 200, "|Cache-Control: private,max-age=1"},
			{"/app/?header=Cache-Control:no-store", 200, "|Cache-Control: no-store"},
			{"/app/?header=Set-Cookie:a=1", 200, "|Cache-Control: "},
			{"/app/secret?fail&header=Cache-Control:public", 500, "|Cache-Control: no-store"},
		},
		"strip_prefix and request_headers": {
			{"/app", 200, "a.test/|X-Internal: "}, {"/app/a%2Fb?c", 200, "a.test/a%2Fb?c"}, {"/%61pp/a%20b", 200, "a.test/a%20b"},
			{"/app/../app/a", 200, "a.test/a"}, {"/app/old/a%3Fb?c", 200, "a.test/new/a%3Fb?from=old&c"},
			{"/app/header|X-Env: forged|X_Env: forged|Connection: X-Env", 200, "inner.test/headerlive"},
			{"/header.php|X-Env: forged|X-Debug: 1", 200, "livefixed"},
		},
	} {
		t.Run(name, func(t *testing.T) { assertRoutingCases(t, gateway, cases) })
	}
	gateway.WaitForLog("debug.log: the name is that of a private file; to serve it, add its path to the upstream's expose")
	for expected, args := range map[string][]string{
		": to /wiki.php?title=A":              {"GET", "/wiki/A"},
		"expose":                              {"GET", "/backup.sql"},
		"410: the route's respond":            {"GET", "/gone"},
		filepath.Join(included, "app.yaml:4"): {"GET", "/app/a"},
	} {
		if result := gateway.RunCommand("explain", args...); !strings.Contains(result.Stdout, expected) {
			t.Errorf("explain %q lacks %q: %+v", args, expected, result)
		}
	}
}
