package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
)

const adminToken = "an-admin-token-for-tests"

const threePerHourRoutes = `
routes:
  - path: /*
    limits:
      - {name: site, rate: 3/hour}
`

func TestAdminRequiresTokenExceptForHealth(t *testing.T) {
	site := testsite.StartAdminSite(t, adminToken, threePerHourRoutes)
	site.ExpectStatus("/healthz", site.Client.Get(site.AdminURL("/healthz")), 200)

	readable := []string{"/", "/ui/app.js", "/metrics", "/api/status", "/api/history", "/api/bans", "/debug/pprof/", "/debug/pprof/heap"}
	for _, path := range readable {
		site.ExpectStatus(path+" with the token", site.SendAdminRequest("GET", path, ""), 200)
	}
	others := []string{"/login", "/?token=", "/?token=wrong", "/metrics?token=" + adminToken, "/healthz/../metrics", "/healthz/", "/api/ban", "/api/reload", "/missing"}
	wrong := []string{"Accept: */*", "Authorization: Bearer", "Authorization: Bearer " + adminToken + "x", "Authorization: " + adminToken, "Authorization: Basic Og=="}
	for _, path := range append(readable, others...) {
		for _, header := range wrong {
			for _, method := range []string{"GET", "POST"} {
				site.ExpectStatus(method+" "+path+" with "+header, site.Client.Do(method, site.AdminURL(path), "", header), 401)
			}
		}
	}
	site.ExpectStatus("OPTIONS *", testenv.SendRaw(t, site.AdminAddr, "OPTIONS * HTTP/1.1\r\nHost: x\r\n\r\n"), 401)
}

func TestAdminSignInCookieDoesNotAuthorizeAPI(t *testing.T) {
	site := testsite.StartAdminSite(t, "", threePerHourRoutes)
	signIn := site.Client.Get(site.GetDashboardURL())
	site.ExpectStatus("the printed link", signIn, 303)
	_, token, _ := strings.Cut(site.GetDashboardURL(), "token=")
	if strings.Contains(fmt.Sprint(signIn), token) {
		t.Errorf("the response contains the token: %v", signIn)
	}

	cookie, _, _ := strings.Cut(signIn.Header.Get("Set-Cookie"), ";")
	page := site.Client.Get(site.AdminURL("/"), "Cookie: "+cookie)
	site.ExpectStatus("the page", page, 200)
	site.ExpectText(fmt.Sprint(page.Header), "default-src 'none'", "frame-ancestors 'none'", "no-referrer", "no-store")
	for _, path := range []string{"/api/status", "/metrics", "/ui/../api/status", "/debug/pprof/"} {
		site.ExpectStatus(path+" with the cookie", site.Client.Get(site.AdminURL(path), "Cookie: "+cookie), 401)
	}
	site.ExpectStatus("a forged ban request", site.Client.Do("POST", site.AdminURL("/api/ban"), `{"key":"192.0.2.1"}`, "Cookie: "+cookie), 401)

	_, site.Token, _ = strings.Cut(signIn.Header.Get("Location"), "#key=")
	site.ExpectStatus("the API with the page's key", site.SendAdminRequest("GET", "/api/status", ""), 200)
	site.ExpectStatus("profiles with the page's key", site.SendAdminRequest("GET", "/debug/pprof/", ""), 401)
	site.ExpectStatus("the password prompt", site.Client.Get("http://anyone:"+token+"@"+site.AdminAddr+"/"), 303)
}

func TestAdminFollowsReloads(t *testing.T) {
	site := testsite.StartAdminSite(t, "", threePerHourRoutes)
	site.ApplyConfig()
	site.ExpectStatus("the generated token after a reload", site.Client.Get(site.GetDashboardURL()), 303)

	site.Token = adminToken
	site.ApplyConfig()
	site.ExpectStatus("the generated token once one is set", site.Client.Get(site.GetDashboardURL()), 401)

	previousAddr := site.AdminAddr
	site.AdminAddr = testenv.ReserveAddr(t)
	site.RewriteConfig(site.FormatConfig())
	site.ExpectStatus("a reload through the listener that it closes", site.Client.Do("POST", "http://"+previousAddr+"/api/reload", "", "Authorization: Bearer "+adminToken), 200)
	site.ExpectStatus("the new address", site.SendAdminRequest("GET", "/api/status", ""), 200)
	if testenv.AcceptsConnections(previousAddr) {
		t.Error("the previous address is still open")
	}

	workingAddr := site.AdminAddr
	site.AdminAddr, site.Token = site.Backend.Listener.Addr().String(), "another-admin-token-for-tests"
	site.RewriteConfig(site.FormatConfig())
	site.ExpectText(site.RunCommand("reload").Stderr, "address already in use")
	site.AdminAddr, site.Token = workingAddr, adminToken
	site.ExpectStatus("the settings before a failed reload", site.SendAdminRequest("GET", "/api/status", ""), 200)
}

