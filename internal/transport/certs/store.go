// Package certs provides the certificates for HTTPS: from files, which it
// reads again when they are renewed, or from an ACME authority.
package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/mholt/acmez/v3"

	"gateway/internal/config"
)

// Store selects a certificate for each handshake and persists across reloads. Start, Prepare, its
// commit function and Close must not be called concurrently.
type Store struct {
	stateDir string
	shared   SharedStore // nil if there is none
	log      *slog.Logger
	clientCA atomic.Pointer[x509.CertPool]
	current  atomic.Pointer[source]

	cancelRenewal context.CancelFunc // nil until Start
	renewalLoop   sync.WaitGroup
}

// A source provides the certificates of one configuration.
type source interface {
	getCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// runRenewalLoop keeps the certificates current until ctx is done.
	runRenewalLoop(ctx context.Context)
}

// New reads the configured certificates. It does not use the network. shared may be nil.
func New(settings *config.TLS, stateDir string, shared SharedStore, log *slog.Logger) (*Store, error) {
	s := &Store{stateDir: stateDir, shared: shared, log: log}
	commit, err := s.Prepare(settings)
	if err != nil {
		return nil, err
	}
	commit()
	return s, nil
}

// TLSConfig returns a server configuration that follows renewals and reloads of the certificates.
// After a change of tls.client_ca, call it again.
func (s *Store) TLSConfig() *tls.Config {
	server := &tls.Config{
		MinVersion: tls.VersionTLS12,
		// A handshake fails if the client names only protocols that are not listed.
		NextProtos: []string{"h2", "http/1.1", "http/1.0", acmez.ACMETLS1Protocol},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return s.getSource().getCertificate(hello)
		},
	}
	if clientCA := s.clientCA.Load(); clientCA != nil {
		// An authority has no client certificate. Its connection is closed after the handshake.
		challenge := server.Clone()
		challenge.SessionTicketsDisabled = true
		server.ClientAuth, server.ClientCAs = tls.RequireAndVerifyClientCert, clientCA
		server.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if isALPNChallenge(hello) {
				return challenge, nil
			}
			return nil, nil //nolint:nilnil // crypto/tls then uses server.
		}
	}
	return server
}

// Start begins to watch the files or to obtain the certificates. Call it once
// the listeners are up, since an authority will connect to them. Further
// calls do nothing.
func (s *Store) Start() {
	if s.cancelRenewal == nil {
		s.restartRenewal()
	}
}

func (s *Store) restartRenewal() {
	s.stopRenewal()
	ctx, stop := context.WithCancel(context.Background())
	s.cancelRenewal = stop
	current := s.getSource()
	s.renewalLoop.Go(func() { current.runRenewalLoop(ctx) })
}

// Prepare loads the certificates for settings. The Store is unchanged until
// commit is called, and an unused commit needs no cleanup.
func (s *Store) Prepare(settings *config.TLS) (commit func(), err error) {
	next, err := s.openSource(settings)
	if err != nil {
		return nil, err
	}
	return func() {
		s.clientCA.Store(settings.ClientCA)
		s.replaceSource(next)
	}, nil
}

func (s *Store) replaceSource(next source) {
	if next == s.getSource() {
		return
	}
	s.current.Store(&next)
	if s.cancelRenewal != nil {
		s.restartRenewal()
	}
}

// FindHTTPChallenge returns the response body for a pending http-01 challenge. For any other path it
// returns false after one prefix comparison.
func (s *Store) FindHTTPChallenge(host, path []byte) (body []byte, ok bool) {
	if acmeSrc, ok := s.getSource().(*acmeSource); ok {
		return acmeSrc.findHTTPChallenge(host, path)
	}
	return nil, false
}

// Close stops watching and renewing. Certificates already held are still served.
func (s *Store) Close() { s.stopRenewal() }

func (s *Store) getSource() source {
	if current := s.current.Load(); current != nil {
		return *current
	}
	return nil
}

func (s *Store) openSource(settings *config.TLS) (source, error) {
	if settings.ACME == nil {
		return newFileSource(settings.Certificates, s.log)
	}
	if current, ok := s.getSource().(*acmeSource); ok && equalACMESettings(current.settings, settings.ACME) {
		return current, nil // an order may be in progress
	}
	return newACMESource(settings.ACME, s.stateDir, s.shared, s.log)
}

func (s *Store) stopRenewal() {
	if s.cancelRenewal != nil {
		s.cancelRenewal()
		s.renewalLoop.Wait()
	}
}

func equalACMESettings(a, b *config.ACME) bool {
	return a.Directory == b.Directory && a.Email == b.Email && a.Secret == b.Secret && slices.Equal(a.Domains, b.Domains) && a.CA.Equal(b.CA)
}

func normalizeHostName(serverName string) string {
	return strings.TrimSuffix(strings.ToLower(serverName), ".")
}
