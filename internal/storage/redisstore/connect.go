package redisstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"gateway/internal/config"
)

const (
	poolSize    = 8 // shared by syncs, heartbeats, scans, bans and admin commands
	dialTimeout = time.Second
)

// clientSettings are the configuration and what connection.detectServerMode has found.
type clientSettings struct {
	config.Redis
	isClusterURL      bool
	omitsSentinelUser bool
	// connectionLifetime, if not zero, bounds the age of connections, and none is opened in advance.
	connectionLifetime time.Duration
}

func (s clientSettings) isSingleAddress() bool {
	return len(s.Cluster) == 0 && s.Sentinel == nil && !s.isClusterURL
}

// getIOTimeout returns the timeout of commands whose context has no deadline.
func (s clientSettings) getIOTimeout() time.Duration { return max(2*s.Timeout, 2*time.Second) }

func (s clientSettings) sendsURLUserToSentinels() bool {
	parsed, err := redis.ParseURL(s.URL)
	return s.Sentinel != nil && s.Sentinel.Username+s.Sentinel.Password == "" && !s.omitsSentinelUser && err == nil && parsed.Username != ""
}

// buildOptions returns options that dial on first use and never retry a command, since the
// script may have run.
func buildOptions(settings clientSettings) (*redis.UniversalOptions, error) {
	parsed, err := redis.ParseURL(cmp.Or(settings.URL, "redis://"))
	if err != nil {
		return nil, errors.New("the Redis URL is not valid") // the library's error would show the password
	}
	options := &redis.UniversalOptions{
		Addrs: []string{parsed.Addr}, Username: parsed.Username, Password: parsed.Password, DB: parsed.DB, TLSConfig: parsed.TLSConfig,
		Protocol: 2, DisableIdentity: true,
		MaxRetries: -1, DialerRetries: 1, ContextTimeoutEnabled: true,
		DialTimeout: dialTimeout, ReadTimeout: settings.getIOTimeout(), WriteTimeout: settings.getIOTimeout(),
		PoolSize: poolSize, PipelinePoolSize: -1, ConnMaxIdleTime: -1, ConnMaxLifetime: settings.connectionLifetime,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	if settings.connectionLifetime == 0 {
		options.MinIdleConns = 2
	}
	if options.TLSConfig != nil {
		options.Dialer = newTLSDialer(options.TLSConfig, settings)
	}
	return options, nil
}

// newClient returns a client without connecting. With Cluster or Sentinel, the URL provides
// only the credentials, the database and whether to use TLS.
func newClient(settings clientSettings) (*client, error) {
	options, err := buildOptions(settings)
	if err != nil {
		return nil, err
	}
	c := &client{settings: settings}
	switch sentinel := settings.Sentinel; {
	case settings.isSingleAddress():
		simple := options.Simple()
		if strings.HasPrefix(strings.ToLower(settings.URL), "unix:") {
			simple.Network = "unix"
		}
		c.UniversalClient = redis.NewClient(simple)
	case sentinel != nil:
		options.Addrs, options.MasterName = slices.Clone(sentinel.Addresses), sentinel.Master
		// A Sentinel without a password accepts any for its default user.
		options.SentinelUsername, options.SentinelPassword = sentinel.Username, cmp.Or(sentinel.Password, options.Password)
		if settings.sendsURLUserToSentinels() {
			options.SentinelUsername = options.Username
		}
		c.UniversalClient = redis.NewFailoverClient(options.Failover())
	default:
		if !settings.isClusterURL {
			options.Addrs = slices.Clone(settings.Cluster) // go-redis appends to it
		}
		c.cluster = redis.NewClusterClient(options.Cluster())
		c.cluster.OnNewNode(func(node *redis.Client) { node.AddHook(clusterSlotsHook{}) })
		c.UniversalClient = c.cluster
	}
	return c, nil
}

// clusterSlotsHook fails CLUSTER SHARDS, so that go-redis falls back to CLUSTER SLOTS. After a
// failover, Redis 7.0 lists the failed master as a shard without slots, and every scan would fail on it.
type clusterSlotsHook struct{}

func (clusterSlotsHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (clusterSlotsHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (clusterSlotsHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error {
		if _, ok := command.(*redis.ClusterShardsCmd); ok {
			command.SetErr(errors.ErrUnsupported)
			return errors.ErrUnsupported
		}
		return next(ctx, command)
	}
}

// selectServerName returns the name that the certificate of the server at address must have.
// A managed Cluster that lists its nodes by IP address gives them all the name in its URL.
func selectServerName(address, urlHost string, settings clientSettings) string {
	host, _, _ := net.SplitHostPort(address)
	if settings.isClusterURL && net.ParseIP(host) != nil && net.ParseIP(urlHost) == nil {
		return urlHost
	}
	return host
}

// syscallTLSConn exposes the underlying socket, which go-redis needs to detect that
// Redis has closed an idle connection. Otherwise the next command fails and looks like
// an outage.
type syscallTLSConn struct{ *tls.Conn }

func (c syscallTLSConn) SyscallConn() (syscall.RawConn, error) {
	if socket, ok := c.NetConn().(syscall.Conn); ok {
		return socket.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}

func newTLSDialer(tlsConfig *tls.Config, settings clientSettings) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		serverConfig := tlsConfig.Clone()
		serverConfig.ServerName = selectServerName(address, tlsConfig.ServerName, settings)
		conn, err := redis.NewDialer(&redis.Options{DialTimeout: dialTimeout, TLSConfig: serverConfig})(ctx, network, address)
		if tlsConn, ok := conn.(*tls.Conn); ok {
			return syscallTLSConn{tlsConn}, err
		}
		return conn, err
	}
}

// noRetryCmd is a command that the Cluster client may redirect, but not retry.
type noRetryCmd struct{ *redis.Cmd }

func (noRetryCmd) NoRetry() bool { return true }

// go-redis has one logger per process, and logs every failed dial. The limiter logs
// outages itself, so those lines go to the debug level.
var setLoggerOnce sync.Once

type debugLogger struct{ log *slog.Logger }

//nolint:forbidigo // This is the library's signature.
func (l debugLogger) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, fmt.Sprintf(format, args...))
}
