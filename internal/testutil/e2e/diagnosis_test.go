package e2e

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gateway/internal/ops/admin"
	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
)

func waitForCommandOutput(t *testing.T, gateway *testenv.GatewayProcess, pattern, command string) (output string) {
	t.Helper()
	expression := regexp.MustCompile("(?m)" + strings.ReplaceAll(pattern, " ", " +"))
	defer func() {
		if !expression.MatchString(output) {
			t.Logf("the last output of %s:\n%s", command, output)
		}
	}()
	testenv.WaitUntil(t, pattern, func() bool {
		output = gateway.RunCommand(command).Stdout
		return expression.MatchString(output)
	})
	return output
}

func TestTopStatusAndAccessLogExplainAnOverload(t *testing.T) {
	site, accessLog := testsite.StartOverloadSite(t), filepath.Join(testenv.CreateTempDir(t), "access.log")
	gateway := testenv.StartGateway(t, site.Config+"access_log: "+accessLog)
	waitForCommandOutput(t, gateway, "^No request has used a worker", "top")
	testenv.NewClientFrom(t, "127.0.5.5").CountGetStatuses(100, gateway.URL("/item/7?token=s3cret"))
	site.StartOverload(gateway)
	obtainClearance(t, gateway.URL("/"), gateway)

	text := waitForCommandOutput(t, gateway, `PATH\n.* 127.0.0.1/\?ms=\n.* 100 .*/item/\{id\}\?token=\n\n.*CLIENT\n.* 127.0.0.1\n.* 127.0.5.5\n\n.*NETWORK\n.* 127.0.0.0/24`, "top")
	var top admin.Top
	if err := json.Unmarshal([]byte(gateway.RunCommand("top", "--json", "--max", "1").Stdout), &top); err != nil || len(top.UserAgents) != 1 || strings.Contains(text, "s3cret") {
		t.Errorf("got %+v, %v, and:\n%s", top, err, text)
	}
	for _, pattern := range []string{
		`\A.*\n\nWarning: Upstream site is overloaded: .* path /\?ms= \(\d+%\) and client 127.0.0.1 .* 1 challenged`,
		`^Outcomes \d+ served, 1 challenged$`, `^ Upstream time median`, `^ Queue time median`, `^503 reasons challenge 1$`,
		`^Challenges 1 issued, 1 solved`, `^site (low|normal) \d+ \d+ [\d.]+ ms`,
	} {
		waitForCommandOutput(t, gateway, pattern, "status")
	}
	testenv.WaitUntil(t, "the access log", func() bool {
		log := testenv.ReadFile(t, accessLog)
		return strings.Contains(log, `unavailable="challenge"`) && regexp.MustCompile(`class="(low|normal)" queue_time=[\d.]+ upstream_time=0\.\d+\n`).MatchString(log)
	})
}

func TestStatusAndMetricsExplainAnOutage(t *testing.T) {
	site := testsite.StartAdminSite(t, adminToken, "routes: [{path: /private, deny: true}]")
	site.Client.Get(site.URL("/"))
	site.Client.Get(site.URL("/private"))
	site.Backend.Close()
	site.Client.CountGetStatuses(10, site.URL("/"))
	site.WaitForRequestCount(12)
	site.ExpectText(site.MustRunCommand("status"), `Warning: Upstream site is down: .*connection refused.* keeps probing`, `^Outcomes 1 served, 1 denied, 10 failed$`)
	site.ExpectMetrics(map[string]float64{
		`gateway_outcomes_total{outcome="failed"}`: 10, `gateway_challenges_issued_total`: 0, `gateway_upstream_overloaded{upstream="site"}`: 0,
		`gateway_queue_class_queued{class="low",upstream="site"}`: 0, `gateway_ban_evictions_total`: 0,
	})
	if site.GetMetric(`gateway_unavailable_total{reason="upstream_down"}`) == 0 || site.GetMetric("gateway_upstream_duration_seconds_count") == 0 {
		t.Error("the 503s or the upstream time were not counted")
	}
}

