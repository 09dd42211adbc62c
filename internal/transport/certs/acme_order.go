package certs

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/mholt/acmez/v3"
	"github.com/mholt/acmez/v3/acme"
)

const (
	orderTimeout = 2 * time.Minute
	orderLockTTL = orderTimeout + time.Minute
)

// storedCertificate is versioned by the start of its validity.
type storedCertificate = versionedValue[*tls.Certificate]

func (a *acmeSource) newClient() (*acme.Client, *authorityTransport) {
	transport := newAuthorityTransport(a.settings)
	return &acme.Client{Directory: a.settings.Directory, HTTPClient: &http.Client{Transport: transport}, UserAgent: "gateway"}, transport
}

// placeOrder orders a certificate with one challenge type, so that it causes at most one failed validation.
func (d *acmeDomain) placeOrder(ctx context.Context, challengeType string) (storedCertificate, orderResult) {
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	protocolClient, transport := d.source.newClient()
	solver := &challengeSolver{domain: d}
	client := &acmez.Client{Client: protocolClient, ChallengeSolvers: map[string]acmez.Solver{challengeType: solver}}

	var replaced *x509.Certificate
	if d.stored.value != nil && d.renewalInfo.HasWindow() {
		replaced = d.stored.value.Leaf
	}
	certificate, err := d.obtainCertificate(ctx, client, replaced)
	if problem, ok := errors.AsType[acme.Problem](err); ok && replaced != nil && !solver.hasPresented && problem.Type != acme.ProblemTypeRateLimited {
		certificate, err = d.obtainCertificate(ctx, client, nil) // another gateway's account may have ordered replaced
	}
	return certificate, orderResult{err: err, wasValidated: solver.hasPresented, retryAfter: transport.retryAfter}
}

// obtainCertificate orders a certificate for a new key. replaced may be nil.
func (d *acmeDomain) obtainCertificate(ctx context.Context, client *acmez.Client, replaced *x509.Certificate) (certificate storedCertificate, err error) {
	account, err := d.source.registerAccount(ctx, client.Client)
	if err != nil {
		return certificate, fmt.Errorf("registering the account: %w", err)
	}
	key, encodedKey, err := generateKey()
	if err != nil {
		return certificate, err
	}
	request, err := acmez.NewCSR(key, []string{d.name})
	if err != nil {
		return certificate, err
	}
	parameters, err := acmez.OrderParametersFromCSR(account, request)
	if err != nil {
		return certificate, err
	}
	parameters.Replaces = replaced
	chains, err := client.ObtainCertificate(ctx, parameters)
	if err != nil {
		return certificate, err
	}
	if len(chains) > 0 {
		certificate = d.decodeCertificate(append(encodedKey, chains[0].ChainPEM...))
	}
	if certificate.value == nil {
		return certificate, errors.New("the authority returned no certificate for the domain and its key")
	}
	return certificate, nil
}

// decodeCertificate returns the zero value unless encoded holds a key and a chain for the domain.
func (d *acmeDomain) decodeCertificate(encoded []byte) storedCertificate {
	certificate, err := tls.X509KeyPair(encoded, encoded)
	if err != nil || certificate.Leaf.VerifyHostname(d.name) != nil {
		return storedCertificate{}
	}
	return storedCertificate{value: &certificate, encoded: encoded, version: certificate.Leaf.NotBefore}
}

// registerAccount returns the account of the stored key. The authority creates it if it does not exist.
func (a *acmeSource) registerAccount(ctx context.Context, client *acme.Client) (acme.Account, error) {
	key, err := a.loadAccountKey(ctx)
	if err != nil {
		return acme.Account{}, err
	}
	account := acme.Account{PrivateKey: key, TermsOfServiceAgreed: true}
	if a.settings.Email != "" {
		account.Contact = []string{"mailto:" + a.settings.Email}
	}
	return client.NewAccount(ctx, account)
}

// loadAccountKey returns the key in state_dir. A gateway that has none takes the shared one, or generates one.
func (a *acmeSource) loadAccountKey(ctx context.Context) (crypto.Signer, error) {
	encoded, err := a.files.readValue(ctx, accountKeyName)
	if err != nil {
		return nil, err
	}
	// If the shared store fails, the only effect is a separate account.
	var sharedKey []byte
	if a.shared != nil {
		sharedKey, _ = a.shared.readValue(ctx, accountKeyName)
	}
	if encoded == nil {
		if encoded = sharedKey; encoded == nil {
			if _, encoded, err = generateKey(); err != nil {
				return nil, err
			}
		}
		if err := a.files.writeValue(ctx, accountKeyName, encoded); err != nil {
			return nil, err
		}
	}
	block, _ := pem.Decode(encoded)
	if block == nil {
		return nil, fmt.Errorf("%s/%s is not PEM; restore it, or remove it to create a new account", a.files, accountKeyName)
	}
	key, err := x509.ParseECPrivateKey(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("%s/%s: %w", a.files, accountKeyName, err)
	}
	if a.shared != nil && sharedKey == nil {
		_ = a.shared.writeValue(ctx, accountKeyName, encoded)
	}
	return key, nil
}

// generateKey returns a P-256 key and its PEM.
func generateKey() (key *ecdsa.PrivateKey, encoded []byte, err error) {
	if key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return key, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), err
}
