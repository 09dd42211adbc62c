package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/crypto/acme"
	"golang.org/x/crypto/acme/autocert"

	"gateway/internal/config"
	"gateway/internal/storage/memcachestore"
	"gateway/internal/storage/redisstore"
	"gateway/internal/testutil/testenv"
)

const testSecret = "a secret of 16 characters or more"

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serveALPNChallenges performs handshakes at address with the TLS configuration that getConfig returns.
func serveALPNChallenges(t *testing.T, address string, getConfig func() *tls.Config) {
	listener, err := net.Listen("tcp", address)
	requireNoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_ = tls.Server(conn, getConfig()).Handshake() // the authority reports a failure
			}()
		}
	}()
}

// requestImmediateRenewal moves the renewal window of leaf into the past, as an authority does before a revocation.
func requestImmediateRenewal(t *testing.T, pebble *testenv.PebbleProcess, leaf *x509.Certificate) {
	now := time.Now().UTC()
	body, err := json.Marshal(map[string]string{
		"Certificate": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Raw})),
		"ARIResponse": fmt.Sprintf(`{"suggestedWindow":{"start":%q,"end":%q}}`, now.Add(-2*time.Hour).Format(time.RFC3339), now.Add(-time.Hour).Format(time.RFC3339)),
	})
	requireNoError(t, err)
	client := testenv.NewClient(t)
	client.Transport.TLSClientConfig = &tls.Config{RootCAs: pebble.Authority.Pool}
	if response := client.Do("POST", pebble.ManagementURL+"/set-renewal-info/", string(body)); response.Status != 200 {
		t.Fatalf("Pebble answered %d %s", response.Status, response.Body)
	}
}

// Release 1.0.0 kept its account and certificates with autocert.DirCache.
func TestFormatOneCertificateIsKeptAndRenewedOnRequest(t *testing.T) {
	t.Parallel()
	address, stateDir := testenv.ReserveAddr(t), testenv.CreateTempDir(t)
	pebble := testenv.StartPebble(t, testenv.ReserveAddr(t), address)
	settings := newACMESettings(pebble, "a.test")
	manager := &autocert.Manager{
		Prompt: autocert.AcceptTOS,
		Cache:  autocert.DirCache(filepath.Join(stateDir, "acme", pebble.Addr+"%2Fdir")),
		Client: &acme.Client{DirectoryURL: pebble.Directory, HTTPClient: &http.Client{Transport: newAuthorityTransport(settings.ACME).transport}},
	}
	var served atomic.Pointer[tls.Config]
	served.Store(manager.TLSConfig())
	serveALPNChallenges(t, address, served.Load)
	old, err := manager.GetCertificate(&tls.ClientHelloInfo{ServerName: "a.test", CipherSuites: []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256}})
	requireNoError(t, err)

	store := newStore(t, settings, stateDir, discardLogger)
	served.Store(store.TLSConfig())
	oldSerial := old.Leaf.SerialNumber.String()
	if getServedSerial(t, store, "a.test", pebble.Roots) != oldSerial {
		t.Fatal("the stored certificate is not served")
	}
	requestImmediateRenewal(t, pebble, old.Leaf)
	store.Start()
	testenv.WaitUntil(t, "the renewal", func() bool { return getServedSerial(t, store, "a.test", pebble.Roots) != oldSerial })
	// Pebble accepts a replacement only from the account that ordered the certificate.
	pebble.WaitForLog("is a replacement of")
	if strings.Contains(pebble.ReadLog(), "now 2 accounts") {
		t.Error("a second account was created")
	}
	if getServedSerial(t, newStore(t, settings, stateDir, discardLogger), "a.test", pebble.Roots) == oldSerial {
		t.Error("the renewed certificate is not stored")
	}
}

func TestCertificateIsRenewedBeforeExpiry(t *testing.T) {
	t.Parallel()
	address := testenv.ReserveAddr(t)
	pebble := testenv.StartPebbleWithLifetime(t, testenv.ReserveAddr(t), address, 9*time.Second)
	store := newStore(t, newACMESettings(pebble, "a.test"), testenv.CreateTempDir(t), discardLogger)
	serveALPNChallenges(t, address, store.TLSConfig)
	store.Start()
	first := getServedSerial(t, store, "a.test", nil)
	testenv.WaitUntil(t, "the renewal", func() bool { return getServedSerial(t, store, "a.test", nil) != first })
}

func TestNextOrderTime(t *testing.T) {
	const day = 24 * time.Hour
	issuedAt := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for suggested, expected := range map[time.Duration]time.Duration{0: 60 * day, 10 * day: 10 * day, 70 * day: 70 * day, 100 * day: 81 * day} {
		var d acmeDomain
		d.stored.value = &tls.Certificate{Leaf: &x509.Certificate{NotBefore: issuedAt, NotAfter: issuedAt.Add(90 * day)}}
		if suggested > 0 {
			d.renewalInfo.SelectedTime = issuedAt.Add(suggested)
			d.renewalInfo.SuggestedWindow.Start, d.renewalInfo.SuggestedWindow.End = issuedAt, issuedAt.Add(suggested)
		}
		if actual := d.getNextOrderTime().Sub(issuedAt).Round(time.Second); actual != expected {
			t.Errorf("suggested %s: renewal after %s, expected %s", suggested, actual, expected)
		}
	}
}

