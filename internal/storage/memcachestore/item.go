package memcachestore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"path/filepath"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

// readItem decodes an item's JSON. For a missing item it returns the zero value and a nil item.
func readItem[T any](client *memcache.Client, name string) (value T, item *memcache.Item, err error) {
	item, err = client.Get(name)
	if errors.Is(err, memcache.ErrCacheMiss) {
		return value, nil, nil
	}
	if err != nil {
		return value, nil, err
	}
	if err := json.Unmarshal(item.Value, &value); err != nil {
		return value, nil, fmt.Errorf("memcached item %s: %w", name, err)
	}
	return value, item, nil
}

// updateItem applies modify to an item with compare-and-swap, and retries on a
// conflict. modify returns the item's TTL.
func updateItem[T any](ctx context.Context, client *memcache.Client, name string, modify func(*T) time.Duration) (value T, err error) {
	for ctx.Err() == nil {
		var item *memcache.Item
		if value, item, err = readItem[T](client, name); err != nil {
			return value, err
		}
		write := client.CompareAndSwap
		if item == nil {
			item, write = &memcache.Item{Key: name}, client.Add
		}
		item.Expiration = toExpiration(modify(&value))
		if item.Value, err = json.Marshal(value); err != nil {
			return value, err
		}
		err = write(item)
		if !errors.Is(err, memcache.ErrCASConflict) && !errors.Is(err, memcache.ErrNotStored) && !errors.Is(err, memcache.ErrCacheMiss) {
			return value, err
		}
	}
	return value, ctx.Err()
}

// toExpiration converts ttl to seconds or, from 30 days, to the Unix time that memcached expects.
func toExpiration(ttl time.Duration) int32 {
	ttl += 2 * time.Second // its clock ticks once a second
	if ttl < 30*24*time.Hour {
		return int32(ttl / time.Second)
	}
	return int32(min(time.Now().Add(ttl).Unix(), 1<<31-1))
}

// serverSelector distributes keys over addresses. The library's ServerList resolves
// names once, at startup, and fails if it cannot.
type serverSelector []string

func (s serverSelector) PickServer(key string) (net.Addr, error) {
	return serverAddr(s.findAddress(key)), nil
}

func (s serverSelector) findAddress(key string) string {
	return s[crc32.ChecksumIEEE([]byte(key))%uint32(len(s))]
}

func (s serverSelector) Each(visit func(net.Addr) error) error {
	for _, server := range s {
		if err := visit(serverAddr(server)); err != nil {
			return err
		}
	}
	return nil
}

type serverAddr string

func (a serverAddr) String() string { return string(a) }

func (a serverAddr) Network() string {
	if filepath.IsAbs(string(a)) {
		return "unix"
	}
	return "tcp"
}
