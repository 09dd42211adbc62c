package e2e

import (
	"bytes"
	"context"
	"fmt"
	"html"
	"image"
	"image/png"
	"io/fs"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
)

const applicationHost = "site.test"

// applicationSession is a browser's session with an application behind the config from `gateway init`.
type applicationSession struct {
	t              *testing.T
	root, basePath string
	gateway        *testenv.GatewayProcess
	client         *testenv.Client
}

func startApplicationSession(t *testing.T, root, basePath string) *applicationSession {
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{})
	generated := testenv.RunGateway(t, "init", root, "--pool", filepath.Join(php.Dir, "php-fpm.conf"), "--listen", testenv.ReserveAddr(t))
	if generated.ExitCode != 0 {
		t.Fatalf("gateway init: %s", generated.Stderr)
	}
	config := generated.Stdout
	if basePath != "" {
		config = strings.Replace(config, "    root:", "    base_path: "+basePath+"\n    root:", 1)
	}
	s := &applicationSession{t, root, basePath, testenv.StartGateway(t, config), testenv.NewClient(t)}
	if checked := s.gateway.RunCommand("check"); checked.ExitCode != 0 {
		t.Fatalf("gateway check: %s", checked.Stderr)
	}
	s.client.Transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, s.gateway.Addr)
	}
	s.client.HTTP.Jar, _ = cookiejar.New(nil)
	s.client.HTTP.CheckRedirect = nil
	return s
}

// requireText returns the body of response, which must contain expected.
func (s *applicationSession) requireText(target string, response testenv.Response, expected string) string {
	s.t.Helper()
	if response.Status >= http.StatusBadRequest || !strings.Contains(response.Body, expected) {
		s.t.Fatalf("%s: expected %q, got %d %.3000s", target, expected, response.Status, response.Body)
	}
	return response.Body
}

func (s *applicationSession) getPage(target, expected string) string {
	s.t.Helper()
	return s.requireText(target, s.client.Get("http://"+applicationHost+target), expected)
}

func (s *applicationSession) postForm(target string, form url.Values, expected string, header ...string) string {
	s.t.Helper()
	return s.requireText(target, s.client.PostForm("http://"+applicationHost+target, form.Encode(), header...), expected)
}

// formFile is a file field of a form.
type formFile struct{ field, name, content string }

func (s *applicationSession) uploadFile(target string, form url.Values, file formFile, expected string, header ...string) string {
	s.t.Helper()
	var body bytes.Buffer
	writer := multipart.NewWriter(&body)
	for name := range form {
		_ = writer.WriteField(name, form.Get(name))
	}
	part, _ := writer.CreateFormFile(file.field, file.name)
	fmt.Fprint(part, file.content)
	writer.Close()
	header = append(header, "Content-Type: "+writer.FormDataContentType())
	return s.requireText(target, s.client.Do(http.MethodPost, "http://"+applicationHost+target, body.String(), header...), expected)
}

// findText returns the first group of pattern in page.
func (s *applicationSession) findText(page, pattern string) string {
	s.t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(page)
	if match == nil {
		s.t.Fatalf("no match for %s in %.3000s", pattern, page)
	}
	return html.UnescapeString(match[1])
}

var (
	inputPattern     = regexp.MustCompile(`<input[^>]*>`)
	attributePattern = regexp.MustCompile(`\s(type|name|value)=["']([^"']*)`)
)

// fillForm returns the hidden fields of page, with the name and value pairs of fields.
func fillForm(page string, fields ...string) url.Values {
	form := url.Values{}
	for _, input := range inputPattern.FindAllString(page, -1) {
		attributes := map[string]string{}
		for _, match := range attributePattern.FindAllStringSubmatch(input, -1) {
			attributes[match[1]] = html.UnescapeString(match[2])
		}
		if attributes["type"] == "hidden" {
			form.Set(attributes["name"], attributes["value"])
		}
	}
	for i := 0; i < len(fields); i += 2 {
		form.Set(fields[i], fields[i+1])
	}
	return form
}

var assetPattern = regexp.MustCompile(`<(?:script[^>]* src|link[^>]*stylesheet[^>]* href)=["']([^"']+)`)

// checkAssets loads the scripts and style sheets of the page at target.
func (s *applicationSession) checkAssets(target, page string) {
	s.t.Helper()
	base, _ := url.Parse("http://" + applicationHost + target)
	matches := assetPattern.FindAllStringSubmatch(page, -1)
	if len(matches) == 0 {
		s.t.Errorf("%s has no assets", target)
	}
	for _, match := range matches {
		if asset, err := base.Parse(html.UnescapeString(match[1])); err == nil && asset.Host == applicationHost {
			if response := s.client.Get(asset.String()); response.Status != http.StatusOK || strings.HasPrefix(response.Header.Get("Content-Type"), "text/html") {
				s.t.Errorf("%s: got %d %s", asset, response.Status, response.Header.Get("Content-Type"))
			}
		}
	}
}

