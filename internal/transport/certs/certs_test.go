package certs

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/config"
	"gateway/internal/testutil/testenv"
)

var discardLogger = slog.New(slog.DiscardHandler)

func newStore(t *testing.T, settings *config.TLS, stateDir string, log *slog.Logger) *Store {
	t.Helper()
	store, err := New(settings, stateDir, nil, log)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	return store
}

func newFileSettings(t *testing.T, pairs ...testenv.KeyPair) *config.TLS {
	settings := &config.TLS{}
	for _, pair := range pairs {
		cert, key := pair.Write(t, filepath.Join(testenv.CreateTempDir(t), "site"))
		settings.Certificates = append(settings.Certificates, config.Certificate{Cert: cert, Key: key})
	}
	return settings
}

func performHandshake(t *testing.T, store *Store, client *tls.Config) tls.ConnectionState {
	t.Helper()
	clientConn, serverConn := net.Pipe()
	defer clientConn.Close()
	go func() {
		_ = tls.Server(serverConn, store.TLSConfig()).Handshake() // the client reports a failure
		serverConn.Close()
	}()
	conn := tls.Client(clientConn, client)
	if err := conn.Handshake(); err != nil {
		t.Fatalf("handshake for %q: %v", client.ServerName, err)
	}
	return conn.ConnectionState()
}

// getServedSerial returns the serial number of the certificate served for name. Nil roots skips
// verification.
func getServedSerial(t *testing.T, store *Store, name string, roots *x509.CertPool) string {
	t.Helper()
	client := &tls.Config{ServerName: name, RootCAs: roots, InsecureSkipVerify: roots == nil}
	return performHandshake(t, store, client).PeerCertificates[0].SerialNumber.String()
}

func TestCertificateIsSelectedByName(t *testing.T) {
	ca := testenv.NewAuthority(t)
	first, wildcard, exact := ca.Issue("first.test"), ca.Issue("*.shop.test"), ca.Issue("shop.test", "API.shop.test")
	store := newStore(t, newFileSettings(t, first, wildcard, exact), "", discardLogger)
	for name, expected := range map[string]testenv.KeyPair{
		"shop.test": exact, "api.SHOP.test": exact, "www.shop.test": wildcard,
		"a.b.shop.test": first, "unknown.test": first, "": first,
	} {
		if getServedSerial(t, store, name, nil) != expected.Serial {
			t.Errorf("%q got the wrong certificate", name)
		}
	}
}

func TestCertificateIsSelectedByClientSupport(t *testing.T) {
	ca := testenv.NewAuthority(t)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	modern, legacy := ca.Issue("a.test"), ca.IssueWithKey(key, "a.test")
	store := newStore(t, newFileSettings(t, modern, legacy), "", discardLogger)
	if getServedSerial(t, store, "a.test", ca.Pool) != modern.Serial {
		t.Error("a modern client did not get the first certificate")
	}
	state := performHandshake(t, store, &tls.Config{
		ServerName: "a.test", RootCAs: ca.Pool,
		MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256},
	})
	if state.PeerCertificates[0].SerialNumber.String() != legacy.Serial {
		t.Error("a client with only RSA did not get the RSA certificate")
	}
}

func TestALPNNegotiation(t *testing.T) {
	ca := testenv.NewAuthority(t)
	store := newStore(t, newFileSettings(t, ca.Issue("a.test")), "", discardLogger)
	for offered, expected := range map[string]string{"http/1.1 h2": "h2", "http/1.1": "http/1.1", "http/1.0": "http/1.0", "": ""} {
		client := &tls.Config{ServerName: "a.test", RootCAs: ca.Pool, NextProtos: strings.Fields(offered)}
		if actual := performHandshake(t, store, client).NegotiatedProtocol; actual != expected {
			t.Errorf("offered %q, got %q", offered, actual)
		}
	}
}

func TestRenewalIsLoadedOnlyWhenComplete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := testenv.NewAuthority(t)
		old, renewed := ca.Issue("a.test"), ca.Issue("a.test")
		settings, intermediate := newFileSettings(t, old), testenv.ReadFile(t, ca.File)
		var log strings.Builder
		store := newStore(t, settings, "", slog.New(slog.NewTextHandler(&log, nil)))
		store.Start()
		for _, step := range []struct {
			name, cert, key string
			expected        testenv.KeyPair
		}{
			{"empty certificate", "", old.Key, old},
			{"the old key", renewed.Cert, old.Key, old},
			{"truncated key", renewed.Cert, renewed.Key[:100], old},
			{"truncated chain", renewed.Cert + intermediate[:100], renewed.Key, old},
			{"complete", renewed.Cert + intermediate, renewed.Key, renewed},
		} {
			testenv.WriteFile(t, settings.Certificates[0].Cert, step.cert)
			testenv.WriteFile(t, settings.Certificates[0].Key, step.key)
			time.Sleep(3 * pollInterval)
			synctest.Wait()
			if getServedSerial(t, store, "a.test", ca.Pool) != step.expected.Serial {
				t.Errorf("%s: the wrong certificate is served", step.name)
			}
		}
		store.Close()
		if strings.Count(log.String(), "keeping the previous one") != 4 || strings.Count(log.String(), "certificate renewed") != 1 {
			t.Errorf("expected each event logged once, got\n%s", &log)
		}
	})
}

