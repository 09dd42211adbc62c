package redisstore

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// GetValue returns the value of name, or nil if there is none.
func (s *Store) GetValue(ctx context.Context, name string) ([]byte, error) {
	value, err := s.getClient().Get(ctx, s.keyPrefix+name).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return value, s.reloadClusterOnError(ctx, err)
}

// SetValue stores value for ttl.
func (s *Store) SetValue(ctx context.Context, name string, value []byte, ttl time.Duration) error {
	return s.getClient().Set(ctx, s.keyPrefix+name, value, ttl).Err()
}

// AddValue is SetValue, unless name has a value.
func (s *Store) AddValue(ctx context.Context, name string, value []byte, ttl time.Duration) (wasAdded bool, err error) {
	return s.getClient().SetNX(ctx, s.keyPrefix+name, value, ttl).Result()
}

// DeleteValue deletes the value of name, if there is one.
func (s *Store) DeleteValue(ctx context.Context, name string) error {
	return s.getClient().Del(ctx, s.keyPrefix+name).Err()
}
