package e2e

import (
	"cmp"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

// routingScript prints how the request was routed.
const routingScript = `<?php header('X-Powered-By: PHP');
echo trim($_SERVER['SCRIPT_NAME'] . ' ' . ($_SERVER['PATH_INFO'] ?? '')), $_SERVER['QUERY_STRING'] === '' ? '' : ' ?' . $_SERVER['QUERY_STRING'];`

// createRoutingSite returns a directory in which scripts are routingScript, and other files contain their own name.
func createRoutingSite(t *testing.T, names string) string {
	files := map[string]string{}
	for name := range strings.FieldsSeq(names) {
		if files[name] = name; strings.HasSuffix(name, ".php") {
			files[name] = routingScript
		}
	}
	return testenv.CreateSite(t, files)
}

// routingCase is a request, as "[METHOD ]target" and any "|Name: value", and its expected response.
type routingCase struct {
	request string
	status  int
	// expected is the Location of a redirect, or else the body if it is not empty, and then any "|Name: value".
	expected string
}

func assertRoutingCases(t *testing.T, gateway *testenv.GatewayProcess, cases []routingCase) {
	t.Helper()
	for _, c := range cases {
		lines := strings.Split(c.request, "|")
		if strings.HasPrefix(lines[0], "/") {
			lines[0] = "GET " + lines[0]
		}
		if lines[0] += " HTTP/1.1"; !strings.Contains(c.request, "|Host: ") {
			lines = append(lines, "Host: a.test")
		}
		response := testenv.SendRaw(t, gateway.Addr, strings.Join(lines, "\r\n")+"\r\n\r\n")
		expected := strings.Split(c.expected, "|")
		if actual := cmp.Or(response.Header.Get("Location"), response.Body); response.Status != c.status || expected[0] != "" && actual != expected[0] {
			t.Errorf("%s: actual %d %q, expected %d %q", c.request, response.Status, actual, c.status, expected[0])
		}
		for _, field := range expected[1:] {
			name, value, _ := strings.Cut(field, ": ")
			if actual := strings.Join(response.Header.Values(name), "; "); actual != value {
				t.Errorf("%s: %s is %q, expected %q", c.request, name, actual, value)
			}
		}
	}
}

// TestDocumentedRecipes runs the configs of docs/nginx.md over trees with each application's layout.
func TestDocumentedRecipes(t *testing.T) {
	page := testenv.ReadFile(t, filepath.Join(testenv.FindModuleRoot(t), "docs/nginx.md"))
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{Workers: 2})
	for _, recipe := range documentedRecipes {
		t.Run(recipe.name, func(t *testing.T) {
			config := regexp.MustCompile("(?s)### " + recipe.name + "\n\n```yaml\n(.*?)```").FindStringSubmatch(page)[1]
			config = regexp.MustCompile(`/var/www/[\w/]+`).ReplaceAllLiteralString(config, createRoutingSite(t, recipe.files))
			assertRoutingCases(t, testenv.StartGateway(t, strings.ReplaceAll(config, "127.0.0.1:9000", php.Addr)), recipe.cases)
		})
	}
}