func TestGatewaysShareOneCertificate(t *testing.T) {
	t.Parallel()
	for _, storeName := range []string{"redis", "memcached"} {
		t.Run(storeName, func(t *testing.T) {
			t.Parallel()
			var shared SharedStore
			if storeName == "redis" {
				server := testenv.StartRedis(t)
				opened, err := redisstore.Open(config.Redis{URL: "redis://" + server.Addr, Prefix: "test"}, discardLogger)
				requireNoError(t, err)
				t.Cleanup(func() { assertNoPlaintextKey(t, server.Addr); _ = opened.Close() })
				shared = opened
			} else {
				opened, err := memcachestore.Open(config.Memcached{Addresses: []string{testenv.StartMemcached(t).Addr}, Prefix: "test"})
				requireNoError(t, err)
				t.Cleanup(func() { _ = opened.Close() })
				shared = opened
			}
			address := testenv.ReserveAddr(t)
			pebble := testenv.StartPebble(t, testenv.ReserveAddr(t), address)
			settings := newACMESettings(pebble, "a.test")
			settings.ACME.Secret = testSecret
			gateways := make([]*Store, 3)
			for i := range gateways {
				var err error
				gateways[i], err = New(settings, testenv.CreateTempDir(t), shared, discardLogger)
				requireNoError(t, err)
				t.Cleanup(gateways[i].Close)
			}

			// The authority reaches only the gateway that places no order.
			serveALPNChallenges(t, address, gateways[2].TLSConfig)
			gateways[0].Start()
			gateways[1].Start()
			serial := getServedSerial(t, gateways[0], "a.test", pebble.Roots)
			gateways[2].Start()
			for i, gateway := range gateways {
				if getServedSerial(t, gateway, "a.test", pebble.Roots) != serial {
					t.Errorf("gateway %d serves another certificate", i)
				}
			}
			if count := strings.Count(pebble.ReadLog(), "Added order"); count != 1 {
				t.Errorf("%d orders, expected 1", count)
			}
		})
	}
}

func assertNoPlaintextKey(t *testing.T, address string) {
	client := redis.NewClient(&redis.Options{Addr: address})
	defer client.Close()
	ctx := context.Background() // the test context ends before cleanup
	names := client.Keys(ctx, "*").Val()
	for _, name := range names {
		if value, _ := client.Get(ctx, name).Bytes(); bytes.Contains(value, []byte("PRIVATE KEY")) {
			t.Errorf("%s is not encrypted", name)
		}
	}
	if len(names) != 2 {
		t.Errorf("Redis has the keys %q, expected an account and a certificate", names)
	}
}

func TestFailedValidationsStayWithinQuotaAcrossRestarts(t *testing.T) {
	t.Parallel()
	pebble, stateDir := testenv.StartPebble(t, testenv.ReserveAddr(t), testenv.ReserveAddr(t)), testenv.CreateTempDir(t)
	var log testenv.LogBuffer
	for _, expectedCount := range []int{2, 4, 4} {
		store := newStore(t, newACMESettings(pebble, "a.test"), stateDir, log.NewLogger())
		waitCount := log.CountMatches("waiting after failed orders")
		store.Start()
		testenv.WaitUntil(t, "the backoff to begin", func() bool { return log.CountMatches("waiting after failed orders") > waitCount })
		for range 10 {
			if _, err := store.TLSConfig().GetCertificate(&tls.ClientHelloInfo{ServerName: "a.test"}); err == nil {
				t.Fatal("a certificate was served")
			}
		}
		store.Close()
		orderCount, errorCount := strings.Count(pebble.ReadLog(), "Added order"), log.CountMatches("certificate order failed")
		if orderCount != expectedCount || errorCount != expectedCount {
			t.Errorf("%d orders and %d logged errors, expected %d of each", orderCount, errorCount, expectedCount)
		}
	}
}

func TestBackoffTimeline(t *testing.T) {
	var d acmeDomain
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	now, failure := start, orderResult{err: errors.New("connection refused"), wasValidated: true}
	for i, expectedMinutes := range []float64{0, 0, 5, 15, 60, 100, 180, 340, 520, 700} {
		now = selectLaterTime(now, d.getNextOrderTime())
		if minutes := now.Sub(start).Minutes(); minutes != expectedMinutes || d.history.value.UsesHTTP != (i%2 == 1) {
			t.Errorf("order %d: %s after %g minutes, expected %g", i, d.history.value.getChallengeType(), minutes, expectedMinutes)
		}
		d.backoff.recordFailure(failure, now)
		d.history = d.history.value.withFailure(failure, now)
	}
}

func TestRetryAfterHoldsAcrossRestarts(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		var requestCount atomic.Int32
		busy := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			requestCount.Add(1)
			w.Header().Set("Retry-After", "3600")
			w.Header().Set("Content-Type", "application/problem+json")
			w.WriteHeader(status)
			fmt.Fprint(w, `{"type":"urn:ietf:params:acme:error:rateLimited"}`)
		}))
		t.Cleanup(busy.Close)
		settings := &config.TLS{ACME: &config.ACME{Directory: busy.URL, CA: x509.NewCertPool(), Domains: []string{"a.test"}}}
		settings.ACME.CA.AddCert(busy.Certificate())
		stateDir := testenv.CreateTempDir(t)
		for range 2 {
			store := newStore(t, settings, stateDir, discardLogger)
			store.Start()
			_, err := store.TLSConfig().GetCertificate(&tls.ClientHelloInfo{ServerName: "a.test"})
			if store.Close(); err == nil || requestCount.Load() != 1 {
				t.Errorf("status %d: %d requests, error %v", status, requestCount.Load(), err)
			}
		}
	}
}

func FuzzParseRetryAfter(f *testing.F) {
	for _, text := range []string{"120", "-1", "18446744073709551615", "Tue, 01 Jan 2030 00:10:00 GMT", ""} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if delay := parseRetryAfter(text, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)); delay < 0 || delay > maxRetryAfter {
			t.Errorf("%q gave %s", text, delay)
		}
	})
}
