package redisstore

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"gateway/internal/config"
	"gateway/internal/testutil/limittest"
	"gateway/internal/testutil/testenv"
	"gateway/limit"
)

func assertExactLimit(t *testing.T, cfg config.Redis) {
	t.Helper()
	limittest.AssertExactLimit(t, newStoreFactory(t, cfg).StartCluster(t, 0, limittest.NewRuleFactory(limit.TokenBucket)), "")
}

func TestUnixSocketAndPassword(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(testenv.CreateTempDir(t), "redis.sock")
	testenv.StartRedis(t, "--unixsocket", socket, "--requirepass", "s3cret")
	assertExactLimit(t, config.Redis{URL: "unix://:s3cret@" + socket})
}

func TestValkey(t *testing.T) {
	t.Parallel()
	if _, installed := testenv.FindProgram("valkey-server"); !installed {
		t.Skip("valkey-server is not installed, and not every distribution has it")
	}
	cfg := newConfig(testenv.StartRedisProgram(t, "valkey-server"))
	limittest.RunTimelines(t, openStore(t, cfg))
	runSuite(t, cfg)
}

// The user has exactly the permissions that docs/two-tier.md lists.
const (
	aclPermissions         = "~gateway:* &gateway:* +eval +evalsha +get +mget +set +del +scan +time +publish +subscribe +ping +select +xadd +xread +xrange +xrevrange"
	clusterACLPermissions  = "+cluster|slots +command +asking"
	sentinelACLPermissions = "allchannels +subscribe +ping +sentinel|get-master-addr-by-name +sentinel|sentinels"
)

