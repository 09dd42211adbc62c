package redisstore

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"gateway/limit/store"
)

// unservedSlotsShard stands for the slots that the slot map does not assign.
const unservedSlotsShard = "slots without a master"

// FindShard returns the address of the Cluster master that holds key, or "" outside a Cluster.
func (s *Store) FindShard(key store.Key) string {
	current := s.getClient()
	if !current.hasSlotMap.Load() {
		return ""
	}
	return findMasterAddress(current, s.counterPrefix+key.String())
}

// findMasterAddress requires c.hasSlotMap.
func findMasterAddress(c *client, name string) string {
	master, err := c.cluster.MasterForKey(context.Background(), name)
	if err != nil {
		return unservedSlotsShard
	}
	return master.Options().Addr
}

// ProbeShard writes a short-lived key in the slot of key, so that it also fails when memory is full.
func (s *Store) ProbeShard(ctx context.Context, key store.Key) error {
	return s.writeProbeKey(ctx, s.counterPrefix+key.String())
}

func (s *Store) writeProbeKey(ctx context.Context, hashTag string) error {
	return s.reloadClusterOnError(ctx, s.getClient().Set(ctx, s.keyPrefix+"probe:{"+hashTag+"}", "", time.Second).Err())
}

// classifyHeartbeatError wraps store.ErrMembershipShardDown around err if another shard accepts writes.
func (s *Store) classifyHeartbeatError(ctx context.Context, err error) error {
	const slotSampleCount = 64 // enough to reach every shard of a small Cluster, and several of a large one
	current := s.getClient()
	if !current.hasSlotMap.Load() {
		return err
	}
	hashTagsByShard := map[string]string{}
	for range slotSampleCount {
		hashTag := strconv.FormatUint(rand.Uint64(), 36)
		hashTagsByShard[findMasterAddress(current, hashTag)] = hashTag
	}
	delete(hashTagsByShard, findMasterAddress(current, s.membershipKey))

	// ctx has expired if the shard hangs.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), dialTimeout)
	defer cancel()
	results := make(chan error, len(hashTagsByShard))
	for _, hashTag := range hashTagsByShard {
		go func() { results <- s.writeProbeKey(ctx, hashTag) }()
	}
	for range hashTagsByShard {
		if <-results == nil {
			return fmt.Errorf("%w: %w", store.ErrMembershipShardDown, err)
		}
	}
	return err
}

// pingMasters fails if a Cluster's master is unreachable, so that a scan which cannot complete does not start.
func pingMasters(ctx context.Context, cluster *redis.ClusterClient) error {
	return cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error { return master.Ping(ctx).Err() })
}
