package e2e

import (
	"net/http"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

const conditionalScript = `<?php
header('ETag: "v1"');
if (($_SERVER['HTTP_IF_MATCH'] ?? '"v1"') !== '"v1"') http_response_code(412);
elseif (($_SERVER['HTTP_IF_NONE_MATCH'] ?? '') === '"v1"') http_response_code(304);
else echo str_repeat('text ', $_GET['times'] ?? 1000);`

func TestETagOfACompressedResponseWorksInPreconditions(t *testing.T) {
	gateway, _ := startFileSite(t, map[string]string{"index.php": conditionalScript, "app.js": strings.Repeat("text ", 1000)},
		"routes: [{path: /cached, cache: 1min}]\n")
	client := testenv.NewClient(t)
	for _, request := range []string{"/ gzip", "/ zstd", "/ identity", "/?times=1 gzip", "/app.js gzip", "/app.js identity", "/cached gzip"} {
		path, encoding, _ := strings.Cut(request, " ")
		url, accept := gateway.URL(path), "Accept-Encoding: "+encoding
		full := client.Get(url, accept)
		etag := full.Header.Get("ETag")
		if actual := client.Get(url, accept, "If-Match: "+etag); actual.Status != 200 {
			t.Errorf("%s with If-Match %s: actual %d", request, etag, actual.Status)
		}
		actual := client.Get(url, accept, "If-None-Match: "+etag)
		if actual.Status != 304 || actual.Header.Get("ETag") != etag || actual.Header.Get("Vary") != full.Header.Get("Vary") {
			t.Errorf("%s: %d with %v follows 200 with %v", request, actual.Status, actual.Header, full.Header)
		}
	}
	etag := client.Get(gateway.URL("/"), "Accept-Encoding: gzip").Header.Get("ETag")
	if actual := client.Do(http.MethodPut, gateway.URL("/"), "a", "If-Match: "+etag); actual.Status != 200 {
		t.Errorf("PUT with If-Match %s: actual %d", etag, actual.Status)
	}
	// A download of the compressed bytes must not be resumed with uncompressed ones.
	etag = client.Get(gateway.URL("/app.js"), "Accept-Encoding: gzip").Header.Get("ETag")
	for name, expected := range map[string]int{"If-Range": 200, "If-Match": 412} {
		if actual := client.Get(gateway.URL("/app.js"), "Accept-Encoding: gzip", "Range: bytes=10-", name+": "+etag); actual.Status != expected {
			t.Errorf("a range with %s: actual %d, expected %d", name, actual.Status, expected)
		}
	}
}

func TestMalformedResponseHeaderIsRepairedAndLogged(t *testing.T) {
	gateway, _ := startFileSite(t, map[string]string{
		"length.php":   `<?php header('Content-Length: '); echo 'page';`,
		"colon.php":    `<?php header('404 Not Found'); echo 'page';`,
		"filename.php": `<?php header("Content-Disposition: attachment; filename=\"a\x01b\""); echo 'page';`,
	}, "")
	client := testenv.NewClient(t)
	for path, name := range map[string]string{"/length.php": "Content-Length", "/colon.php": `"404 Not Found"`, "/filename.php": "Content-Disposition"} {
		if actual := client.Get(gateway.URL(path + "?token=secret")); actual.Status != 200 || actual.Body != "page" {
			t.Errorf("%s: actual %+v", path, actual)
		}
		gateway.WaitForLog(path + " header=" + name)
	}
}

func TestServerPortBehindATrustedProxy(t *testing.T) {
	gateway, _ := startFileSite(t, map[string]string{"index.php": `<?php echo $_SERVER['SERVER_PORT'];`}, "trusted_proxies: 127.0.0.1\n")
	_, listenerPort, _ := strings.Cut(gateway.Addr, ":")
	for header, expected := range map[string]string{
		"Host: a\r\nX-Forwarded-Proto: https":      "443",
		"Host: a:8443\r\nX-Forwarded-Proto: https": "8443",
		"Host: a\r\nX-Forwarded-Proto: http":       "80",
		"Host: a:1":                                listenerPort,
	} {
		if actual := testenv.SendRaw(t, gateway.Addr, "GET / HTTP/1.1\r\n"+header+"\r\n\r\n"); actual.Body != expected {
			t.Errorf("%q: actual %q, expected %q", header, actual.Body, expected)
		}
	}
}