func TestACLUser(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, strings.Fields("--user limiter on >pw "+aclPermissions+" --user nopubsub on >pw ~* resetchannels +@all --user default off")...)
	assertExactLimit(t, config.Redis{URL: "redis://limiter:pw@" + server.Addr + "/2"})
	assertAuxiliaryKeysWork(t, config.Redis{URL: "redis://limiter:pw@" + server.Addr})

	for user, cause := range map[string]string{"limiter:wrong": "WRONGPASS", "nopubsub:pw": "may not PUBLISH"} {
		options := limit.Options{Store: openStore(t, config.Redis{URL: "redis://" + user + "@" + server.Addr})}
		cluster := limittest.Cluster{limittest.NewGateway(t, options, limittest.NewRuleFactory(limit.FixedWindow)())}
		cluster.WaitUntil(t, cause+" to be logged", func(g *limittest.Gateway) bool { return g.CountLogMatches(cause) == 1 })
		cluster.AssertAdmitted(t, "client", 120, 100)
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	certServer := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1
	certServer.Close()
	key, err := x509.MarshalPKCS8PrivateKey(certServer.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	dir := testenv.CreateSite(t, map[string]string{
		"cert.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certServer.Certificate().Raw})),
		"key.pem":  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	})
	port := strconv.Itoa(testenv.ReservePort(t))
	server := testenv.StartRedis(t, "--tls-port", port, "--tls-auth-clients", "no",
		"--tls-cert-file", filepath.Join(dir, "cert.pem"), "--tls-key-file", filepath.Join(dir, "key.pem"))
	cfg := config.Redis{URL: "rediss://127.0.0.1:" + port}

	verifyingClient := openStore(t, cfg).getClient()
	testenv.WaitUntil(t, "an unknown certificate to be refused", func() bool {
		return errors.As(verifyingClient.Ping(t.Context()).Err(), new(*tls.CertificateVerificationError))
	})
	cfg.URL += "?skip_verify=true"
	assertExactLimit(t, cfg)
	assertSurvivesIdleClose(t, cfg, server)
	assertSurvivesIdleClose(t, newConfig(server), server)
}

// assertSurvivesIdleClose makes Redis close the connections, as its `timeout` setting does.
func assertSurvivesIdleClose(t *testing.T, cfg config.Redis, server *testenv.Process) {
	s, adminClient := openStore(t, cfg), openStore(t, newConfig(server)).getClient()
	for round := range 3 {
		if err := s.SyncCounters(t.Context(), generateRequests(0)[:1]); err != nil {
			t.Fatalf("%s, closed %d times: %v", cfg.URL, round, err)
		}
		if err := adminClient.ClientKillByFilter(t.Context(), "TYPE", "normal").Err(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	master := testenv.StartRedis(t, "--repl-diskless-sync-delay", "0")
	host, port, _ := net.SplitHostPort(master.Addr)
	replica := testenv.StartRedis(t, "--replicaof", host, port)
	replica.WaitForLog("Finished with success")
	sentinel := testenv.StartRedis(t, "--sentinel")
	control := redis.NewSentinelClient(&redis.Options{Addr: sentinel.Addr})
	defer control.Close()
	for _, command := range []*redis.StringCmd{
		control.Monitor(t.Context(), "main", host, port, "1"),
		control.Set(t.Context(), "main", "down-after-milliseconds", "2000"),
	} {
		if err := command.Err(); err != nil {
			t.Fatal(err)
		}
	}
	sentinel.WaitForLog("+slave")

	cfg := config.Redis{Sentinel: &config.Sentinel{Master: "main", Addresses: []string{sentinel.Addr}}}
	cluster := newStoreFactory(t, cfg).StartCluster(t, faultTimeout, limittest.NewRuleFactory(limit.FixedWindow))
	cluster.AssertAdmitted(t, "client", 90, 90)
	masterStore, replicaStore := openStore(t, newConfig(master)), openStore(t, newConfig(replica))
	counter := masterStore.getClient().Keys(t.Context(), masterStore.counterPrefix+"*").Val()[0]
	testenv.WaitUntil(t, "the replica to catch up", func() bool {
		return replicaStore.getClient().Get(t.Context(), counter).Val() == masterStore.getClient().Get(t.Context(), counter).Val()
	})

	master.Kill()
	cluster.WaitUntil(t, "the failure to be detected", isStoreDown)
	cluster.AssertAdmitted(t, "during outage", 60, 60)
	cluster.WaitUntilConverged(t)
	cluster.AssertAdmitted(t, "client", 30, 10)
	cluster.AssertAdmitted(t, "during outage", 60, 40)
	limittest.AssertExactLimit(t, cluster, "afterwards ")
}

func TestSentinelsGetThePassword(t *testing.T) {
	t.Parallel()
	master := testenv.StartRedis(t, strings.Fields("--requirepass pw --user limiter on >pw "+aclPermissions)...)
	host, port, _ := net.SplitHostPort(master.Addr)
	for prefix, password := range map[string]string{"gateway:open": "", "gateway:guarded": "pw"} {
		sentinel := testenv.StartRedis(t, "--sentinel", "--requirepass", password)
		control := redis.NewSentinelClient(&redis.Options{Addr: sentinel.Addr, Password: password})
		err := errors.Join(control.Monitor(t.Context(), "main", host, port, "1").Err(), control.Set(t.Context(), "main", "auth-pass", "pw").Err(), control.Close())
		if err != nil {
			t.Fatal(err)
		}
		assertExactLimit(t, config.Redis{URL: "redis://limiter:pw@", Prefix: prefix, Sentinel: &config.Sentinel{Master: "main", Addresses: []string{sentinel.Addr}}})
	}
}

func startClusterNode(t *testing.T, args ...string) (node *testenv.Process, busPort int) {
	busPort = testenv.ReservePort(t)
	defaults := fmt.Sprintf("--cluster-enabled yes --cluster-port %d --user limiter on >pw %s %s", busPort, aclPermissions, clusterACLPermissions)
	return testenv.StartRedis(t, append(strings.Fields(defaults), args...)...), busPort
}

func startCluster(t *testing.T, size int, args ...string) (cfg config.Redis, nodes []*testenv.Process) {
	const slots = 16384
	var clients []redis.UniversalClient
	cfg.URL = "redis://limiter:pw@"
	for i := range size {
		node, bus := startClusterNode(t, args...)
		client := openStore(t, newConfig(node)).getClient()
		if err := client.ClusterAddSlotsRange(t.Context(), i*slots/size, (i+1)*slots/size-1).Err(); err != nil {
			t.Fatal(err)
		}
		host, port, _ := net.SplitHostPort(node.Addr)
		for _, other := range clients {
			if err := other.Do(t.Context(), "cluster", "meet", host, port, bus).Err(); err != nil {
				t.Fatal(err)
			}
		}
		nodes, clients, cfg.Cluster = append(nodes, node), append(clients, client), append(cfg.Cluster, node.Addr)
	}
	for _, client := range clients {
		waitForClusterReady(t, client)
	}
	return cfg, nodes
}

func waitForClusterReady(t *testing.T, node redis.UniversalClient) {
	testenv.WaitUntil(t, "the cluster to form", func() bool {
		return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
	})
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cfg, nodes := startCluster(t, 3)
	t.Run("suite", func(t *testing.T) { runSuite(t, cfg) })

	cluster := newStoreFactory(t, cfg).StartCluster(t, faultTimeout, limittest.NewRuleFactory(limit.SlidingWindow))
	for _, client := range []string{"{a}", "}{"} {
		cluster.AssertAdmitted(t, client, 120, 100)
	}

	nodes[0].Kill()
	for i := range 10 {
		if allowed := cluster.SendRequests(fmt.Sprint("during outage ", i), 120); allowed < 100 || allowed > 3*34 {
			t.Errorf("%d allowed while a node was down", allowed)
		}
	}
	nodes[0].Restart()
	waitForClusterReady(t, openStore(t, newConfig(nodes[0])).getClient())
	cluster.WaitUntilConverged(t)
	limittest.AssertExactLimit(t, cluster, "afterwards ")
}
