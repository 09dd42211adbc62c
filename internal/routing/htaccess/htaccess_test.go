package htaccess

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
)

// The comparison with Apache is in internal/testutil/e2e/apachetest. These tests cover what Apache cannot be the reference for.

type fixture struct {
	Site
	evaluation Evaluation
	now        time.Time
	log        bytes.Buffer
}

// newFixture creates a site with rules in its root, and a few files.
func newFixture(t testing.TB, rules string) *fixture {
	f := &fixture{now: time.Now().Add(time.Minute)}
	files := map[string]string{"index.php": "", "gate.php": "", "a.txt": "", "b.txt": "", "page.html": "", "sub/a.txt": "", "sub/run.php": ""}
	if rules != "" {
		files[configFilename] = rules
	}
	f.Site = Site{Cache: NewCache(slog.New(slog.NewTextHandler(&f.log, nil))), Root: testenv.CreateSite(t, files), RootIndexNames: []string{"index.php"}}
	return f
}

type rejectingAuthenticator struct{}

func (rejectingAuthenticator) Authenticate(string) ([]byte, int)         { return nil, 401 }
func (rejectingAuthenticator) IsGroupMember(string, string, []byte) bool { return false }

// newRequest takes a decoded path and a query.
func (f *fixture) newRequest(target string) *Request {
	path, query, _ := strings.Cut(target, "?")
	message := &httpmsg.Request{Method: []byte("GET"), Target: []byte(target), Host: []byte("example.test"), Proto: []byte("HTTP/1.1")}
	return &Request{
		HTTP: message, Client: netip.MustParseAddr("192.0.2.1"), Time: f.now, Path: []byte(path), Query: []byte(query),
		Authenticator: rejectingAuthenticator{},
	}
}

// describeResult returns the status, the location and the internal target, or "unchanged".
func (f *fixture) describeResult(target string) string {
	e := &f.evaluation
	f.Evaluate(e, f.newRequest(target))
	var words []string
	if e.Status != 0 {
		words = append(words, fmt.Sprint(e.Status))
	}
	words = append(words, string(e.Location))
	if e.Path != nil {
		words = append(words, string(e.appendQuery(e.Path, e.Query)))
	}
	return cmp.Or(strings.Join(strings.Fields(strings.Join(words, " ")), " "), "unchanged")
}

func (f *fixture) expectResult(t *testing.T, target, expected string) {
	t.Helper()
	if actual := f.describeResult(target); actual != expected {
		t.Errorf("%.80s: got %q (%v), expected %q", target, actual, f.evaluation.Err, expected)
	}
}

type resultCase struct{ rules, target, expected string }

func runResultCases(t *testing.T, configure func(*Site), cases []resultCase) {
	t.Helper()
	for _, c := range cases {
		f := newFixture(t, "RewriteEngine On\n"+c.rules)
		configure(&f.Site)
		if actual := f.describeResult(c.target); actual != c.expected {
			t.Errorf("%.200q, %.80s: got %q (%v), expected %q", c.rules, c.target, actual, f.evaluation.Err, c.expected)
		}
	}
}

func TestAccessDirectivesThatCannotBeEvaluatedCloseTheDirectory(t *testing.T) {
	for _, rules := range []string{
		"Require ldap-group staff", "Require host example.test", "Require all", "Require not ip 10.0.0.1", "Require ip 10.0.0.256",
		"Deny from spam.example", "Deny all", "Order whatever", "Requre all denied", "\u00a0Deny from all", "AuthType Digest", "AuthUserFile .htpasswd",
		"AuthLDAPURL ldap://example.test", "<Files a.txt>\nRequire all denied", "</Files>", "<Limit FETCH>\nDeny from all\n</Limit>",
		"<FilesMatch \"(\">\nRequire all denied\n</FilesMatch>", "<If \"md5(%{REQUEST_URI}) == 'x'\">\nRequire all denied\n</If>",
		"<Directory /srv>\nDeny from all\n</Directory>", "<IfFile x>\nRedirect gone /a\n</IfFile>", "SetEnvIf User-Agent ( bad",
		"RewriteRule ( - [F]", "RewriteRule ^a - [F, L]", "RewriteRule ^${map:a} ${map:a} [R=403,X]", "RewriteCond %{LA-U:REMOTE_USER} x\nRewriteRule ^ - [G]",
		"RedirectMatch 404 (", "D\x00e\x00n\x00y\x00", strings.Repeat("<IfModule core.c>\n", 40), strings.Repeat("#", maxFileSize+1),
		strings.Repeat("RedirectMatch .{1000}.{1000}.{1000}.{1000} /\n", 500),
	} {
		f := newFixture(t, rules)
		f.AccessOnly = true
		f.expectResult(t, "/sub/a.txt", "403")
		report := Inspect(f.Root)
		if len(report.Diagnostics) == 0 || !strings.Contains(fmt.Sprint(report.Diagnostics), "gets 403") || !strings.Contains(f.log.String(), f.Root+"/.htaccess") {
			t.Errorf("%.80q: got the diagnostics %v and the log %q", rules, report.Diagnostics, f.log.String())
		}
	}
}

