package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

// parityNginx is the usual recipe for a PHP site, with Debian's snippet for PATH_INFO.
const parityNginx = `
root %s;
index index.php index.html;
types { text/css css; text/html html; text/plain txt; image/jpeg jpg; }
default_type application/octet-stream;
absolute_redirect off;
client_max_body_size 64m;
location / { try_files $uri $uri/ /index.php$is_args$args; }
location /private/ { internal; }
location ~ \.php(/|$) {
	fastcgi_split_path_info ^(.+?\.php)(/.*)$;
	try_files $fastcgi_script_name =404;
	set $path_info $fastcgi_path_info;
	fastcgi_param PATH_INFO $path_info if_not_empty;
	fastcgi_param SCRIPT_FILENAME $realpath_root$fastcgi_script_name;
	fastcgi_param DOCUMENT_ROOT $realpath_root;
	fastcgi_param SCRIPT_NAME $fastcgi_script_name;
	fastcgi_param DOCUMENT_URI $document_uri;
	fastcgi_param REQUEST_URI $request_uri;
	fastcgi_param QUERY_STRING $query_string;
	fastcgi_param REQUEST_METHOD $request_method;
	fastcgi_param REQUEST_SCHEME $scheme;
	fastcgi_param CONTENT_TYPE $content_type;
	fastcgi_param CONTENT_LENGTH $content_length;
	fastcgi_param SERVER_PROTOCOL $server_protocol;
	fastcgi_param GATEWAY_INTERFACE CGI/1.1;
	fastcgi_param SERVER_SOFTWARE nginx;
	fastcgi_param REMOTE_ADDR $remote_addr;
	fastcgi_param REMOTE_PORT $remote_port;
	fastcgi_param SERVER_ADDR $server_addr;
	fastcgi_param SERVER_PORT $server_port;
	fastcgi_param SERVER_NAME $host;
	fastcgi_param REDIRECT_STATUS 200;
	fastcgi_buffer_size 64k;
	fastcgi_buffers 8 64k;
	fastcgi_pass %s;
}`

const parityGateway = `
compress: false
upstreams:
  site: {php: %q, root: %q}
routes:
  - {path: /private/*, internal: true}
`

// parityCase is a request and the intended differences between the gateway's response and nginx's. docs/sites.md gives
// the reasons.
type parityCase struct {
	request string // method and target, then any header lines
	body    string
	// differences holds the entries that must differ, with the gateway's values. If the status differs, nothing else is
	// compared.
	differences observation
}

// observation holds a response's status, body and header fields and PHP's server variables, by name. "" means absent.
type observation map[string]string

