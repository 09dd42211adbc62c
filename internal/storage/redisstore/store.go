// Package redisstore keeps the limiter's shared state in Redis or Valkey:
// standalone, behind Sentinel, or a Cluster. docs/two-tier.md lists the keys.
package redisstore

import (
	"context"
	_ "embed" // for the scripts
	"log/slog"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"

	"gateway/internal/config"
	"gateway/limit/store"
)

// formatVersion is part of every key, so that incompatible versions do not share data.
const formatVersion = ":v1:"

var (
	//go:embed lua/sync.lua
	syncSource string
	//go:embed lua/heartbeat.lua
	heartbeatSource string
	//go:embed lua/put_ban.lua
	putBanSource string
	//go:embed lua/reset.lua
	resetSource string

	syncScript      = redis.NewScript(syncSource)
	heartbeatScript = redis.NewScript(heartbeatSource)
)

// Store is a store.Store.
type Store struct {
	*connection

	keyPrefix                string // of every key
	counterPrefix, banPrefix string // what their keys are prefixed with
	membershipKey, channel   string
	secretKey                string
}

// Open returns a Store without connecting, so it succeeds while Redis is down.
func Open(cfg config.Redis, log *slog.Logger) (*Store, error) {
	setLoggerOnce.Do(func() { redis.SetLogger(debugLogger{log}) })
	conn, err := openConnection(clientSettings{Redis: cfg})
	if err != nil {
		return nil, err
	}
	prefix := cfg.Prefix + formatVersion
	s := &Store{connection: conn, keyPrefix: prefix, counterPrefix: prefix + "use:", banPrefix: prefix + "ban:", membershipKey: prefix + "roster", channel: prefix + "notices"}
	s.secretKey = prefix + "secret"
	if single, ok := conn.getClient().UniversalClient.(*redis.Client); ok && single.Options().DB != 0 {
		s.channel += ":" + strconv.Itoa(single.Options().DB) // channels are common to all databases
	}
	return s, nil
}

// SupportsRevocation is true: Redis pushes notifications.
func (s *Store) SupportsRevocation() bool { return true }

// SendHeartbeat runs heartbeat.lua.
func (s *Store) SendHeartbeat(ctx context.Context, heartbeat store.Heartbeat) (store.Membership, error) {
	s.loadSlotMap(ctx)
	buf, err := heartbeatScript.Run(ctx, s.getClient(), []string{s.membershipKey}, s.channel, int64(heartbeat.From), heartbeat.AckedVersion, heartbeat.Leaving).Text()
	if err != nil {
		return store.Membership{}, s.classifyHeartbeatError(ctx, s.reloadClusterOnError(ctx, err))
	}
	return decodeMembership(buf)
}

// ScanKeys lists the keys that have a counter.
func (s *Store) ScanKeys(ctx context.Context, handlePage func([]store.Key) error) error {
	return s.scanPrefix(ctx, s.counterPrefix, func(names []string) error {
		var keys []store.Key
		for _, name := range names {
			if key, ok := store.ParseKey(name[len(s.counterPrefix):]); ok {
				keys = append(keys, key)
			}
		}
		return handlePage(keys)
	})
}

// scanPrefix lists the Redis keys that start with prefix, on every master, one page at a time.
func (s *Store) scanPrefix(ctx context.Context, prefix string, handlePage func(names []string) error) error {
	const pageSize = 1000
	var scanMu sync.Mutex
	scanNode := func(ctx context.Context, node redis.Cmdable) error {
		scanMu.Lock()
		defer scanMu.Unlock()
		for cursor := uint64(0); ; {
			names, next, err := node.Scan(ctx, cursor, prefix+"*", pageSize).Result()
			if err == nil {
				err = handlePage(names)
			}
			if cursor = next; err != nil || cursor == 0 {
				return err
			}
		}
	}
	current := s.getClient()
	if current.cluster == nil {
		return scanNode(ctx, current)
	}
	if err := pingMasters(ctx, current.cluster); err != nil {
		return err
	}
	return current.cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return scanNode(ctx, node) })
}

// ResetKeys runs reset.lua on the counters, and then notifies every node.
func (s *Store) ResetKeys(ctx context.Context, keys []store.Key) error {
	writes, notifications := s.getClient().Pipeline(), s.getClient().Pipeline()
	for _, key := range keys {
		writes.Eval(ctx, resetSource, []string{s.counterPrefix + key.String()})
		notifications.Publish(ctx, s.channel, "reset "+key.String())
	}
	return execPipelines(ctx, writes, notifications)
}

// PublishRescan notifies every node.
func (s *Store) PublishRescan(ctx context.Context) error {
	return s.getClient().Publish(ctx, s.channel, "rescan").Err()
}

func execPipelines(ctx context.Context, pipelines ...redis.Pipeliner) error {
	for _, pipe := range pipelines {
		if _, err := pipe.Exec(ctx); err != nil {
			return err
		}
	}
	return nil
}
