package config

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"strings"

	"gateway/internal/config/yamldecode"
)

const letsEncryptDirectoryURL = "https://acme-v02.api.letsencrypt.org/directory"

func (l *loader) declareTLS(t *TLS) yamldecode.Mapping {
	t.Listen = []string{":443"}
	addCertificate := func(c *Certificate) { t.Certificates = append(t.Certificates, *c) }
	return yamldecode.Mapping{
		Fields: yamldecode.Fields{
			"listen": listenType.IntoList(&t.Listen).RejectEmpty().
				Describe("Addresses that serve HTTPS."),
			"redirect": boolType.Into(&t.Redirect).
				Describe("Redirect plain HTTP requests to HTTPS."),
			"client_ca": yamldecode.NewTextType(l.parseCA).Into(&t.ClientCA).
				Describe("PEM file of the authorities whose client certificates are accepted. Every HTTPS client needs one."),
			"acme": yamldecode.NewStructType(l.declareACME).Into(&t.ACME).
				Describe("Obtain certificates from an ACME certificate authority."),
			"certificates": yamldecode.NewStructType(l.declareCertificate).IntoListFunc(addCertificate).RejectEmpty().
				Describe("Certificate files, selected by SNI and reloaded on renewal."),
		},
		Finish: func(s yamldecode.Section) {
			s.RequireExactlyOne("certificates", "acme")
			if s.Has("client_ca") && !s.Has("redirect") {
				t.Redirect = true // plain HTTP would avoid the check
			}
		},
	}
}

func (l *loader) declareCertificate(c *Certificate) yamldecode.Mapping {
	var chain, key []byte
	return yamldecode.Mapping{
		SchemaName: "certificate",
		Fields: yamldecode.Fields{
			"cert": l.newFileType(&c.Cert).Into(&chain).
				Describe("Path of the PEM certificate chain.").MarkRequired(),
			"key": l.newFileType(&c.Key).Into(&key).MarkSecret().
				Describe("Path of the PEM private key.").MarkRequired(),
		},
		Finish: func(s yamldecode.Section) {
			if chain == nil || key == nil {
				return
			}
			if _, err := tls.X509KeyPair(chain, key); err != nil {
				s.ReportError("cannot be used (%s); give a PEM chain as cert and its private key as key", strings.TrimPrefix(err.Error(), "tls: "))
			}
		},
	}
}

var parseEmail = newRegexpParser(`[^@\s]+@[^@\s]+`, "is not an email address; write it like you@example.com")

func (l *loader) declareACME(acme *ACME) yamldecode.Mapping {
	acme.Directory = letsEncryptDirectoryURL
	return yamldecode.Mapping{Fields: yamldecode.Fields{
		"email": yamldecode.NewTextType(parseEmail).Into(&acme.Email).
			Describe("Contact address of the ACME account."),
		"domains": yamldecode.NewTextType(parseDomain).IntoList(&acme.Domains).RejectEmpty().
			Describe("Host names to obtain certificates for. Wildcards are not supported.").MarkRequired(),
		"directory": yamldecode.NewTextType(validateHTTPURL).Into(&acme.Directory).
			Describe("Directory URL of the certificate authority. The default is Let's Encrypt."),
		"ca": yamldecode.NewTextType(l.parseCA).Into(&acme.CA).
			Describe("PEM file of the root certificates that verify a private directory."),
		"secret": yamldecode.NewTextType(parseSecret).Into(&acme.Secret).MarkSecret().
			Describe("Shares certificates and challenges through redis or memcached, encrypted with this secret."),
	}}
}

func parseDomain(text string) (string, error) {
	if strings.HasPrefix(text, "*") {
		return "", errors.New("is a wildcard, which needs a DNS challenge; list each name, or use certificates")
	}
	return parseHost(text)
}

func (l *loader) parseCA(path string) (*x509.CertPool, error) {
	text, err := l.readReferencedFile(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, errors.New("contains no certificate; name a PEM file")
	}
	return pool, nil
}