func TestReload(t *testing.T) {
	ca := testenv.NewAuthority(t)
	old, next := ca.Issue("a.test"), ca.Issue("a.test")
	store := newStore(t, newFileSettings(t, old), "", discardLogger)
	store.Start()
	mismatched := newFileSettings(t, testenv.KeyPair{Cert: next.Cert, Key: old.Key})
	if _, err := store.Prepare(mismatched); err == nil || !strings.Contains(err.Error(), mismatched.Certificates[0].Cert) {
		t.Errorf("expected an error that names the file, got %v", err)
	}
	if getServedSerial(t, store, "a.test", ca.Pool) != old.Serial {
		t.Error("a failed reload changed the certificate")
	}
	commit, err := store.Prepare(newFileSettings(t, next))
	if err != nil || getServedSerial(t, store, "a.test", ca.Pool) != old.Serial {
		t.Fatalf("Prepare failed or changed the certificate before commit: %v", err)
	}
	if commit(); getServedSerial(t, store, "a.test", ca.Pool) != next.Serial {
		t.Error("the new certificate is not served")
	}
}

func newACMESettings(pebble *testenv.PebbleProcess, domains ...string) *config.TLS {
	return &config.TLS{ACME: &config.ACME{Directory: pebble.Directory, CA: pebble.Authority.Pool, Domains: domains}}
}

// The port for tls-alpn-01 validation is closed, as it is behind a CDN.
func TestACMEOverPlainHTTP(t *testing.T) {
	httpAddress, stateDir := testenv.ReserveAddr(t), testenv.CreateTempDir(t)
	pebble := testenv.StartPebble(t, httpAddress, testenv.ReserveAddr(t))
	store := newStore(t, newACMESettings(pebble, "a.test"), stateDir, discardLogger)
	listener, err := net.Listen("tcp", httpAddress)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			keyAuthorization, _ := store.FindHTTPChallenge([]byte(r.Host), []byte(r.URL.Path))
			_, _ = w.Write(keyAuthorization)
		}))
	}()
	store.Start()

	first := getServedSerial(t, store, "a.test", pebble.Roots)
	if getServedSerial(t, store, "unlisted.test", nil) != first || getServedSerial(t, store, "", nil) != first {
		t.Error("a name that is not listed did not get the first domain's certificate")
	}
	for _, path := range []string{"/", challengePrefix + "unknown", challengePrefix + "../a.test"} {
		if keyAuthorization, ok := store.FindHTTPChallenge([]byte("a.test"), []byte(path)); ok {
			t.Errorf("%s returned %q", path, keyAuthorization)
		}
	}
	commit, err := store.Prepare(newACMESettings(pebble, "a.test", "b.test"))
	if err != nil {
		t.Fatal(err)
	}
	commit()
	if getServedSerial(t, store, "b.test", pebble.Roots) == first || getServedSerial(t, store, "a.test", pebble.Roots) != first {
		t.Error("adding a domain should order one certificate and keep the other")
	}
	keys, _ := filepath.Glob(stateDir + "/acme/*/a.test")
	if len(keys) != 1 {
		t.Fatalf("stored keys: %v", keys)
	}
	if info, err := os.Stat(keys[0]); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key is not private: %v, %v", info, err)
	}
}

func TestCloseDoesNotWaitForUnresponsiveAuthority(t *testing.T) {
	unresponsive, err := net.Listen("tcp", testenv.ReserveAddr(t))
	if err != nil {
		t.Fatal(err)
	}
	defer unresponsive.Close()
	settings := &config.TLS{ACME: &config.ACME{Directory: "https://" + unresponsive.Addr().String(), Domains: []string{"a.test"}}}
	store := newStore(t, settings, testenv.CreateTempDir(t), discardLogger)
	store.Start()
	conn, err := unresponsive.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	startTime := time.Now()
	if store.Close(); time.Since(startTime) > roundTripTimeout/2 {
		t.Error("Close waited for the order to time out")
	}
}

func TestHandshakeErrorIncludesAuthorityRateLimit(t *testing.T) {
	busy := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "3600")
		http.Error(w, "too many orders", http.StatusTooManyRequests)
	}))
	defer busy.Close()
	settings := &config.TLS{ACME: &config.ACME{Directory: busy.URL, CA: x509.NewCertPool(), Domains: []string{"a.test"}}}
	settings.ACME.CA.AddCert(busy.Certificate())
	store, startTime := newStore(t, settings, testenv.CreateTempDir(t), discardLogger), time.Now()
	store.Start()
	_, err := store.TLSConfig().GetCertificate(&tls.ClientHelloInfo{ServerName: "a.test"})
	if err == nil || !strings.Contains(err.Error(), "too many orders") || time.Since(startTime) > testenv.WaitTimeout {
		t.Errorf("after %v: %v", time.Since(startTime), err)
	}
}

func TestACMERequiresWritableStateDir(t *testing.T) {
	settings := &config.TLS{ACME: &config.ACME{Directory: "https://" + testenv.ReserveAddr(t), Domains: []string{"a.test"}}}
	for stateDir, expected := range map[string]string{"": "needs state_dir", os.DevNull: "directory for ACME keys"} {
		if _, err := New(settings, stateDir, nil, discardLogger); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("state_dir %q: got %v", stateDir, err)
		}
	}
}