func TestBanningARange(t *testing.T) {
	site := testsite.StartAdminSite(t, adminToken, "")
	inside := testenv.NewClientFrom(t, "127.0.3.9")
	site.ExpectText(site.MustRunCommand("ban", "127.0.3.77/24", "--for", "2h"), "^Banned 127.0.3.0/24 until")
	site.ExpectStatus("an address in the range", inside.Get(site.URL("/")), 429)
	site.ExpectStatus("an address outside it", site.Client.Get(site.URL("/")), 200)
	site.ExpectText(site.MustRunCommand("bans", "127.0.3.9"), `^127.0.3.0/24 \(manual\)`)
	site.ExpectText(site.MustRunCommand("unban", "127.0.3.9"), "still refused by the ban of 127.0.3.0/24")
	site.ExpectText(site.MustRunCommand("unban", "127.0.3.0/24"), "^Unbanned 127.0.3.0/24")
	site.ExpectStatus("after the unban", inside.Get(site.URL("/")), 200)

	site.ExpectText(site.MustRunCommand("ban", "192.0.2.1/32")+site.MustRunCommand("ban", "2001:db8::5/120")+site.MustRunCommand("ban", "2001:db8::/32"),
		"^Banned 192.0.2.1 ", "^Banned 2001:db8:: ", "^Banned 2001:db8::/32 ")
}

func TestLookupFindsAClientByAnyPartOfItsKey(t *testing.T) {
	site := testsite.StartAdminSite(t, adminToken, `
routes:
  - {path: /*, limits: [{name: site, rate: 100/day}, {name: net, rate: 200/day, key: network}, {name: slots, concurrent: 3}]}
  - {path: /login, limits: [{name: login, rate: 1/day, key: [ip, "param:email"]}]}
  - {path: /signup, limits: [{name: signup, rate: 1/day, key: ["param:email", ip], ban: {for: 1h, after: 1}}]}
  - {path: /forgot, limits: [{name: forgot, rate: 1/day, key: "param:email"}]}
`)
	for _, request := range []string{"/login ann", "/signup bob", "/forgot cy"} {
		path, user, _ := strings.Cut(request, " ")
		site.Client.PostForm(site.URL(path), "email="+user+"@example.com")
		site.ExpectStatus(request, site.Client.PostForm(site.URL(path), "email="+user+"@example.com"), 429)
	}
	site.WaitForRequestCount(6)
	site.ExpectText(site.MustRunCommand("lookup", "127.0.0.1"),
		`^site .* 97 of 100 admitted 127.0.0.1`, `^net .* 197 of 200`, `^slots .* 3 of 3`, `^login .* 0 of 1 refused for`, `^signup .* banned for`)
	site.ExpectText(site.MustRunCommand("lookup", "CY@example.com"), `\ALIMIT.*\nforgot .* refused for .*\n\nNo bans`)
	site.ExpectText(site.MustRunCommand("lookup", "127.0.0.1 Ann@example.com"), `^login .* refused for`)
	site.ExpectText(site.MustRunCommand("bans", "Bob@Example.com")+site.MustRunCommand("bans", "127.0.0.1"), `(?s)signup.*signup`)
	site.ExpectText(site.MustRunCommand("bans", "ann@example.com"), "No bans")

	text := site.MustRunCommand("lookup", "Ann@Example.com")
	match := regexp.MustCompile(`(?m)^login .* refused for \S+ +(#\w+) +127.0.0.1 #\w+$`).FindStringSubmatch(text)
	if match == nil || strings.Contains(strings.ToLower(text), "ann") {
		t.Fatalf("got:\n%s", text)
	}
	site.MustRunCommand("reset", match[1])
	site.ExpectStatus("after the reset", site.Client.PostForm(site.URL("/login"), "email=ann@example.com"), 200)
}

func TestStatusListsTheGatewaysThatShareAStore(t *testing.T) {
	site := testsite.StartOverloadSite(t)
	for name, settings := range map[string]string{
		"redis":     formatRedisSetting(testenv.StartRedis(t)),
		"memcached": "memcached: " + testenv.StartMemcached(t).Addr,
	} {
		t.Run(name, func(t *testing.T) {
			first, second := testenv.StartGateway(t, site.Config+settings), testenv.StartGateway(t, site.Config+settings)
			testenv.NewClient(t).CountGetStatuses(2, first.URL("/"))
			testenv.NewClient(t).CountGetStatuses(3, second.URL("/"))
			waitForCommandOutput(t, first, `(?s)`+second.Addr+` \S+ healthy 0 0 3 served\n.*Total 0 0 5 served`, "status")
			second.Stop()
			if text := first.RunCommand("status").Stdout; strings.Contains(text, second.Addr) {
				t.Errorf("a stopped gateway is listed:\n%s", text)
			}
		})
	}
}
