package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	"gateway/internal/testutil/testenv"
)

// startHTTPUpstream starts an HTTP application, and returns the start of a config for it.
func startHTTPUpstream(t *testing.T, application http.HandlerFunc) string {
	server := httptest.NewServer(application)
	t.Cleanup(server.Close)
	return "upstreams: {site: {http: " + server.Listener.Addr().String() + "}}\n"
}

func writeHello(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }

func formatDailyLimitRoutes(count int) string {
	return fmt.Sprintf("routes: [{path: /*, limits: [{rate: %d/day}]}]\n", count)
}

func TestServeFromFlagsAdmitsExactlyTheRateUnderAB(t *testing.T) {
	php, address := testenv.StartPHPFPM(t, testenv.PHPOptions{}), testenv.ReserveAddr(t)
	root := testenv.CreateSite(t, map[string]string{"index.php": "<?php echo 'hello';"})
	gateway := testenv.StartProcess(t, testenv.Command{
		Program: testenv.BuildGateway(t), Ready: testenv.IsGatewayReady,
		Args: []string{"serve", "--listen", address, "--php", php.Addr, "--root", root, "--rate", "100/day"},
	})
	report := testenv.MustRunCommand(t, testenv.Command{Program: "ab", Args: []string{"-k", "-l", "-n", "2000", "-c", "50", "http://" + address + "/"}})
	for _, expected := range []string{"Failed requests: 0", "Non-2xx responses: 1900", "Keep-Alive requests: 2000"} {
		if !strings.Contains(strings.Join(strings.Fields(report), " "), expected) {
			t.Errorf("no %q in:\n%s", expected, report)
		}
	}
	if code := gateway.Stop(); code != 0 {
		t.Errorf("SIGTERM gave exit code %d", code)
	}
}

func TestServeReportsInvalidFlags(t *testing.T) {
	for expected, args := range map[string][]string{
		"nothing to serve":     {"serve"},
		"--watch needs a file": {"serve", "--watch", "--http", "127.0.0.1:1"},
		"without a file":       {"serve", "-c", "a.yaml", "--rate", "1/s"},
		"already in use":       {"serve", "--http", "127.0.0.1:1", "--listen", testenv.StartRedis(t).Addr},
	} {
		exitCode := 2 // a usage error
		if expected == "already in use" {
			exitCode = 1
		}
		if result := testenv.RunGateway(t, args...); result.ExitCode != exitCode || !strings.Contains(result.Stderr, expected) {
			t.Errorf("%v: got %+v, expected %q", args, result, expected)
		}
	}
}

func TestReloadKeepsConnectionsAndCounters(t *testing.T) {
	site := startHTTPUpstream(t, writeHello)
	gateway := testenv.StartGateway(t, site+formatDailyLimitRoutes(2), "--watch")
	conn := testenv.Dial(t, gateway.Addr)
	responses := bufio.NewReader(conn)
	expect := func(statuses ...int) {
		t.Helper()
		for _, expected := range statuses {
			_, _ = io.WriteString(conn, "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n")
			if response, err := http.ReadResponse(responses, &http.Request{Method: "HEAD"}); err != nil || response.StatusCode != expected {
				t.Fatalf("got %v, %v; expected %d", response, err, expected)
			}
		}
	}
	expect(200, 200, 429)
	for _, invalid := range []string{"routes: [", site + "max_keys: 5000\n", site + "access_log: /no/such/directory/log\n"} {
		if gateway.WaitForReload(func() { gateway.RewriteConfig(invalid) }) {
			t.Errorf("accepted %q", invalid)
		}
		expect(429)
	}
	if !gateway.WaitForReload(func() { gateway.RewriteConfig(site + formatDailyLimitRoutes(3)) }) {
		t.Fatal("a valid config was rejected")
	}
	expect(200, 429)
}

func TestReloadMovesTheListener(t *testing.T) {
	site, moved := startHTTPUpstream(t, writeHello), testenv.ReserveAddr(t)
	gateway := testenv.StartGateway(t, site)
	gateway.RewriteConfig("listen: " + moved + "\n" + site)
	if !gateway.Reload() || testenv.AcceptsConnections(gateway.Addr) || testenv.NewClient(t).Get("http://"+moved).Body != "hello" {
		t.Error("the gateway does not listen on the new address only")
	}
}

func TestRepeatedReloadsLeakNothing(t *testing.T) {
	admin := testenv.ReserveAddr(t)
	file := startHTTPUpstream(t, writeHello) + formatDailyLimitRoutes(1) + "admin: {listen: " + admin + ", token: a-long-enough-token}\naccess_log: access.log\n"
	gateway, client := testenv.StartGateway(t, file), testenv.NewClient(t)
	countResources := func() (goroutines, descriptors int) {
		profile := client.Get("http://"+admin+"/debug/pprof/goroutine?debug=1", "Authorization: Bearer a-long-enough-token").Body
		if _, err := fmt.Sscanf(profile, "goroutine profile: total %d", &goroutines); err != nil {
			t.Fatal(err)
		}
		open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", gateway.Pid()))
		return goroutines, len(open)
	}
	client.Get(gateway.URL("/"))
	goroutines, descriptors := countResources()
	for i := range 200 {
		gateway.RewriteConfig(file + fmt.Sprintf("max_body: %dKB\n", i+1))
		if !gateway.Reload() || client.Get(gateway.URL("/")).Status != 429 {
			t.Fatalf("reload %d lost the counter", i)
		}
	}
	testenv.WaitUntil(t, "no more goroutines and descriptors than before", func() bool {
		nowGoroutines, nowDescriptors := countResources()
		return nowGoroutines <= goroutines+2 && nowDescriptors <= descriptors+2
	})
}

func TestSIGTERMFinishesRequestsInFlight(t *testing.T) {
	arrived, release := make(chan struct{}), make(chan struct{})
	gateway := testenv.StartGateway(t, startHTTPUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/quick" {
			close(arrived)
			<-release
		}
		writeHello(w, r)
	}))
	idle := testenv.Dial(t, gateway.Addr)
	_, _ = io.WriteString(idle, "GET /quick HTTP/1.1\r\nHost: a\r\n\r\n")
	if _, err := idle.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	response := make(chan testenv.Response)
	go func() { response <- testenv.NewClient(t).Get(gateway.URL("/")) }()
	<-arrived
	gateway.Signal(syscall.SIGTERM)
	if _, err := io.ReadAll(idle); err != nil || testenv.AcceptsConnections(gateway.Addr) {
		t.Errorf("the gateway still accepts requests (%v)", err)
	}
	close(release)
	if got := <-response; got.Body != "hello" || gateway.Wait() != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestGatewaySurvivesDescriptorExhaustion(t *testing.T) {
	gateway := testenv.StartGatewayWith(t, startHTTPUpstream(t, writeHello), testenv.GatewayOptions{Wrapper: []string{"prlimit", "--nofile=48"}})
	var held []net.Conn
	for range 100 {
		conn := testenv.Dial(t, gateway.Addr)
		_, _ = io.WriteString(conn, "GET / HT")
		held = append(held, conn)
	}
	gateway.WaitForLog(" connections")
	for _, conn := range held {
		_ = conn.Close()
	}
	testenv.WaitUntil(t, "a page", func() bool {
		response, err := http.Get(gateway.URL("/"))
		return err == nil && response.Body.Close() == nil && response.StatusCode == 200
	})
}
