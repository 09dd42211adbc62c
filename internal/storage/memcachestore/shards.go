package memcachestore

import (
	"context"
	"fmt"

	"github.com/bradfitz/gomemcache/memcache"

	"gateway/limit/store"
)

// FindShard returns the address of the server that holds key, or "" if there is only one server.
func (s *Store) FindShard(key store.Key) string {
	if len(s.servers) == 1 {
		return ""
	}
	return s.servers.findAddress(s.formatCounterKey(key))
}

// ProbeShard reads the counter of key.
func (s *Store) ProbeShard(_ context.Context, key store.Key) error {
	_, err := s.client.Get(s.formatCounterKey(key))
	return ignoreCacheMiss(err)
}

// classifyHeartbeatError wraps store.ErrMembershipShardDown around err if another server replies.
func (s *Store) classifyHeartbeatError(err error) error {
	results, pingCount := make(chan error, len(s.servers)), 0
	for _, address := range s.servers {
		if address != s.servers.findAddress(s.formatMembershipKey()) {
			pingCount++
			go func() {
				client := memcache.NewFromSelector(serverSelector{address})
				defer client.Close()
				client.Timeout = s.client.Timeout
				results <- client.Ping()
			}()
		}
	}
	for range pingCount {
		if <-results == nil {
			return fmt.Errorf("%w: %w", store.ErrMembershipShardDown, err)
		}
	}
	return err
}
