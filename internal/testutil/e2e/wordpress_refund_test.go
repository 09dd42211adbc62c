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

// shopFormsPlugin handles login and registration in WooCommerce's order: the request continues after a failed login.
const shopFormsPlugin = `<?php
add_filter('wp_is_application_passwords_available', '__return_true');
add_action('wp_loaded', function () {
    if (isset($_GET['create-application-password'])) {
        exit(WP_Application_Passwords::create_new_application_password(1, ['name' => 'test'])[0]);
    }
    if (isset($_GET['create-auth-cookie'])) {
        exit(AUTH_COOKIE . '=' . rawurlencode(wp_generate_auth_cookie(1, time() + 3600)));
    }
    if (isset($_POST['login'], $_POST['username'], $_POST['password'])
        && !is_wp_error(wp_signon(['user_login' => $_POST['username'], 'user_password' => $_POST['password']]))) {
        exit('logged in');
    }
    if (isset($_POST['register'], $_POST['email'])) {
        wp_set_auth_cookie(1);
        exit('registered');
    }
});`

func TestWordPressRefundsOnlyVerifiedPasswords(t *testing.T) {
	site := testsite.StartWordPress(t, "  - {path: /unused, limits: {name: wordpress-application-password, rate: 5/hour, count_on: 401}}\n")
	testenv.WriteFile(t, site.Root+"/wp-content/mu-plugins/test.php", shopFormsPlugin)
	formatAuthorization := func(password string) string {
		return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("admin:"+password))
	}
	setup := testenv.NewClient(t)
	correct, wrong := formatAuthorization(setup.Get(site.URL("/?create-application-password")).Body), formatAuthorization("wrong")
	authCookie := "Cookie: " + setup.Get(site.URL("/?create-auth-cookie")).Body
	const (
		formType       = "Content-Type: application/x-www-form-urlencoded"
		wrongShopLogin = "login=1&username=admin&password=wrong"
		correctLogin   = "log=admin&pwd=" + testsite.WordPressPassword
	)
	limited, unlimited := testenv.StatusCounts{200: 5, 429: 2}, testenv.StatusCounts{200: 7}
	for i, c := range []struct {
		request, body, header string
		expected              testenv.StatusCounts
	}{
		{"GET /wp-json/wp/v2/settings?_envelope", "", wrong, limited},
		{"GET /?rest_route=/wp/v2/settings&.envelope[]=1&_pretty&_jsonp=f", "", wrong, limited},
		{"HEAD /wp-json/wp/v2/settings?_envelope", "", wrong, limited},
		{"GET /wp-json/wp/v2/settings?_envelope", "", correct, unlimited},
		{"GET /wp-json/?_envelope&_pretty", "", correct, unlimited},
		{"POST /wp-login.php", wrongShopLogin + "&" + correctLogin, formType, testenv.StatusCounts{302: 5, 429: 2}},
		{"POST /wp-login.php", wrongShopLogin, authCookie, testenv.StatusCounts{302: 5, 429: 2}},
		{"POST /my-account/", wrongShopLogin + "&register=1&email=a@example.com", formType, limited},
		{"POST /my-account/", "login=1&username=admin&password=" + testsite.WordPressPassword, "Cookie: wordpress_test_cookie=WP", unlimited},
		{"POST /wp-login.php", correctLogin, authCookie, testenv.StatusCounts{302: 7}},
	} {
		client := testenv.NewClientFrom(t, fmt.Sprint("127.0.0.", i+2))
		method, target, _ := strings.Cut(c.request, " ")
		header := []string{c.header}
		if method == http.MethodPost && c.header != formType {
			header = append(header, formType)
		}
		actual := testenv.CountStatuses(7, 1, func(int) testenv.Response { return client.Do(method, site.URL(target), c.body, header...) })
		if !maps.Equal(actual, c.expected) {
			t.Errorf("case %d, %s %s: got %v, expected %v", i, c.request, c.body, actual, c.expected)
		}
	}
}
