package memcachestore

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"time"

	"gateway/limit/store"
)

// banBucketCount is the number of items that hold the bans. Each holds up to maxLogEntries.
const banBucketCount = 256

// banBucket is one item's ban records.
type banBucket []store.Ban

func (s *Store) formatBanBucketKey(index uint32) string {
	return s.prefix + "bans:" + strconv.FormatUint(uint64(index), 10)
}

// PutBans merges bans into their buckets and publishes them, even if a bucket's server is down.
func (s *Store) PutBans(ctx context.Context, now int64, bans []store.Ban) (err error) {
	byBucket := map[uint32][]store.Ban{}
	for _, ban := range bans {
		index := crc32.ChecksumIEEE(ban.Client[:]) % banBucketCount
		byBucket[index] = append(byBucket[index], ban)
	}
	var notifications []store.Notification
	for index, added := range byBucket {
		bucket, bucketErr := updateItem(ctx, s.client, s.formatBanBucketKey(index), func(bucket *banBucket) time.Duration { return bucket.mergeBans(added, now) })
		err = cmp.Or(err, bucketErr)
		for _, ban := range added {
			// An old ban that a full bucket drops would be published again by every full sync.
			if bucketErr != nil || now-ban.UpdatedAt < notificationTTL || slices.Contains(bucket, ban) {
				notifications = append(notifications, store.Notification{Kind: store.BanChanged, Ban: ban})
			}
		}
	}
	return errors.Join(err, s.publishNotifications(ctx, notifications...))
}

// mergeBans keeps the most recent record of each ban, and returns the bucket's TTL. A full
// bucket drops the automatic bans that expire first.
func (b *banBucket) mergeBans(added []store.Ban, now int64) time.Duration {
	bans := slices.DeleteFunc(*b, func(ban store.Ban) bool { return ban.RetainUntil <= now })
	for _, ban := range added {
		if i := slices.IndexFunc(bans, func(other store.Ban) bool { return other.Client == ban.Client && other.Rule == ban.Rule }); i < 0 {
			bans = append(bans, ban)
		} else if ban.UpdatedAt > bans[i].UpdatedAt {
			bans[i] = ban
		}
	}
	slices.SortStableFunc(bans, func(x, y store.Ban) int {
		if isManual := store.IsManualRule(x.Rule); isManual == store.IsManualRule(y.Rule) {
			return cmp.Compare(y.RetainUntil, x.RetainUntil)
		} else if isManual {
			return -1
		}
		return 1
	})
	*b = bans[:min(len(bans), maxLogEntries)]
	expiresAt := now
	for _, ban := range *b {
		expiresAt = max(expiresAt, ban.RetainUntil)
	}
	return time.Duration(expiresAt-now) * time.Microsecond
}

// ListBans returns the bans in the buckets, and those that only the notification log has,
// where the first release stores them.
func (s *Store) ListBans(context.Context) ([]store.Ban, error) {
	keys := make([]string, banBucketCount)
	for index := range uint32(banBucketCount) {
		keys[index] = s.formatBanBucketKey(index)
	}
	items, err := s.client.GetMulti(keys)
	var bans []store.Ban
	for key, item := range items {
		var bucket banBucket
		if decodeErr := json.Unmarshal(item.Value, &bucket); decodeErr != nil {
			err = fmt.Errorf("memcached item %s: %w", key, decodeErr)
		}
		bans = append(bans, bucket...)
	}
	log, _, logErr := readItem[notificationLog](s.client, s.formatLogKey())
	logged := map[store.Ban]bool{}
	for _, entry := range log.Entries {
		if entry.Notification.Kind == store.BanChanged {
			logged[entry.Notification.Ban] = true
		}
	}
	for _, ban := range bans {
		delete(logged, ban)
	}
	for ban := range logged {
		bans = append(bans, ban)
	}
	return bans, errors.Join(err, logErr)
}
