package server

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"gateway/internal/admission/challenge"
	"gateway/internal/storage/statefile"
)

const (
	// keySyncInterval bounds how long gateways use different keys after their store was unreachable or emptied.
	keySyncInterval = 10 * time.Second
	keySyncTimeout  = 500 * time.Millisecond
)

// secretStore is a shared store that holds the key for signing clearances.
type secretStore interface {
	LoadOrStoreSecret(ctx context.Context, candidate []byte) ([]byte, error)
}

// restoreChallengeKeys loads the keys from state_dir and the predecessor, and then agrees on one with the other gateways.
func (s *Server) restoreChallengeKeys() {
	if directory := s.stateDirectory; directory != "" {
		saved, err := statefile.LoadChallengeKeys(directory)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			s.Log.Warn("cannot read the challenge keys; earlier clearances are invalid", "error", err)
		}
		for _, key := range slices.Backward(slices.Collect(slices.Chunk(saved[:len(saved)/challenge.KeySize*challenge.KeySize], challenge.KeySize))) {
			s.policyState.Challenges.AdoptKey(key)
		}
		s.savedChallengeKey = saved[:min(len(saved), challenge.KeySize)]
	}
	for _, key := range slices.Backward(s.Process.Inherited.ChallengeKeys) {
		s.policyState.Challenges.AdoptKey(key)
	}
	s.syncChallengeKey()
}

// syncChallengeKey adopts the store's key, or stores this gateway's, and saves any change in state_dir.
func (s *Server) syncChallengeKey() {
	authority := s.policyState.Challenges
	key := authority.ListKeys()[0]
	if s.secretStore != nil {
		ctx, cancel := context.WithTimeout(context.Background(), keySyncTimeout)
		defer cancel()
		// The limiter logs an unreachable store, and the next call retries.
		if shared, err := s.secretStore.LoadOrStoreSecret(ctx, key); err == nil && len(shared) == challenge.KeySize && !bytes.Equal(shared, key) {
			authority.AdoptKey(shared)
			key = shared
		}
	}
	if directory := s.stateDirectory; directory != "" && !bytes.Equal(key, s.savedChallengeKey) {
		s.savedChallengeKey = key
		if err := statefile.SaveChallengeKeys(directory, slices.Concat(authority.ListKeys()...)); err != nil {
			s.Log.Warn("cannot save the challenge keys; a restart will invalidate clearances", "error", err)
		}
	}
}
