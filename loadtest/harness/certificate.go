package harness

import (
	"crypto/tls"
	"path/filepath"

	"gateway/internal/testutil/testenv"
)

// Certificate is an ECDSA P-256 certificate for 127.0.0.1, the same for every proxy.
type Certificate struct {
	Cert, Key string // paths
	authority *testenv.Authority
}

// NewCertificate makes a certificate that nothing outside this run trusts.
func (h *Harness) NewCertificate() *Certificate {
	c := &Certificate{authority: testenv.NewAuthority(h)}
	c.Cert, c.Key = c.authority.Issue("localhost", "127.0.0.1").Write(h, filepath.Join(testenv.CreateTempDir(h), "site"))
	return c
}

// NewClientConfig returns the settings of a client that trusts the certificate and offers one protocol.
func (c *Certificate) NewClientConfig(protocol string) *tls.Config {
	return &tls.Config{RootCAs: c.authority.Pool, NextProtos: []string{protocol}}
}
