package redisstore

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"gateway/internal/config"
	"gateway/internal/testutil/limittest"
	"gateway/internal/testutil/testenv"
	"gateway/limit"
	"gateway/limit/store"
)

func requireNoError(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func getAdminClient(t *testing.T, server *testenv.Process) *client {
	return openStore(t, newConfig(server)).getClient()
}

func TestDocumentedACLIsTested(t *testing.T) {
	text, err := os.ReadFile("../../../docs/two-tier.md")
	requireNoError(t, err)
	for _, permissions := range []string{aclPermissions, clusterACLPermissions, sentinelACLPermissions} {
		if !strings.Contains(strings.Join(strings.Fields(string(text)), " "), permissions) {
			t.Errorf("docs/two-tier.md does not list %q", permissions)
		}
	}
}

// assertAuxiliaryKeysWork uses the purge log and the shared secret.
func assertAuxiliaryKeysWork(t *testing.T, cfg config.Redis) {
	t.Helper()
	cfg.Prefix, cfg.Timeout = "gateway", 5*time.Second
	purges, err := OpenPurgeLog(cfg)
	requireNoError(t, err)
	defer purges.Close()
	start, err := purges.Read(t.Context(), "")
	requireNoError(t, err, purges.Append(t.Context(), []string{"record"}))
	batch, err := purges.Read(t.Context(), start.Cursor)
	if requireNoError(t, err); len(batch.Records) != 1 {
		t.Errorf("read %q, expected one record", batch.Records)
	}
	_, err = purges.Read(t.Context(), batch.Cursor) // times out, and verifies the cursor
	requireNoError(t, err)

	s := openStore(t, cfg)
	s.detectServerMode(t.Context())
	for _, candidate := range []string{"first", "second"} {
		if secret, err := s.LoadOrStoreSecret(t.Context(), []byte(candidate)); err != nil || string(secret) != "first" {
			t.Errorf("the secret is %q, error %v", secret, err)
		}
	}
}

func TestClusterBehindURL(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		_, nodes := startCluster(t, size)
		cfg := config.Redis{URL: "redis://limiter:pw@" + nodes[0].Addr}
		cluster := newStoreFactory(t, cfg).StartCluster(t, 0, limittest.NewRuleFactory(limit.FixedWindow))
		limittest.AssertExactLimit(t, cluster, "")
		if failures := cluster[0].Stats().StoreFailures; failures > 0 {
			t.Errorf("%d nodes: %d failures", size, failures)
		}
		assertAuxiliaryKeysWork(t, cfg)
	}
}

func TestServerName(t *testing.T) {
	for _, test := range []struct {
		address, urlHost, expected string
		isClusterURL               bool
	}{
		{"10.0.0.1:6379", "cache.test", "cache.test", true},
		{"node1.cache.test:6379", "cache.test", "node1.cache.test", true},
		{"10.0.0.1:6379", "10.0.0.2", "10.0.0.1", true},
		{"10.0.0.1:6379", "localhost", "10.0.0.1", false},
	} {
		if actual := selectServerName(test.address, test.urlHost, clientSettings{isClusterURL: test.isClusterURL}); actual != test.expected {
			t.Errorf("%+v: got %s", test, actual)
		}
	}
}

// One of the three shards holds the membership list.
func TestFailedShardAffectsOnlyItsKeys(t *testing.T) {
	t.Parallel()
	cfg, nodes := startCluster(t, 3, "--cluster-require-full-coverage", "no", "--cluster-node-timeout", "600000")
	for i, node := range nodes {
		t.Run(fmt.Sprint("killed ", i), func(t *testing.T) {
			cfg.Prefix = fmt.Sprint("gateway:", i)
			// The prefix determines the slot of the membership list. Shard 1 is chosen to hold it.
			for i == 1 && findMembershipShard(t, cfg) != node.Addr {
				cfg.Prefix += "x"
			}
			newStoreFactory(t, cfg).AssertShardFailureIsIsolated(t, node.Addr, node.Kill, func() {
				node.Restart()
				waitForClusterReady(t, getAdminClient(t, node))
			})
		})
	}
}

