package proxy

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

func TestCrossSiteRequestWithCredentialsIsNotCompressed(t *testing.T) {
	h, application := newHandler(t, "")
	servePage := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		_, _ = io.WriteString(w, strings.Repeat("<p>text</p>", 100))
	}
	go func() { _ = http.Serve(application, http.HandlerFunc(servePage)) }()
	address := startServer(t, h)
	for fields, expectedCompressed := range map[string]bool{
		"Sec-Fetch-Site: cross-site\r\nCookie: session=1":         false,
		"Sec-Fetch-Site: cross-site\r\nAuthorization: Basic YTpi": false,
		"Sec-Fetch-Site: cross-site":                              true,
		"Sec-Fetch-Site: same-origin\r\nCookie: session=1":        true,
		"Cookie: session=1":                                       true,
	} {
		response := testenv.SendRawText(t, address, "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nAccept-Encoding: gzip\r\n"+fields+"\r\n\r\n")
		header, _, _ := strings.Cut(response, "\r\n\r\n")
		if strings.Contains(header, "Content-Encoding: gzip") != expectedCompressed || !strings.Contains(header, "Vary: Accept-Encoding") {
			t.Errorf("%q: got %q, expected Vary and compressed=%t", fields, header, expectedCompressed)
		}
	}
}
