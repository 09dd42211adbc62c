package certs

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"gateway/internal/config"
	"gateway/internal/storage/atomicfile"
)

// Names in storage. A certificate has its domain's name, and holds the key and then the chain in PEM.
// That and accountKeyName are a released format.
const (
	accountKeyName  = "acme_account+key"
	historySuffix   = "+history"
	challengeSuffix = "+challenge"
	lockSuffix      = "+lock"
)

const (
	// storedValueTTL applies in the shared store. A running gateway writes a missing value again.
	storedValueTTL      = 100 * 24 * time.Hour
	sharedStoreTimeout  = 2 * time.Second
	encryptionKeySize   = 32
	namespaceDigestSize = 8
)

// storage holds values by name.
type storage interface {
	// readValue returns nil if there is no such value.
	readValue(ctx context.Context, name string) ([]byte, error)
	writeValue(ctx context.Context, name string, value []byte) error
}

// fileStorage is a directory in state_dir.
type fileStorage string

// openFileStorage creates one directory per authority, so that a staging certificate is not served
// after a switch to production.
func openFileStorage(stateDir, directoryURL string) (fileStorage, error) {
	if stateDir == "" {
		return "", errors.New("tls.acme needs state_dir, to keep its keys across restarts")
	}
	address, err := url.Parse(directoryURL)
	if err != nil || address.Host == "" {
		return "", fmt.Errorf("tls.acme.directory %q is not a URL", directoryURL)
	}
	dir := filepath.Join(stateDir, "acme", url.PathEscape(address.Host+address.Path))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", fmt.Errorf("creating the directory for ACME keys: %w", err)
	}
	// Otherwise each restart would place a new order.
	probe, err := os.CreateTemp(dir, "probe")
	if err != nil {
		return "", fmt.Errorf("the directory for ACME keys is not writable: %w", err)
	}
	return fileStorage(dir), errors.Join(probe.Close(), os.Remove(probe.Name()))
}

func (dir fileStorage) readValue(_ context.Context, name string) ([]byte, error) {
	value, err := os.ReadFile(filepath.Join(string(dir), name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return value, err
}

// writeValue replaces a file atomically. Only its owner may read it.
func (dir fileStorage) writeValue(_ context.Context, name string, value []byte) error {
	return atomicfile.Write(filepath.Join(string(dir), name), "+temporary", func(w io.Writer) error {
		_, err := w.Write(value)
		return err
	})
}

// SharedStore is Redis or memcached, as a table of values that expire.
type SharedStore interface {
	// GetValue returns nil if there is no such value.
	GetValue(ctx context.Context, name string) ([]byte, error)
	SetValue(ctx context.Context, name string, value []byte, ttl time.Duration) error
	// AddValue is SetValue, unless the value exists.
	AddValue(ctx context.Context, name string, value []byte, ttl time.Duration) (wasAdded bool, err error)
	DeleteValue(ctx context.Context, name string) error
}

// sharedStorage encrypts and authenticates values in a SharedStore. Other users of the store can then
// neither read a private key nor have their own challenge answered.
type sharedStorage struct {
	store SharedStore
	aead  cipher.AEAD
	// namespace separates gateways that have different authorities or secrets.
	namespace string
}

func newSharedStorage(store SharedStore, settings *config.ACME) (*sharedStorage, error) {
	derived, err := hkdf.Key(sha256.New, []byte(settings.Secret), nil, "acme "+settings.Directory, encryptionKeySize+namespaceDigestSize)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived[:encryptionKeySize])
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &sharedStorage{store: store, aead: aead, namespace: fmt.Sprintf("acme:%x:", derived[encryptionKeySize:])}, err
}

// readValue treats a value that fails authentication as missing, so that it is overwritten.
func (s *sharedStorage) readValue(ctx context.Context, name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, sharedStoreTimeout)
	defer cancel()
	ciphertext, err := s.store.GetValue(ctx, s.namespace+name)
	value, _ := s.aead.Open(nil, nil, ciphertext, []byte(name))
	return value, err
}

func (s *sharedStorage) writeValue(ctx context.Context, name string, value []byte) error {
	return s.writeValueWithTTL(ctx, name, value, storedValueTTL)
}

func (s *sharedStorage) writeValueWithTTL(ctx context.Context, name string, value []byte, ttl time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, sharedStoreTimeout)
	defer cancel()
	return s.store.SetValue(ctx, s.namespace+name, s.aead.Seal(nil, nil, value, []byte(name)), ttl)
}

// tryLock acquires a lock that lasts until deleteValue or ttl.
func (s *sharedStorage) tryLock(ctx context.Context, name string, ttl time.Duration) (isAcquired bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, sharedStoreTimeout)
	defer cancel()
	return s.store.AddValue(ctx, s.namespace+name, []byte("locked"), ttl)
}

// deleteValue also runs during shutdown. After an error the value expires by its TTL.
func (s *sharedStorage) deleteValue(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sharedStoreTimeout)
	defer cancel()
	_ = s.store.DeleteValue(ctx, s.namespace+name)
}

func (a *acmeSource) listStorages() []storage {
	if a.shared == nil {
		return []storage{a.files}
	}
	return []storage{a.files, a.shared}
}

// versionedValue is a stored value, decoded.
type versionedValue[T any] struct {
	value   T
	encoded []byte // nil if there is no value
	version time.Time
}

// replicateValue returns the latest of current and the stored copies of name, and writes it wherever a
// copy is missing, invalid or earlier. Between equal versions, current wins. A storage that fails is skipped.
func replicateValue[T any](
	ctx context.Context, storages []storage, name string, current versionedValue[T], decode func([]byte) versionedValue[T],
) (latest versionedValue[T], err error) {
	latest = current
	copies := make(map[storage]versionedValue[T], len(storages))
	for _, s := range storages {
		encoded, readErr := s.readValue(ctx, name)
		if err = errors.Join(err, readErr); readErr != nil {
			continue
		}
		if copies[s] = decode(encoded); copies[s].version.After(latest.version) {
			latest = copies[s]
		}
	}
	for s, stored := range copies {
		if latest.version.After(stored.version) {
			err = errors.Join(err, s.writeValue(ctx, name, latest.encoded))
		}
	}
	return latest, err
}
