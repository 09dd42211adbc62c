package apachetest

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

// secretHash is the htpasswd entry for the password "secret".
const secretHash = "{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="

// site is a gateway in front of one root.
type site struct {
	*testenv.GatewayProcess
	t      *testing.T
	root   string
	client *testenv.Client
}

// startSite replaces $PHP and $ROOT in config, and serves files and a few stubs.
func startSite(t *testing.T, files map[string]string, config string) *site {
	root := createTree(t, files, "/index.php", "/login.php", "/admin/index.php", "/a.txt", "/private/a.txt", "/error.html")
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{Workers: 2})
	return &site{testenv.StartGateway(t, strings.NewReplacer("$PHP", php.Addr, "$ROOT", root).Replace(config)), t, root, testenv.NewClient(t)}
}

const allModeUpstream = "upstreams: {site: {php: '$PHP', root: $ROOT, htaccess: all}}\n"

func (s *site) expectGet(target string, expectedStatus int, expectedText string, header ...string) testenv.Response {
	s.t.Helper()
	response := s.client.Get(s.URL(target), header...)
	if response.Status != expectedStatus || !strings.Contains(response.Body, expectedText) {
		s.t.Errorf("%s: got %d %q, expected %d with %q", target, response.Status, response.Body, expectedStatus, expectedText)
	}
	return response
}

func expectText(t *testing.T, actual string, expectedParts ...string) {
	t.Helper()
	for _, expected := range expectedParts {
		if !strings.Contains(actual, expected) {
			t.Errorf("expected %q in:\n%s", expected, actual)
		}
	}
}

func TestRewriteAvoidsNoRestriction(t *testing.T) {
	s := startSite(t, map[string]string{".htaccess": `RewriteEngine On
RewriteRule ^to-admin$ admin/ [L]
RewriteRule ^to-private$ private/a.txt [L]
RewriteRule ^to-action$ index.php?action=delete [L]
RewriteRule ^to-other$ other/a.txt [L]
RewriteRule ^(signin|a\.txt)$ login.php [L]
`}, `
upstreams:
  site: {php: '$PHP', root: $ROOT, htaccess: all}
  other: {php: '$PHP', root: $ROOT/private}
routes:
  - {path: /*, upstream: site, limits: [{name: all, rate: 100/day}]}
  - {path: /other/*, upstream: other}
  - {path: /admin/*, deny: true}
  - {path: /private/*, internal: true}
  - {params: {action: delete}, deny: true}
  - {path: /login.php, limits: [{name: login, rate: 2/day}]}
`)
	s.expectGet("/to-admin", http.StatusForbidden, "")
	s.expectGet("/to-private", http.StatusNotFound, "")
	s.expectGet("/to-action", http.StatusForbidden, "")
	s.expectGet("/signin", http.StatusOK, "script /login.php")
	s.expectGet("/a.txt", http.StatusOK, "script /login.php")
	s.expectGet("/signin", http.StatusTooManyRequests, "")
	if remaining := s.expectGet("/", http.StatusOK, "").Header.Get("X-RateLimit-Remaining"); remaining != "97" {
		t.Errorf("got %s remaining after three admitted requests, expected 97", remaining)
	}
	s.expectGet("/to-other", http.StatusNotFound, "")
}

func TestChangeAppliesWithoutReload(t *testing.T) {
	s := startSite(t, map[string]string{}, "upstreams: {site: {php: '$PHP', root: $ROOT}}")
	s.expectGet("/private/a.txt", http.StatusOK, "file")
	testenv.WriteFile(t, filepath.Join(s.root, "private/.htaccess"), "# Staff only\nRequire ldap-group staff\n")
	testenv.WaitUntil(t, "the directory to close", func() bool { return s.client.Get(s.URL("/private/a.txt")).Status == http.StatusForbidden })
	s.WaitForLog("private/.htaccess:2")
}

func TestOffReadsNoFile(t *testing.T) {
	s := startSite(t, map[string]string{".htaccess": "Require all denied"}, "upstreams: {site: {php: '$PHP', root: $ROOT, htaccess: off}}")
	s.expectGet("/a.txt", http.StatusOK, "file")
}

