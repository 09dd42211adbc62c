package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"net/http"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

// tlsScript prints the protocol, scheme and host of the request.
const tlsScript = `<?php echo $_SERVER['SERVER_PROTOCOL'], ' ', $_SERVER['REQUEST_SCHEME'], ' ', $_SERVER['HTTPS'] ?? 'off', ' ', $_SERVER['HTTP_HOST'];`

// newTLSClient connects to addr for every host name, using only HTTP/2 or only HTTP/1.1.
func newTLSClient(t *testing.T, addr string, roots *x509.CertPool, http2 bool) *testenv.Client {
	client := testenv.NewClient(t)
	client.Transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	client.Transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	client.Transport.Protocols = new(http.Protocols)
	client.Transport.Protocols.SetHTTP1(!http2)
	client.Transport.Protocols.SetHTTP2(http2)
	return client
}

// getVerifiedSerial returns the serial number of the certificate that addr has for a name.
func getVerifiedSerial(t *testing.T, addr, name string, roots *x509.CertPool) string {
	t.Helper()
	conn := tls.Client(testenv.Dial(t, addr), &tls.Config{ServerName: name, RootCAs: roots})
	defer conn.Close()
	if err := conn.Handshake(); err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return conn.ConnectionState().PeerCertificates[0].SerialNumber.String()
}

// A tlsSite has certificates for a.test and *.b.test, in files of those letters.
type tlsSite struct {
	*testenv.GatewayProcess
	tlsAddr, keyDir    string
	ca                 *testenv.Authority
	keyPairA, keyPairB testenv.KeyPair
}

// startTLSSite appends extraConfig to the tls section.
func startTLSSite(t *testing.T, files map[string]string, extraConfig string) *tlsSite {
	s := &tlsSite{tlsAddr: testenv.ReserveAddr(t), keyDir: testenv.CreateTempDir(t), ca: testenv.NewAuthority(t)}
	s.keyPairA, s.keyPairB = s.ca.Issue("a.test"), s.ca.Issue("*.b.test")
	s.keyPairA.Write(t, s.keyDir+"/a")
	s.keyPairB.Write(t, s.keyDir+"/b")
	s.GatewayProcess, _ = startFileSite(t, files, fmt.Sprintf(`
tls:
  listen: %s
  certificates: [{cert: %[2]s/a.crt, key: %[2]s/a.key}, {cert: %[2]s/b.crt, key: %[2]s/b.key}]
%s`, s.tlsAddr, s.keyDir, extraConfig))
	return s
}

func TestTLSCertificatesByNameAndTheirRenewal(t *testing.T) {
	site := startTLSSite(t, map[string]string{"index.php": tlsScript}, "")
	serial := func(name string) string { return getVerifiedSerial(t, site.tlsAddr, name, site.ca.Pool) }
	if serial("a.test") != site.keyPairA.Serial || serial("www.b.test") != site.keyPairB.Serial {
		t.Fatal("a name got the wrong certificate")
	}
	renewed := site.ca.Issue("*.b.test")
	testenv.WriteFile(t, site.keyDir+"/b.crt", renewed.Cert)
	site.WaitForLog("keeping the previous one")
	if serial("www.b.test") != site.keyPairB.Serial {
		t.Fatal("a certificate was loaded without its key")
	}
	testenv.WriteFile(t, site.keyDir+"/b.key", renewed.Key)
	testenv.WaitUntil(t, "the renewed certificate", func() bool { return serial("www.b.test") == renewed.Serial })

	reloaded := site.ca.Issue("a.test")
	reloaded.Write(t, site.keyDir+"/a")
	if !site.Reload() || serial("a.test") != reloaded.Serial {
		t.Error("a reload did not load the new certificate")
	}
}

func TestTLSProtocolsShareOneCounter(t *testing.T) {
	site := startTLSSite(t, map[string]string{"index.php": tlsScript}, "routes:\n  - {path: /*, limits: [{rate: 15/hour}]}\n")
	plain, one, two := testenv.NewClient(t), newTLSClient(t, site.tlsAddr, site.ca.Pool, false), newTLSClient(t, site.tlsAddr, site.ca.Pool, true)
	for expected, got := range map[string]testenv.Response{
		"HTTP/1.1 http off a.test": plain.Get(site.URL("/"), "Host: a.test"),
		"HTTP/1.1 https on a.test": one.Get("https://a.test/"),
		"HTTP/2.0 https on a.test": two.Get("https://a.test/"),
	} {
		if got.Body != expected {
			t.Errorf("PHP saw %q, expected %q", got.Body, expected)
		}
	}
	clients := []*testenv.Client{one, two}
	got := testenv.CountStatuses(40, 8, func(i int) testenv.Response { return clients[i%2].Get("https://a.test/") })
	if expected := (testenv.StatusCounts{200: 12, 429: 28}); !maps.Equal(got, expected) {
		t.Errorf("got %v, expected %v", got, expected)
	}
}

