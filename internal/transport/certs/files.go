package certs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"gateway/internal/config"
	"gateway/internal/syncutil"
)

// pollInterval is the interval between checks for renewed files. Polling also detects the symlink
// swaps of certbot and Kubernetes, which file notifications miss.
const pollInterval = 2 * time.Second

// fileSource provides certificates from files that another program renews.
type fileSource struct {
	log   *slog.Logger
	pairs []*keyPairFiles // accessed only by runRenewalLoop after loading
	index atomic.Pointer[nameIndex]
}

// keyPairFiles is a certificate chain file and its private key file.
type keyPairFiles struct {
	paths     config.Certificate
	parsed    *tls.Certificate
	digest    [sha256.Size]byte // of the file contents that parsed came from
	lastError string            // the last error logged
}

func newFileSource(certificates []config.Certificate, log *slog.Logger) (*fileSource, error) {
	if len(certificates) == 0 {
		return nil, errors.New("tls needs certificates or acme")
	}
	f := &fileSource{log: log}
	for _, paths := range certificates {
		p := &keyPairFiles{paths: paths}
		if _, err := p.reloadIfChanged(); err != nil {
			return nil, fmt.Errorf("certificate %s with key %s: %w", paths.Cert, paths.Key, err)
		}
		if expiry := p.parsed.Leaf.NotAfter; time.Now().After(expiry) {
			log.Warn("certificate has expired", "file", paths.Cert, "expired", expiry)
		}
		f.pairs = append(f.pairs, p)
	}
	f.index.Store(indexByName(f.pairs))
	return f, nil
}

func (f *fileSource) getCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if isALPNChallenge(hello) {
		return nil, errors.New("received an ACME challenge, but tls.acme is not set")
	}
	return f.index.Load().selectCertificate(hello), nil
}

func (f *fileSource) runRenewalLoop(ctx context.Context) {
	for syncutil.Sleep(ctx, pollInterval) {
		f.reloadPairs()
	}
}

func (f *fileSource) reloadPairs() {
	anyRenewed := false
	for _, p := range f.pairs {
		renewed, err := p.reloadIfChanged()
		switch {
		case err == nil:
			p.lastError = ""
		case err.Error() != p.lastError:
			p.lastError = err.Error()
			f.log.Warn("certificate is unusable; keeping the previous one", "file", p.paths.Cert, "error", err)
		}
		if renewed {
			anyRenewed = true
			f.log.Info("certificate renewed", "file", p.paths.Cert, "expires", p.parsed.Leaf.NotAfter)
		}
	}
	if anyRenewed {
		f.index.Store(indexByName(f.pairs))
	}
}

// reloadIfChanged loads the files if they have changed, are complete, and form a key pair.
func (p *keyPairFiles) reloadIfChanged() (changed bool, err error) {
	chain, err := os.ReadFile(p.paths.Cert)
	if err != nil {
		return false, err
	}
	key, err := os.ReadFile(p.paths.Key)
	if err != nil {
		return false, err
	}
	digest := sha256.Sum256(slices.Concat(chain, key))
	if digest == p.digest {
		return false, nil
	}
	// X509KeyPair would accept the leaf and silently drop a truncated intermediate.
	if bytes.Count(chain, []byte("-----BEGIN"))*4 != bytes.Count(chain, []byte("-----")) {
		return false, errors.New("the certificate chain is truncated")
	}
	certificate, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return false, err
	}
	p.parsed, p.digest = &certificate, digest
	return true, nil
}

// A nameIndex finds certificates by the names in them, wildcards included.
type nameIndex struct {
	byName map[string][]*tls.Certificate
	first  *tls.Certificate
}

func indexByName(pairs []*keyPairFiles) *nameIndex {
	index := &nameIndex{byName: map[string][]*tls.Certificate{}, first: pairs[0].parsed}
	for _, p := range pairs {
		for _, name := range p.parsed.Leaf.DNSNames {
			name = normalizeHostName(name)
			index.byName[name] = append(index.byName[name], p.parsed)
		}
	}
	return index
}

// selectCertificate tries an exact name, then a wildcard, then the first certificate. Among several
// for one name, such as ECDSA and RSA, it returns the first that the client supports.
func (index *nameIndex) selectCertificate(hello *tls.ClientHelloInfo) *tls.Certificate {
	name := normalizeHostName(hello.ServerName)
	candidates := index.byName[name]
	if _, parent, ok := strings.Cut(name, "."); ok && len(candidates) == 0 {
		candidates = index.byName["*."+parent]
	}
	if len(candidates) == 0 {
		return index.first
	}
	for _, candidate := range candidates[:len(candidates)-1] {
		if hello.SupportsCertificate(candidate) == nil {
			return candidate
		}
	}
	return candidates[len(candidates)-1]
}
