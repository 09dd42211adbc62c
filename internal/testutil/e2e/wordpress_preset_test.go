package e2e

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
)

const wordpressPresetRoutes = `
  - {path: /wp-json/wp/v2/users, only: 127.0.0.1}
  - {path: /wp-json/wp/v2/posts, methods: POST, limits: {rate: 3/hour, sync_at: 0}}
redis: redis://%s
`

// testPlugin enables application passwords without HTTPS, and accepts the login fields of WooCommerce on any path.
const testPlugin = `<?php
add_filter('wp_is_application_passwords_available', '__return_true');
add_action('wp_loaded', function () {
    if (isset($_GET['create-application-password'])) {
        exit(WP_Application_Passwords::create_new_application_password(1, ['name' => 'test'])[0]);
    }
    if (isset($_POST['login'], $_POST['username'], $_POST['password'])) {
        exit(is_wp_error(wp_signon(['user_login' => $_POST['username'], 'user_password' => $_POST['password']])) ? 'wrong' : 'right');
    }
});`

func TestWordPressPresetMatchesItsRouter(t *testing.T) {
	site := testsite.StartWordPress(t, fmt.Sprintf(wordpressPresetRoutes, testenv.StartRedis(t).Addr))
	testenv.WriteFile(t, site.Root+"/wp-content/mu-plugins/test.php", testPlugin)
	clientCount := 1
	newClient := func() *testenv.Client {
		clientCount++
		return testenv.NewClientFrom(t, fmt.Sprint("127.0.0.", clientCount))
	}
	expectStatuses := func(name string, expected testenv.StatusCounts, send func() testenv.Response) {
		t.Helper()
		requestCount := 0
		for _, count := range expected {
			requestCount += count
		}
		if actual := testenv.CountStatuses(requestCount, 1, func(int) testenv.Response { return send() }); !maps.Equal(actual, expected) {
			t.Errorf("%s: got %v, expected %v", name, actual, expected)
		}
	}
	formatAuthorization := func(password string) string {
		return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("admin:"+password))
	}
	allowed, client := testenv.NewClient(t), newClient()
	authorization := formatAuthorization(allowed.Get(site.URL("/?create-application-password")).Body)

	for _, target := range []string{
		"/indexXphp/wp-json/wp/v2/users", "/index/php/wp-json/wp/v2/users", "/wp-blog-header.php/wp-json/wp/v2/users",
		"/wp-trackback.php/wp-json/wp/v2/users", "/index.php/indexXphp/wp-json/wp/v2/users", "/index.php/wp-json/wp/v2/users%3Fx",
		"/wp-%6ason/wp/v2/users%0Ax", "/wp-%6a/index.phpson/wp/v2/users%0A/../../../../../index.php/index.php",
		"/wp-j/son%2Fwp%2Fv2%2Fusers%0A/../../../../../index.php/",
	} {
		if response := allowed.Get(site.URL(target)); !strings.Contains(response.Body, `"slug":"admin"`) {
			t.Errorf("%s does not list the users: %d %.200s", target, response.Status, response.Body)
		}
		expectStatuses(target, testenv.StatusCounts{403: 1}, func() testenv.Response { return client.Get(site.URL(target)) })
	}

	for _, step := range []struct{ postCount, expected int }{{4, 429}, {2, 207}, {2, 429}, {1, 207}, {1, 429}} {
		batch := `{"requests":[` + strings.Repeat(`{"path":"/wp/v2/posts","body":{"title":"a"}},`, step.postCount) + `{"path":"/wp/v2/tags"}]}`
		response := client.Do(http.MethodPost, site.URL("/wp-json/batch/v1"), batch, authorization, "Content-Type: application/json")
		if response.Status != step.expected || step.expected == 207 && strings.Count(response.Body, `"status":201`) != step.postCount {
			t.Errorf("a batch of %d posts: got %d %.300s, expected %d", step.postCount, response.Status, response.Body, step.expected)
		}
	}

	client = newClient()
	expectStatuses("right application password", testenv.StatusCounts{200: 62}, func() testenv.Response { return client.Get(site.URL("/wp-json/wp/v2/settings"), authorization) })
	wrong := testenv.CountStatuses(70, 1, func(int) testenv.Response {
		return client.Get(site.URL("/?rest_route=/wp/v2/settings"), formatAuthorization("wrong"))
	})
	if wrong[401] < 60 || wrong[429] == 0 { // The token bucket refills meanwhile.
		t.Errorf("wrong application password: got %v", wrong)
	}

	for _, c := range []struct {
		name, target, body string
		expected           testenv.StatusCounts
	}{
		{"post password", "/wp-login.php?action=postpass", "post_password=a&_wp_http_referer=/hello-world/", testenv.StatusCounts{302: 7}},
		{"right shop login", "/my-account/", "login=1&username=admin&password=" + testsite.WordPressPassword, testenv.StatusCounts{200: 7}},
		{"wrong shop login", "/my-account/", "login=1&username=admin&password=wrong", testenv.StatusCounts{200: 5, 429: 2}},
		{"login that claims to be a post password", "/wp-login.php", `{"action":"postpass"}&log=admin&pwd=wrong`, testenv.StatusCounts{429: 1}},
		{"right XML-RPC password", "/xmlrpc.php", strings.Replace(wrongPasswordRPC, "wrong", testsite.WordPressPassword, 1), testenv.StatusCounts{200: 8}},
		{"long XML-RPC response", "/xmlrpc.php", formatMulticall(""), testenv.StatusCounts{200: 7}},
		{"fault at the end of a long response", "/xmlrpc.php", formatMulticall("unknown"), testenv.StatusCounts{200: 5, 429: 2}},
	} {
		expectStatuses(c.name, c.expected, func() testenv.Response { return client.PostForm(site.URL(c.target), c.body) })
	}
}

// formatMulticall returns an XML-RPC request with a response of about 500 KB. It ends with lastMethod, if that is set.
func formatMulticall(lastMethod string) string {
	const call = "<value><struct><member><name>methodName</name><value>%s</value></member><member><name>params</name><value><array><data></data></array></value></member></struct></value>"
	calls := strings.Repeat(fmt.Sprintf(call, "system.listMethods"), 120)
	if lastMethod != "" {
		calls += fmt.Sprintf(call, lastMethod)
	}
	return "<methodCall><methodName>system.multicall</methodName><params><param><value><array><data>" + calls + "</data></array></value></param></params></methodCall>"
}
