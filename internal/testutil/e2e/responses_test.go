package e2e

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"gateway/internal/testutil/testenv"
)

// expectResponse checks the status and the header fields, given as "Name: value". An empty value means that the field
// is absent.
func expectResponse(t *testing.T, got testenv.Response, status int, fields ...string) {
	t.Helper()
	if got.Status != status {
		t.Errorf("status %d, expected %d; body %.200q", got.Status, status, got.Body)
	}
	for _, field := range fields {
		name, expected, _ := strings.Cut(field, ":")
		if value := strings.Join(got.Header.Values(name), " | "); value != strings.TrimSpace(expected) {
			t.Errorf("%s is %q, expected %q", name, value, expected)
		}
	}
}

func TestRateHeadersAndRefusalPages(t *testing.T) {
	gateway := testenv.StartGateway(t, startHTTPUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/own" {
			w.Header().Set("X-RateLimit-Limit", "7")
		}
	})+`
routes:
  - {path: /*, limits: [{name: wide, rate: 1000/day}, {name: tight, rate: 3/h}], headers: {Cache-Control: max-age=60, X-Frame-Options: DENY}}
  - {path: /quiet, rate_headers: false}
`)
	client := testenv.NewClient(t)
	first := client.Get(gateway.URL("/"))
	expectResponse(t, first, 200, `RateLimit-Policy: "tight";q=3;w=3600`, `RateLimit: "tight";r=2;t=3600`,
		"X-RateLimit-Limit: 3", "X-RateLimit-Remaining: 2", "Cache-Control: max-age=60")
	if reset, _ := strconv.ParseInt(first.Header.Get("X-RateLimit-Reset"), 10, 64); time.Until(time.Unix(reset, 0)).Round(10*time.Minute) != time.Hour {
		t.Errorf("X-RateLimit-Reset is %d", reset)
	}
	expectResponse(t, client.Get(gateway.URL("/own")), 200, "X-RateLimit-Limit: 7", "X-RateLimit-Remaining:")
	expectResponse(t, client.Get(gateway.URL("/quiet")), 200, "RateLimit:", "X-RateLimit-Limit:")

	text := client.Get(gateway.URL("/"))
	expectResponse(t, text, 429, "Content-Type: text/plain; charset=utf-8", "Cache-Control: no-store", "X-Frame-Options: DENY",
		`RateLimit: "tight";r=0;t=`+text.Header.Get("Retry-After"))
	expectResponse(t, client.Get(gateway.URL("/"), "Accept: text/html,*/*"), 429, "Content-Type: text/html; charset=utf-8")
	api := client.Get(gateway.URL("/"), "Accept: application/json")
	expectResponse(t, api, 429, "Content-Type: application/problem+json")
	var problem struct {
		Status     int
		RetryAfter int `json:"retry_after"`
	}
	if err := json.Unmarshal([]byte(api.Body), &problem); err != nil || problem.Status != 429 || strconv.Itoa(problem.RetryAfter) != api.Header.Get("Retry-After") {
		t.Errorf("got %s, %v", api.Body, err)
	}
}

func TestCustomRefusalSupportsCORS(t *testing.T) {
	gateway := testenv.StartGateway(t, startHTTPUpstream(t, writeHello)+`
routes: [{path: /*, limits: [{rate: 1/day}], refusal: {status: 503, body: Slow down, cors: "https://app.example"}}]`)
	client, url := testenv.NewClient(t), gateway.URL("/")
	client.Get(url)
	refused := client.Get(url, "Origin: https://app.example")
	expectResponse(t, refused, 503, "Access-Control-Allow-Origin: https://app.example")
	if refused.Body != "Slow down" || !strings.Contains(refused.Header.Get("Access-Control-Expose-Headers"), "Retry-After") {
		t.Errorf("got %+v", refused)
	}
	expectResponse(t, client.Do("OPTIONS", url, "", "Origin: https://app.example", "Access-Control-Request-Method: PUT"),
		204, "Access-Control-Allow-Methods: PUT")
	expectResponse(t, client.Get(url, "Origin: https://other.example"), 503, "Access-Control-Allow-Origin:")
}