var sameAsNginx = []parityCase{
	{request: "GET /"},
	{request: "GET /?"},
	{request: "GET /pretty/url?x=1&y=%20+%2F&z[]=a"},
	{request: "GET /caf%C3%A9/a%20b/"},
	{request: "GET /missing.css"},
	{request: "GET /a.php"},
	{request: "GET //sub/../%61.php?a=1?b"},
	{request: "GET /a.php/"},
	{request: "GET /a.php/x%2Fy"},
	{request: "GET /a.php//x//y"},
	{request: "GET /a.php/x.php/y"},
	{request: "GET /a.php/x%252Fy+z%3F"},
	{request: "GET /lib/javascript.php/123/lib/a.min.js"},
	{request: "GET /sub/"},
	{request: "GET /sub?x=1"},
	{request: "GET /two%20words?x=%20"},
	{request: "GET /nope.php"},
	{request: "GET /uploads/x.jpg/y.php"},
	{request: "GET /a%00"},
	{request: "GET /a%zz"},
	{request: "GET /a.php?a=%zz"},
	{request: "GET /a.php/a|b[c]{d}^?q=\"<é>"},
	{request: "GET /a%5Cb\\c"},
	{request: "GET /a;b=c"},
	{request: "GET /sub/."},
	{request: "GET /docs"},
	{request: "GET http://site.test:8080/a.php?x=1"},
	{request: "PROPFIND /a.php/dav/"},
	{request: "GET /a.php", body: "a body"},
	{request: "HEAD /a.php?do=length"},
	{request: "GET /a.php?do=status&code=401"},
	{request: "GET /a.php?do=status&code=205"},
	{request: "GET /../a"},
	{request: "GET /%2e%2e/a"},
	{request: "GET /a.php\nAuthorization: Basic dXNlcjpwYXNz"},
	{request: "GET /a.php\nAuthorization: Bearer abc.def"},
	{request: "GET /a.php\nCookie: a=\"q\\\"; b.c=1+2; a=second"},
	{request: "GET /a.php\nX_Under: 1\nX.Dot: 2\nx-lower: 3\nX-Empty:"},
	{request: "GET /a.php\nX-Long: " + strings.Repeat("v", 7000)},
	{request: "GET /a.php\nProxy: x"},
	{request: "HEAD /a.php"},
	{request: "OPTIONS /a.php"},
	{request: "DELETE /posts/1"},
	{request: "POST /a.php\nContent-Length: 0"},
	{request: "POST /form?q=1\nContent-Type: application/x-www-form-urlencoded", body: "a=1&b=%C3%A9+x"},
	{request: "PUT /a.php/file\nContent-Type: application/octet-stream", body: strings.Repeat("\x00\xff\r\n", 500_000)},
	{request: "POST /a.php\nContent-Type: multipart/form-data; boundary=b",
		body: "--b\r\nContent-Disposition: form-data; name=f; filename=f.txt\r\n\r\n" + strings.Repeat("x", 200_000) + "\r\n--b--\r\n"},

	{request: "GET /a.php?do=status&code=201"},
	{request: "GET /a.php?do=status&code=204"},
	{request: "GET /a.php?do=status&code=304"},
	{request: "GET /a.php?do=status&code=404"},
	{request: "GET /a.php?do=status&code=503"},
	{request: "GET /a.php?do=location"},
	{request: "GET /a.php?do=cookies"},
	{request: "GET /a.php?do=untyped"},
	{request: "GET /a.php?do=stderr"},
	{request: "GET /a.php?do=large"},
	{request: "GET /a.php?do=length"},
	{request: "GET /a.php?do=finish"},
	{request: "GET /a.php?do=header"},
	{request: "GET /a.php?do=accel&to=/private/report.txt"},
	{request: "POST /a.php?do=accel&to=/private/report.txt", body: "x"},
	{request: "GET /a.php?do=accel&to=/private/missing.txt"},
	{request: "GET /private/report.txt"},

	{request: "GET /app.css?v=1"},
	{request: "HEAD /app.css"},
	{request: "POST /app.css", body: "x"},
	{request: "GET /docs/"},
	{request: "GET /LICENSE"},
	{request: "GET /storage/linked.txt"},
	{request: "GET /.well-known/security.txt"},
	{request: "GET /app.css\nIf-None-Match: *"},
	{request: "GET /app.css\nIf-Match: \"other\""},
	{request: "GET /app.css\nRange: bytes=99-"},
	{request: "GET /app.css\nRange: bytes=1-3\nIf-Range: \"other\""},
}

