package redisstore

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// connection holds the current client. It replaces the client when Redis turns out to need
// other options, or when the configured address leads to another server.
type connection struct {
	current atomic.Pointer[client]

	mu       sync.Mutex
	isClosed bool
	previous *client // stays open briefly, for commands in flight
}

// client is a go-redis client with the settings that it was built from.
type client struct {
	redis.UniversalClient
	settings clientSettings
	cluster  *redis.ClusterClient // the same client, or nil
	// hasSlotMap is set once cluster has loaded its slot map. From then on a lookup does no I/O.
	hasSlotMap atomic.Bool
}

func openConnection(settings clientSettings) (*connection, error) {
	first, err := newClient(settings)
	if err != nil {
		return nil, err
	}
	c := &connection{}
	c.current.Store(first)
	return c, nil
}

func (c *connection) getClient() *client { return c.current.Load() }

// Close closes the connections.
func (c *connection) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isClosed = true
	if c.previous != nil {
		_ = c.previous.Close() // its timer may have closed it already
	}
	return c.getClient().Close()
}

// replaceClient replaces old, if it is still current, with a client that has no connections yet.
func (c *connection) replaceClient(old *client, settings clientSettings) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed || c.getClient() != old {
		return
	}
	if next, err := newClient(settings); err == nil { // the URL was valid for old
		c.current.Store(next)
		c.previous = old
		time.AfterFunc(settings.getIOTimeout(), func() { _ = old.Close() })
	}
}

// detectServerMode adapts the client to what the configuration does not say: that the URL names
// a Cluster, or that the Sentinels do not have the URL's user. It changes nothing while Redis is down.
func (c *connection) detectServerMode(ctx context.Context) {
	current := c.getClient()
	switch settings := current.settings; {
	case settings.isSingleAddress() && isClusterNode(ctx, current):
		settings.isClusterURL = true
		c.replaceClient(current, settings)
	case settings.sendsURLUserToSentinels() && rejectsURLUser(ctx, settings):
		settings.omitsSentinelUser = true
		c.replaceClient(current, settings)
	}
	c.loadSlotMap(ctx)
}

// loadSlotMap loads a Cluster's slot map, unless it is loaded already.
func (c *connection) loadSlotMap(ctx context.Context) {
	if current := c.getClient(); current.cluster != nil && !current.hasSlotMap.Load() {
		if _, err := current.cluster.MasterForKey(ctx, current.settings.Prefix); err == nil {
			current.hasSlotMap.Store(true)
		}
	}
}

// isClusterNode runs an empty script on two keys of different slots, which needs no further ACL permission.
func isClusterNode(ctx context.Context, c *client) bool {
	prefix := c.settings.Prefix + formatVersion
	err := c.Eval(ctx, "return 0", []string{prefix + "probe:{a}", prefix + "probe:{b}"}).Err()
	return redis.HasErrorPrefix(err, "CROSSSLOT") || redis.HasErrorPrefix(err, "CLUSTERDOWN")
}

// rejectsURLUser reports whether a Sentinel refuses the URL's user name and password.
func rejectsURLUser(ctx context.Context, settings clientSettings) bool {
	options, err := buildOptions(settings)
	if err != nil {
		return false
	}
	addresses := settings.Sentinel.Addresses
	results := make(chan error, len(addresses))
	for _, address := range addresses {
		simple := options.Simple()
		simple.Addr, simple.DB, simple.MinIdleConns = address, 0, 0
		sentinel := redis.NewSentinelClient(simple)
		defer sentinel.Close() // interrupts the pings that are still in flight
		go func() { results <- sentinel.Ping(ctx).Err() }()
	}
	for range addresses {
		err := <-results
		if _, isReply := errors.AsType[redis.Error](err); err == nil || isReply {
			return redis.HasErrorPrefix(err, "WRONGPASS")
		}
	}
	return false
}

// reloadClusterOnError returns err. If it is not nil, it reloads a Cluster's slot map:
// a replica may have been promoted, and go-redis would not notice for a minute.
func (c *connection) reloadClusterOnError(ctx context.Context, err error) error {
	if cluster := c.getClient().cluster; err != nil && cluster != nil {
		cluster.ReloadState(context.WithoutCancel(ctx))
	}
	return err
}
