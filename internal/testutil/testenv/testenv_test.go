package testenv

import (
	"bufio"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"
)

func TestRedisAndSentinelRespondAfterRestart(t *testing.T) {
	for _, args := range [][]string{nil, {"--sentinel"}} {
		redis := StartRedis(t, args...)
		redis.Restart()
		if got := sendCommand(t, redis.Addr, "PING"); got != "+PONG" {
			t.Errorf("redis %v replied %q", args, got)
		}
	}
}

func TestMemcachedResponds(t *testing.T) {
	if got := sendCommand(t, StartMemcached(t).Addr, "get nothing"); got != "END" {
		t.Errorf("memcached replied %q", got)
	}
}

func sendCommand(t *testing.T, addr, command string) string {
	conn := Dial(t, addr)
	fmt.Fprint(conn, command, "\r\n")
	reply, err := bufio.NewReader(conn).ReadString('\n')
	requireNoError(t, err)
	return strings.TrimSpace(reply)
}

func TestPHPBehindNginx(t *testing.T) {
	root := CreateSite(t, map[string]string{"index.php": `<?php echo $_SERVER["REMOTE_ADDR"];`})
	for _, options := range []PHPOptions{{}, {TCP: true, Workers: 1}} {
		php := StartPHPFPM(t, options)
		nginx := StartNginx(t, `location / {
			fastcgi_pass `+php.Addr+`;
			fastcgi_param SCRIPT_FILENAME `+root+`/index.php;
			fastcgi_param REQUEST_METHOD $request_method;
			fastcgi_param REMOTE_ADDR $remote_addr;
		}`)
		client := NewClientFrom(t, "127.0.0.9")
		if got := client.Get(nginx.URL("/")).Body; got != "127.0.0.9" {
			t.Errorf("PHP saw the address %q", got)
		}
		php.Kill()
		if got := client.CountGetStatuses(3, nginx.URL("/")); !maps.Equal(got, StatusCounts{502: 3}) {
			t.Errorf("with PHP-FPM killed: %v", got)
		}
		php.Restart()
		if got := SendRaw(t, nginx.Addr, "GET / HTTP/1.0\r\n\r\n").Status; got != 200 {
			t.Errorf("with PHP-FPM restarted: %d", got)
		}
	}
}

func TestServersEndWhenTheTestProcessIsKilled(t *testing.T) {
	const child = "TESTENV_CHILD"
	if os.Getenv(child) != "" {
		fmt.Println("started", StartPHPFPM(t, PHPOptions{TCP: true}).Addr)
		time.Sleep(WaitTimeout) // Until the parent kills this process.
	}
	RequireProgram(t, "php-fpm")
	test := StartProcess(t, Command{
		Program: os.Args[0],
		Args:    []string{"-test.run", t.Name()},
		Env:     []string{child + "=1", "TMPDIR=" + CreateTempDir(t)},
	})
	test.WaitForLog("started")
	addr := strings.Fields(test.ReadLog())[1]
	if !AcceptsConnections(addr) {
		t.Fatalf("nothing listens on %s", addr)
	}
	test.Kill()
	WaitUntil(t, "PHP-FPM and its workers to end", func() bool { return !AcceptsConnections(addr) })
}