var publicAssetPattern = regexp.MustCompile(`\.(css|js|png|gif|jpg|svg|woff2?)$`)

// compareTreeWithApache requests every file from Apache. The gateway must refuse those that Apache refuses, and
// serve the assets that Apache serves. Apache has no PHP-FPM, so that no script runs.
func (s *applicationSession) compareTreeWithApache(directives string, expectedRefusals ...string) {
	t := s.t
	t.Helper()
	testenv.MustRunCommand(t, testenv.Command{Program: "chmod", Args: []string{"-R", "go+rX", s.root}})
	apache := testenv.StartApache(t, testenv.ApacheOptions{Root: s.root, PHP: "unix:" + testenv.CreateTempDir(t) + "/absent.sock", Directives: directives})
	client, refusedPaths, fileCount := testenv.NewClient(t), map[string]bool{}, 0
	err := filepath.WalkDir(s.root, func(filename string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		fileCount++
		path := (&url.URL{Path: strings.TrimPrefix(filename, s.root)}).EscapedPath()
		getStatus := func() int { return client.Do(http.MethodHead, s.gateway.URL(s.basePath+path), "").Status }
		switch status := client.Do(http.MethodHead, apache.URL(path), "").Status; {
		case status == http.StatusForbidden || status == http.StatusNotFound:
			refusedPaths[path] = true
			if actual := getStatus(); actual != http.StatusForbidden && actual != http.StatusNotFound {
				t.Errorf("%s: Apache responds with %d, and the gateway with %d", path, status, actual)
			}
		case status == http.StatusOK && publicAssetPattern.MatchString(path) && !strings.Contains(path, "/."):
			if actual := getStatus(); actual != http.StatusOK {
				t.Errorf("%s: Apache serves it, and the gateway responds with %d", path, actual)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range expectedRefusals {
		if !refusedPaths[path] {
			t.Errorf("Apache did not refuse %s", path)
		}
	}
	t.Logf("Apache refuses %d of %d files", len(refusedPaths), fileCount)
}

func createPNG() string {
	var content strings.Builder
	_ = png.Encode(&content, image.NewGray(image.Rect(0, 0, 8, 8)))
	return content.String()
}

func TestDokuWikiWorksBehindInit(t *testing.T) {
	s := startApplicationSession(t, testsite.InstallDokuWiki(t), "")
	page := s.getPage("/doku.php?do=login", `name="u"`)
	s.checkAssets("/", page)
	s.postForm("/doku.php", fillForm(page, "do", "login", "u", "admin", "p", testsite.AdminPassword), "do=logout")
	page = s.getPage("/doku.php?id=secret&do=edit", "wikitext")
	s.postForm("/doku.php", fillForm(page, "do", "save", "wikitext", "Members //only//"), "Members <em>only</em>")
	s.uploadFile("/lib/exe/ajax.php", url.Values{"call": {"mediaupload"}, "sectok": fillForm(page)["sectok"]}, formFile{"qqfile", "plan.png", createPNG()}, `"success":true`)
	s.getPage("/lib/exe/fetch.php?media=plan.png", createPNG())
	s.compareTreeWithApache("", "/data/pages/secret.txt", "/data/media/plan.png", "/data/meta/_htcookiesalt2", "/conf/users.auth.php", "/VERSION")
}

func TestMediaWikiWorksBehindInit(t *testing.T) {
	const settings = `$wgArticlePath = '/wiki/$1'; $wgUsePathInfo = true; $wgEnableUploads = true; $wgUseImageMagick = false;`
	s := startApplicationSession(t, testsite.InstallMediaWiki(t, "http://"+applicationHost, settings), "")
	s.checkAssets("/", s.getPage("/", "MediaWiki has been installed"))
	page := s.getPage("/wiki/Special:UserLogin", "wpLoginToken")
	s.postForm("/wiki/Special:UserLogin", fillForm(page, "wpName", "Admin", "wpPassword", testsite.MediaWikiPassword), `"wgUserName":"Admin"`)
	for _, title := range []string{"Caf%C3%A9_%26_C%2B%2B/Notes%3F", "LocalSettings.php", ".htaccess"} {
		page = s.getPage("/wiki/"+title+"?action=edit", "wpEditToken")
		s.postForm("/w/index.php?action=submit", fillForm(page, "title", s.findText(strings.ReplaceAll(page, `\u0026`, "&"), `"wgPageName":"([^"]+)`), "wpTextbox1", "An ''edit''", "wpSave", "1"), "An <i>edit</i>")
		s.getPage("/wiki/"+title, "An <i>edit</i>")
	}
	s.getPage("/w/rest.php/v1/page/Main_Page", `"title":"Main Page"`)
	page = s.getPage("/wiki/Special:Upload", "wpUploadFile")
	form := fillForm(page, "title", "Special:Upload", "wpDestFile", "Plan.png", "wpSourceType", "file", "wpUpload", "1")
	page = s.uploadFile("/wiki/Special:Upload", form, formFile{"wpUploadFile", "Plan.png", createPNG()}, "fullImageLink")
	s.getPage(s.findText(page, `href="(/w/images/[^"]+Plan\.png)"`), createPNG())
	page = s.getPage("/wiki/File:Plan.png?action=delete", "wpEditToken")
	s.postForm("/w/index.php?action=delete", fillForm(page, "title", "File:Plan.png", "wpDeleteReasonList", "other"), "has been deleted")
	deletedFiles, _ := filepath.Glob(s.root + "/w/images/deleted/*/*/*/*.png")
	if len(deletedFiles) != 1 {
		t.Fatalf("the deleted files are %q", deletedFiles)
	}
	s.compareTreeWithApache("", strings.TrimPrefix(deletedFiles[0], s.root), "/w/maintenance/install.php")
}

func TestPHPMyAdminWorksUnderBasePath(t *testing.T) {
	s := startApplicationSession(t, testsite.InstallPHPMyAdmin(t), "/tools/pma")
	page := s.getPage("/tools/pma", "pma_username")
	s.checkAssets("/tools/pma/", page)
	page = s.postForm("/tools/pma/index.php?route=/", fillForm(page, "pma_username", "admin", "pma_password", testsite.AdminPassword), "route=/logout")
	token := fillForm(page)["token"]
	const statements = "CREATE DATABASE shop; CREATE TABLE shop.items (name TEXT); INSERT INTO shop.items VALUES ('typed-row')"
	s.postForm("/tools/pma/index.php?route=/import", url.Values{"token": token, "sql_query": {statements}}, "1 row inserted")
	s.uploadFile("/tools/pma/index.php?route=/import", url.Values{"token": token, "db": {"shop"}, "import_type": {"database"}, "format": {"sql"}},
		formFile{"import_file", "rows.sql", "INSERT INTO items VALUES ('uploaded-row');"}, "successfully finished")
	for _, row := range []string{"typed-row", "uploaded-row"} {
		s.getPage("/tools/pma/index.php?route=/sql&db=shop&table=items", row)
	}
	// Debian's package has these rules in Apache's own config.
	s.compareTreeWithApache("<LocationMatch ^/(templates|libraries)/>\nRequire all denied\n</LocationMatch>", "/libraries/vendor_config.php")
}

func TestWordPressNetworkWorksBehindInit(t *testing.T) {
	s := startApplicationSession(t, testsite.InstallWordPressNetwork(t, applicationHost), "")
	s.checkAssets("/shop/", s.getPage("/shop/wp-admin", "loginform"))
	page := s.postForm("/shop/wp-login.php", url.Values{"log": {"admin"}, "pwd": {testsite.WordPressPassword}}, "Dashboard &lsaquo; Shop")
	s.checkAssets("/shop/wp-admin/", page)
	s.getPage("/wp-admin/network/sites.php", "site.test/shop")
	nonce := "X-WP-Nonce: " + s.getPage("/shop/wp-admin/admin-ajax.php?action=rest-nonce", "")
	s.postForm("/shop/wp-json/wp/v2/pages", url.Values{"title": {"Prices"}, "content": {"Two for one"}, "status": {"publish"}}, `"slug":"prices"`, nonce)
	s.getPage("/shop/prices/", "Two for one")
	s.uploadFile("/shop/wp-json/wp/v2/media", nil, formFile{"file", "plan.png", createPNG()}, `"slug":"plan"`, nonce)
	media := strings.ReplaceAll(s.getPage("/shop/wp-json/wp/v2/media", "source_url"), `\/`, "/")
	s.getPage(s.findText(media, `"source_url":"http://site.test(/shop/wp-content/uploads/sites/2/[^"]+)`), createPNG())

	testenv.WriteFile(t, s.root+"/wp-content/uploads/a.php", "<?php echo 'ran';")
	client := testenv.NewClientFrom(t, "127.0.0.2")
	if response := client.Get(s.gateway.URL("/shop/wp-content/uploads/a.php")); response.Status != http.StatusForbidden {
		t.Errorf("an uploaded script gave %d", response.Status)
	}
	counts := testenv.CountStatuses(7, 1, func(i int) testenv.Response {
		return client.PostForm(s.gateway.URL([]string{"", "/shop"}[i%2]+"/wp-login.php"), "log=admin&pwd=wrong", "Host: "+applicationHost)
	})
	if counts[http.StatusOK] != 5 || counts[http.StatusTooManyRequests] != 2 {
		t.Errorf("wrong passwords on two sites gave %v", counts)
	}
	s.compareTreeWithApache("", "/wp-content/plugins/akismet/akismet.php")
}