var differentFromNginx = []parityCase{
	{request: "GET /.env", differences: observation{"status": "404"}},
	{request: "GET /.git/HEAD", differences: observation{"status": "404"}},
	{request: "GET /UP.PHP", differences: observation{"status": "404"}},
	{request: "GET /old.php.bak", differences: observation{"status": "404"}},
	{request: "GET /t.phtml", differences: observation{"status": "404"}},
	{request: "GET /c.inc", differences: observation{"status": "404"}},
	{request: "GET /a.php#x", differences: observation{"status": "400"}},
	{request: "TRACE /a.php", differences: observation{"status": "200"}},
	{request: "GET /uploads", differences: observation{"status": "200"}},
	{request: "GET /uploads/", differences: observation{"status": "200"}},
	{request: "GET /app.css\nRange: bytes=0-1,4-5", differences: observation{"status": "200"}},
	{request: "GET /app.css\nIf-Modified-Since: Fri, 01 Jan 2100 00:00:00 GMT", differences: observation{"status": "304"}},
	{request: "GET /app.css\nRange: bytes=1-3", differences: observation{"Accept-Ranges": "bytes"}},
	{request: "GET /a.php?do=accel&to=/private/report.txt\nRange: bytes=-3", differences: observation{"Accept-Ranges": "bytes"}},
	{request: "GET /a.php?do=accel&to=/sub/index.php", differences: observation{"status": "404"}},
	{request: "GET /a.php?do=sendfile", differences: observation{"X-Sendfile": ""}},
	{request: "GET /a.php\nX-Forwarded-For: 203.0.113.7\nX-Forwarded-Proto: https", differences: observation{"HTTP_X_FORWARDED_FOR": "", "HTTP_X_FORWARDED_PROTO": ""}},
	{request: "GET /a.php\nConnection: keep-alive", differences: observation{"HTTP_CONNECTION": ""}},
	{request: "POST /a.php\nTransfer-Encoding: chunked\nContent-Type: application/x-www-form-urlencoded",
		body: "3\r\na=1\r\n4\r\n&b=2\r\n0\r\n\r\n", differences: observation{"HTTP_TRANSFER_ENCODING": "", "HTTP_CONTENT_LENGTH": "7"}},
}

func (c parityCase) formatRequest() string {
	lines := strings.Split(c.request, "\n")
	lines[0] += " HTTP/1.1\r\nHost: site.test:8080"
	if c.body != "" && !strings.Contains(c.request, "chunked") {
		lines = append(lines, "Content-Length: "+strconv.Itoa(len(c.body)))
	}
	return strings.Join(lines, "\r\n") + "\r\n\r\n" + c.body
}

// observeResponse sends request and omits the entries that vary between requests.
func observeResponse(t *testing.T, addr, request string) observation {
	t.Helper()
	response := testenv.SendRaw(t, addr, request)
	observed := observation{"body": response.Body}
	if response.Header.Get("Content-Type") == "application/x-seen" && response.Body != "" {
		delete(observed, "body")
		if err := json.Unmarshal([]byte(response.Body), &observed); err != nil {
			t.Fatalf("%v in %s", err, response.Body)
		}
		if !strings.HasSuffix(addr, ":"+observed["SERVER_PORT"]) || !strings.Contains(observed["SERVER_SOFTWARE"], "nginx") {
			t.Errorf("behind %s, PHP saw %q on port %q", addr, observed["SERVER_SOFTWARE"], observed["SERVER_PORT"])
		}
	}
	for name, values := range response.Header {
		observed[name] = strings.Join(values, "\n")
	}
	if observed["Etag"] != "" {
		observed["Etag"] = "a tag"
	}
	for _, name := range []string{"SERVER_PORT", "SERVER_SOFTWARE", "Server", "Date", "Connection", "Content-Length"} {
		delete(observed, name)
	}
	if response.Status > 300 && response.Status != 304 && !strings.Contains(request, "do=status") {
		observed = observation{"Location": observed["Location"], "Content-Range": observed["Content-Range"]} // each proxy has its own error pages
	}
	observed["status"] = strconv.Itoa(response.Status)
	return observed
}

// diffFrom returns the entries of f that differ in other.
func (f observation) diffFrom(other observation) observation {
	if f["status"] != other["status"] {
		return observation{"status": f["status"]}
	}
	differences := observation{}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(f)), maps.Keys(other)) {
		actual, inActual := f[name]
		if reference, inReference := other[name]; actual != reference || inActual != inReference {
			differences[name] = actual
		}
	}
	return differences
}

