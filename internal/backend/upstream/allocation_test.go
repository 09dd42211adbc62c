// The race detector makes sync.Pool drop items, so allocation counts are meaningless under it.

//go:build !race

package upstream

import (
	"net"
	"testing"
)

// newSmallForwardFunc returns a function that makes one complete call, to a server that allocates nothing.
func newSmallForwardFunc(tb testing.TB, workers int) func() {
	response := []byte("HTTP/1.1 200 OK\r\nServer: test\r\nContent-Type: text/plain\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok")
	settings := newSettings(serveRaw(tb, func(conn net.Conn, _ string) bool {
		var err error
		for request := make([]byte, 4096); err == nil; _, err = conn.Read(request) {
			_, _ = conn.Write(response)
		}
		return false
	}).addr)
	settings.Workers = workers
	f := newFixture(tb, settings)
	c := f.newCall("GET /", "User-Agent: test", "Accept: */*", "Connection: keep-alive")
	return func() {
		if body, isComplete := f.startCall(c).GetCompleteBody(); !isComplete || string(body) != "ok" {
			tb.Fatalf("actual %q", body)
		}
		c.Close()
	}
}

func BenchmarkForwardSmallResponse(b *testing.B) {
	for name, workers := range map[string]int{"no limit": 0, "free workers": 8} {
		b.Run(name, func(b *testing.B) {
			forward := newSmallForwardFunc(b, workers)
			b.ReportAllocs()
			for b.Loop() {
				forward()
			}
		})
	}
}

func TestForwardingASmallResponseAllocatesNothing(t *testing.T) {
	if allocations := testing.AllocsPerRun(500, newSmallForwardFunc(t, 8)); allocations != 0 {
		t.Fatalf("%v allocations per request", allocations)
	}
}