func TestAdminMetricsFollowTrafficAndReloads(t *testing.T) {
	site := testsite.StartAdminSite(t, adminToken, threePerHourRoutes+`
      - {name: trial, rate: 1/hour, dry_run: true}
  - {path: /private, deny: true}
`)
	site.Client.CountGetStatuses(3, site.URL("/"))
	site.Client.Get(site.URL("/private"), "X-Forwarded-For: 192.0.2.1")
	site.WaitForRequestCount(4)
	site.ExpectMetrics(map[string]float64{`gateway_limit_decisions_total{decision="dry_run",limit="trial"}`: 2})

	site.Routes = threePerHourRoutes
	site.ApplyConfig()
	site.Client.CountGetStatuses(2, site.URL("/"))
	site.WaitForRequestCount(6)
	site.ExpectMetrics(map[string]float64{
		`gateway_requests_total{outcome="admitted"}`:                      3,
		`gateway_requests_total{outcome="refused"}`:                       2,
		`gateway_requests_total{outcome="rejected"}`:                      1,
		`gateway_responses_total{class="4xx"}`:                            3,
		`gateway_request_duration_seconds_bucket{le="+Inf"}`:              6,
		`gateway_limit_decisions_total{decision="admitted",limit="site"}`: 3,
		`gateway_limit_decisions_total{decision="refused",limit="site"}`:  2,
		`gateway_decisions_total{tier="memory"}`:                          5,
		`gateway_store_calls_total`:                                       0,
		`gateway_untrusted_forwarding_total`:                              1,
		`gateway_reloads_total{result="succeeded"}`:                       1,
		`gateway_upstream_workers{upstream="site"}`:                       4,
	})
	for _, name := range []string{"go_goroutines", "process_open_fds", "go_memstats_heap_alloc_bytes", "process_resident_memory_bytes"} {
		if site.GetMetric(name) <= 0 {
			t.Errorf("%s is not positive", name)
		}
	}
	if strings.Contains(site.SendAdminRequest("GET", "/metrics", "").Body, "trial") {
		t.Error("a removed limit is still a label")
	}

	site.Backend.Close()
	site.Routes = ""
	site.ApplyConfig()
	site.Client.CountGetStatuses(10, site.URL("/"))
	site.ExpectText(site.SendAdminRequest("GET", "/metrics", "").Body, `^gateway_breaker_state\{.*state="closed".*\} 0`)
}

func TestAdminAttributesRefusalToOneLimit(t *testing.T) {
	site := testsite.StartAdminSite(t, adminToken, `
routes:
  - {path: /*, limits: [{name: site, rate: 100/hour}, {name: slots, concurrent: 5}]}
  - {path: /keyed, limits: [{name: keyed, rate: 9/hour, key: bearer, missing: refuse}]}
  - {path: /form, limits: [{name: form, rate: 1/hour, key: "param:email"}]}
`)
	site.ExpectStatus("a missing key", site.Client.Get(site.URL("/keyed")), 403)
	site.Client.PostForm(site.URL("/form"), "email=a")
	site.Client.PostForm(site.URL("/form"), "email=a")
	site.ExpectStatus("conflicting values", site.Client.PostForm(site.URL("/form?email=b"), "email=c"), 400)
	site.ExpectStatus("a NUL in the path", site.Client.Get(site.URL("/%00")), 400)
	site.WaitForRequestCount(5)
	site.ExpectText(site.MustRunCommand("status"), "^Requests 1 admitted, 1 refused, 3 rejected",
		"^site .*ip 1 0 ", "^slots .*ip 1 0 ", "^keyed .* 0 1 ", "^form .* 1 2 ")
}

