package e2e

import (
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
)

// runLoggerPlugin logs each PHP run. A request for ?slow takes long enough for concurrent requests to coalesce.
const runLoggerPlugin = `<?php
file_put_contents(ABSPATH . '../runs.log', $_SERVER['REQUEST_URI'] . "\n", FILE_APPEND);
if (isset($_GET['slow'])) sleep(3);
add_filter('wp_is_comment_flood', '__return_false', 99);`

type cachedWordPress struct {
	*testenv.GatewayProcess
	root             string
	anonymous, admin *testenv.Client
	restNonce        string
}

func newClientWithCookies(t *testing.T) *testenv.Client {
	client := testenv.NewClient(t)
	client.HTTP.Jar, _ = cookiejar.New(nil) // it cannot fail
	return client
}

func TestCacheOnWordPress(t *testing.T) {
	root, php := testsite.InstallWordPress(t), testenv.StartPHPFPM(t, testenv.PHPOptions{})
	testenv.WriteFile(t, filepath.Join(root, "wp-content/mu-plugins/run-logger.php"), runLoggerPlugin)
	generated := testenv.RunGateway(t, "init", root, "--pool", filepath.Join(php.Dir, "php-fpm.conf"), "--listen", testenv.ReserveAddr(t)).Stdout
	config := strings.Replace(generated, "# cache: 1min", "cache: 1min", 1) + "  - {path: /sample-page/*, cache: 1ms}\n"
	s := &cachedWordPress{GatewayProcess: testenv.StartGateway(t, config), root: root, anonymous: testenv.NewClient(t), admin: newClientWithCookies(t)}
	s.admin.PostForm(s.URL("/wp-login.php"), "log=admin&pwd="+testsite.WordPressPassword)
	s.restNonce = s.admin.Get(s.URL("/wp-admin/admin-ajax.php?action=rest-nonce")).Body

	t.Run("concurrent readers share one PHP run", s.checkCoalescing)
	t.Run("personal pages stay personal", s.checkPersonalPages)
	t.Run("an edit shows at once", s.checkEditsPurge)
	t.Run("other requests purge nothing", s.checkOtherRequestsDoNotPurge)
	t.Run("pages are served without PHP", func(t *testing.T) {
		pages := map[string]string{"/hello-world/": "", "/sample-page/": ""} // a fresh one and an expired one
		for path := range pages {
			pages[path] = s.anonymous.Get(s.URL(path)).Body
		}
		php.Kill()
		for range 10 { // before and after the breaker opens
			for path, expected := range pages {
				if actual := s.anonymous.Get(s.URL(path)); actual.Status != http.StatusOK || actual.Body != expected {
					t.Fatalf("%s: got %d %.100q", path, actual.Status, actual.Body)
				}
			}
		}
		assertCacheStatus(t, s.anonymous.Get(s.URL("/sample-page/")), "detail=stale")
	})
}

func (s *cachedWordPress) callREST(t *testing.T, route, form string) {
	t.Helper()
	if response := s.admin.PostForm(s.URL("/wp-json/wp/v2"+route), form, "X-WP-Nonce: "+s.restNonce); response.Status >= 300 {
		t.Fatalf("%s: %d %.200s", route, response.Status, response.Body)
	}
}

// assertAnonymousPage checks both the response that fills the entry and a hit.
func (s *cachedWordPress) assertAnonymousPage(t *testing.T, path, text string, expected bool) {
	t.Helper()
	first, second := s.anonymous.Get(s.URL(path)), s.anonymous.Get(s.URL(path), "Cookie: _ga=1")
	if strings.Contains(first.Body, text) != expected || second.Body != first.Body || !isCacheHit(second) {
		t.Errorf("%s: %q is shown: %v, expected %v; the second response is %q", path, text, !expected, expected, second.Header.Get("Cache-Status"))
	}
}

func (s *cachedWordPress) checkCoalescing(t *testing.T) {
	const readerCount, target = 200, "/hello-world/?slow"
	var fetchTime, longestWait atomic.Int64
	statuses := testenv.CountStatuses(readerCount, readerCount, func(int) testenv.Response {
		start := time.Now()
		response := s.anonymous.Get(s.URL(target), "Accept-Encoding: gzip")
		elapsed := int64(time.Since(start))
		if strings.Contains(response.Header.Get("Cache-Status"), "stored") {
			fetchTime.Store(elapsed)
		}
		for longest := longestWait.Load(); elapsed > longest && !longestWait.CompareAndSwap(longest, elapsed); {
			longest = longestWait.Load()
		}
		return response
	})
	runCount := strings.Count(testenv.ReadFile(t, filepath.Join(s.root, "../runs.log")), target)
	t.Logf("the fetch took %v, and the slowest reader %v", time.Duration(fetchTime.Load()), time.Duration(longestWait.Load()))
	if statuses[http.StatusOK] != readerCount || runCount != 1 || longestWait.Load() > fetchTime.Load()*3/2 {
		t.Errorf("got %v from %d PHP runs, expected one run and no wait over 1.5 times its duration", statuses, runCount)
	}
}