func TestFrontControllerAndAccelRedirect(t *testing.T) {
	s := startSite(t, map[string]string{
		".htaccess":         "<Files index.php>\nDeny from all\n</Files>",
		"private/.htaccess": "Deny from all",
		"download.php":      "<?php header('X-Accel-Redirect: /private/a.txt');",
	}, "upstreams: {site: {php: '$PHP', root: $ROOT}}")
	s.expectGet("/pretty/url", http.StatusForbidden, "")
	s.expectGet("/private/a.txt", http.StatusForbidden, "")
	s.expectGet("/download.php", http.StatusOK, "file /private/a.txt")
}

func TestFallbackUpstreamAppliesItsOwnFiles(t *testing.T) {
	s := startSite(t, map[string]string{"private/.htaccess": "Deny from all"}, fmt.Sprintf(`
upstreams:
  down: {http: %q}
  spare: {php: '$PHP', root: $ROOT}
routes: [{path: /*, upstream: down, fallback: {upstream: spare}}]
`, testenv.ReserveAddr(t)))
	s.expectGet("/a.txt", http.StatusOK, "file")
	s.expectGet("/private/a.txt", http.StatusForbidden, "")
}

func TestCacheHitsObeyTheFiles(t *testing.T) {
	s := startSite(t, map[string]string{
		".htaccess": "SetEnvIf User-Agent phone TEST_DEVICE=phone\nSetEnvIf User-Agent blocked blocked\nDeny from env=blocked\n" +
			"<Files error.php>\nAllow from all\n</Files>\nErrorDocument 403 /error.php\nHeader set X-Added 1",
		"error.php": "<?php echo 'custom ', $_SERVER['REDIRECT_STATUS'];",
	}, allModeUpstream+"routes: [{path: /*, cache: 1h}]")
	for range 2 {
		s.expectGet("/post", http.StatusForbidden, "custom 403", "User-Agent: blocked")
		s.expectGet("/post", http.StatusOK, "TEST_DEVICE=phone", "User-Agent: phone")
		if response := s.expectGet("/post", http.StatusOK, "script /index.php"); strings.Contains(response.Body, "phone") || response.Header.Get("X-Added") != "1" {
			t.Errorf("got %v", response)
		}
	}
	expectText(t, s.expectGet("/post", http.StatusOK, "").Header.Get("Cache-Status"), "hit")
}

func TestErrorDocumentIgnoresConditionsAndCountsAsItsError(t *testing.T) {
	s := startSite(t, map[string]string{".htaccess": "ErrorDocument 404 /error.html"},
		allModeUpstream+"routes: [{path: /*, limits: [{rate: 2/day, static: true, count_on: 404}]}]")
	s.expectGet("/a.txt", http.StatusOK, "")
	s.expectGet("/missing", http.StatusNotFound, "file /error.html", "If-None-Match: *")
	s.expectGet("/missing", http.StatusNotFound, "file /error.html", "Range: bytes=0-1")
	s.expectGet("/missing", http.StatusTooManyRequests, "")
}

func TestUploadedFileCannotRunAnotherFile(t *testing.T) {
	s := startSite(t, map[string]string{
		"image.png":         "<?php echo 'executed';",
		"private/.htaccess": "SetHandler application/x-httpd-php",
		".htaccess": `SetEnvIf Host . PHP_VALUE=auto_prepend_file=image.png
RewriteEngine On
RewriteRule ^ - [E=SCRIPT_FILENAME:%{DOCUMENT_ROOT}/image.png,E=PHP_ADMIN_VALUE:auto_prepend_file=image.png,E=REMOTE_ADDR:10.0.0.1]
RewriteRule ^secret$ .htaccess [L]`,
		"address.php": "<?php echo $_SERVER['REMOTE_ADDR'];",
	}, allModeUpstream)
	if body := s.expectGet("/address.php", http.StatusOK, "").Body; body != clientAddress {
		t.Errorf("got the body %q, expected %q", body, clientAddress)
	}
	s.expectGet("/private/a.txt", http.StatusForbidden, "")
	s.expectGet("/secret", http.StatusNotFound, "")
}