func findMembershipShard(t *testing.T, cfg config.Redis) string {
	s := openStore(t, cfg)
	s.detectServerMode(t.Context())
	return findMasterAddress(s.getClient(), s.membershipKey)
}

func TestClusterReplicaPromotion(t *testing.T) {
	t.Parallel()
	args := []string{"--cluster-node-timeout", "2000", "--cluster-require-full-coverage", "no", "--repl-diskless-sync-delay", "0"}
	cfg, nodes := startCluster(t, 3, args...)
	master := nodes[0]
	for cfg.Prefix = "gateway:"; findMembershipShard(t, cfg) != master.Addr; {
		cfg.Prefix += "x"
	}
	replica, busPort := startClusterNode(t, args...)
	masterClient, replicaClient := getAdminClient(t, master), getAdminClient(t, replica)
	host, port, _ := net.SplitHostPort(replica.Addr)
	for _, node := range nodes {
		requireNoError(t, getAdminClient(t, node).Do(t.Context(), "cluster", "meet", host, port, busPort).Err())
	}
	testenv.WaitUntil(t, "the replica to know its master", func() bool {
		return replicaClient.ClusterReplicate(t.Context(), masterClient.ClusterMyID(t.Context()).Val()).Err() == nil
	})
	replica.WaitForLog("Finished with success")
	for _, node := range nodes {
		voter := getAdminClient(t, node)
		testenv.WaitUntil(t, "every master to know the replica", func() bool { return strings.Contains(voter.ClusterNodes(t.Context()).Val(), "slave") })
	}

	cluster := newStoreFactory(t, cfg).StartCluster(t, faultTimeout, limittest.NewRuleFactory(limit.FixedWindow))
	const clientCount = 20
	for i := range clientCount {
		cluster.AssertAdmitted(t, fmt.Sprint("client ", i), 90, 90)
	}
	offset := regexp.MustCompile(`master_repl_offset:\d+`)
	testenv.WaitUntil(t, "the replica to catch up", func() bool {
		return offset.FindString(masterClient.Info(t.Context(), "replication").Val()) == offset.FindString(replicaClient.Info(t.Context(), "replication").Val())
	})
	master.Kill()
	replica.WaitForLog("Failover election won")
	cluster.WaitUntilConverged(t)
	for i := range clientCount {
		cluster.AssertAdmitted(t, fmt.Sprint("client ", i), 30, 10)
	}
	limittest.AssertExactLimit(t, cluster, "afterwards ")
}

// A slot in migration answers ASK for a new key, and the client must send ASKING to the target.
func TestClusterSlotMigration(t *testing.T) {
	t.Parallel()
	cfg, nodes := startCluster(t, 3)
	s, requests := openStore(t, cfg), generateRequests(0)[:1]
	s.detectServerMode(t.Context())
	source, target := nodes[0], nodes[1]
	for s.FindShard(requests[0].Key) != source.Addr {
		requests[0].Key.Rule++
	}
	sourceClient, targetClient := getAdminClient(t, source), getAdminClient(t, target)
	slot := sourceClient.ClusterKeySlot(t.Context(), s.counterPrefix+requests[0].Key.String()).Val()
	requireNoError(t,
		targetClient.Do(t.Context(), "cluster", "setslot", slot, "importing", sourceClient.ClusterMyID(t.Context()).Val()).Err(),
		sourceClient.Do(t.Context(), "cluster", "setslot", slot, "migrating", targetClient.ClusterMyID(t.Context()).Val()).Err(),
		s.SyncCounters(t.Context(), requests))
}

// startForwarder returns an address that leads new connections to *target, as a DNS name or a
// virtual IP address does. Established connections stay with their server.
func startForwarder(t *testing.T, target *atomic.Pointer[testenv.Process]) string {
	listener, err := net.Listen("tcp", testenv.ReserveAddr(t))
	requireNoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	copyAndClose := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for {
			downstream, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := net.Dial("tcp", target.Load().Addr)
			if err != nil {
				_ = downstream.Close()
				continue
			}
			go copyAndClose(upstream, downstream)
			go copyAndClose(downstream, upstream)
		}
	}()
	return listener.Addr().String()
}