func (s *cachedWordPress) checkPersonalPages(t *testing.T) {
	s.callREST(t, "/posts", "status=publish&slug=protected&title=Protected&password=sesame&content=the+secret+text")
	commenter, reader := newClientWithCookies(t), newClientWithCookies(t)
	commenter.PostForm(s.URL("/wp-comments-post.php"), "comment_post_ID=1&author=Commenter42&email=c@example.test&comment=Pending&wp-comment-cookies-consent=yes")
	reader.PostForm(s.URL("/wp-login.php?action=postpass"), "post_password=sesame", "Referer: "+s.URL("/protected/"))
	for _, c := range []struct {
		client     *testenv.Client
		path, text string
	}{{s.admin, "/hello-world/", `id="wpadminbar"`}, {commenter, "/hello-world/", "Commenter42"}, {reader, "/protected/", "the secret text"}} {
		s.RunCommand("purge", "--all")
		for range 2 { // before and after the anonymous page is cached
			if own := c.client.Get(s.URL(c.path)); !strings.Contains(own.Body, c.text) {
				t.Errorf("%s lacks %q for its own user; Cache-Status is %q", c.path, c.text, own.Header.Get("Cache-Status"))
			}
			s.assertAnonymousPage(t, c.path, c.text, false)
		}
	}
}

// findInAdminPage returns the first group that pattern matches in a page of wp-admin.
func (s *cachedWordPress) findInAdminPage(t *testing.T, page, pattern string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(s.admin.Get(s.URL("/wp-admin/" + page)).Body)
	if match == nil {
		t.Fatalf("%s does not contain %s", page, pattern)
	}
	return match[1]
}

func (s *cachedWordPress) checkEditsPurge(t *testing.T) {
	for name, editTitle := range map[string]func(title string){
		"BlockEditor": func(title string) { s.callREST(t, "/posts/1", "title="+title) },
		"ClassicEditor": func(title string) {
			nonce := s.findInAdminPage(t, "post.php?post=1&action=edit", `name="_wpnonce" value="(\w+)"`)
			s.admin.PostForm(s.URL("/wp-admin/post.php"), "action=editpost&post_ID=1&comment_status=open&post_title="+title+"&_wpnonce="+nonce)
		},
		"QuickEdit": func(title string) {
			nonce := s.findInAdminPage(t, "edit.php", `name="_inline_edit" value="(\w+)"`)
			s.admin.PostForm(s.URL("/wp-admin/admin-ajax.php"),
				"action=inline-save&post_ID=1&post_type=post&screen=edit-post&_status=publish&post_title="+title+"&_inline_edit="+nonce)
		},
	} {
		s.assertAnonymousPage(t, "/hello-world/", name, false)
		s.assertAnonymousPage(t, "/", name, false)
		editTitle(name)
		s.assertAnonymousPage(t, "/hello-world/", name, true)
		s.assertAnonymousPage(t, "/", name, true)
	}
	s.callREST(t, "/posts", "status=publish&title=Withdrawn")
	s.assertAnonymousPage(t, "/", "Withdrawn", true)
	trashQuery := s.findInAdminPage(t, "edit.php?s=Withdrawn", `post\.php\?(post=\d+&amp;action=trash&amp;_wpnonce=\w+)`)
	s.admin.Get(s.URL("/wp-admin/post.php?" + strings.ReplaceAll(trashQuery, "&amp;", "&")))
	s.assertAnonymousPage(t, "/", "Withdrawn", false)
}

func (s *cachedWordPress) checkOtherRequestsDoNotPurge(t *testing.T) {
	assertStillCached := func(description string) {
		if !isCacheHit(s.anonymous.Get(s.URL("/"))) {
			t.Errorf("%s purged the site", description)
		}
	}
	s.RunCommand("purge", "--all")
	s.anonymous.Get(s.URL("/"))
	s.callREST(t, "/posts/1/autosaves", "content=draft")
	assertStillCached("an autosave")
	s.admin.PostForm(s.URL("/wp-admin/admin-ajax.php"), "action=heartbeat")
	assertStillCached("a heartbeat")
	s.admin.Get(s.URL("/wp-admin/edit.php"))
	assertStillCached("a page of wp-admin")
	for _, target := range []string{
		"/hello-world/", "/wp-admin/post.php", "/wp-admin/options.php?_wpnonce=1", "/wp-admin/admin.php", "/wp-admin/update.php",
		"/wp-admin/admin-ajax.php?action=inline-save", "/wp-json/wp/v2/posts/1", "/wp-json/wp/v2/posts?_method=GET", "/wp-json/batch/v1",
	} {
		for _, form := range []string{"title=a", "action=heartbeat", "requests[0][path]=/wp/v2/posts"} {
			s.anonymous.PostForm(s.URL(target), form, "Cookie: wordpress_logged_in_1=forged")
			assertStillCached(fmt.Sprintf("POST %s with %s and a forged cookie", target, form))
		}
	}
}