func TestOversizedBodiesNeverReachTheUpstream(t *testing.T) {
	gateway := testenv.StartGateway(t, startHTTPUpstream(t, func(http.ResponseWriter, *http.Request) { t.Error("a request reached the upstream") })+"max_body: 1KB\n")
	const header = "POST / HTTP/1.1\r\nHost: a\r\n"
	expectResponse(t, testenv.SendRaw(t, gateway.Addr, header+"Content-Length: 1025\r\n\r\n"), 413)
	expectResponse(t, testenv.SendRaw(t, gateway.Addr, header+"Transfer-Encoding: chunked\r\n\r\n401\r\n"+strings.Repeat("x", 1025)+"\r\n0\r\n\r\n"), 413)
}

func TestSitesRedirectsAndInternalFiles(t *testing.T) {
	php := testenv.StartPHPFPM(t, testenv.PHPOptions{})
	root := testenv.CreateSite(t, map[string]string{
		"private/report.bin": "0123456789",
		"index.php": `<?php header('X-Accel-Redirect: ' . $_GET['file']); header('X-Sendfile: /etc/passwd'); header('X-Other: 1');
			header('Content-Type: application/pdf'); header('Content-Disposition: attachment'); setcookie('seen', '1'); echo 'dropped';`,
	})
	gateway := testenv.StartGateway(t, `
upstreams: {shop: {php: `+php.Addr+`, root: `+root+`}}
routes:
  - {host: shop.example, upstream: shop}
  - {path: /private/*, internal: true}
  - {host: old.example, redirect: {to: "https://shop.example/", status: 301}}
`)
	client, shop := testenv.NewClient(t), "Host: shop.example"
	part := client.Get(gateway.URL("/?file=/private/report.bin"), shop, "Range: bytes=2-4")
	expectResponse(t, part, 206, "Content-Type: application/pdf", "Content-Disposition: attachment", "Set-Cookie: seen=1",
		"X-Accel-Redirect:", "X-Sendfile:", "X-Other:")
	if part.Body != "234" {
		t.Errorf("got %q", part.Body)
	}
	for _, path := range []string{"/private/report.bin", "/?file=/index.php", "/?file=/../../etc/passwd", "/?file=/missing"} {
		expectResponse(t, client.Get(gateway.URL(path), shop), 404, "X-Accel-Redirect:")
	}
	expectResponse(t, client.Get(gateway.URL("/"), "Host: old.example"), 301, "Location: https://shop.example/")
	expectResponse(t, client.Get(gateway.URL("/"), "Host: unknown.example"), 404)
}

func TestWebSocketMessagesAndBandwidthAreThrottled(t *testing.T) {
	gateway := testenv.StartGateway(t, startHTTPUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/download" {
			_, _ = w.Write(make([]byte, 30<<10))
		} else if conn, err := websocket.Accept(w, r, nil); err == nil {
			stream := websocket.NetConn(context.Background(), conn, websocket.MessageText)
			_, _ = io.Copy(stream, stream)
		}
	})+"routes: [{path: /chat, messages: 20/s}, {path: /download, bandwidth: 100KB/s}]")

	start := time.Now()
	conn, _, err := websocket.Dial(t.Context(), gateway.URL("/chat"), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.CloseNow() }()
	for i := range 6 {
		_ = conn.Write(t.Context(), websocket.MessageText, []byte(strconv.Itoa(i)))
		if _, echoed, err := conn.Read(t.Context()); string(echoed) != strconv.Itoa(i) {
			t.Fatalf("message %d was echoed as %q, %v", i, echoed, err)
		}
	}
	if elapsed := time.Since(start); elapsed < 250*time.Millisecond {
		t.Errorf("six messages passed in %v", elapsed)
	}

	start = time.Now()
	if got := testenv.NewClient(t).Get(gateway.URL("/download")); len(got.Body) != 30<<10 || time.Since(start) < 250*time.Millisecond {
		t.Errorf("%d bytes passed in %v", len(got.Body), time.Since(start))
	}
}