func TestTLSServesFilesOverBothProtocols(t *testing.T) {
	large, text := generateRandomBytes(3<<20), strings.Repeat("text ", 1000)
	site := startTLSSite(t, map[string]string{"large.bin": large, "app.js": text}, "")
	for _, http2 := range []bool{false, true} {
		client := newTLSClient(t, site.tlsAddr, site.ca.Pool, http2)
		full := client.Get("https://a.test/large.bin")
		part := client.Get("https://a.test/large.bin", "Range: bytes=1000000-1999999")
		unchanged := client.Get("https://a.test/large.bin", "If-None-Match: "+full.Header.Get("ETag"))
		if full.Body != large || part.Body != large[1000000:2000000] || unchanged.Status != 304 {
			t.Errorf("HTTP/2 %v: got %d, %d and %d", http2, full.Status, part.Status, unchanged.Status)
		}
		if got := client.Get("https://a.test/app.js", "Accept-Encoding: zstd"); got.Body == text || decodeBody(t, got) != text {
			t.Errorf("HTTP/2 %v: %v", http2, got.Header)
		}
	}
}

func TestTLSRedirect(t *testing.T) {
	site := startTLSSite(t, map[string]string{"index.php": tlsScript}, "  redirect: true\ntrusted_proxies: 127.0.0.2\n")
	_, port, _ := strings.Cut(site.tlsAddr, ":")
	client := testenv.NewClient(t)
	for method, status := range map[string]int{"GET": 301, "POST": 308} {
		got := client.Do(method, site.URL("/a%20b?c=d"), "", "Host: a.test:80", "X-Forwarded-Proto: https")
		if got.Status != status || got.Header.Get("Location") != "https://a.test:"+port+"/a%20b?c=d" {
			t.Errorf("%s: %d to %q", method, got.Status, got.Header.Get("Location"))
		}
	}
	if got := newTLSClient(t, site.tlsAddr, site.ca.Pool, true).Get("https://a.test/"); got.Status != 200 {
		t.Errorf("over HTTPS: %d", got.Status)
	}
	if got := testenv.NewClientFrom(t, "127.0.0.2").Get(site.URL("/"), "X-Forwarded-Proto: https"); got.Status != 200 {
		t.Errorf("through a proxy that terminates TLS: %d", got.Status)
	}
}

const acmeConfig = `
listen: %s
state_dir: %s
tls:
  listen: %s
  redirect: true
  acme: {email: admin@example.com, domains: shop.test, directory: %q, ca: %q}
`

func TestACMECertificateIsObtainedAndReused(t *testing.T) {
	for _, challenge := range []string{"tls-alpn-01", "http-01"} {
		t.Run(challenge, func(t *testing.T) {
			plain, tlsAddr, closed := testenv.ReserveAddr(t), testenv.ReserveAddr(t), testenv.ReserveAddr(t)
			reachable := map[string][2]string{"tls-alpn-01": {closed, tlsAddr}, "http-01": {plain, closed}}[challenge]
			pebble := testenv.StartPebble(t, reachable[0], reachable[1])
			gateway, _ := startFileSite(t, map[string]string{"index.php": tlsScript},
				fmt.Sprintf(acmeConfig, plain, testenv.CreateTempDir(t), tlsAddr, pebble.Directory, pebble.Authority.File))

			gateway.WaitForLog("certificate in use") // before the first handshake
			obtained := getVerifiedSerial(t, tlsAddr, "shop.test", pebble.Roots)
			pebble.Kill()
			if code := gateway.Stop(); code != 0 {
				t.Errorf("exit code %d", code)
			}
			gateway.Restart()
			if getVerifiedSerial(t, tlsAddr, "shop.test", pebble.Roots) != obtained {
				t.Error("a different certificate after the restart")
			}
			if got := newTLSClient(t, tlsAddr, pebble.Roots, true).Get("https://shop.test/"); got.Body != "HTTP/2.0 https on shop.test" {
				t.Errorf("got %d %q", got.Status, got.Body)
			}
		})
	}
}
