package e2e

import (
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

func TestRoutes(t *testing.T) {
	runScenarios(t, 1, "deny: 198.51.100.0/24\nexempt: 198.51.100.7", routeScenarios)
}

// sendRaw sends the request line unchanged; an HTTP client would normalize it.
func (d *deployment) sendRaw(methodAndTarget string) testenv.Response {
	return testenv.SendRaw(d, strings.TrimPrefix(d.nextURL(""), "http://"), methodAndTarget+" HTTP/1.1\r\nHost: a.test\r\n\r\n")
}

var routeScenarios = []scenario{
	{"no path alias bypasses a limit", `
- {route_param: {name: r, prefix: /api, suffix: .html}}
- {path: /api/login, methods: POST, limits: {rate: 1/day}}`, func(d *deployment) {
		if got := d.sendRaw("POST /api//%6cogin?a=%2f"); !strings.HasSuffix(got.Body, " /api//%6cogin?a=%2f") {
			d.Errorf("PHP did not get the client's own bytes: %+v", got)
		}
		for _, line := range []string{
			"POST /api/login", "POST /api//login", "POST /api/%6cogin", "POST /API/Login/", "POST /x/../api/login", "POST /api%2Flogin",
			"POST /index.php/api/login", "POST /index.phpapi/login", "POST /api/login.html", "POST /any?r=/login", "GET /api/login?_method=post",
		} {
			if got := d.sendRaw(line); got.Status != 429 {
				d.Errorf("%s: got %d", line, got.Status)
			}
		}
		d.expectStatus(429, "/api/login", "X-HTTP-Method-Override: POST")
		expectResponse(d.T, d.post("/any", formContentType, "r=/login"), 429)
		d.expectStatus(200, "/api/login")
	}},
	{"bad paths never reach PHP", "", func(d *deployment) {
		for _, target := range []string{"/%00/bad", "/%zz/bad", "/../bad", "/a/%2e%2e/%2e%2e/bad"} {
			expectResponse(d.T, d.sendRaw("GET "+target), 400)
		}
		if d.countPHPRequests("/bad") > 0 {
			d.Error("a request with an invalid path reached PHP")
		}
	}},
	{"deny, only and exempt", `
- {path: /admin/index.php, only: 203.0.113.0/24}
- {path: /item, methods: DELETE, deny: true}
- {path: /once, limits: {rate: 1/day}}`, func(d *deployment) {
		d.expectStatus(403, "/", formatForwardedFor("198.51.100.8"))
		d.expectStatus(403, "/admin/")
		d.expectStatus(200, "/admin/", formatForwardedFor("203.0.113.1"))
		expectResponse(d.T, d.post("/item", formContentType, "_method=DELETE"), 403)
		expectResponse(d.T, d.post("/item", formContentType, "_method=PUT"), 200)
		d.expectCounts(d.client.CountGetStatuses(3, d.nextURL("/once"), formatForwardedFor("198.51.100.7")), testenv.StatusCounts{200: 3})
	}},
	{"exemptions match strictly", `
- {path: /shop/*, limits: {name: shop, rate: 1/day}}
- {path: /shop/hook, skip: shop}
- {path: /shop/office, exempt: 203.0.113.0/24}`, func(d *deployment) {
		d.expectRemaining(1, "/shop/office")
		d.expectStatus(200, "/shop/hook")
		d.expectStatus(429, "/shop/HOOK")
		d.expectStatus(429, "/shop/hook?r=/other")
		expectResponse(d.T, d.sendRaw("GET /shop/search/../hook"), 429)
		d.expectCounts(d.client.CountGetStatuses(3, d.nextURL("/shop/office"), formatForwardedFor("203.0.113.1")), testenv.StatusCounts{200: 3})
	}},
	{"static files count only with static: true", `
- {path: /assets/*, limits: [{rate: 1/day}, {name: assets, rate: 4/day, static: true}]}`, func(d *deployment) {
		d.expectRemaining(1, "/assets/missing.css")
		d.expectRemaining(3, "/assets/site.css")
	}},
}