var documentedRecipes = []struct {
	name, files string
	cases       []routingCase
}{
	{"Nextcloud", `index.php remote.php status.php console.php ocs/v2.php ocs-provider/index.php core/ajax/update.php core/register_command.php
		core/css/a.css core/fonts/a.woff2 config/config.php data/u/a.jpg lib/base.php occ robots.txt apps/files/a.mjs apps/files/app.php
		apps/richdocumentscode/proxy.php .well-known/acme-challenge/token .user.ini`, []routingCase{
		{"/", 200, "/index.php|X-Powered-By: |X-Frame-Options: SAMEORIGIN"},
		{"/|User-Agent: DavClnt", 302, "/remote.php/webdav/"},
		{"/?a=1|User-Agent: DavClnt", 302, "/remote.php/webdav/?a=1"},
		{"/apps/files/?dir=/a", 200, "/index.php /apps/files/ ?dir=/a"},
		{"/index.php/login", 200, "/index.php /login"},
		{"/status.php", 200, "/status.php"},
		{"/ocs/v2.php/cloud/user", 200, "/ocs/v2.php /cloud/user"},
		{"/ocs-provider/", 200, "/ocs-provider/index.php"},
		{"/core/ajax/update.php", 200, "/core/ajax/update.php"},
		{"/apps/richdocumentscode/proxy.php?a", 200, "/apps/richdocumentscode/proxy.php ?a"},
		{"/apps/files/app.php?a=1", 200, "/index.php /apps/files/app.php ?a=1"},
		{"/core/register_command.php", 200, "/index.php /core/register_command.php"},
		{"PROPFIND /remote.php/dav/files/u/.profile", 200, "/remote.php /dav/files/u/.profile"},
		{"/remote.php/dav/files/u/config/a.php", 200, "/remote.php /dav/files/u/config/a.php"},
		{"/remote.php/dav/files/u/backup.sql", 200, "/remote.php /dav/files/u/backup.sql"},
		{"/remote.php/dav/files/u/a.png", 200, "/remote.php /dav/files/u/a.png|Cache-Control: "},
		{"/remote/a?b", 301, "/remote.php/remote/a?b"},
		{"/.well-known/caldav", 301, "/remote.php/dav/"},
		{"/.well-known/webfinger?r=a", 301, "/index.php/.well-known/webfinger?r=a"},
		{"/.well-known/acme-challenge/token", 200, ".well-known/acme-challenge/token"},
		{"/robots.txt", 200, "robots.txt"},
		{"/core/css/a.css", 200, "core/css/a.css|Cache-Control: public, max-age=15778463"},
		{"/apps/files/a.mjs?v=1", 200, "|Cache-Control: public, max-age=15778463, immutable"},
		{"/core/fonts/a.woff2", 200, "|Cache-Control: max-age=604800"},
		{"/css/generated.css", 200, "/index.php /css/generated.css"},
		{"/config/config.php", 404, ""}, {"/data/u/a.jpg", 404, "|Cache-Control: "}, {"/lib/base.php", 404, ""},
		{"/occ", 404, ""}, {"/console.php", 404, ""}, {"/.user.ini", 404, ""},
	}},
	{"Matomo", `index.php matomo.php matomo.js js/index.php js/container_a_preview.js config/config.ini.php config/a.json tmp/a.js core/Date.php
		plugins/A/a.js plugins/A/A.php plugins/A/a.twig plugins/HeatmapSessionRecording/configs.php misc/cron/index.php other.php README.md LICENSE`, []routingCase{
		{"/", 200, "/index.php|Referrer-Policy: origin"},
		{"/matomo.php?idsite=1", 200, "/matomo.php ?idsite=1"},
		{"/js/", 200, "/js/index.php"},
		{"/js/index.php", 200, "/js/index.php"},
		{"/plugins/HeatmapSessionRecording/configs.php", 200, "/plugins/HeatmapSessionRecording/configs.php"},
		{"/matomo.js", 200, "matomo.js|Cache-Control: public, max-age=3600"},
		{"/plugins/A/a.js", 200, "plugins/A/a.js"},
		{"/js/container_a_preview.js", 200, "|Cache-Control: private, no-cache, no-store"},
		{"/LICENSE", 200, "LICENSE|Content-Type: text/plain"},
		{"/other.php", 403, ""}, {"/other.php/x", 403, ""}, {"/other.php/../index.php", 403, ""}, {"/plugins/A/A.php/a.js", 403, ""},
		{"/misc/cron/", 403, ""}, {"/plugins/A/a.twig", 403, ""}, {"/config/config.ini.php", 403, ""}, {"/config/a.json", 403, ""},
		{"/tmp/a.js", 403, ""}, {"/core/Date.php", 403, ""},
	}},
	{"Magento", `index.php get.php static.php health_check.php cron.php errors/404.php errors/processor.php errors/local.xml static/frontend/a.css
		static/a.csv media/catalog/a.jpg media/a.php media/customer/a.jpg media/downloadable/a.zip media/theme_customization/a.xml media/a.csv`, []routingCase{
		{"/", 200, "/index.php"},
		{"/women/tops.html?p=2", 200, "/index.php ?p=2"},
		{"/health_check.php", 200, "/health_check.php"},
		{"/errors/404.php", 200, "/errors/404.php"},
		{"/static/frontend/a.css", 200, "static/frontend/a.css|Cache-Control: public, max-age=31536000, immutable|X-Frame-Options: SAMEORIGIN"},
		{"/static/version17/frontend/a.css", 200, "static/frontend/a.css|Cache-Control: public, max-age=31536000, immutable"},
		{"/static/version17/frontend/b.css?a=1", 200, "/static.php ?resource=frontend/b.css&a=1"},
		{"/static/a.csv", 200, "static/a.csv|Cache-Control: no-store"},
		{"/media/catalog/a.jpg", 200, "media/catalog/a.jpg|Cache-Control: public, max-age=31536000"},
		{"/media/catalog/cache/a.jpg?w=1", 200, "/get.php ?w=1"},
		{"/media/a.csv", 200, "media/a.csv|Cache-Control: no-store"},
		{"/pub/media/catalog/a.jpg", 200, "media/catalog/a.jpg"},
		{"/cron.php", 403, ""}, {"/media/a.php", 403, ""}, {"/media/a.php/b.jpg", 403, ""}, {"/errors/processor.php", 403, ""},
		{"/errors/local.xml", 403, ""}, {"/media/customer/a.jpg", 403, ""}, {"/media/downloadable/a.zip", 403, ""},
		{"/media/theme_customization/a.xml", 403, ""}, {"/pub/media/customer/a.jpg", 403, ""}, {"/pub/cron.php", 403, ""},
	}},
}
