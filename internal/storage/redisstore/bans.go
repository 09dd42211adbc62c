package redisstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"gateway/limit/store"
)

// PutBans stores each ban under a key of its own, and then notifies every node, even if a
// shard has failed.
func (s *Store) PutBans(ctx context.Context, now int64, bans []store.Ban) error {
	writes, notifications := s.getClient().Pipeline(), s.getClient().Pipeline()
	for _, ban := range bans {
		text, err := json.Marshal(ban)
		if err != nil {
			return err
		}
		ttl := time.Duration(max(ban.RetainUntil-now, 0))*time.Microsecond + time.Second
		writes.Eval(ctx, putBanSource, []string{fmt.Sprintf("%s%x:%x", s.banPrefix, ban.Rule, ban.Client)}, text, ttl.Milliseconds(), ban.UpdatedAt)
		notifications.Publish(ctx, s.channel, "ban "+string(text))
	}
	return errors.Join(execPipelines(ctx, writes), execPipelines(ctx, notifications))
}

// ListBans returns the bans that are stored.
func (s *Store) ListBans(ctx context.Context) ([]store.Ban, error) {
	var bans []store.Ban
	err := s.scanPrefix(ctx, s.banPrefix, func(names []string) error {
		pipe := s.getClient().Pipeline()
		values := make([]*redis.StringCmd, len(names))
		for i, name := range names {
			values[i] = pipe.Get(ctx, name)
		}
		if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
		for _, value := range values {
			var ban store.Ban
			if json.Unmarshal([]byte(value.Val()), &ban) == nil { // fails if the key expired after the scan
				bans = append(bans, ban)
			}
		}
		return nil
	})
	return bans, err
}