func TestAddressMovesWhileOldMasterStaysUp(t *testing.T) {
	t.Parallel()
	for _, closesCommandConnections := range []bool{true, false} {
		t.Run(fmt.Sprint("command connections closed: ", closesCommandConnections), func(t *testing.T) {
			t.Parallel()
			oldMaster, newMaster := testenv.StartRedis(t), testenv.StartRedis(t)
			var target atomic.Pointer[testenv.Process]
			target.Store(oldMaster)
			cfg := config.Redis{URL: "redis://" + startForwarder(t, &target)}
			cluster := newStoreFactory(t, cfg).StartCluster(t, faultTimeout, limittest.NewRuleFactory(limit.FixedWindow))

			target.Store(newMaster)
			if closesCommandConnections {
				requireNoError(t, getAdminClient(t, oldMaster).ClientKillByFilter(t.Context(), "TYPE", "normal").Err())
			}
			observer := openStore(t, newConfig(newMaster))
			testenv.WaitUntil(t, "every subscription to move", func() bool {
				return observer.getClient().PubSubNumSub(t.Context(), observer.channel).Val()[observer.channel] == int64(len(cluster))
			})
			testenv.WaitUntil(t, "every gateway to join on the new master", func() bool {
				list, err := observer.SendHeartbeat(t.Context(), store.Heartbeat{From: 1, Leaving: true})
				return err == nil && len(list.Members) == len(cluster)
			})
			cluster.WaitUntilConverged(t)
			limittest.AssertExactLimit(t, cluster, "")
			requireNoError(t, cluster[0].BanClient(time.Now(), limit.ParseClient("192.0.2.1"), time.Hour))
			cluster.WaitUntil(t, "the ban to spread", func(g *limittest.Gateway) bool { return g.CountBans(time.Now()) == 1 })
		})
	}
}

func TestSentinelCredentials(t *testing.T) {
	t.Parallel()
	master := testenv.StartRedis(t, strings.Fields("--requirepass pw --user limiter on >pw "+aclPermissions)...)
	host, port, _ := net.SplitHostPort(master.Addr)
	for name, test := range map[string]struct {
		users      string
		configured config.Sentinel
	}{
		"url":      {users: "--requirepass admin --user limiter on >pw " + sentinelACLPermissions},
		"own":      {users: "--requirepass admin --user watcher on >other " + sentinelACLPermissions, configured: config.Sentinel{Username: "watcher", Password: "other"}},
		"password": {users: "--requirepass admin", configured: config.Sentinel{Password: "admin"}},
	} {
		sentinel := testenv.StartRedis(t, strings.Fields("--sentinel "+test.users)...)
		control := redis.NewSentinelClient(&redis.Options{Addr: sentinel.Addr, Password: "admin"})
		requireNoError(t, control.Monitor(t.Context(), "main", host, port, "1").Err(), control.Set(t.Context(), "main", "auth-pass", "pw").Err(), control.Close())
		test.configured.Master, test.configured.Addresses = "main", []string{sentinel.Addr}
		assertExactLimit(t, config.Redis{URL: "redis://limiter:pw@", Prefix: "gateway:" + name, Sentinel: &test.configured})
	}
}

// Each sync reads and writes the whole log, so its size determines the cost.
func TestSlidingLogSizeIsBounded(t *testing.T) {
	t.Parallel()
	const count, entrySize, maxEntries = 9_999, 16, 512
	cfg := newConfig(testenv.StartRedis(t))
	observer := openStore(t, cfg)
	rule := &limit.Rule{Algorithm: limit.SlidingLog, Count: count, Period: 10 * time.Minute, SyncAt: 0.8}
	cluster := limittest.Cluster{limittest.NewGateway(t, limit.Options{Store: openStore(t, cfg)}, rule)}
	cluster.WaitUntilConverged(t)
	cluster.AssertAdmitted(t, "client", count+100, count)
	key := observer.getClient().Keys(t.Context(), observer.counterPrefix+"*").Val()[0]
	if size := observer.getClient().StrLen(t.Context(), key).Val(); size > entrySize*maxEntries+200 {
		t.Errorf("the counter has %d bytes, expected at most %d entries", size, maxEntries)
	}
}
