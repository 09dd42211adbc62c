package httpserver

import (
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

func waitForMemory(t *testing.T, server *Server, isExpected func(usedBytes int64) bool) {
	t.Helper()
	testenv.WaitUntil(t, "the expected memory claim", func() bool { return isExpected(server.pools.memory.GetStats().Used) })
}

func TestResourceClaimsFollowTheConnectionState(t *testing.T) {
	server, address := startServer(t, Settings{})
	c := dialServer(t, address)
	c.assertResponse(getPrefix+"\r\n", 200, "GET")
	waitForMemory(t, server, func(used int64) bool { return used == idleConnMemory })

	_, _ = io.WriteString(c, getPrefix+"Cookie: "+strings.Repeat("x", 20<<10))
	waitForMemory(t, server, func(used int64) bool { return used == idleConnMemory+activeHTTP1Memory+maxHeaderSize })
	c.assertResponse("\r\n\r\n", 200, "xxx")
	waitForMemory(t, server, func(used int64) bool { return used == idleConnMemory })

	_, _ = io.WriteString(c, "GET /endless HTTP/1.1\r\nHost: a\r\n\r\n")
	waitForMemory(t, server, func(used int64) bool { return used == idleConnMemory+activeHTTP1Memory+blockedHTTP1Usage.MemoryBytes })
	c.Close()
	waitForMemory(t, server, func(used int64) bool { return used == 0 })
	testenv.WaitUntil(t, "no descriptor to be claimed", func() bool { return server.pools.descriptors.GetStats().Used == 0 })
}

func TestHeadersAroundTheInitialBufferSizeArePipelined(t *testing.T) {
	_, address := startServer(t, Settings{})
	for size := initialReadBufferSize - 80; size < initialReadBufferSize+10; size++ {
		c, value := dialServer(t, address), strings.Repeat("x", size)
		c.assertResponse(getPrefix+"\r\n"+postPrefix+"A: "+value+"\r\nContent-Length: 2\r\n\r\nab"+"GET /"+value+" HTTP/1.1\r\nHost: a\r\n\r\n", 200, "GET a /||")
		c.assertResponse("", 200, "A: "+value+"\r\n|ab")
		c.assertResponse("", 200, "/"+value+"||")
		c.Close()
	}
}

func TestEvictingAProxysStreamKeepsItsConnection(t *testing.T) {
	s := startHTTP2Fixture(t, 0)
	settings := *s.server.settings.Load()
	settings.IsTrustedProxy = netip.Addr.IsLoopback
	s.server.Configure(&settings)
	s.server.SetMaxMemory(1 << 20)
	sendGET := func(client string) *http.Response {
		request, _ := http.NewRequest(http.MethodGet, s.url+"/endless", nil)
		request.Header.Set("X-Client", client)
		response, err := s.client.Do(request)
		if err != nil {
			t.Fatalf("%s: %v", client, err)
		}
		t.Cleanup(func() { _ = response.Body.Close() })
		return response
	}
	light, heavy := sendGET("192.0.2.1"), sendGET("198.51.100.1")
	for range 8 {
		sendGET("198.51.100.1")
	}
	if _, err := io.CopyN(io.Discard, heavy.Body, 16<<20); err == nil {
		t.Error("the oldest stream of the heavy client was not reset")
	}
	if _, err := io.CopyN(io.Discard, light.Body, 16<<20); err != nil {
		t.Errorf("the stream of the light client failed: %v", err)
	}
	if stats := s.server.pools.memory.GetStats(); stats.HeaviestClient != "198.51.100.1" {
		t.Errorf("got %+v", stats)
	}
}
