package testenv

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"time"
)

// Authority signs certificates for one test.
type Authority struct {
	// Pool trusts it, and File holds its certificate as PEM.
	Pool *x509.CertPool
	File string

	t    T
	root *x509.Certificate
	key  crypto.Signer
}

// KeyPair is a certificate and its key, as PEM.
type KeyPair struct {
	Cert, Key string
	Serial    string
}

// NewAuthority returns an authority that nothing else trusts.
func NewAuthority(t T) *Authority {
	t.Helper()
	a := &Authority{t: t, Pool: x509.NewCertPool(), File: filepath.Join(CreateTempDir(t), "ca.pem"), key: generateKey(t)}
	a.root = &x509.Certificate{Subject: pkix.Name{CommonName: "test authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	a.root = a.signCertificate(a.root, a.key)
	a.Pool.AddCert(a.root)
	WriteFile(t, a.File, encodePEM("CERTIFICATE", a.root.Raw))
	return a
}

// Issue returns an ECDSA certificate for host names and addresses.
func (a *Authority) Issue(names ...string) KeyPair {
	a.t.Helper()
	return a.IssueWithKey(generateKey(a.t), names...)
}

// IssueWithKey is like Issue, with the given private key.
func (a *Authority) IssueWithKey(key crypto.Signer, names ...string) KeyPair {
	a.t.Helper()
	template := &x509.Certificate{Subject: pkix.Name{CommonName: names[0]}}
	for _, name := range names {
		if address := net.ParseIP(name); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	leaf := a.signCertificate(template, key)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	requireNoError(a.t, err)
	return KeyPair{Cert: encodePEM("CERTIFICATE", leaf.Raw), Key: encodePEM("PRIVATE KEY", private), Serial: leaf.SerialNumber.String()}
}

func (a *Authority) signCertificate(template *x509.Certificate, key crypto.Signer) *x509.Certificate {
	a.t.Helper()
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, key.Public(), a.key)
	requireNoError(a.t, err)
	signed, err := x509.ParseCertificate(der)
	requireNoError(a.t, err)
	return signed
}

// Write saves the pair as base.crt and base.key, and returns those paths.
func (p KeyPair) Write(t T, base string) (cert, key string) {
	t.Helper()
	WriteFile(t, base+".crt", p.Cert)
	WriteFile(t, base+".key", p.Key)
	return base + ".crt", base + ".key"
}

func generateKey(t T) crypto.Signer {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	requireNoError(t, err)
	return key
}

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// PebbleProcess is a local ACME authority, for which every name is 127.0.0.1.
type PebbleProcess struct {
	*Process
	// Directory is its URL, whose own certificate is signed by Authority.
	Directory     string
	Authority     *Authority
	ManagementURL string
	// Roots trusts the certificates that it issues.
	Roots *x509.CertPool
}

const pebbleConfig = `{"pebble": {
	"listenAddress": %q, "managementListenAddress": %q, "certificate": %q, "privateKey": %q,
	"httpPort": %s, "tlsPort": %s, "retryAfter": {"authz": 1, "order": 1},
	"profiles": {"default": {"validityPeriod": %d}}
}}`

// StartPebble starts an authority that checks challenges at these two addresses,
// instead of ports 80 and 443.
func StartPebble(t T, httpAddr, tlsAddr string) *PebbleProcess {
	t.Helper()
	return StartPebbleWithLifetime(t, httpAddr, tlsAddr, 90*24*time.Hour)
}

// StartPebbleWithLifetime is like StartPebble, with the validity period of its certificates.
func StartPebbleWithLifetime(t T, httpAddr, tlsAddr string, lifetime time.Duration) *PebbleProcess {
	t.Helper()
	dns, addr, management, dir := ReserveAddr(t), ReserveAddr(t), ReserveAddr(t), CreateTempDir(t)
	StartProcess(t, Command{Program: "pebble-challtestsrv", Addr: dns, Args: []string{
		"-dnsserver", dns, "-management", ReserveAddr(t), "-defaultIPv4", "127.0.0.1",
		"-defaultIPv6=", "-http01=", "-https01=", "-tlsalpn01=", "-doh=",
	}})
	p := &PebbleProcess{Directory: "https://" + addr + "/dir", ManagementURL: "https://" + management, Authority: NewAuthority(t), Roots: x509.NewCertPool()}
	cert, key := p.Authority.Issue("127.0.0.1").Write(t, filepath.Join(dir, "pebble"))
	_, httpPort, _ := strings.Cut(httpAddr, ":")
	_, tlsPort, _ := strings.Cut(tlsAddr, ":")
	WriteFile(t, filepath.Join(dir, "pebble.json"), fmt.Sprintf(pebbleConfig, addr, management, cert, key, httpPort, tlsPort, lifetime/time.Second))
	p.Process = StartProcess(t, Command{
		Program: "pebble",
		Args:    []string{"-config", "pebble.json", "-dnsserver", dns},
		Env:     []string{"PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0"},
		Dir:     dir,
		Addr:    addr,
		Ready:   func(string) bool { return AcceptsConnections(addr) && AcceptsConnections(management) },
	})
	client := NewClient(t)
	client.Transport.TLSClientConfig = &tls.Config{RootCAs: p.Authority.Pool}
	if root := client.Get(p.ManagementURL + "/roots/0"); !p.Roots.AppendCertsFromPEM([]byte(root.Body)) {
		t.Fatalf("Pebble's root is not a certificate: %q", root.Body)
	}
	return p
}
