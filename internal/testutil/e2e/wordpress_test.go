package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
)

const wordpressRESTLimit = `
  - path: /wp-json/wp/v2/comments/*
    limits: 3/hour
`

func TestWordPress(t *testing.T) {
	site := testsite.StartWordPress(t, wordpressRESTLimit)
	// Each client has its own source address, and therefore its own counters.
	clientCount := 1
	newClient := func(t *testing.T) *testenv.Client {
		clientCount++
		return testenv.NewClientFrom(t, fmt.Sprint("127.0.0.", clientCount))
	}
	t.Run("successful logins are never limited", func(t *testing.T) { checkSuccessfulLogins(t, site, newClient(t)) })
	t.Run("password guessing is limited", func(t *testing.T) { checkPasswordGuessing(t, site, newClient) })
	t.Run("a REST limit holds", func(t *testing.T) { checkRESTLimit(t, site, newClient) })
	t.Run("uploaded scripts do not run", func(t *testing.T) { checkUploadedScripts(t, site, newClient(t)) })
}

func checkSuccessfulLogins(t *testing.T, s testsite.WordPress, client *testenv.Client) {
	got := testenv.CountStatuses(12, 1, func(int) testenv.Response {
		return client.PostForm(s.URL("/wp-login.php"), "log=admin&pwd="+testsite.WordPressPassword)
	})
	if expected := (testenv.StatusCounts{http.StatusFound: 12}); !maps.Equal(got, expected) {
		t.Errorf("got %v, expected %v", got, expected)
	}
}

const wrongPasswordRPC = `<methodCall><methodName>wp.getUsersBlogs</methodName><params>
<param><value>admin</value></param><param><value>wrong</value></param></params></methodCall>`

// checkPasswordGuessing checks that each path alias reaches WordPress's password check exactly five times, and that
// rotating through aliases gains no attempts.
func checkPasswordGuessing(t *testing.T, s testsite.WordPress, newClient func(*testing.T) *testenv.Client) {
	targets := []string{
		"/wp-login.php", "//wp-login.php", "/wp-login.php/x", "/wp-%6cogin.php", "/wp-admin/../wp-login.php",
		"/wp-login.php?_method=GET", "/wp-login.php?action=unknown",
		"/wp-login.php?reauth=1", // sets the login cookie, in order to delete it
		"/xmlrpc.php", "//xmlrpc.php", "/xmlrpc.php/x.css", "/xmlrpc%2ephp",
	}
	countCheckedGuesses := func(client *testenv.Client, target string, attempts int) (checked int) {
		body := "log=admin&pwd=wrong"
		if strings.Contains(target, "xmlrpc") {
			body = wrongPasswordRPC
		}
		for range attempts {
			switch response := client.PostForm(s.URL(target), body); {
			case response.Status == http.StatusOK && (strings.Contains(response.Body, "Incorrect username or password") || strings.Contains(response.Body, `name="loginform"`)):
				checked++
			case response.Status != http.StatusTooManyRequests:
				t.Errorf("%s: status %d: %.200s", target, response.Status, response.Body)
			}
		}
		return checked
	}
	rotating, total := newClient(t), 0
	for _, target := range targets {
		if checked := countCheckedGuesses(newClient(t), target, 7); checked != 5 {
			t.Errorf("%s: %d guesses were checked, expected 5", target, checked)
		}
		total += countCheckedGuesses(rotating, target, 2)
	}
	if total != 10 {
		t.Errorf("%d guesses over all path aliases were checked, expected 10", total)
	}
}

func checkRESTLimit(t *testing.T, s testsite.WordPress, newClient func(*testing.T) *testenv.Client) {
	for _, c := range []struct{ target, form string }{
		{"/wp-json/wp/v2/comments", ""},
		{"/wp-json/WP/v2/Comments/", ""},
		{"/index.php/wp-json/wp/v2/comments", ""},
		{"/?rest_route=/wp/v2/comments", ""},
		{"/index.php?rest.route=%2Fwp%2Fv2%2Fcomments", ""},
		{"/hello-world/?rest_route=/wp/v2/comments", ""},
		{"/wp-json/wp/v2/posts?rest_route=/wp/v2/comments", ""},
		{"/?_method=GET", "rest_route=/wp/v2/comments"},
	} {
		client := newClient(t)
		send := func() testenv.Response {
			if c.form != "" {
				return client.PostForm(s.URL(c.target), c.form)
			}
			return client.Get(s.URL(c.target))
		}
		client.CountGetStatuses(2, s.URL("/wp-json/wp/v2/comments"))
		if third := send(); !strings.Contains(third.Body, `"author_name"`) {
			t.Errorf("%v does not list the comments: %d %.200s", c, third.Status, third.Body)
		}
		if fourth := send(); fourth.Status != http.StatusTooManyRequests {
			t.Errorf("%v: the fourth request got %d", c, fourth.Status)
		}
		if other := client.Get(s.URL("/?rest_route=/wp/v2/tags")); other.Status != http.StatusOK {
			t.Errorf("another REST route got %d", other.Status)
		}
	}
}

func checkUploadedScripts(t *testing.T, s testsite.WordPress, client *testenv.Client) {
	for _, name := range []string{"plugins/probe.php", "uploads/2020/a.php", "uploads/2020/index.php", "uploads/B.PHP", "uploads/c.phtml"} {
		testenv.WriteFile(t, filepath.Join(s.Root, "wp-content", name), `<?php echo "script-" . "ran";`)
	}
	if response := client.Get(s.URL("/wp-content/plugins/probe.php")); response.Body != "script-ran" {
		t.Fatalf("outside uploads, the script gave %d %.200s", response.Status, response.Body)
	}
	for _, target := range []string{
		"uploads/2020/a.php", "uploads/2020/a.php/x.png", "uploads/2020/", "/uploads//2020/a.ph%70",
		"plugins/../uploads/2020/a.php", "uploads/B.PHP", "uploads/c.phtml",
	} {
		response := client.Get(s.URL("/wp-content/" + target))
		if response.Status != http.StatusForbidden && response.Status != http.StatusNotFound || strings.Contains(response.Body, "script-") {
			t.Errorf("%s gave %d %.200s", target, response.Status, response.Body)
		}
	}
}
