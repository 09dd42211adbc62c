package httpcache

import (
	"compress/gzip"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestConditionalAndRangeRequestsUseTheEntry(t *testing.T) {
	const lastModified = "Wed, 01 Jan 2020 00:00:00 GMT"
	p := newTestProxy(t, oneMinuteTTL, respondWith(newResponse(200, "0123456789", `ETag: "1"`, "Last-Modified: "+lastModified)))
	assertResult(t, "a range without an entry", p.get("/", "Range: bytes=0-1"), ResultBypass)
	assertResult(t, "HEAD without an entry", p.sendRequest(newRequest("HEAD /")), ResultBypass)
	p.get("/")
	assertResult(t, "HEAD", p.sendRequest(newRequest("HEAD /")), ResultHit)
	for _, c := range []struct {
		header                      []string
		expectedStatus              int
		expectedBody, expectedRange string
	}{
		{[]string{`If-None-Match: "0", W/"1"`}, 304, "", ""},
		{[]string{`If-None-Match: "2"`, "If-Modified-Since: " + lastModified}, 200, "0123456789", ""},
		{[]string{"If-Modified-Since: Thursday, 02-Jan-20 00:00:00 GMT"}, 304, "", ""},
		{[]string{"If-Modified-Since: Tue, 31 Dec 2019 00:00:00 GMT"}, 200, "0123456789", ""},
		{[]string{"Range: bytes=2-3"}, 206, "23", "bytes 2-3/10"},
		{[]string{"Range: bytes=-3", `If-Range: "1"`}, 206, "789", "bytes 7-9/10"},
		{[]string{"Range: bytes=2-3", `If-Range: "2"`}, 200, "0123456789", ""},
		{[]string{"Range: bytes=10-"}, 416, "", "bytes */10"},
	} {
		actual := p.get("/", c.header...)
		if actual.result != ResultHit || actual.status != c.expectedStatus || actual.body != c.expectedBody || string(actual.header.Get("Content-Range")) != c.expectedRange {
			t.Errorf("%q: got a %s with %d, %q and %s", c.header, actual.result, actual.status, actual.body, formatHeader(actual.header))
		}
	}
}

func TestHeaderOfAHit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newTestProxy(t, oneMinuteTTL, respondWith(newResponse(200, "page", "A: 1", "Surrogate-Key: a b", "X-RateLimit-Remaining: 3", "X-Magento-Tags: c")))
		const common = "A: 1|Date: Sat, 01 Jan 2000 00:00:00 GMT|"
		if actual, expected := formatHeader(p.get("/").header), common+"Cache-Status: gateway; fwd=uri-miss; stored; ttl=60|"; actual != expected {
			t.Errorf("got %s, expected %s", actual, expected)
		}
		time.Sleep(5 * time.Second)
		if actual, expected := formatHeader(p.get("/").header), common+"Age: 5|Cache-Status: gateway; hit; ttl=55|"; actual != expected {
			t.Errorf("got %s, expected %s", actual, expected)
		}
	})
}

func TestEachEncodingIsCompressedOnce(t *testing.T) {
	page := strings.Repeat("<p>text</p>", 1000)
	p := newTestProxy(t, oneMinuteTTL, respondWith(newResponse(200, page, "Content-Type: text/html", `ETag: "1"`)))
	if plain := p.get("/"); plain.body != page || !plain.header.HasToken("Vary", "Accept-Encoding") {
		t.Errorf("the uncompressed response has %d bytes and %s", len(plain.body), formatHeader(plain.header))
	}
	compressed := p.get("/", "Accept-Encoding: gzip")
	reader, err := gzip.NewReader(strings.NewReader(compressed.body))
	if err != nil {
		t.Fatal(err)
	}
	if decoded, _ := io.ReadAll(reader); string(decoded) != page || string(compressed.header.Get("ETag")) != `"1-gateway-gzip"` {
		t.Errorf("the compressed response decodes to %d bytes, and has %s", len(decoded), formatHeader(compressed.header))
	}
	getBodyAddress := func() *byte {
		var transaction Transaction
		defer transaction.End()
		p.beginTransaction(&transaction, newRequest("GET /", "Accept-Encoding: zstd"))
		transaction.Lookup(p, time.Now())
		_, _, body := transaction.BuildResponse(nil, time.Now())
		return &body[0]
	}
	if first, second := getBodyAddress(), getBodyAddress(); first != second {
		t.Error("two hits in zstd have separate bodies")
	}
}
