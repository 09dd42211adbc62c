//go:build (amd64 || arm64) && !portable

package fastcgi

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gateway/internal/backend/protocol"
	"gateway/internal/routing/docroot"
	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/httpmsg"
)

// poolFixture is a Transport to a PHP-FPM pool of one worker. Its idle connections do not expire.
type poolFixture struct {
	*Transport
	t    *testing.T
	root string
}

func newPoolFixture(t *testing.T, poolSettings string) poolFixture {
	fpm := testenv.StartPHPFPM(t, testenv.PHPOptions{Workers: 1, Pool: poolSettings})
	f := poolFixture{Transport: NewTransport(protocol.NewDialFunc("unix", strings.TrimPrefix(fpm.Addr, "unix:"), nil)), t: t}
	f.root = testenv.CreateSite(t, map[string]string{
		"plain.php": `<?php echo 'ok';`,
		"background.php": `<?php echo 'ok'; fastcgi_finish_request();
			for ($i = 0; $i < 3000 && !file_exists(__DIR__ . '/released'); $i++) usleep(10000);`,
		"late-output.php": `<?php echo 'ok'; fastcgi_finish_request(); echo str_repeat('secret', 5000); flush(); error_log('secret');`,
	})
	f.hasExpiryTimer.Store(true)
	t.Cleanup(f.Close)
	return f
}

func (f poolFixture) dialConn() *conn {
	f.t.Helper()
	c, err := f.Dial(testenv.WaitTimeout)
	if err != nil {
		f.t.Fatal(err)
	}
	return c.(*conn)
}

// runScript expects the body "ok", and releases c at the time of its dial.
func (f poolFixture) runScript(c *conn, name string) {
	f.t.Helper()
	roundTrip := protocol.RoundTrip{IdleTimeout: testenv.WaitTimeout, Request: protocol.Request{
		Request: &httpmsg.Request{Method: []byte("GET"), Target: []byte("/" + name)}, KeepsConn: true,
		Script: &docroot.Target{ScriptName: []byte("/" + name), ScriptFilename: []byte(filepath.Join(f.root, name))},
	}}
	err := roundTrip.Begin(c)
	if err == nil {
		err = roundTrip.Send(time.Now())
	}
	if response := &roundTrip.Response; err != nil || string(response.BodyPrefix) != "ok" || !response.IsComplete {
		f.t.Fatalf("%s: got %q, %v", name, response.BodyPrefix, err)
	}
	roundTrip.ReleaseConn(c.dialedAt)
}

func (f poolFixture) waitForScriptExit(c *conn) {
	f.t.Helper()
	testenv.WaitUntil(f.t, "the script to exit", func() bool { return len(f.idleConns) == 0 || c.socket.Raw.HasPeerReadAll() })
}

func TestConnIsReusedUntilItsMaxAge(t *testing.T) {
	f := newPoolFixture(t, "")
	c := f.dialConn()
	for range 300 { // the request ID needs both of its bytes
		f.runScript(c, "plain.php")
		if f.waitForScriptExit(c); f.GetIdleConn(nil, c.dialedAt) != protocol.Conn(c) {
			t.Fatalf("the connection was not reused after request %d", c.records.requestID)
		}
	}
	f.runScript(c, "plain.php")
	if f.waitForScriptExit(c); f.GetIdleConn(nil, c.dialedAt.Add(maxConnAge)) != nil {
		t.Fatal("an expired connection was reused")
	}
	f.runScript(f.dialConn(), "plain.php")
}

func TestConnIsNotReusedWhileItsScriptRuns(t *testing.T) {
	f := newPoolFixture(t, "")
	c := f.dialConn()
	if f.runScript(c, "background.php"); len(f.idleConns) != 1 || f.GetIdleConn(nil, c.dialedAt) != nil {
		t.Error("the connection was not offered, or was reused")
	}
	testenv.WriteFile(t, filepath.Join(f.root, "released"), "")
}

func TestConnIsNotReusedAfterLateOutputOrWorkerExit(t *testing.T) {
	for script, poolSettings := range map[string]string{"late-output.php": "", "plain.php": "pm.max_requests = 1"} {
		f := newPoolFixture(t, poolSettings)
		c := f.dialConn()
		f.runScript(c, script)
		if f.waitForScriptExit(c); f.GetIdleConn(nil, c.dialedAt) != nil {
			t.Errorf("%s: the connection was reused", script)
		}
	}
}

func TestIdleConnReleasesItsWorker(t *testing.T) {
	f := newPoolFixture(t, "")
	f.hasExpiryTimer.Store(false)
	f.runScript(f.dialConn(), "plain.php")
	f.runScript(f.dialConn(), "plain.php")
}
