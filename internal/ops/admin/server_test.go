package admin

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"testing"

	"go.uber.org/goleak"

	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
)

// newTestServer has no sources, so only /healthz and the static files work.
func newTestServer(t *testing.T) *Server {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
	server := New(Sources{Log: slog.New(slog.DiscardHandler)})
	t.Cleanup(server.Close)
	return server
}

func mustListen(t *testing.T, server *Server, address string) (link string) {
	t.Helper()
	link, err := server.Listen(config.Admin{Listen: address, Token: "configured"})
	if err != nil {
		t.Fatal(err)
	}
	return link
}

func TestListenerRebindsOnTheSamePortAndTurnsOff(t *testing.T) {
	server, port := newTestServer(t), testenv.ReservePort(t)
	address := fmt.Sprintf("127.0.0.1:%d", port)
	for _, listenAddress := range []string{address, fmt.Sprintf("localhost:%d", port)} {
		if link := mustListen(t, server, listenAddress); link != "http://"+address+"/" || !testenv.AcceptsConnections(address) {
			t.Errorf("on %s: link %s, accepting: %t", listenAddress, link, testenv.AcceptsConnections(address))
		}
	}
	if link := mustListen(t, server, ""); link != "" || testenv.AcceptsConnections(address) {
		t.Errorf("turned off: link %q, accepting: %t", link, testenv.AcceptsConnections(address))
	}
}

func TestLinkToAWildcardAddress(t *testing.T) {
	if actual := formatDashboardAddr(&net.TCPAddr{IP: net.IPv6unspecified, Port: 9090}); actual != "127.0.0.1:9090" {
		t.Errorf("got %s", actual)
	}
}

func TestConnectionsAreLimitedAndReleased(t *testing.T) {
	server, address := newTestServer(t), testenv.ReserveAddr(t)
	mustListen(t, server, address)
	isHealthy := func() bool {
		conn := testenv.Dial(t, address)
		defer conn.Close()
		_, _ = io.WriteString(conn, "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
		response, _ := io.ReadAll(conn)
		return len(response) > 0
	}
	idleConns := make([]net.Conn, maxConnections)
	for i := range idleConns {
		idleConns[i] = testenv.Dial(t, address)
	}
	if actual := testenv.NewClientFrom(t, "127.0.0.2").Get("http://" + address + "/healthz"); actual.Status != 200 {
		t.Errorf("another client got %d while one held maxConnections", actual.Status)
	}
	if _, err := idleConns[0].Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest connection was not closed: %v", err)
	}
	if stats := server.adminConnections.GetStats(); stats.HeaviestClient != "127.0.0.1" {
		t.Errorf("got %+v, expected an eviction from 127.0.0.1", stats)
	}
	for _, conn := range idleConns {
		conn.Close()
	}
	testenv.WaitUntil(t, "a free connection slot", isHealthy)
	testenv.WaitUntil(t, "the connections to be released", func() bool { return server.adminConnections.GetStats().Used == 0 })
}
