package httpcache

import (
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

func TestWordPressWritesAreRecognized(t *testing.T) {
	const rest, toEditor = "Access-Control-Expose-Headers: X-WP-Total, Link", "Location: http://a.test/wp-admin/post.php?post=1&message=1"
	for _, c := range []struct {
		requestLine, form string
		status            int
		responseField     string
		expected          bool
	}{
		{"POST /wp-admin/post.php", "action=editpost", 302, toEditor, true},
		{"POST /blog/wp-admin/options.php", "", 302, "Location: /blog/wp-admin/options-general.php?settings-updated=true", true},
		{"POST /wp-admin/nav-menus.php", "", 200, "A: b", true},
		{"GET /wp-admin/post.php?action=trash&_wpnonce=1", "", 302, "Location: http://a.test/?trashed=1", true},
		{"POST /wp-admin/admin-ajax.php", "action=inline-save", 200, "A: b", true},
		{"POST /wp-json/wp/v2/posts/1", "", 200, rest, true},
		{"DELETE /index.php?rest_route=/wp/v2/posts/1", "", 200, rest, true},

		{"POST /wp-admin/admin-ajax.php", "action=heartbeat", 200, "A: b", false},
		{"POST /wp-admin/admin-ajax.php?action=inline-save", "action=heartbeat", 200, "A: b", false},
		{"POST /wp-admin/admin-ajax.php", "action=inline-save", 400, "A: b", false},
		{"POST /wp-admin/admin-ajax.php", "action=customize_save&customize_changeset_status=draft", 200, "A: b", false},
		{"POST /wp-json/wp/v2/posts/1/autosaves", "", 200, rest, false},
		{"POST /wp-json/wp/v2/users/me", "", 200, rest, false},
		{"POST /wp-json/wc/store/v1/cart", "", 200, rest, false},
		{"POST /wp-json/wp/v2/posts?rest_route=/wc/store/v1/cart", "", 200, rest, false},
		{"POST /wp-admin/post.php", "wp-preview=dopreview", 302, toEditor, false},
		{"GET /wp-admin/post.php?post=1", "", 302, toEditor, false},
		{"POST /wp-admin/post.php", "", 302, "Location: http://a.test/wp-login.php?redirect_to=/wp-admin/post.php&reauth=1", false},
		{"POST /wp-admin/post.php", "", 302, "Location: https://a.test/wp-admin/post.php", false},
		{"POST /wp-admin/post.php", "", 302, "Location: http://a.test/404/", false},
		{"POST /wp-login.php/wp-admin/post.php", "", 200, "A: b", false},
		{"POST /wp-login.php?rest_route=/wp/v2/posts", "", 200, "A: b", false},
		{"POST /hello-world/", "", 200, "A: b", false},
	} {
		exchange := WordPressExchange{
			Request: newRequest(c.requestLine, "Content-Type: application/x-www-form-urlencoded", "Cookie: wordpress_logged_in_1=a"),
			Body:    strings.NewReader(c.form), BodySize: int64(len(c.form)),
			Status: c.status, ResponseHeader: testenv.NewHeader(c.responseField, "Cache-Control: no-cache, must-revalidate, max-age=0"),
		}
		exchange.Path, _ = exchange.Request.SplitTarget()
		if actual := exchange.IsWrite(); actual != c.expected {
			t.Errorf("%s %s, %d %s: IsWrite is %v", c.requestLine, c.form, c.status, c.responseField, actual)
		}
		if exchange.Request.Header = exchange.Request.Header.Without("Cookie"); exchange.IsWrite() {
			t.Errorf("%s without a cookie is a write", c.requestLine)
		}
	}
}
