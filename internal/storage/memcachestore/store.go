// Package memcachestore keeps the limiter's shared state in memcached. It reads an
// item, applies the functions of package store, and writes it back with
// compare-and-swap. Memcached has no publish/subscribe, so notifications are polled
// and nodes have no local quota.
package memcachestore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"gateway/internal/config"
	"gateway/limit/meter"
	"gateway/limit/store"
)

const (
	// formatVersion is part of every key, so that incompatible versions do not share data.
	formatVersion         = ":v1:"
	maxConcurrentRequests = 8
	membershipTTL         = time.Minute
	resetCounterTTL       = time.Minute // until every node has the notification
)

// Store is a store.Store.
type Store struct {
	client  *memcache.Client
	servers serverSelector
	prefix  string
}

// Open returns a Store without connecting, so it succeeds while memcached is down.
func Open(cfg config.Memcached) (*Store, error) {
	if len(cfg.Addresses) == 0 {
		return nil, errors.New("memcached has no addresses")
	}
	client := memcache.NewFromSelector(serverSelector(cfg.Addresses))
	client.Timeout, client.MaxIdleConns = max(2*cfg.Timeout, time.Second), 2*maxConcurrentRequests
	return &Store{client: client, servers: cfg.Addresses, prefix: cfg.Prefix + formatVersion}, nil
}

// Close closes the connections.
func (s *Store) Close() error { return s.client.Close() }

// SupportsRevocation is false: notifications are polled.
func (s *Store) SupportsRevocation() bool { return false }

// ScanKeys lists nothing. Memcached cannot enumerate keys, and without local quota no scan is needed.
func (s *Store) ScanKeys(context.Context, func([]store.Key) error) error { return nil }

func (s *Store) formatCounterKey(key store.Key) string { return s.prefix + "use:" + key.String() }

func (s *Store) formatMembershipKey() string { return s.prefix + "roster" }

// SyncCounters applies the requests, up to maxConcurrentRequests at a time.
func (s *Store) SyncCounters(ctx context.Context, requests []store.SyncRequest) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var workers sync.WaitGroup
	for first := range min(maxConcurrentRequests, len(requests)) {
		workers.Go(func() {
			for i := first; i < len(requests); i += maxConcurrentRequests {
				if err := s.applyRequest(ctx, &requests[i]); err != nil {
					cancel(err)
				}
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}

func (s *Store) applyRequest(ctx context.Context, request *store.SyncRequest) error {
	if request.Params == nil {
		return nil // there is no revocation to acknowledge
	}
	var freed bool
	_, err := updateItem(ctx, s.client, s.formatCounterKey(request.Key), func(counter *store.SharedCounter) time.Duration {
		freed = counter.ApplyRequest(request)
		return time.Duration(counter.ExpiresAt(request)-request.Now) * time.Microsecond
	})
	if err != nil || !freed {
		return err
	}
	return s.publishNotifications(ctx, store.Notification{Kind: store.QuotaRevoked, Key: request.Key, From: request.From})
}

// SendHeartbeat updates the membership item. Memcached's clock is too coarse, so it uses the local time.
func (s *Store) SendHeartbeat(ctx context.Context, heartbeat store.Heartbeat) (store.Membership, error) {
	list, err := updateItem(ctx, s.client, s.formatMembershipKey(), func(membership *store.Membership) time.Duration {
		membership.ApplyHeartbeat(heartbeat, time.Now().UnixMicro())
		return membershipTTL
	})
	if err != nil {
		return list, s.classifyHeartbeatError(err)
	}
	return list, nil
}

// PublishRescan does nothing: nodes have no local quota.
func (s *Store) PublishRescan(context.Context) error { return nil }

// ResetKeys clears the counters' usage, and then notifies every node.
func (s *Store) ResetKeys(ctx context.Context, keys []store.Key) error {
	notifications := make([]store.Notification, len(keys))
	for i, key := range keys {
		if _, err := updateItem(ctx, s.client, s.formatCounterKey(key), func(counter *store.SharedCounter) time.Duration {
			counter.Usage = meter.Usage{}
			return resetCounterTTL
		}); err != nil {
			return err
		}
		notifications[i] = store.Notification{Kind: store.KeyReset, Key: key}
	}
	return s.publishNotifications(ctx, notifications...)
}
