package apachetest

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

// probeScript stands in for every PHP file, and prints what distinguishes one execution from another.
const probeScript = `<?php
echo 'script ', substr(__FILE__, strlen($_SERVER['DOCUMENT_ROOT']));
ksort($_SERVER);
foreach ($_SERVER as $name => $value) {
	if ($value !== '' && preg_match('/^(REQUEST_METHOD|REQUEST_URI|QUERY_STRING|PATH_INFO|REMOTE_USER|(REDIRECT_)*TEST_\w+)$/', $name)) echo " $name=$value";
}
`

const (
	allModeHost    = "example.test"
	accessModeHost = "access.test"
	clientAddress  = "127.0.0.1"
	otherAddress   = "127.0.0.2"
)

// createTree returns a directory with the .htaccess files of contents, and a stub for each of paths.
func createTree(t *testing.T, contents map[string]string, paths ...string) string {
	files := maps.Clone(contents)
	for _, path := range paths {
		if _, exists := files[path]; exists {
			continue
		}
		if files[path] = "file /" + strings.TrimPrefix(path, "/"); strings.HasSuffix(path, ".php") {
			files[path] = probeScript
		}
	}
	return testenv.CreateSite(t, files)
}

type request struct {
	method, target, source string
	header                 []string
}

// observation is the part of a response that both servers must agree on.
type observation struct {
	status       int
	body, header string
	// These describe a body that is not compared.
	isMissingScript, isSourceCode bool
}

func (o observation) isStub() bool {
	return strings.HasPrefix(o.body, "file /") || strings.HasPrefix(o.body, "script /")
}

// comparison is one request and both responses.
type comparison struct {
	request
	root            string
	apache, gateway observation
}

// decodePath returns the request's path.
func (c comparison) decodePath() string {
	path, _, _ := strings.Cut(c.target, "?")
	decoded, _ := url.PathUnescape(path)
	return decoded
}

// getServedPath returns the path of the stub that produced a body, or "".
func getServedPath(o observation) string {
	if !o.isStub() {
		return ""
	}
	path, _, _ := strings.Cut(o.body[strings.IndexByte(o.body, '/'):], " PATH_INFO=")
	path, _, _ = strings.Cut(path, " QUERY_STRING=")
	path, _, _ = strings.Cut(path, " RE")
	return path
}

// serverPair is Apache and the gateway over one root. The gateway has an upstream for each mode.
type serverPair struct {
	t               *testing.T
	root            string
	apache          *testenv.Process
	gateway         *testenv.GatewayProcess
	clients         map[string]*testenv.Client
	comparedHeaders *regexp.Regexp
	// counts has the number of identical responses by status, and of each deliberate difference.
	counts map[string]int
}

func startServerPair(t *testing.T, root string) *serverPair {
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{TCP: true, Workers: 2})
	pair := &serverPair{
		t: t, root: root, counts: map[string]int{},
		apache: testenv.StartApache(t, testenv.ApacheOptions{Root: root, PHP: php.Addr}),
		gateway: testenv.StartGateway(t, fmt.Sprintf(`
upstreams:
  all: {php: %[1]q, root: %[2]q, htaccess: all}
  access: {php: %[1]q, root: %[2]q}
routes:
  - {path: /*, upstream: all}
  - {host: %[3]s, upstream: access}
`, php.Addr, root, accessModeHost)),
		clients:         map[string]*testenv.Client{clientAddress: testenv.NewClient(t), otherAddress: testenv.NewClientFrom(t, otherAddress)},
		comparedHeaders: regexp.MustCompile(`^(Location|Cache-Control|Set-Cookie|Content-Encoding|Content-Security-Policy|Referrer-Policy|X-.*)$`),
	}
	t.Cleanup(func() {
		for _, name := range slices.Sorted(maps.Keys(pair.counts)) {
			t.Logf("%6d %s", pair.counts[name], name)
		}
	})
	return pair
}

func (p *serverPair) observeResponse(addr, host string, r request) observation {
	response := p.clients[cmp.Or(r.source, clientAddress)].Do(cmp.Or(r.method, "GET"), "http://"+addr+r.target, "", append([]string{"Host: " + host}, r.header...)...)
	o := observation{status: response.Status, body: response.Body}
	o.isMissingScript, o.isSourceCode = strings.HasPrefix(o.body, "File not found"), strings.HasPrefix(o.body, "<?php")
	if !o.isStub() && !strings.HasPrefix(o.body, "custom") {
		o.body = "" // Each server has its own error pages.
	}
	for _, name := range slices.Sorted(maps.Keys(response.Header)) {
		isOwnErrorField := name == "Cache-Control" && response.Status >= 500
		if p.comparedHeaders.MatchString(name) && !isOwnErrorField {
			o.header += fmt.Sprintf("%s: %s; ", name, strings.Join(response.Header[name], ", "))
		}
	}
	if realm, _, _ := strings.Cut(response.Header.Get("WWW-Authenticate"), ", charset"); realm != "" {
		o.header += realm
	}
	return o
}

// compareResponses sends r to both servers, in both modes, and reports whether every difference was deliberate.
func (p *serverPair) compareResponses(r request) bool {
	p.t.Helper()
	c := comparison{r, p.root, p.observeResponse(p.apache.Addr, allModeHost, r), p.observeResponse(p.gateway.Addr, allModeHost, r)}
	name := fmt.Sprint("identical, status ", c.apache.status)
	if c.apache.status != c.gateway.status || c.apache.body != c.gateway.body || c.apache.header != c.gateway.header {
		if name = findDeliberateDifference(c); name == "" {
			p.t.Errorf("%+v\n apache: %+v\ngateway: %+v", r, c.apache, c.gateway)
			return false
		}
	}
	p.counts[name]++
	return p.checkAccessMode(r)
}

// checkAccessMode requires that the default mode serves an existing file if and only if Apache does not refuse it.
func (p *serverPair) checkAccessMode(r request) bool {
	p.t.Helper()
	c := comparison{request: r, root: p.root}
	path := c.decodePath()
	if info, err := os.Stat(filepath.Join(p.root, path)); err != nil || !info.Mode().IsRegular() {
		return true
	}
	c.apache, c.gateway = p.observeResponse(p.apache.Addr, accessModeHost, r), p.observeResponse(p.gateway.Addr, accessModeHost, r)
	isServed := c.gateway.status == http.StatusOK && getServedPath(c.gateway) == path
	isLeaked := isServed && c.apache.status >= http.StatusBadRequest
	isWithheld := !isServed && c.apache.status == http.StatusOK && getServedPath(c.apache) == path
	if isLeaked || isWithheld && findDeliberateDifference(c) == "" {
		p.t.Errorf("htaccess: access, %+v\n apache: %+v\ngateway: %+v", r, c.apache, c.gateway)
		return false
	}
	p.counts["existing files checked under htaccess: access"]++
	return true
}
