package main

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/crypto/bcrypt"

	"gateway/internal/testutil/testenv"
	"gateway/loadtest/traffic"
)

// listRoutingFeatures returns the features whose size is that of the config or of a file that it names.
func (s *session) listRoutingFeatures() []feature {
	return []feature{
		{"when", "routes", s.scaleCount(1000), measureConditionalRoutes},
		{"ranges", "ranges", s.scaleCount(50_000), measureRangeFile},
		{"htaccess", "directory levels", 5, measureHtaccessTree},
		{"basic-auth", "users", s.scaleCount(1000), measureBasicAuth},
	}
}

// measureConditionalRoutes gives one path many routes, each with its own condition, limit and response body.
func measureConditionalRoutes(r *featureRun) {
	var config strings.Builder
	config.WriteString("trusted_proxies: 127.0.0.1\nroutes:\n")
	requests := make([][]byte, r.size)
	for i := range requests {
		var condition, query string
		var headers []string
		switch i % 5 {
		case 0:
			condition, headers = fmt.Sprintf("header: {X-Tenant: tenant-%d}", i), []string{fmt.Sprint("X-Tenant: tenant-", i)}
		case 1:
			condition, headers = fmt.Sprintf("cookie: {group: group-%d}", i), []string{fmt.Sprint("Cookie: theme=dark; group=group-", i)}
		case 2:
			condition, query = fmt.Sprintf("params: {action: action-%d}", i), fmt.Sprint("?action=action-", i)
		case 3:
			condition, headers = fmt.Sprintf("ip: %v/24", makeAddr(10, i<<8)), []string{fmt.Sprint("X-Forwarded-For: ", makeAddr(10, i<<8+1))}
		case 4:
			condition, headers = fmt.Sprintf(`header: {User-Agent: '~client-%d/\d+'}`, i), []string{fmt.Sprintf("User-Agent: Mozilla/5.0 (compatible; client-%d/12)", i)}
		}
		fmt.Fprintf(&config, "  - {path: /*, when: {%s}, limits: [{name: route-%d, rate: 100000/min}], respond: {status: 200, body: \"%[2]d\"}}\n", condition, i)
		requests[i] = traffic.FormatRequest("/page"+query, "", headers...)
	}
	gateway := r.StartGateway(config.String())
	conn := r.Dial(traffic.AnySource, gateway.Addr)
	r.measureOperation("request", constantGrowth, 9000, gateway.Process, func(index int) {
		route := r.permuteIndex(index)
		response, err := conn.DoExpectStatus(http.StatusOK, requests[route])
		r.RequireNoError(err)
		if string(response.Body()) != strconv.Itoa(route) {
			r.Fatalf("the request for route %d got the body %q", route, response.Body())
		}
	})
	r.measureReload(gateway)
}

// measureRangeFile denies the first half of each /28 from 10.0.0.0 on, so that no two ranges can be merged. The
// file is not sorted. Requests alternate between denied and allowed addresses.
func measureRangeFile(r *featureRun) {
	var ranges strings.Builder
	for i := range r.size {
		fmt.Fprintf(&ranges, "%v/29 ; entry %d\n", makeAddr(10, r.permuteIndex(i)<<4), i)
	}
	path := filepath.Join(testenv.CreateTempDir(r), "ranges.txt")
	testenv.WriteFile(r, path, ranges.String())
	gateway := r.StartGateway(fmt.Sprintf("trusted_proxies: 127.0.0.1\ndeny: {file: %q}\nroutes: [{path: /*, respond: 200}]\n", path))
	sendRequest := newSender(r.Harness, gateway.Addr)
	r.measureOperation("request", constantGrowth, 9000, gateway.Process, func(index int) {
		client, expected := makeAddr(10, r.permuteIndex(index)<<4+index%2*8), [...]int{http.StatusForbidden, http.StatusOK}[index%2]
		if status := sendRequest(formatForwardedRequest(client, "/")).StatusCode(); status != expected {
			r.Fatalf("client %v got status %d, expected %d", client, status, expected)
		}
	})
	r.measureReload(gateway)
}

