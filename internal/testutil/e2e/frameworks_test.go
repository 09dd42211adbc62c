package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

const frameworkConfig = `
trusted_proxies: 127.0.0.1
upstreams:
  site: {php: %q, root: %q}
routes:
  - path: /*
    preset: %s
  - path: /posts/*
    methods: DELETE
    limits:
      - rate: 10/hour
`

// requestVariant is one encoding of a request for a route. The framework's response shows whether it reaches the
// route.
type requestVariant struct {
	request        string // method and target
	header         string
	form           string
	mustReachRoute bool // in both frameworks
}

var loginVariants = []requestVariant{
	{request: "POST /login", mustReachRoute: true},
	{request: "POST /login?next=/", mustReachRoute: true},
	{request: "POST /index.php/login", mustReachRoute: true},
	{request: "POST /index%2Ephp/login", mustReachRoute: true},
	{request: "POST /%6cogin", mustReachRoute: true},
	{request: "POST http://site.test/login", mustReachRoute: true},
	{request: "POST /index.phplogin"}, // Symfony strips the script's name as a plain prefix
	{request: "POST /index%2ephp%6cogin"},
	{request: "POST /index.php%2Flogin"},
	{request: "POST /index.php//login"},
	{request: "POST /index.php/index.php/login"},
	{request: "POST /other/index.php/login"},
	{request: "POST /other/index.phplogin"},
	{request: "POST /other/index.phplogin/../../login"},
	{request: "POST /indexXphp/login"},
	{request: "POST /login/"},
	{request: "POST /login//"},
	{request: "POST /login%2F"},
	{request: "POST /login#x"},
	{request: "POST /login#/../x"},
	{request: "POST /login%0A"},
	{request: "POST /login%20"},
	{request: "POST /login;x"},
	{request: "POST //site.test/login"},
	{request: "POST /%256cogin"},
	{request: "POST /LOGIN"},
	{request: "post /login"},
	{request: "GET /login?_method=POST"},
	{request: "GET /login", header: "X-HTTP-Method-Override: POST"},
	{request: "POST /login", header: "X-HTTP-Method-Override: post", form: "_method=GET", mustReachRoute: true},
}

var deleteVariants = []requestVariant{
	{request: "DELETE /posts/1", mustReachRoute: true},
	{request: "DELETE /index.php/posts/1", mustReachRoute: true},
	{request: "POST /posts/1", header: "X-HTTP-Method-Override: delete", mustReachRoute: true},
	{request: "POST /posts/1?_method=DELETE", mustReachRoute: true},
	{request: "POST /posts/1", form: "_method=DELETE", mustReachRoute: true},
	{request: "POST /posts/1", form: "_method=PUT&.method=delete", mustReachRoute: true},
	{request: "POST /posts/1", header: "Content-Type: multipart/form-data; boundary=b", mustReachRoute: true,
		form: "--b\r\nContent-Disposition: form-data; name=_method\r\n\r\nDELETE\r\n--b--\r\n"},
	{request: "POST /posts/1", header: "Content-Type: application/json", form: `{"_method": "DELETE"}`},
	{request: "POST /posts/1", header: "X_HTTP_Method_Override: DELETE"},
	{request: "DELETE /posts%2F1"},
	{request: "DELETE /posts/1/"},
	{request: "DELETE /posts/."},
	{request: "DELETE /posts/.."},
	{request: "DELETE /posts/%2e%2e"},
}

func (s requestVariant) formatRequest(client string) string {
	header := s.request + " HTTP/1.1\r\nHost: site.test\r\nX-Forwarded-For: " + client + "\r\n"
	if s.header != "" {
		header += s.header + "\r\n"
	}
	if !strings.HasPrefix(s.header, "Content-Type") {
		header += "Content-Type: application/x-www-form-urlencoded\r\n"
	}
	return fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", header, len(s.form), s.form)
}

// expectNoLimitBypass exhausts the route's limit of 10 for one client, then checks that no variant reaches the route
// for that client.
func expectNoLimitBypass(t *testing.T, addr, route string, variants []requestVariant) {
	t.Helper()
	const exhaustedClient = "203.0.113.1"
	for i := range 10 {
		if got := testenv.SendRaw(t, addr, variants[0].formatRequest(exhaustedClient)); got.Body != route {
			t.Fatalf("%s number %d: %d %.300q", route, i+1, got.Status, got.Body)
		}
	}
	for i, s := range variants {
		newClientResponse := testenv.SendRaw(t, addr, s.formatRequest(fmt.Sprintf("198.51.100.%d", i+1)))
		if s.mustReachRoute && newClientResponse.Body != route {
			t.Errorf("%+v should reach %s, got %d %.100q", s, route, newClientResponse.Status, newClientResponse.Body)
		}
		if got := testenv.SendRaw(t, addr, s.formatRequest(exhaustedClient)); newClientResponse.Body == route && got.Status != 429 {
			t.Errorf("%+v bypasses the limit on %s: %d %.100q", s, route, got.Status, got.Body)
		}
	}
}

func TestFrameworkPresets(t *testing.T) {
	for preset, loader := range map[string]string{
		"laravel": "Illuminate/autoload.php",
		"symfony": "Symfony/Bundle/FrameworkBundle/autoload.php",
	} {
		t.Run(preset, func(t *testing.T) {
			if _, err := os.Stat(filepath.Join("/usr/share/php", loader)); err != nil {
				testenv.RequireProgram(t, loader) // skips or fails, as for any missing program
			}
			dir := testenv.CreateSite(t, map[string]string{"public/app.css": "css", "public/uploads/up.php": "<?php echo 'ran';"})
			if err := os.CopyFS(dir, os.DirFS(filepath.Join("testdata", preset))); err != nil {
				t.Fatal(err)
			}
			php := testenv.StartPHPFPM(t, testenv.PHPOptions{})
			gateway := testenv.StartGateway(t, fmt.Sprintf(frameworkConfig, php.Addr, dir+"/public", preset))

			client := testenv.NewClient(t)
			for path, expected := range map[string]string{
				"/posts/caf%C3%A9?page=2":   "post café page 2 at " + gateway.URL(""),
				"/index.php/posts/1?page=2": "post 1 page 2 at " + gateway.URL("/index.php"),
				"/app.css":                  "css",
			} {
				if got := client.Get(gateway.URL(path)); got.Status != 200 || got.Body != expected {
					t.Fatalf("%s: got %d %.2000q, expected %q", path, got.Status, got.Body, expected)
				}
			}
			for path, expected := range map[string]int{"/missing": 404, "/uploads/up.php": 403, "/uploads/up.php/x": 403} {
				if got := client.Get(gateway.URL(path)); got.Status != expected {
					t.Errorf("%s: got %d, expected %d", path, got.Status, expected)
				}
			}

			expectNoLimitBypass(t, gateway.Addr, "login", loginVariants)
			expectNoLimitBypass(t, gateway.Addr, "delete", deleteVariants)
			if got := client.Get(gateway.URL("/login"), "X-Forwarded-For: 203.0.113.1"); got.Body != "form" {
				t.Errorf("the login form is limited with the logins: %d", got.Status)
			}
		})
	}
}
