package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"gateway/internal/syncutil"
	"gateway/limit/store"
)

const (
	// subscriptionIdleTimeout is how long the subscription may be idle before a PING, and
	// how long the PING or a probe message may go unanswered.
	subscriptionIdleTimeout = 2 * time.Second

	probeInterval = 500 * time.Millisecond
	// probesPerDial makes every so many probes use a new connection, which resolves the address again.
	probesPerDial = 6
	// forwardedProbeTimeout applies to a probe that had no subscriber on the server that received it.
	// It can still arrive through replication or a proxy.
	forwardedProbeTimeout = 250 * time.Millisecond
)

var errAddressMoved = errors.New("the Redis address now leads to another server than the subscription")

// Subscribe delivers notifications until the subscription fails. It returns instead of
// letting go-redis resubscribe, because the limiter must know that notifications may
// have been lost.
func (s *Store) Subscribe(ctx context.Context, handle func(store.Notification)) error {
	var prober sync.WaitGroup
	defer prober.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	subscribeCtx, cancelSubscribe := context.WithTimeout(ctx, subscriptionIdleTimeout)
	defer cancelSubscribe()

	s.detectServerMode(subscribeCtx)
	current, probeChannel := s.getClient(), s.channel+":probe:"+rand.Text()
	subscription := current.Subscribe(ctx)
	defer subscription.Close()
	defer context.AfterFunc(ctx, func() { _ = subscription.Close() })() // interrupts a blocked read
	// A Cluster forwards messages to all nodes. go-redis connects to the master of the first
	// channel's slot, so the random name selects another node when one has failed.
	if err := subscription.Subscribe(subscribeCtx, probeChannel); err != nil {
		return s.reloadClusterOnError(ctx, err)
	}
	if err := subscription.Subscribe(subscribeCtx, s.channel); err != nil {
		return err
	}

	probeReceived := syncutil.NewNotifier()
	for pinged := false; ; {
		received, err := subscription.ReceiveTimeout(ctx, subscriptionIdleTimeout)
		isIdle := errors.Is(err, os.ErrDeadlineExceeded) && !pinged
		if pinged = isIdle; isIdle {
			err = subscription.Ping(ctx)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			return err
		}
		switch received := received.(type) {
		case *redis.Subscription:
			if received.Channel == s.channel {
				handle(store.Notification{Kind: store.Subscribed})
			} else if current.cluster == nil {
				prober.Go(func() {
					if waitUntilProbeIsLost(ctx, current, probeChannel, probeReceived) {
						s.replaceClient(current, current.settings)
						cancel(errAddressMoved)
					}
				})
			}
		case *redis.Message:
			if received.Channel == probeChannel {
				probeReceived.Notify()
			} else if notification, ok := parseNotification(received.Payload); ok {
				handle(notification)
			}
		}
	}
}

// waitUntilProbeIsLost publishes messages to the subscription, until one does not arrive (true)
// or ctx is done (false). A PING cannot detect a former master that is still running.
func waitUntilProbeIsLost(ctx context.Context, c *client, channel string, probeReceived syncutil.Notifier) bool {
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for probeCount := 1; ; probeCount++ {
		select {
		case <-ctx.Done():
			return false
		case <-probeReceived: // its PUBLISH had timed out
			continue
		case <-ticker.C:
		}
		subscriberCount, err := publishProbe(ctx, c, channel, probeCount%probesPerDial == 0 && c.settings.isSingleAddress())
		if err != nil {
			continue // the heartbeat reports an outage
		}
		timeout := subscriptionIdleTimeout
		if subscriberCount == 0 {
			timeout = max(forwardedProbeTimeout, min(c.settings.Timeout, time.Second))
		}
		select {
		case <-ctx.Done():
			return false
		case <-probeReceived:
		case <-time.After(timeout):
			return true
		}
	}
}

func publishProbe(ctx context.Context, c *client, channel string, usesNewConnection bool) (subscriberCount int64, err error) {
	if usesNewConnection {
		settings := c.settings
		settings.connectionLifetime = probeInterval
		if c, err = newClient(settings); err != nil {
			return 0, err
		}
		defer c.Close()
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return c.Publish(ctx, channel, "").Result()
}