func TestAdminShowsWhatWasDecidedWithoutRedis(t *testing.T) {
	redis := testenv.StartRedis(t)
	site := testsite.StartAdminSite(t, adminToken, "redis: {url: 'redis://"+redis.Addr+"', timeout: 2s}\n"+`
routes:
  - {path: /quiet, limits: [{rate: 1000/hour}]}
  - {path: /exact, limits: [{rate: 1000/hour, sync_at: 0}]}
`)
	site.Client.CountGetStatuses(4, site.URL("/exact"))
	site.Client.CountGetStatuses(6, site.URL("/quiet"))
	site.WaitForRequestCount(10)
	site.ExpectMetrics(map[string]float64{`gateway_decisions_total{tier="memory"}`: 6, `gateway_decisions_total{tier="store"}`: 4, "gateway_store_up": 1})
	if calls := site.GetMetric("gateway_store_calls_total"); calls < 4 {
		t.Errorf("%v store calls for 4 decisions there", calls)
	}
	site.ExpectText(site.MustRunCommand("status"), "redis, connected, 1 gateway; 60% decided without it")

	redis.Kill()
	testenv.WaitUntil(t, "the store to show as down", func() bool { return site.GetMetric("gateway_store_up") == 0 })
	site.ExpectText(site.MustRunCommand("status"), "redis, unreachable", "Warning: The shared store")
	site.ExpectStatus("/healthz", site.Client.Get(site.AdminURL("/healthz")), 200)
}

func TestAdminRejectsInvalidRequests(t *testing.T) {
	site := testsite.StartAdminSite(t, adminToken, threePerHourRoutes)
	for body, cause := range map[string]string{
		``:                                  "must be JSON",
		`{"address": "192.0.2.1"}`:          "unknown field",
		`{"key": ""}`:                       "the key is empty",
		`{"key": "192.0.2.0/33"}`:           "only an address or a range",
		`{"key": "192.0.2.1", "for": "60"}`: "has no unit",
		`{"key": "` + strings.Repeat("x", 70_000) + `"}`: "too large",
	} {
		response := site.SendAdminRequest("POST", "/api/ban", body)
		site.ExpectStatus(cause, response, 400)
		site.ExpectText(response.Body, cause)
	}
	site.ExpectStatus("a reload request by GET", site.SendAdminRequest("GET", "/api/reload", ""), 405)
	site.ExpectStatus("a negative maximum", site.SendAdminRequest("GET", "/api/bans?max=-1", ""), 400)
	site.ExpectText(site.MustRunCommand("bans"), "No bans")
}

func TestAdminRedactsCredentials(t *testing.T) {
	redis := testenv.StartRedis(t, "--requirepass", "s3cret-redis")
	accessLog := filepath.Join(testenv.CreateTempDir(t), "access.log")
	site := testsite.StartAdminSite(t, "s3cret-admin-token-for-tests",
		fmt.Sprintf("redis: {url: 'redis://:s3cret-redis@%s', timeout: 2s}\naccess_log: {path: %s, format: json}\n%s", redis.Addr, accessLog, testsite.CredentialRoutes))
	site.SendCredentials()
	testenv.WaitUntil(t, "the ban", func() bool { return strings.Contains(site.MustRunCommand("bans"), "by-bearer") })

	outputs := map[string]string{"status": site.MustRunCommand("status"), "bans": site.MustRunCommand("bans"), "reset": site.MustRunCommand("reset", "s3cret-header")}
	for _, path := range []string{"/metrics", "/api/status", "/api/bans", "/debug/pprof/cmdline", "/debug/pprof/goroutine?debug=2"} {
		outputs[path] = site.SendAdminRequest("GET", path, "").Body
	}
	site.ExpectText(outputs["status"], `^by-header .* #[0-9a-f]{30} \(1\)`)
	site.Stop()
	outputs["the log"], outputs["the access log"] = site.ReadLog(), testenv.ReadFile(t, accessLog)
	site.ExpectText(outputs["the access log"], "by-bearer")
	for source, text := range outputs {
		if strings.Contains(strings.ToLower(text), "s3cret") {
			t.Errorf("%s contains a credential:\n%s", source, text)
		}
	}
}
