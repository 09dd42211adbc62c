package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
)

// slowScriptPlugin streams the response to ?stream, and delays a scheduled post until well after the response of wp-cron.php.
const slowScriptPlugin = `<?php
if (isset($_GET['stream'])) {
    header('X-Accel-Buffering: no');
    add_action('shutdown', function () { flush(); usleep(200000); }, 99);
}
add_action('publish_future_post', fn () => usleep(500000), 1);
add_filter('xmlrpc_allow_anonymous_comments', '__return_true');`

func TestCacheOnWordPressWithXMLRPCAndCron(t *testing.T) {
	root, php := testsite.InstallWordPress(t), testenv.StartPHPFPM(t, testenv.PHPOptions{})
	testenv.WriteFile(t, filepath.Join(root, "wp-content/mu-plugins/slow-script.php"), slowScriptPlugin)
	config := fmt.Sprintf(`
upstreams: {app: {php: %q, root: %q}}
routes:
  - {path: /*, preset: wordpress, cache: 1h, limits: [{name: wordpress-xmlrpc, rate: 1000/min}]}`, php.Addr, root)
	s := &cachedWordPress{GatewayProcess: testenv.StartGateway(t, config), root: root, anonymous: testenv.NewClient(t)}

	t.Run("an XML-RPC write purges", s.checkXMLRPCWritesPurge)
	t.Run("anonymous requests and reads purge nothing", s.checkRemoteRequestsDoNotPurge)
	t.Run("a scheduled post purges", s.checkScheduledPostPurges)
}

func formatXMLRPCStruct(namesAndValues ...string) string {
	members := ""
	for i := 0; i < len(namesAndValues); i += 2 {
		members += "<member><name>" + namesAndValues[i] + "</name><value>" + namesAndValues[i+1] + "</value></member>"
	}
	return "<struct>" + members + "</struct>"
}

func formatXMLRPCArray(values ...string) string {
	return "<array><data><value>" + strings.Join(values, "</value><value>") + "</value></data></array>"
}

func (s *cachedWordPress) callXMLRPC(query, method string, params ...string) string {
	body := `<?xml version="1.0"?><methodCall><methodName>` + method + "</methodName><params><param><value>" +
		strings.Join(params, "</value></param><param><value>") + "</value></param></params></methodCall>"
	return s.anonymous.Do(http.MethodPost, s.URL("/xmlrpc.php"+query), body, "Content-Type: text/xml").Body
}

func (s *cachedWordPress) checkXMLRPCWritesPurge(t *testing.T) {
	const password = testsite.WordPressPassword
	for title, writePost := range map[string]func(post string) string{
		"NewPost":      func(post string) string { return s.callXMLRPC("", "wp.newPost", "1", "admin", password, post) },
		"EditPost":     func(post string) string { return s.callXMLRPC("", "wp.editPost", "1", "admin", password, "1", post) },
		"StreamedPost": func(post string) string { return s.callXMLRPC("?stream", "wp.newPost", "1", "admin", password, post) },
		"Multicall": func(post string) string {
			return s.callXMLRPC("", "system.multicall", formatXMLRPCArray(
				formatXMLRPCStruct("methodName", "wp.newPost", "params", formatXMLRPCArray("1", "admin", password, post)),
				formatXMLRPCStruct("methodName", "wp.getPost", "params", formatXMLRPCArray("1", "admin", password, "1"))))
		},
	} {
		s.assertAnonymousPage(t, "/", title, false)
		if response := writePost(formatXMLRPCStruct("post_title", title, "post_status", "publish")); strings.Contains(response, "faultCode") {
			t.Fatalf("%s: %s", title, response)
		}
		s.assertAnonymousPage(t, "/", title, true)
	}
}

func (s *cachedWordPress) checkRemoteRequestsDoNotPurge(t *testing.T) {
	s.anonymous.Get(s.URL("/"))
	assertStillCached := func(description string) {
		t.Helper()
		if !isCacheHit(s.anonymous.Get(s.URL("/"))) {
			t.Errorf("%s purged the site", description)
		}
	}
	s.anonymous.Get(s.URL("/wp-cron.php"))
	s.anonymous.PostForm(s.URL("/wp-cron.php?doing_wp_cron=1"), "")

	methods := regexp.MustCompile(`<string>([\w.]+)</string>`).FindAllStringSubmatch(s.callXMLRPC("", "system.listMethods", ""), -1)
	if len(methods) < 70 {
		t.Fatalf("system.listMethods returned %d methods, expected at least 70", len(methods))
	}
	failingWrite := formatXMLRPCStruct("methodName", "wp.newPost", "params", formatXMLRPCArray("1", "admin", "wrong", "a"))
	for _, match := range methods {
		method, params := match[1], []string{"1", "nobody", "wrong", "1", formatXMLRPCStruct("content", "a", "author", "a", "author_email", "a@a.test"), "1", "1"}
		s.callXMLRPC("", method, params...)
		s.callXMLRPC("", "system.multicall", formatXMLRPCArray(formatXMLRPCStruct("methodName", method, "params", formatXMLRPCArray(params...)), failingWrite))
		assertStillCached(method + " without a valid password")
	}
	if response := s.callXMLRPC("", "wp.newPost</methodName><methodName>demo.sayHello", ""); !strings.Contains(response, "Hello!") {
		t.Errorf("a request with two method names got %s, expected the result of the last", response)
	}
	assertStillCached("a request with two method names")
	s.callXMLRPC("?stream", "wp.newPost", "1", "admin", "wrong", "a")
	assertStillCached("a streamed fault")
	s.callXMLRPC("", "wp.getPost", "1", "admin", testsite.WordPressPassword, "1")
	assertStillCached("an authenticated read, or wp-cron.php without a scheduled post")
}

// checkScheduledPostPurges sends the request for wp-cron.php as WordPress does, without waiting for the response.
func (s *cachedWordPress) checkScheduledPostPurges(t *testing.T) {
	testenv.MustRunCommand(t, testenv.Command{Program: "php", Dir: s.root, Args: []string{"-r", `require 'wp-load.php';
		$wpdb->query("UPDATE $wpdb->posts SET post_date_gmt = '2020-01-01', post_modified_gmt = '2020-01-01'");
		$now = gmdate('Y-m-d H:i:s');
		$wpdb->insert($wpdb->posts, ['post_title' => 'Scheduled', 'post_status' => 'future', 'post_date' => $now, 'post_date_gmt' => $now]);
		$postID = $wpdb->insert_id;
		_set_cron_array([]);
		wp_schedule_single_event(time(), 'publish_future_post', [$postID]);
		set_transient('doing_cron', '42');`}})
	s.assertAnonymousPage(t, "/", "Scheduled", false)
	conn := testenv.Dial(t, s.Addr)
	fmt.Fprintf(conn, "POST /wp-cron.php?doing_wp_cron=42 HTTP/1.1\r\nHost: %s\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", s.Addr)
	conn.Close()
	testenv.WaitUntil(t, "the scheduled post to be shown", func() bool { return strings.Contains(s.anonymous.Get(s.URL("/")).Body, "Scheduled") })
}
