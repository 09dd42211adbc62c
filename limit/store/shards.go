package store

import (
	"context"
	"errors"
)

// ShardedStore is a Store whose keys may be spread over several servers (shards), which
// fail independently. The requests of one SyncCounters call belong to one shard.
type ShardedStore interface {
	// FindShard returns the address of the server that holds key, or "" if the store is
	// not sharded. It does no I/O.
	FindShard(key Key) string
	// ProbeShard returns an error unless the server that now holds key accepts writes.
	// It changes no counter.
	ProbeShard(ctx context.Context, key Key) error
}

// ErrMembershipShardDown is wrapped by the error of SendHeartbeat if the shard that holds
// the membership list has failed and another shard is reachable.
var ErrMembershipShardDown = errors.New("the shard that holds the membership list is down")
