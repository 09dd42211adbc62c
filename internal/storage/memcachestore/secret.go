package memcachestore

import (
	"context"
	"errors"

	"github.com/bradfitz/gomemcache/memcache"
)

// LoadOrStoreSecret returns the secret that the gateways share, which is candidate if there was none.
func (s *Store) LoadOrStoreSecret(_ context.Context, candidate []byte) ([]byte, error) {
	key := s.prefix + "secret"
	if err := s.client.Add(&memcache.Item{Key: key, Value: candidate}); !errors.Is(err, memcache.ErrNotStored) {
		return candidate, err
	}
	item, err := s.client.Get(key)
	if err != nil {
		return nil, err
	}
	return item.Value, nil
}
