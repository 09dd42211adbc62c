// The race detector makes sync.Pool drop items, so allocations mean nothing under it.

//go:build !race

package proxy

import (
	"bytes"
	"net"
	"testing"

	"gateway/internal/testutil/testenv"
)

// serveFixedResponse is an HTTP server for one connection, which allocates nothing.
func serveFixedResponse(application net.Listener) {
	conn, err := application.Accept()
	if err != nil {
		return
	}
	defer conn.Close()
	request, response := make([]byte, 4096), []byte("HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 2\r\n\r\nok")
	for {
		if _, err := conn.Read(request); err != nil {
			return
		}
		_, _ = conn.Write(response)
	}
}

func TestRefusingAndForwardingAGETAllocateNothing(t *testing.T) {
	h, application := newHandler(t, "routes: [{path: /*, limits: [{rate: 1000000/min}]}, {path: /scarce, limits: [{rate: 1/day}]}]")
	go serveFixedResponse(application)
	conn, buffer := testenv.Dial(t, startServer(t, h)), make([]byte, 4096)
	const head = " HTTP/1.1\r\nHost: a.test\r\nUser-Agent: test\r\nAccept-Encoding: gzip\r\nCookie: a=b\r\n"
	for _, c := range []struct{ request, status string }{
		{"GET /page?a=1" + head + "\r\n", " 200 "},
		{"GET /scarce" + head + "\r\n", " 429 "},
		{"GET /scarce" + head + "Accept: text/html\r\n\r\n", " 429 "},
		{"GET /scarce" + head + "Accept: application/json\r\n\r\n", " 429 "},
	} {
		request, actual := []byte(c.request), buffer
		allocations := testing.AllocsPerRun(500, func() {
			requireValue(conn.Write(request))
			actual = buffer[:requireValue(conn.Read(buffer))]
		})
		if allocations != 0 || !bytes.HasPrefix(actual, []byte("HTTP/1.1"+c.status)) {
			t.Errorf("%q: %v allocations, and the response %q", c.request, allocations, actual)
		}
	}
}
