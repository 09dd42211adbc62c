package e2e

import (
	"bufio"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

// purgeOutage is two gateways that share a Redis server. reader has cached /page, and writer has a purge of it queued.
type purgeOutage struct {
	redis          *testenv.Process
	writer, reader *testenv.GatewayProcess
	client         *testenv.Client
}

// startPurgeOutage disables the Redis users in disabledUsers, which leaves the purge log intact.
func startPurgeOutage(t *testing.T, writerSettings string, disabledUsers ...string) *purgeOutage {
	o := &purgeOutage{redis: testenv.StartRedis(t), client: testenv.NewClient(t)}
	origin := startCacheOrigin(t)
	startGateway := func(user, settings string) *testenv.GatewayProcess {
		o.enableUser(t, user)
		return testenv.StartGateway(t, origin.formatConfig(settings+"\nredis: redis://"+user+":password@"+o.redis.Addr+"\nroutes: [{path: /*, cache: 1h}]"))
	}
	o.writer, o.reader = startGateway("writer", writerSettings), startGateway("reader", "")
	testenv.WaitUntil(t, "the page to be cached", o.isPageCached)
	for _, user := range disabledUsers {
		o.runRedisCommand(t, "ACL", "SETUSER", user, "off")
		o.runRedisCommand(t, "CLIENT", "KILL", "USER", user)
	}
	if result := o.writer.RunCommand("purge", "a.test/page"); !strings.Contains(result.Stderr, "queued for the others") {
		t.Fatalf("a purge during the outage gave %+v", result)
	}
	return o
}

func (o *purgeOutage) runRedisCommand(t *testing.T, args ...string) {
	t.Helper()
	testenv.MustRunCommand(t, testenv.Command{Program: "redis-cli", Args: append([]string{"-e", "-u", "redis://" + o.redis.Addr}, args...)})
}

func (o *purgeOutage) enableUser(t *testing.T, user string) {
	t.Helper()
	o.runRedisCommand(t, "ACL", "SETUSER", user, "on", ">password", "~*", "&*", "+@all")
}

func (o *purgeOutage) isPageCached() bool {
	return isCacheHit(o.client.Get(o.reader.URL("/page"), "Host: a.test"))
}

func TestQueuedPurgeSurvivesItsProcess(t *testing.T) {
	t.Parallel()
	killAndStart := func(_ *testing.T, gateway *testenv.GatewayProcess) { gateway.Restart() }
	stopAndStart := func(_ *testing.T, gateway *testenv.GatewayProcess) { gateway.Stop(); gateway.Restart() }
	restart := func(t *testing.T, gateway *testenv.GatewayProcess) {
		if result := gateway.RunCommand("restart"); result.ExitCode != 0 {
			t.Fatalf("restart gave %+v", result)
		}
		gateway.WaitForLog("were not published")
	}
	for name, c := range map[string]struct {
		settings       string
		replaceProcess func(*testing.T, *testenv.GatewayProcess)
	}{
		"kill": {"", killAndStart}, "stop": {"", stopAndStart}, "restart": {"", restart},
		"kill without state_dir": {"state_dir: off", killAndStart}, "restart without state_dir": {"state_dir: off", restart},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := startPurgeOutage(t, c.settings, "writer")
			if c.replaceProcess(t, o.writer); !o.isPageCached() {
				t.Fatal("the page was purged while the writer could not reach Redis")
			}
			o.enableUser(t, "writer")
			testenv.WaitUntil(t, "the reader to purge the page", func() bool { return !o.isPageCached() })
		})
	}
}

func TestStoreOutagePurgesEverythingIfTheWriterNeverReturns(t *testing.T) {
	t.Parallel()
	o := startPurgeOutage(t, "", "writer", "reader")
	if o.writer.Stop(); !o.isPageCached() {
		t.Fatal("the reader did not serve its entry during the outage")
	}
	o.enableUser(t, "reader")
	testenv.WaitUntil(t, "the reader to purge the page", func() bool { return !o.isPageCached() })
}

func TestWriteInADrainingProcessPurgesItsSuccessor(t *testing.T) {
	t.Parallel()
	origin, client := startCacheOrigin(t), testenv.NewClient(t)
	gateway := testenv.StartGateway(t, origin.formatConfig("routes: [{path: /*, cache: 1h}]"))
	conn := testenv.Dial(t, gateway.Addr)
	reader := bufio.NewReader(conn)
	assertStatus := func(expected int) {
		t.Helper()
		if response, err := http.ReadResponse(reader, nil); err != nil || response.StatusCode != expected || response.Body.Close() != nil {
			t.Fatalf("the write got %v and the error %v, expected status %d", response, err, expected)
		}
	}
	fmt.Fprint(conn, "POST /page?a=%23 HTTP/1.1\r\nHost: a.test\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n")
	assertStatus(http.StatusContinue)
	if result := gateway.RunCommand("restart"); result.ExitCode != 0 {
		t.Fatalf("restart gave %+v", result)
	}
	isCached := func(target string) bool { return isCacheHit(client.Get(gateway.URL(target), "Host: a.test")) }
	testenv.WaitUntil(t, "the pages to be cached", func() bool { return isCached("/page?a=%23") && isCached("/other") })
	fmt.Fprint(conn, "a")
	if assertStatus(http.StatusOK); isCached("/page?a=%23") || !isCached("/other") {
		t.Error("the new process did not purge exactly the page that the old process wrote")
	}
}

func TestWriteInvalidatesItsURLOnEveryGateway(t *testing.T) {
	t.Parallel()
	origin, client := startCacheOrigin(t), testenv.NewClient(t)
	config := origin.formatConfig("redis: redis://" + testenv.StartRedis(t).Addr + "\nroutes: [{path: /*, cache: 1h}]")
	writer, reader := testenv.StartGateway(t, config), testenv.StartGateway(t, config)
	isCached := func() bool { return isCacheHit(client.Get(reader.URL("/page"), "Host: a.test")) }
	for method, target := range map[string]string{http.MethodPut: "/page", http.MethodPost: "/comments?Location=/page"} {
		testenv.WaitUntil(t, "the page to be cached", isCached)
		client.Do(method, writer.URL(target), "a", "Host: a.test")
		testenv.WaitUntil(t, method+" "+target+" to purge the page", func() bool { return !isCached() })
	}
}
