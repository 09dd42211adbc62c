package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"gateway/internal/config"
)

// Limits for one request to the authority. Its largest response is a chain of a few KB.
const (
	roundTripTimeout = 30 * time.Second
	maxResponseSize  = 1 << 20
	maxRetryAfter    = 7 * 24 * time.Hour // the period of Let's Encrypt's longest quota
)

// authorityTransport is the http.RoundTripper of one ACME operation. It records the Retry-After of an
// error response, which acmez does not report, and sends nothing until then. It is not safe for concurrent use.
type authorityTransport struct {
	transport  *http.Transport
	retryAfter time.Time
}

func newAuthorityTransport(settings *config.ACME) *authorityTransport {
	return &authorityTransport{transport: &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		TLSClientConfig:   &tls.Config{RootCAs: settings.CA, MinVersion: tls.VersionTLS12},
		DisableKeepAlives: true, // orders are weeks apart
	}}
}

// RoundTrip buffers the response body, so that it can release the request's context on return.
func (t *authorityTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if time.Now().Before(t.retryAfter) {
		return nil, fmt.Errorf("the authority sent Retry-After until %s", t.retryAfter.Format(time.RFC3339))
	}
	ctx, cancel := context.WithTimeout(req.Context(), roundTripTimeout)
	defer cancel()
	response, err := t.transport.RoundTrip(req.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		now := time.Now()
		t.retryAfter = now.Add(parseRetryAfter(response.Header.Get("Retry-After"), now))
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseSize))
	if err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// parseRetryAfter parses seconds or an HTTP date. The result is at most maxRetryAfter, and zero for invalid text.
func parseRetryAfter(text string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(text, 10, 64); err == nil {
		return time.Duration(min(seconds, uint64(maxRetryAfter/time.Second))) * time.Second
	}
	if date, err := http.ParseTime(text); err == nil {
		return min(max(date.Sub(now), 0), maxRetryAfter)
	}
	return 0
}
