package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
)

func TestControlStatus(t *testing.T) {
	site := testsite.StartAdminSite(t, adminToken, threePerHourRoutes)
	site.Client.CountGetStatuses(5, site.URL("/"), "X-Forwarded-For: 192.0.2.1")
	site.WaitForRequestCount(5)
	site.ExpectText(site.MustRunCommand("status"),
		`^Requests 3 admitted, 2 refused, 0 rejected$`,
		`^site 3/h, sliding log, per ip 3 2 127.0.0.1 \(5\)$`,
		`^site 0 of 4 0 \S+ closed$`,
		`^Warning: Forwarding headers are arriving from untrusted addresses`)
}

func TestControlReloadReportsErrorsAndKeepsServing(t *testing.T) {
	site := testsite.StartAdminSite(t, adminToken, threePerHourRoutes)
	site.Routes = strings.Replace(threePerHourRoutes, "rate:", "rtae:", 1)
	site.RewriteConfig(site.FormatConfig())
	result := site.RunCommand("reload")
	if result.ExitCode != 1 || result.Stdout != "" {
		t.Errorf("reload of a bad file: %+v", result)
	}
	site.ExpectText(result.Stderr, `gateway.yaml:8: .*rtae.*did you mean "rate"`)
	site.ExpectText(site.MustRunCommand("status"), "0 succeeded, 1 failed", "Warning: The last reload failed")

	site.Routes = strings.Replace(threePerHourRoutes, "3/hour", "1/hour", 1)
	site.ApplyConfig()
	if got := site.Client.CountGetStatuses(2, site.URL("/")); got[200] != 1 || got[429] != 1 {
		t.Errorf("under the new limit: %v", got)
	}
	if warnings := site.WaitForRequestCount(2).Warnings; len(warnings) > 0 {
		t.Errorf("warnings after a good reload: %q", warnings)
	}
}

func TestControlCommandsReachEveryGateway(t *testing.T) {
	shared := "redis: {url: 'redis://" + testenv.StartRedis(t).Addr + "', timeout: 2s}\n" + threePerHourRoutes
	site, other := testsite.StartAdminSite(t, adminToken, shared), testsite.StartAdminSite(t, adminToken, shared)
	waitForStatus := func(status int) {
		t.Helper()
		testenv.WaitUntil(t, "the command to reach the other gateway", func() bool { return other.Client.Get(other.URL("/")).Status == status })
	}

	site.ExpectText(site.MustRunCommand("ban", "127.0.0.1", "--for", "2 hours"), "^Banned 127.0.0.1 until ")
	site.ExpectStatus("a banned address", site.Client.Get(site.URL("/")), 429)
	testenv.WaitUntil(t, "the ban to replicate", func() bool { return other.WaitForRequestCount(0).Bans == 1 })
	site.ExpectStatus("a banned address elsewhere", other.Client.Get(other.URL("/")), 429)
	site.ExpectText(other.MustRunCommand("bans"), `^127.0.0.1 \(manual\) (2h0m|1h59m)`)

	site.ExpectText(site.MustRunCommand("unban", "127.0.0.1"), "^Unbanned 127.0.0.1")
	waitForStatus(200)
	site.ExpectText(site.MustRunCommand("unban", "127.0.0.1"), "was not banned")

	waitForStatus(429)
	site.ExpectText(site.MustRunCommand("reset", "127.0.0.1"), "^Cleared the counters of 127.0.0.1")
	waitForStatus(200)
}

func TestControlFindsBanByClientAddress(t *testing.T) {
	site := testsite.StartAdminSite(t, adminToken, threePerHourRoutes)
	site.MustRunCommand("ban", "2001:db8:1:2::77")
	site.MustRunCommand("ban", "192.0.2.1", "--for", "1d")
	if found := site.MustRunCommand("bans", "2001:db8:1:2::abcd"); !strings.Contains(found, "2001:db8:1:2::") || strings.Contains(found, "192.0.2.1") {
		t.Errorf("searching by another address of the /64:\n%s", found)
	}
	site.ExpectText(site.MustRunCommand("bans", "--max", "1"), `^192.0.2.1 `, "and 1 more")
	site.ExpectText(site.RunCommand("ban", "example.com").Stderr, "only an address or a range")
}

func TestControlEscapesClientText(t *testing.T) {
	site := testsite.StartAdminSite(t, adminToken, `
routes:
  - path: /*
    limits:
      - {name: pages, rate: 1/hour, key: [ip, path], ban: {for: 1h, after: 1}}
`)
	const clearScreenAndReverse = "/%C2%9B2J%E2%80%AEend"
	site.Client.CountGetStatuses(3, site.URL(clearScreenAndReverse))
	site.WaitForRequestCount(3)
	for _, command := range []string{"status", "bans"} {
		text := site.MustRunCommand(command)
		site.ExpectText(text, `\\u009b2[Jj]\\u202eend`)
		if strings.ContainsAny(text, "\u009b\u202e") {
			t.Errorf("%s prints control characters: %q", command, text)
		}
	}
	key := regexp.MustCompile(`#[0-9a-f]+`).FindString(site.MustRunCommand("bans"))
	site.ExpectText(site.MustRunCommand("unban", key), "^Unbanned")
}

func TestControlAfterACrashAndAStop(t *testing.T) {
	site := testsite.StartAdminSite(t, adminToken, threePerHourRoutes)
	expectNoGateway := func() {
		t.Helper()
		if result := site.RunCommand("status"); result.ExitCode != 1 || !strings.Contains(result.Stderr, "no gateway is running "+site.ConfigPath) {
			t.Errorf("status with no gateway: %+v", result)
		}
	}
	site.Kill()
	expectNoGateway()
	site.Restart()
	site.ExpectText(site.MustRunCommand("status"), `\Agateway \S+, up`)
	site.Stop()
	expectNoGateway()
}

func TestControlReachesTwoGatewaysOfOneReadOnlyFile(t *testing.T) {
	directory := filepath.Join(testenv.CreateTempDir(t), strings.Repeat("a-long-directory-name/", 10))
	config := filepath.Join(directory, "gateway.yaml")
	testenv.WriteFile(t, config, "listen: ${LISTEN}\nupstreams:\n  site: {http: '"+testenv.ReserveAddr(t)+"'}\n")
	if err := os.Chmod(directory, 0o555); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.Chmod(directory, 0o755) })

	var gateways []*testenv.Process
	for range 2 {
		addr := testenv.ReserveAddr(t)
		gateways = append(gateways, testenv.StartProcess(t, testenv.Command{
			Program: testenv.BuildGateway(t), Args: []string{"serve", "-c", config},
			Env: []string{"LISTEN=" + addr}, Addr: addr, Ready: testenv.IsGatewayReady,
		}))
	}
	if result := testenv.RunGateway(t, "ban", "-c", config, "127.0.0.1"); strings.Count(result.Stdout, "Banned") != 2 {
		t.Errorf("ban: %+v", result)
	}
	for _, gateway := range gateways {
		if got := testenv.NewClient(t).Get(gateway.URL("/")).Status; got != 429 {
			t.Errorf("%s returned %d after the ban", gateway.Addr, got)
		}
		gateway.Stop()
	}
}
