//go:build !race

package proxy

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"gateway/internal/backend/httpcache"
	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
)

func TestCacheHitsAllocateNothing(t *testing.T) {
	h, application := newHandler(t, "routes: [{path: /*, cache: 1h, limits: [{rate: 1000000/min}]}]")
	settings := config.Cache{Size: 16 << 20, MaxObject: 1 << 20}
	h.Cache = new(httpcache.Cache)
	h.Cache.Configure(settings)
	defer h.Cache.Close()
	h.Snapshot.Load().CacheRules = httpcache.NewRules(&config.Config{Cache: settings})
	go func() {
		_ = http.Serve(application, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("ETag", `"1"`)
			w.Header().Set("Vary", "Accept-Language")
			_, _ = io.WriteString(w, strings.Repeat("<p>text</p>", 100))
		}))
	}()
	conn, buffer := testenv.Dial(t, startServer(t, h)), make([]byte, 4096)
	const requestStart = "GET /page?category=1&utm_source=a HTTP/1.1\r\nHost: a.test\r\nUser-Agent: test\r\nAccept-Language: en, de\r\nCookie: _ga=1\r\n"
	for _, c := range []struct{ header, status string }{
		{"", " 200 "},
		{"Accept-Encoding: gzip\r\nForwarded: for=a;proto=https\r\n", " 200 "},
		{"If-None-Match: \"1\"\r\n", " 304 "},
		{"Range: bytes=1-5\r\n", " 206 "},
	} {
		request, actual := []byte(requestStart+c.header+"\r\n"), buffer
		allocations := testing.AllocsPerRun(500, func() {
			requireValue(conn.Write(request))
			actual = buffer[:requireValue(conn.Read(buffer))]
		})
		if allocations != 0 || !bytes.HasPrefix(actual, []byte("HTTP/1.1"+c.status)) || !bytes.Contains(actual, []byte("gateway; hit")) {
			t.Errorf("%q: %v allocations, and the response %q", c.header, allocations, actual)
		}
	}
}
