package httpcache

import (
	"fmt"
	"strings"
	"testing"

	"gateway/internal/transport/compress"
)

func TestMissIsCompressedAtTheFastLevelAndHitsAtTheStoredLevel(t *testing.T) {
	var page []byte
	for i := range 2000 {
		page = fmt.Appendf(page, `<li class="item-%d"><a href="/post/%d/">%s</a></li>`, i%7, i*i%997, strings.Repeat("title ", i%5))
	}
	for name, encoding := range map[string]compress.Encoding{"gzip": compress.Gzip, "zstd": compress.Zstd} {
		fastBody, storedBody := string(encoding.Append(nil, page)), string(encoding.AppendStored(nil, page))
		if len(storedBody) >= len(fastBody) {
			t.Fatalf("%s: the stored level gives %d bytes, expected fewer than the fast level's %d", name, len(storedBody), len(fastBody))
		}
		p := newTestProxy(t, oneMinuteTTL, respondWith(newResponse(200, string(page), "Content-Type: text/html", `ETag: "1"`)))
		for i, expected := range []testResponse{{result: ResultMiss, body: fastBody}, {result: ResultHit, body: storedBody}, {result: ResultHit, body: storedBody}} {
			actual := p.get("/", "Accept-Encoding: "+name)
			if actual.result != expected.result || actual.body != expected.body || string(actual.header.Get("Content-Encoding")) != name {
				t.Errorf("%s request %d: got a %s with %d bytes and %s, expected a %s with %d bytes",
					name, i, actual.result, len(actual.body), formatHeader(actual.header), expected.result, len(expected.body))
			}
		}
		if actual := p.get("/"); actual.body != string(page) || actual.header.Has("Content-Encoding") {
			t.Errorf("%s: the uncompressed hit has %d bytes and %s", name, len(actual.body), formatHeader(actual.header))
		}
	}
}