func createParitySite(t *testing.T) string {
	script := testenv.ReadFile(t, "testdata/parity.php")
	files := map[string]string{}
	for _, name := range []string{"index.php", "a.php", "sub/index.php", "two words/index.php", "lib/javascript.php"} {
		files[name] = script
	}
	for _, name := range []string{
		"app.css", "LICENSE", "docs/index.html", "uploads/x.jpg", "private/report.txt", ".well-known/security.txt",
		".env", ".git/HEAD", "UP.PHP", "old.php.bak", "t.phtml", "c.inc",
	} {
		files[name] = "this is " + name
	}
	dir := testenv.CreateSite(t, files)
	replaceSymlink(t, dir+"/storage", testenv.CreateSite(t, map[string]string{"linked.txt": "outside the root"}))
	return dir
}

// replaceSymlink atomically changes the target of a symbolic link, as a deployment does.
func replaceSymlink(t *testing.T, link, to string) {
	t.Helper()
	if err := errors.Join(os.Symlink(to, link+".new"), os.Rename(link+".new", link)); err != nil {
		t.Fatal(err)
	}
}

func startNginxAndGateway(t *testing.T, root string) (nginx, gateway *testenv.Process) {
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{})
	return testenv.StartNginx(t, fmt.Sprintf(parityNginx, root, php.Addr)), testenv.StartGateway(t, fmt.Sprintf(parityGateway, php.Addr, root)).Process
}

func TestParityWithNginx(t *testing.T) {
	nginx, gateway := startNginxAndGateway(t, createParitySite(t))
	for _, c := range slices.Concat(sameAsNginx, differentFromNginx) {
		reference, actual := observeResponse(t, nginx.Addr, c.formatRequest()), observeResponse(t, gateway.Addr, c.formatRequest())
		if got := actual.diffFrom(reference); !maps.Equal(got, c.differences) {
			t.Errorf("%.100q\n  gateway: %.100q\n  nginx:   %.100q\n  listed:  %q", c.request, got, reference.diffFrom(actual), c.differences)
		}
	}
}

// These do not depend on nginx, whose handling of repeated fields varies with its version.
func TestParityOfServerVariables(t *testing.T) {
	_, gateway := startNginxAndGateway(t, createParitySite(t))
	for _, c := range []struct {
		parityCase
		expected observation
	}{
		{parityCase{request: "GET /lib/javascript.php/123/lib/a.min.js"},
			observation{"SCRIPT_NAME": "/lib/javascript.php", "PATH_INFO": "/123/lib/a.min.js", "HTTP_HOST": "site.test:8080"}},
		{parityCase{request: "POST /a.php\nTransfer-Encoding: chunked\nContent-Type: application/x-www-form-urlencoded", body: "3\r\na=1\r\n0\r\n\r\n"},
			observation{"CONTENT_LENGTH": "3", "post": `{"a":"1"}`}},
		{parityCase{request: "GET /\nCookie: a=1\nAccept: a/b\ncookie: b=2\nAccept: c/d"},
			observation{"HTTP_COOKIE": "a=1; b=2", "HTTP_ACCEPT": "a/b, c/d"}},
	} {
		observed := observeResponse(t, gateway.Addr, c.formatRequest())
		for name, expected := range c.expected {
			if observed[name] != expected {
				t.Errorf("%q: %s is %q, expected %q", c.request, name, observed[name], expected)
			}
		}
	}
}

func TestParityAcrossADeploy(t *testing.T) {
	dir := testenv.CreateSite(t, map[string]string{
		"1/public/index.php": "<?php echo 'one';", "1/public/app.css": "one",
		"2/public/index.php": "<?php echo 'two';", "2/public/app.css": "two",
	})
	current := filepath.Join(dir, "current")
	replaceSymlink(t, current, "1")
	nginx, gateway := startNginxAndGateway(t, current+"/public")
	client := testenv.NewClient(t)
	for _, release := range []struct{ dir, body string }{{"1", "one"}, {"2", "two"}, {"1", "one"}} {
		replaceSymlink(t, current, release.dir)
		for _, url := range []string{gateway.URL("/"), gateway.URL("/app.css"), nginx.URL("/")} {
			for range 8 { // enough to reach every worker, since each has its own realpath cache
				if got := client.Get(url).Body; got != release.body {
					t.Fatalf("%s returned %q under release %s", url, got, release.dir)
				}
			}
		}
	}
}