// directoryHtaccess takes the directory's level. Only the deepest directory's rewrite rules apply.
const directoryHtaccess = `Header set X-Level-%[1]d applied
SetEnvIf User-Agent "client-%[1]d/" denied
<FilesMatch "\.(bak|sql|level%[1]d)$">
Require all denied
</FilesMatch>
RewriteEngine On
RewriteCond %%{REQUEST_FILENAME} !-f
RewriteRule ^page-\d+$ page-%[1]d.txt [L]
`

// measureHtaccessTree requests a rewritten file below size directories, each of which has a .htaccess file. A cold
// request is the first for its tree, and so reads all of those files.
func measureHtaccessTree(r *featureRun) {
	const coldIterations, content = 60, "the deepest file"
	files, requests := map[string]string{}, make([][]byte, r.scaleIterations(coldIterations)+1)
	for tree := range requests {
		directory := fmt.Sprint("/tree-", tree)
		for level := range r.size {
			directory += fmt.Sprint("/d", level)
			files[directory+"/.htaccess"] = fmt.Sprintf(directoryHtaccess, level)
		}
		files[fmt.Sprintf("%s/page-%d.txt", directory, r.size-1)], requests[tree] = content, traffic.FormatRequest(directory+"/page-1", "")
	}
	gateway := r.StartGateway(fmt.Sprintf("upstreams: {site: {root: %q, htaccess: all}}\n", testenv.CreateSite(r, files)))
	conn := r.Dial(traffic.AnySource, gateway.Addr)
	requestTree := func(tree int) {
		response, err := conn.DoExpectStatus(http.StatusOK, requests[tree])
		r.RequireNoError(err)
		if header := response.Header.Peek("X-Level-0"); string(response.Body()) != content || string(header) != "applied" {
			r.Fatalf("got the body %q and X-Level-0 %q, expected %q and \"applied\"", response.Body(), header, content)
		}
	}
	r.measureOperation("cold", linearGrowth, coldIterations, gateway.Process, requestTree)
	r.measureOperation("warm", linearGrowth, 3000, gateway.Process, func(int) { requestTree(0) })
}

// measureBasicAuth times a user's first request, which runs bcrypt at cost 10, and later ones, which must not.
func measureBasicAuth(r *featureRun) {
	const password, firstIterations = "a-password-for-load-runs", 9
	hash, err := bcrypt.GenerateFromPassword([]byte(password), 10)
	r.RequireNoError(err)
	// Each of the first requests needs a user of its own, also at a small -scale.
	requests := make([][]byte, r.scaleIterations(firstIterations)+1)
	var users strings.Builder
	for i := range max(r.size, len(requests)) {
		fmt.Fprintf(&users, "user%d:%s\n", i, hash)
	}
	formatLogin := func(user int, password string) []byte {
		return traffic.FormatRequest("/", "", "Authorization: Basic "+base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "user%d:%s", user, password)))
	}
	for i := range requests {
		requests[i] = formatLogin(max(r.size, len(requests))-1-i, password)
	}
	path := filepath.Join(testenv.CreateTempDir(r), "htpasswd")
	testenv.WriteFile(r, path, users.String())
	gateway := r.StartGateway(fmt.Sprintf("routes: [{path: /*, basic_auth: %q, respond: 200}]\n", path))
	if status := fetchStatus(traffic.AnySource, gateway.Addr, formatLogin(0, "incorrect")); status != http.StatusUnauthorized {
		r.Fatalf("an incorrect password got status %d, expected 401", status)
	}
	sendLogin, _ := newSendOperation(r.Harness, gateway.Process, requests...)
	r.measureOperation("first", constantGrowth, firstIterations, gateway.Process, sendLogin)
	r.measureOperation("repeated", constantGrowth, 9000, gateway.Process, sendLogin)
}
