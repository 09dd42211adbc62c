package redisstore

import (
	"context"
	_ "embed" // for the script
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"gateway/internal/config"
	"gateway/internal/storage/purgelog"
)

// purgeReadTimeout is how long XREAD blocks before the cursor is verified.
const purgeReadTimeout = 2 * time.Second

// purgeConnectionLifetime makes the log follow an address that has moved to another server.
const purgeConnectionLifetime = 5 * time.Second

var (
	//go:embed lua/append_purges.lua
	appendPurgesSource string
	appendPurgesScript = redis.NewScript(appendPurgesSource)
)

// PurgeLog is a purgelog.Log in a Redis stream. It has its own connections, since its reads block.
type PurgeLog struct {
	*connection
	key string
}

// OpenPurgeLog returns a PurgeLog without connecting.
func OpenPurgeLog(cfg config.Redis) (*PurgeLog, error) {
	conn, err := openConnection(clientSettings{Redis: cfg, connectionLifetime: purgeConnectionLifetime})
	if err != nil {
		return nil, err
	}
	return &PurgeLog{connection: conn, key: cfg.Prefix + formatVersion + "purges"}, nil
}

// Append implements purgelog.Log.
func (l *PurgeLog) Append(ctx context.Context, records []string) error {
	_, err := l.appendRecords(ctx, records)
	return err
}

// appendRecords creates the stream if it is missing, and returns its last ID.
func (l *PurgeLog) appendRecords(ctx context.Context, records []string) (string, error) {
	arguments := []any{purgelog.MaxRecords} //nolint:forbidigo // The library's type for arguments.
	for _, record := range records {
		arguments = append(arguments, record)
	}
	id, err := appendPurgesScript.Run(ctx, l.getClient(), []string{l.key}, arguments...).Text()
	return id, l.reloadClusterOnError(ctx, err)
}

// Read implements purgelog.Log.
func (l *PurgeLog) Read(ctx context.Context, cursor string) (purgelog.Batch, error) {
	if cursor == "" {
		l.detectServerMode(ctx)
		lastID, err := l.appendRecords(ctx, nil)
		return purgelog.Batch{Cursor: lastID, HasGap: true}, err
	}
	readContext, cancel := context.WithTimeout(ctx, 2*purgeReadTimeout)
	defer cancel()
	arguments := &redis.XReadArgs{Streams: []string{l.key, cursor}, Count: purgelog.MaxBatch, Block: purgeReadTimeout}
	streams, err := l.getClient().XRead(readContext, arguments).Result()
	if errors.Is(err, redis.Nil) {
		// A restart or a failover may have removed the cursor's entry, and later ones with it.
		var entries []redis.XMessage
		if entries, err = l.getClient().XRange(readContext, l.key, cursor, cursor).Result(); err == nil && len(entries) == 0 {
			return l.Read(ctx, "")
		}
	}
	batch := purgelog.Batch{Cursor: cursor}
	for _, stream := range streams {
		for _, message := range stream.Messages {
			batch.HasGap = batch.HasGap || message.Values["previous"] != batch.Cursor
			if record, ok := message.Values["record"].(string); ok {
				batch.Records = append(batch.Records, record)
			}
			batch.Cursor = message.ID
		}
	}
	return batch, l.reloadClusterOnError(ctx, err)
}
