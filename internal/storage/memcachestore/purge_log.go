package memcachestore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"gateway/internal/config"
	"gateway/internal/storage/purgelog"
	"gateway/internal/syncutil"
)

const (
	purgePollInterval = 100 * time.Millisecond
	purgeRecordTTL    = time.Hour
	// maxMissingRecordPolls is how often a reader looks for a record whose number is taken, before it reports a gap.
	maxMissingRecordPolls = 10
)

// PurgeLog is a purgelog.Log in memcached: a counter, and one item for each record, named by its number.
// The counter starts at the time in microseconds, so a reader sees a gap if memcached has lost it.
type PurgeLog struct {
	client     *memcache.Client
	counterKey string
}

// OpenPurgeLog returns a PurgeLog without connecting.
func OpenPurgeLog(cfg config.Memcached) (*PurgeLog, error) {
	store, err := Open(cfg)
	if err != nil {
		return nil, err
	}
	return &PurgeLog{client: store.client, counterKey: store.prefix + "purges"}, nil
}

// Close implements purgelog.Log.
func (l *PurgeLog) Close() error { return l.client.Close() }

func (l *PurgeLog) formatRecordKey(number uint64) string {
	return l.counterKey + ":" + strconv.FormatUint(number, 10)
}

// incrementCounter creates the counter if it is missing, and returns its value after adding delta.
func (l *PurgeLog) incrementCounter(delta uint64) (uint64, error) {
	value, err := l.client.Increment(l.counterKey, delta)
	if !errors.Is(err, memcache.ErrCacheMiss) {
		return value, err
	}
	err = l.client.Add(&memcache.Item{Key: l.counterKey, Value: strconv.AppendInt(nil, time.Now().UnixMicro(), 10)})
	if err != nil && !errors.Is(err, memcache.ErrNotStored) {
		return 0, err
	}
	return l.client.Increment(l.counterKey, delta)
}

// Append implements purgelog.Log.
func (l *PurgeLog) Append(_ context.Context, records []string) error {
	last, err := l.incrementCounter(uint64(len(records)))
	for i := 0; i < len(records) && err == nil; i++ {
		key := l.formatRecordKey(last - uint64(len(records)-1-i))
		err = l.client.Set(&memcache.Item{Key: key, Value: []byte(records[i]), Expiration: toExpiration(purgeRecordTTL)})
	}
	return err
}

// Read implements purgelog.Log.
func (l *PurgeLog) Read(ctx context.Context, cursor string) (purgelog.Batch, error) {
	position, _ := strconv.ParseUint(cursor, 10, 64) // 0 for an empty cursor, which is a gap
	for pollCount := 1; ; pollCount++ {
		last, err := l.readCounter()
		if err != nil {
			return purgelog.Batch{}, err
		}
		if last < position || last-position > purgelog.MaxRecords || last > position && pollCount > maxMissingRecordPolls {
			return purgelog.Batch{Cursor: strconv.FormatUint(last, 10), HasGap: true}, nil
		}
		records, err := l.readRecords(position+1, min(last, position+purgelog.MaxBatch))
		if err != nil || len(records) > 0 {
			return purgelog.Batch{Records: records, Cursor: strconv.FormatUint(position+uint64(len(records)), 10)}, err
		}
		if !syncutil.Sleep(ctx, purgePollInterval) {
			return purgelog.Batch{}, ctx.Err()
		}
		if last == position {
			return purgelog.Batch{Cursor: cursor}, nil
		}
	}
}

func (l *PurgeLog) readCounter() (uint64, error) {
	item, err := l.client.Get(l.counterKey)
	if errors.Is(err, memcache.ErrCacheMiss) {
		return l.incrementCounter(0)
	}
	if err != nil {
		return 0, err
	}
	value, err := strconv.ParseUint(strings.TrimSpace(string(item.Value)), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("memcached item %s: %w", l.counterKey, err)
	}
	return value, nil
}

// readRecords returns the records numbered first to last, up to the first that is missing.
func (l *PurgeLog) readRecords(first, last uint64) (records []string, err error) {
	var keys []string
	for number := first; number <= last; number++ {
		keys = append(keys, l.formatRecordKey(number))
	}
	items, err := l.client.GetMulti(keys)
	for _, key := range keys {
		if items[key] == nil {
			break
		}
		records = append(records, string(items[key].Value))
	}
	return records, err
}