func TestBasicAuth(t *testing.T) {
	bcryptLine := testenv.MustRunCommand(t, testenv.Command{Program: "htpasswd", Args: []string{"-nbB", "ann", "secret"}})
	s := startSite(t, map[string]string{".users": bcryptLine, ".htaccess": "RewriteEngine On\nRewriteRule ^alias$ admin/index.php"},
		allModeUpstream+`routes: [{path: [/admin/*, /private/*], basic_auth: {file: $ROOT/.users, realm: 'The "staff"'}}]`)
	s.expectGet("/a.txt", http.StatusOK, "")
	for _, target := range []string{"/admin/", "/ADMIN/x", "/index.php/admin/x", "/private/a.txt", "/alias"} {
		expectText(t, s.expectGet(target, http.StatusUnauthorized, "").Header.Get("WWW-Authenticate"), `Basic realm="The \"staff\""`)
	}
	s.expectGet("/admin/", http.StatusOK, "REMOTE_USER=ann", formatAuthorization("ann:secret"))
	s.expectGet("/alias", http.StatusOK, "REMOTE_USER=ann", formatAuthorization("ann:secret"))
	if body := s.expectGet("/", http.StatusOK, "").Body; strings.Contains(body, "REMOTE_USER") {
		t.Errorf("an anonymous request got %q", body)
	}
	guessCount := 0
	for guessCount < 100 && s.client.Get(s.URL("/admin/"), formatAuthorization(fmt.Sprint("ann:", guessCount))).Status == http.StatusUnauthorized {
		guessCount++
	}
	if guessCount < 10 || guessCount == 100 {
		t.Errorf("%d guesses were answered, expected about 10", guessCount)
	}
	if response := testenv.NewClientFrom(t, otherAddress).Get(s.URL("/admin/"), formatAuthorization("ann:secret")); response.Status != http.StatusOK {
		t.Errorf("another client got status %d", response.Status)
	}
}

func TestCheckAndExplain(t *testing.T) {
	s := startSite(t, map[string]string{
		".htaccess":         "php_value memory_limit 1G\nRewriteEngine On\nRewriteCond %{REQUEST_FILENAME} !-f\nRewriteRule ^user/(.+)$ login.php?name=$1 [L]\nHeader set X-A b\n",
		"private/.htaccess": "\nDeny from spam.example\n",
		"admin/.htaccess":   "AuthUserFile /nonexistent/users\n",
	}, allModeUpstream)
	result := s.RunCommand("check")
	expectText(t, result.Stdout, "is valid")
	expectText(t, result.Stderr, "/.htaccess:1: warning: ignored: php_value", "private/.htaccess:2: warning: every request under this directory gets 403", "/nonexistent/users")
	expectText(t, s.RunCommand("explain", "GET", "http://example.test/user/ann").Stdout,
		".htaccess:3: RewriteCond", ".htaccess:4: RewriteRule", "rewrites to /login.php?name=ann", ".htaccess:5: Header", "/login.php\n")
	expectText(t, s.RunCommand("explain", "GET", "http://example.test/private/a.txt").Stdout, "private/.htaccess:2: Deny from spam.example", "403")
}

func TestOtherUpstreamSettingsAvoidNoFile(t *testing.T) {
	s := startSite(t, map[string]string{
		".htaccess":         "<Files index.php>\nDeny from all\n</Files>\nRewriteEngine On\nRewriteRule ^signin$ login.php [L]",
		"private/.htaccess": "Deny from all",
		"pages/.htaccess":   "DirectoryIndex start.html\n<Files index.html>\nDeny from all\n</Files>",
		"pages/start.html":  "start",
		"pages/index.html":  "draft",
	}, `
upstreams:
  nested: {php: '$PHP', root: $ROOT, base_path: /app, htaccess: all, missing_script: index}
  static: {root: $ROOT, base_path: /static}
  pages: {php: '$PHP', root: $ROOT/pages}
routes:
  - {path: /*, upstream: pages}
  - {path: /app/*, upstream: nested}
  - {path: /static/*, upstream: static}
`)
	s.expectGet("/app/signin", http.StatusOK, "script /login.php")
	s.expectGet("/static/a.txt", http.StatusOK, "file")
	for _, target := range []string{"/app/private/a.txt", "/app/missing.php", "/app/pretty", "/static/private/a.txt", "/"} {
		s.expectGet(target, http.StatusForbidden, "")
	}
}

func TestAccessModePublishesNothingThatARedirectHides(t *testing.T) {
	s := startSite(t, map[string]string{
		".htaccess":          "RewriteEngine On\nRewriteCond %{HTTP_COOKIE} !member\nRewriteRule ^(private|admin)/ /login.php [R,L]",
		"private/index.html": "members only",
	}, "upstreams: {site: {php: '$PHP', root: $ROOT}}")
	for _, target := range []string{"/private/", "/private/a.txt", "/admin/", "/admin/index.php/x"} {
		s.expectGet(target, http.StatusFound, "")
		s.expectGet(target, http.StatusOK, "", "Cookie: member=1")
	}
}
