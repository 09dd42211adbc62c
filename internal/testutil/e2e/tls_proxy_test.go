package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"testing"

	"gateway/internal/testutil/testenv"
)

const terminatingProxyConfig = `
defaults
	mode tcp
	timeout connect 30s
	timeout client 30s
	timeout server 30s
listen site
	bind %s ssl crt %s
	bind %s
	server gateway %s send-proxy-v2-ssl
`

func TestProxyProtocolTLSFlag(t *testing.T) {
	site := startTLSSite(t, map[string]string{"index.php": tlsScript}, "  redirect: true\ntrusted_proxies: 127.0.0.1\nproxy_protocol: true\n")
	tlsAddr, plainAddr := testenv.ReserveAddr(t), testenv.ReserveAddr(t)
	dir := testenv.CreateSite(t, map[string]string{
		"site.pem":    site.keyPairA.Cert + site.keyPairA.Key,
		"haproxy.cfg": fmt.Sprintf(terminatingProxyConfig, tlsAddr, "site.pem", plainAddr, site.Addr),
	})
	testenv.StartProcess(t, testenv.Command{
		Program: "haproxy", Args: []string{"-db", "-f", "haproxy.cfg"}, Dir: dir, Addr: plainAddr,
	})
	if got := newTLSClient(t, tlsAddr, site.ca.Pool, false).Get("https://a.test/"); got.Body != "HTTP/1.1 https on a.test" {
		t.Errorf("over TLS to the proxy: %d %q", got.Status, got.Body)
	}
	if got := testenv.NewClient(t).Get("http://" + plainAddr + "/"); got.Status != 301 {
		t.Errorf("over plain HTTP to the proxy: %d, expected 301", got.Status)
	}
}

const clientCAConfig = `
listen: %s
state_dir: %s
trusted_proxies: 127.0.0.1
redis: %s
tls:
  listen: %s
  client_ca: %s
  acme: {domains: shop.test, directory: %q, ca: %q, secret: 0123456789abcdef}
`

func TestClientCertificateIsRequired(t *testing.T) {
	plainAddr, tlsAddr, clientCA := testenv.ReserveAddr(t), testenv.ReserveAddr(t), testenv.NewAuthority(t)
	pebble, redis := testenv.StartPebble(t, testenv.ReserveAddr(t), tlsAddr), testenv.StartRedis(t)
	startGateway := func(plainAddr, tlsAddr string) {
		gateway, _ := startFileSite(t, map[string]string{"index.php": tlsScript},
			fmt.Sprintf(clientCAConfig, plainAddr, testenv.CreateTempDir(t), redis.Addr, tlsAddr, clientCA.File, pebble.Directory, pebble.Authority.File))
		gateway.WaitForLog("certificate in use")
	}
	startGateway(plainAddr, tlsAddr) // the authority's tls-alpn-01 connection has no client certificate
	pebble.Kill()
	secondTLSAddr := testenv.ReserveAddr(t)
	startGateway(testenv.ReserveAddr(t), secondTLSAddr) // gets the certificate through Redis

	for name, issuer := range map[string]*testenv.Authority{"trusted": clientCA, "untrusted": testenv.NewAuthority(t), "no": nil} {
		for addr, http2 := range map[string]bool{tlsAddr: false, secondTLSAddr: true} {
			client := newTLSClient(t, addr, pebble.Roots, http2)
			if issuer != nil {
				pair := issuer.Issue("client.test")
				certificate, err := tls.X509KeyPair([]byte(pair.Cert), []byte(pair.Key))
				if err != nil {
					t.Fatal(err)
				}
				client.Transport.TLSClientConfig.Certificates = []tls.Certificate{certificate}
			}
			response, err := (&http.Client{Transport: client.Transport}).Get("https://shop.test/")
			if err == nil {
				_ = response.Body.Close()
			}
			if isServed := err == nil && response.StatusCode == http.StatusOK; isServed != (name == "trusted") {
				t.Errorf("%s certificate, HTTP/2 %v: served is %v, error %v", name, http2, isServed, err)
			}
		}
	}
	if got := testenv.NewClient(t).Get("http://"+plainAddr+"/", "X-Forwarded-Proto: https"); got.Status != 301 {
		t.Errorf("over plain HTTP: %d, expected a redirect", got.Status)
	}
}
