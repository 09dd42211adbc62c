package memcachestore

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

// formatValueKey hashes name, which may exceed memcached's key length of 250 bytes.
func (s *Store) formatValueKey(name string) string {
	return fmt.Sprintf("%svalue:%x", s.prefix, sha256.Sum256([]byte(name)))
}

// GetValue returns the value of name, or nil if there is none.
func (s *Store) GetValue(_ context.Context, name string) ([]byte, error) {
	item, err := s.client.Get(s.formatValueKey(name))
	if err != nil {
		return nil, ignoreCacheMiss(err)
	}
	return item.Value, nil
}

// SetValue stores value for ttl.
func (s *Store) SetValue(_ context.Context, name string, value []byte, ttl time.Duration) error {
	return s.client.Set(&memcache.Item{Key: s.formatValueKey(name), Value: value, Expiration: toExpiration(ttl)})
}

// AddValue is SetValue, unless name has a value.
func (s *Store) AddValue(_ context.Context, name string, value []byte, ttl time.Duration) (wasAdded bool, err error) {
	err = s.client.Add(&memcache.Item{Key: s.formatValueKey(name), Value: value, Expiration: toExpiration(ttl)})
	if errors.Is(err, memcache.ErrNotStored) {
		return false, nil
	}
	return err == nil, err
}

// DeleteValue deletes the value of name, if there is one.
func (s *Store) DeleteValue(_ context.Context, name string) error {
	return ignoreCacheMiss(s.client.Delete(s.formatValueKey(name)))
}

func ignoreCacheMiss(err error) error {
	if errors.Is(err, memcache.ErrCacheMiss) {
		return nil
	}
	return err
}
