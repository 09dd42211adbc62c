package redisstore

import (
	"context"
	"time"
)

// secretTTL removes the key after all gateways have stopped. While one runs, it stores the same secret again.
const secretTTL = 7 * 24 * time.Hour

// LoadOrStoreSecret returns the secret that the gateways share, which is candidate if there was none.
func (s *Store) LoadOrStoreSecret(ctx context.Context, candidate []byte) ([]byte, error) {
	if wasStored, err := s.getClient().SetNX(ctx, s.secretKey, candidate, secretTTL).Result(); err != nil || wasStored {
		return candidate, err
	}
	return s.getClient().Get(ctx, s.secretKey).Bytes()
}
