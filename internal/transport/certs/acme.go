package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/url"
	"sync"
	"time"

	"github.com/mholt/acmez/v3"
	"github.com/mholt/acmez/v3/acme"

	"gateway/internal/config"
)

const (
	challengePrefix = "/.well-known/acme-challenge/"
	// firstOrderTimeout is how long a handshake waits for a domain's first order.
	firstOrderTimeout = 30 * time.Second
)

// acmeSource is the source for certificates from an ACME authority, one ECDSA certificate for each domain.
type acmeSource struct {
	settings *config.ACME
	log      *slog.Logger
	files    fileStorage
	shared   *sharedStorage // nil unless gateways share their certificates
	domains  map[string]*acmeDomain

	orderMu sync.Mutex // one order at a time, since authorities limit the request rate
}

// newACMESource loads the certificates in stateDir. sharedStore may be nil.
func newACMESource(settings *config.ACME, stateDir string, sharedStore SharedStore, log *slog.Logger) (*acmeSource, error) {
	files, err := openFileStorage(stateDir, settings.Directory)
	if err != nil {
		return nil, err
	}
	a := &acmeSource{settings: settings, log: log, files: files, domains: map[string]*acmeDomain{}}
	if settings.Secret != "" && sharedStore != nil {
		if a.shared, err = newSharedStorage(sharedStore, settings); err != nil {
			return nil, err
		}
	}
	for _, name := range settings.Domains {
		a.domains[name] = newACMEDomain(a, name)
	}
	return a, nil
}

func (a *acmeSource) getCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	domain := a.domains[normalizeHostName(hello.ServerName)]
	if isALPNChallenge(hello) {
		if challenge, ok := domain.findChallenge(acme.ChallengeTypeTLSALPN01); ok {
			return acmez.TLSALPN01ChallengeCert(challenge)
		}
		return nil, fmt.Errorf("no tls-alpn-01 challenge is pending for %q", hello.ServerName)
	}
	if domain == nil {
		domain = a.domains[a.settings.Domains[0]]
	}
	return domain.waitForCertificate()
}

func (a *acmeSource) runRenewalLoop(ctx context.Context) {
	var loops sync.WaitGroup
	for _, domain := range a.domains {
		loops.Go(func() { domain.runRenewalLoop(ctx) })
	}
	loops.Wait()
}

func isALPNChallenge(hello *tls.ClientHelloInfo) bool {
	return len(hello.SupportedProtos) == 1 && hello.SupportedProtos[0] == acmez.ACMETLS1Protocol
}

func (a *acmeSource) findHTTPChallenge(host, path []byte) ([]byte, bool) {
	token, ok := bytes.CutPrefix(path, []byte(challengePrefix))
	if !ok {
		return nil, false
	}
	domain := a.domains[normalizeHostName((&url.URL{Host: string(host)}).Hostname())]
	if challenge, ok := domain.findChallenge(acme.ChallengeTypeHTTP01); ok && challenge.Token == string(token) {
		return []byte(challenge.KeyAuthorization), true
	}
	return nil, false
}