func TestOtherUnsupportedDirectivesAreIgnoredAndReported(t *testing.T) {
	for _, rules := range []string{
		"php_value memory_limit 1G", "AddOutputFilterByType DEFLATE text/html", "RequestHeader unset Proxy", "Options +MultiViews", "FileETag None",
		"RewriteRule ( b.txt", "RewriteRule ^ ${map:x}", "Header set Content-Length 1", "SetEnv PHP_VALUE auto_prepend_file=a.txt", "ExpiresDefault soon",
		"<If \"md5('a') == 'b'\">\nHeader set A b\n</If>", "Allow from office.example", "ErrorDocument 404",
	} {
		f := newFixture(t, "RewriteEngine On\n"+rules)
		f.expectResult(t, "/a.txt", "unchanged")
		if report := fmt.Sprint(Inspect(f.Root).Diagnostics); !strings.Contains(report, ".htaccess:2: warning: ignored") {
			t.Errorf("%q: got the diagnostics %s", rules, report)
		}
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	const rules = "<Files \"a.txt\">\n\tOrder Allow, Deny\n\tAllow from 10.0.0.1 \\\n 10.0.0.2 # the office\n</files>\n"
	for _, variant := range []string{rules, "\ufeff" + rules, strings.ReplaceAll(rules, "\n", "\r\n"), strings.ReplaceAll(rules, "\n", "\r"), strings.TrimSpace(rules)} {
		f := newFixture(t, variant)
		f.expectResult(t, "/a.txt", "403")
		f.expectResult(t, "/b.txt", "unchanged")
	}
}

func TestSpecialFileClosesTheDirectoryWithoutBlocking(t *testing.T) {
	f := newFixture(t, "")
	if err := syscall.Mkfifo(filepath.Join(f.Root, "sub", configFilename), 0o644); err != nil {
		t.Fatal(err)
	}
	f.expectResult(t, "/sub/a.txt", "403")
}

func TestChangesApplyWithinASecond(t *testing.T) {
	f := newFixture(t, "")
	filename := filepath.Join(f.Root, "sub", configFilename)
	for _, step := range []struct{ rules, expected string }{{"", "unchanged"}, {"Require all denied", "403"}, {"Redirect gone /sub", "410"}, {"", "unchanged"}} {
		if _ = os.Remove(filename); step.rules != "" {
			testenv.WriteFile(t, filename, step.rules)
		}
		f.now = f.now.Add(600 * time.Millisecond)
		f.expectResult(t, "/sub/a.txt", step.expected)
	}
}

func TestNewFileIsFoundAtOnce(t *testing.T) {
	f := newFixture(t, testenv.WordPressHtaccess)
	f.expectResult(t, "/new/run.php", "/index.php")
	testenv.WriteFile(t, filepath.Join(f.Root, "new/run.php"), "")
	f.expectResult(t, "/new/run.php", "unchanged")
}

func TestUntrustedRulesAreContained(t *testing.T) {
	runResultCases(t, func(*Site) {}, []resultCase{
		{"RewriteRule ^ http://127.0.0.1:1/ [P]", "/a.txt", "403"},
		{"RewriteRule ^a ../../../etc/passwd", "/a.txt", "400"},
		{"RewriteRule ^a /etc/passwd", "/a.txt", "404"},
		{"RewriteCond /etc/passwd -f\nRewriteRule ^a b.txt", "/a.txt", "unchanged"},
		{"RewriteCond %{DOCUMENT_ROOT}/../../../../etc/passwd -f\nRewriteRule ^a b.txt", "/a.txt", "unchanged"},
		{"AddHandler application/x-httpd-php .html", "/page.html", "403"},
		{"SetHandler application/x-httpd-php", "/a.txt", "403"},
		{"RewriteRule ^(.*)$ x$1", "/a.txt", "500"},
		{"RewriteRule ^ a.txt [N]", "/a.txt", "500"},
		{"RewriteRule ^(.*)$ $1$1 [N]", "/a.txt", "500"},
		{"RewriteRule ^ - [E=A:%{ENV:A}%{ENV:A}x,N]", "/a.txt", "500"},
		{"RewriteRule ^(?=a)(a|aa)+\\1$ - [F]", "/" + strings.Repeat("a", 200) + "!", "500"},
		{"RewriteRule ^(a+)+$ - [F]", "/" + strings.Repeat("a", 200) + "!", "unchanged"},
		{"RewriteRule ^(.*)$ /x/$1 [R,NE]", "/a\r\nb", "302 http://example.test/x/a%0d%0ab"},
	})
}

func TestReservedVariablesNeverReachPHP(t *testing.T) {
	f := newFixture(t, "RewriteEngine On\nRewriteRule ^ - [E=php_value:a,E=SCRIPT_FILENAME:b,E=KEPT:c]\nSetEnvIf Host . PHP_ADMIN_VALUE=d HTTP_PROXY=e")
	f.describeResult("/index.php")
	var names []string
	for name := range f.evaluation.AllVariables() {
		names = append(names, string(name))
	}
	if fmt.Sprint(names) != "[KEPT]" {
		t.Errorf("got the variables %v, expected KEPT", names)
	}
}

func TestDirectivesThatTurnPHPOff(t *testing.T) {
	var cases []resultCase
	for _, rules := range []string{
		"php_flag engine off", "<IfModule mod_php7.c>\nphp_value engine 0\n</IfModule>", "SetHandler none", "<Files *>\nSetHandler Drupal_Security_Do_Not_Remove\n</Files>",
		"RemoveHandler .php .phtml", "RemoveType php", "AddType text/plain .php", "ForceType application/octet-stream", "AddHandler cgi-script .php .pl\nOptions -ExecCGI",
	} {
		cases = append(cases, resultCase{rules, "/sub/run.php/info", "403"}, resultCase{rules, "/sub/a.txt", "unchanged"})
	}
	for _, rules := range []string{
		"AddHandler application/x-httpd-ea-php83 .php .php8 .phtml", "RemoveHandler .php\nAddType x-mapp-php5 .php", "php_flag engine on", "AddHandler fcgid-script .php",
		"<FilesMatch \\.php$>\nSetHandler proxy:unix:/run/a.sock|fcgi://localhost\n</FilesMatch>",
	} {
		cases = append(cases, resultCase{rules, "/sub/run.php", "unchanged"})
	}
	runResultCases(t, func(site *Site) { site.AccessOnly = true }, cases)
}

func TestAccessModeAppliesOnlyWhatProtects(t *testing.T) {
	runResultCases(t, func(site *Site) { site.AccessOnly = true }, []resultCase{
		{testenv.WordPressHtaccess, "/post", "unchanged"},
		{"Redirect 301 /old /new", "/old", "unchanged"},
		{"RewriteRule ^old new [R,L]", "/old", "unchanged"},
		{"RewriteRule ^a\\.txt b.txt [L]", "/a.txt", "unchanged"},
		{"RewriteRule ^(.*)$ x$1", "/post", "unchanged"},
		{"RewriteRule ^ https://%{HTTP_HOST}%{REQUEST_URI} [R=301,L]", "/a.txt", "unchanged"},
		{"RewriteRule ^ https://%{HTTP_HOST}%{REQUEST_URI} [R=301,L]\nRewriteRule ^a - [F]", "/a.txt", "403"},
		{"RewriteRule ^post sub/a.txt\nRedirectMatch 410 ^/sub", "/post", "410"},
		{"RewriteRule ^(.*\\.txt)$ gate.php?file=$1 [L]", "/a.txt", "/gate.php?file=a.txt"},
		{"RewriteRule \\.txt$ /login [R]", "/a.txt", "302 http://example.test/login"},
		{"RewriteRule \\.txt$ missing [L]", "/a.txt", "404"},
		{"ErrorDocument 403 /page.html\nRequire all denied", "/a.txt", "403"},
	})
}

func TestBasePathActsAsAnAlias(t *testing.T) {
	runResultCases(t, func(site *Site) { site.BasePath = "/app" }, []resultCase{
		{"RewriteRule ^post/(\\d+)$ gate.php?id=$1", "/app/post/7", "/app/gate.php?id=7"},
		{"RewriteRule ^post$ /gate.php", "/app/post", "404"},
		{"RewriteRule ^old$ new [R]", "/app/old", "302 http://example.test/app/new"},
		{"", "/app", "301 http://example.test/app/"},
		{"<Files a.txt>\nDeny from all\n</Files>", "/app/sub/a.txt", "403"},
	})
}

func TestAuthorizeChecksTheFrontController(t *testing.T) {
	f := newFixture(t, "")
	testenv.WriteFile(t, filepath.Join(f.Root, "sub", configFilename), "<Files *.php>\nRequire all denied\n</Files>")
	for script, expected := range map[string]int{"/sub/run.php": 403, "/sub/missing.php": 0, "/index.php": 0} {
		request := f.newRequest("/post")
		f.Evaluate(&f.evaluation, request)
		if f.Authorize(&f.evaluation, request, []byte(script)); f.evaluation.Status != expected {
			t.Errorf("%s: got status %d, expected %d", script, f.evaluation.Status, expected)
		}
	}
}

func TestContentDirectives(t *testing.T) {
	for rules, expected := range map[string]string{
		"AddType application/x-custom .TXT":                    "Content-Type: application/x-custom\r\n",
		"AddDefaultCharset windows-1251":                       "Content-Type: text/plain; charset=windows-1251\r\n",
		"ForceType text/x-a\nAddCharset utf-8 txt":             "Content-Type: text/x-a; charset=utf-8\r\n",
		"AddEncoding gzip txt":                                 "Content-Encoding: gzip\r\nContent-Type: text/plain\r\n",
		"RewriteEngine On\nRewriteRule \\.txt$ - [T=text/css]": "Content-Type: text/css\r\n",
	} {
		f := newFixture(t, rules)
		f.describeResult("/a.txt")
		header := f.evaluation.EditResponseHeader(testenv.NewHeader("Content-Type: text/plain"), Response{Status: 200, Source: SourceFile})
		if actual := string(header.AppendTo(nil)); actual != expected {
			t.Errorf("%q: got %q, expected %q", rules, actual, expected)
		}
	}
}

func TestWordPressRulesDoNotAllocate(t *testing.T) {
	for _, rules := range []string{"", testenv.WordPressHtaccess} {
		f := newFixture(t, rules)
		for _, target := range []string{"/", "/2026/01/hello/?p=1", "/sub/a.txt", "/sub/run.php"} {
			request := f.newRequest(target)
			if count := testing.AllocsPerRun(100, func() { f.Evaluate(&f.evaluation, request) }); count != 0 {
				t.Errorf("%s: got %v allocations, expected 0", target, count)
			}
		}
	}
}

func BenchmarkEvaluate(b *testing.B) {
	for name, rules := range map[string]string{"none": "", "wordpress": testenv.WordPressHtaccess} {
		for target, fileType := range map[string]FileType{"/2026/01/hello/": TypeMissing, "/sub/a.txt": TypeRegular} {
			f := newFixture(b, rules)
			request := f.newRequest(target)
			request.FileType = fileType
			b.Run(name+target, func(b *testing.B) {
				for b.Loop() {
					f.Evaluate(&f.evaluation, request)
				}
			})
		}
	}
}

func FuzzEvaluate(f *testing.F) {
	f.Add(testenv.WordPressHtaccess, "post")
	f.Add("<If \"%{HTTP:A} =~ m#(a)# && $1 in {'a'} || -R '10.0'\">\nRequire expr tolower('%{REQUEST_URI}') -fnmatch '/[a-z]*'\n</If>\n<Else>\nDeny from env=!a\n</Else>", "a.txt")
	f.Add("Header edit* A (.?) $1%{B}e\nExpiresActive on\nExpiresDefault \"a p 1 y\"\nRedirectMatch ^/(.) /$1\nErrorDocument 404 /a.txt\nDirectoryIndex a.txt", "sub/")
	f.Add("RewriteEngine on\nRewriteCond $1 >a [OR]\nRewriteRule (?<=a)(.*) http://b/%1?$1 [B,QSA,CO=a:b:c:1,E=a:$0,S=1]\nSetEnvIf ^A. (.) a=$1", "a.txt/é")
	fixture := newFixture(f, "#")
	fixture.Cache.Freeze()
	f.Fuzz(func(t *testing.T, rules, path string) {
		entry := &cachedFile{file: compileFile(configFilename, rules)}
		entry.checkedEpoch.Store(1)
		fixture.Cache.files.Set(fixture.Root, entry, entry.memoryBytes)
		e := &fixture.evaluation
		cleanPath, err := e.cleaner.Clean([]byte("/" + path))
		if err != nil || bytes.Contains(cleanPath, []byte("?")) {
			return
		}
		fixture.describeResult(string(cleanPath))
		if bytes.Contains(e.Path, []byte("/../")) || bytes.ContainsAny(e.Location, "\r\n") {
			t.Errorf("got the path %q and the location %q", e.Path, e.Location)
		}
		for _, field := range e.EditResponseHeader(testenv.NewHeader("A: b", "Content-Type: text/html"), Response{Status: 200, Source: SourceFile}) {
			if bytes.ContainsAny(field.Value, "\r\n") || !isIdentifier(string(field.Name)) {
				t.Errorf("got the header field %q: %q", field.Name, field.Value)
			}
		}
	})
}
