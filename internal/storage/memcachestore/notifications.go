package memcachestore

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"gateway/limit/store"
)

const (
	pollInterval    = 200 * time.Millisecond
	notificationTTL = 10e6 // microseconds
	// maxLogEntries keeps the log within memcached's item limit of 1 MB.
	maxLogEntries = 800
)

// notificationLog is one item that holds the recent notifications, and each ban until
// its RetainUntil. Nodes poll a second, small item, which holds its last sequence
// number.
type notificationLog struct {
	Entries []logEntry `json:"Posts"`
}

type logEntry struct {
	Sequence     int64              `json:"Number"` // a timestamp, adjusted to be strictly increasing
	ExpiresAt    int64              `json:"Expires"`
	Notification store.Notification `json:"Notice"`
}

func (s *Store) formatLogKey() string        { return s.prefix + "board" }
func (s *Store) formatLogVersionKey() string { return s.prefix + "bell" }

func (s *Store) publishNotifications(ctx context.Context, notifications ...store.Notification) error {
	now := time.Now().UnixMicro()
	log, err := updateItem(ctx, s.client, s.formatLogKey(), func(log *notificationLog) time.Duration { return log.appendNotifications(notifications, now) })
	if err != nil {
		return err
	}
	return s.client.Set(&memcache.Item{Key: s.formatLogVersionKey(), Value: strconv.AppendInt(nil, log.getLastSequence(), 10), Expiration: toExpiration(time.Minute)})
}

// appendNotifications adds notifications, drops obsolete entries, and returns the log's TTL.
func (l *notificationLog) appendNotifications(notifications []store.Notification, now int64) time.Duration {
	sequence := max(now, l.getLastSequence())
	for _, notification := range notifications {
		l.Entries = slices.DeleteFunc(l.Entries, func(entry logEntry) bool {
			return entry.ExpiresAt < now || supersedesNotification(notification, entry.Notification)
		})
		sequence++
		l.Entries = append(l.Entries, logEntry{Sequence: sequence, ExpiresAt: max(now+notificationTTL, notification.Ban.RetainUntil), Notification: notification})
	}
	l.dropExcessEntries()
	expires := now
	for _, entry := range l.Entries {
		expires = max(expires, entry.ExpiresAt)
	}
	return time.Duration(expires-now) * time.Microsecond
}

// dropExcessEntries drops the oldest entries beyond maxLogEntries. It drops manual bans
// last, and always keeps the newest maxLogEntries/2 entries.
func (l *notificationLog) dropExcessEntries() {
	excessCount, olderCount := len(l.Entries)-maxLogEntries, len(l.Entries)-maxLogEntries/2
	kept := l.Entries[:0]
	for i, entry := range l.Entries {
		isManualBan := entry.Notification.Kind == store.BanChanged && store.IsManualRule(entry.Notification.Ban.Rule)
		if excessCount > 0 && i < olderCount && !isManualBan {
			excessCount--
		} else {
			kept = append(kept, entry)
		}
	}
	l.Entries = kept[max(excessCount, 0):]
}

func supersedesNotification(a, b store.Notification) bool {
	return a.Kind == b.Kind && a.Key == b.Key && a.From == b.From &&
		a.Ban.Rule == b.Ban.Rule && a.Ban.Client == b.Ban.Client && a.Ban.UpdatedAt >= b.Ban.UpdatedAt
}

func (l *notificationLog) getLastSequence() int64 {
	if len(l.Entries) == 0 {
		return 0
	}
	return l.Entries[len(l.Entries)-1].Sequence
}

// Subscribe polls for notifications until a read fails.
func (s *Store) Subscribe(ctx context.Context, handle func(store.Notification)) error {
	log, _, err := readItem[notificationLog](s.client, s.formatLogKey())
	if err != nil {
		return err
	}
	handle(store.Notification{Kind: store.Subscribed})
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for deliveredSequence, lastVersion := log.getLastSequence(), int64(0); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-poll.C:
		}
		version, _, err := readItem[int64](s.client, s.formatLogVersionKey())
		if err == nil && version != lastVersion {
			lastVersion = version
			deliveredSequence, err = s.deliverNewEntries(deliveredSequence, handle)
		}
		if err != nil {
			return err
		}
	}
}

// deliverNewEntries delivers the entries after deliveredSequence, and returns the last sequence number.
func (s *Store) deliverNewEntries(deliveredSequence int64, handle func(store.Notification)) (int64, error) {
	log, _, err := readItem[notificationLog](s.client, s.formatLogKey())
	if len(log.Entries) >= maxLogEntries && log.Entries[len(log.Entries)-maxLogEntries/2].Sequence > deliveredSequence {
		handle(store.Notification{Kind: store.Subscribed}) // entries may have been dropped unread
	}
	for _, entry := range log.Entries {
		if entry.Sequence > deliveredSequence {
			handle(entry.Notification)
		}
	}
	return max(deliveredSequence, log.getLastSequence()), err
}
