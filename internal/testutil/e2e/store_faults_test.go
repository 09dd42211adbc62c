package e2e

import (
	"strings"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
)

// maxUnsavedAge is the documented second, plus a margin for a busy machine.
const maxUnsavedAge = 2 * time.Second

func TestKilledGatewayKeepsItsUsage(t *testing.T) {
	t.Parallel()
	for name, setting := range map[string]string{"standalone": "", "with Redis": formatRedisSetting(testenv.StartRedis(t))} {
		t.Run(name, func(t *testing.T) {
			gateway := testenv.StartGateway(t, formatLimitedSiteConfig(t, "5/15min")+setting)
			for range 2 {
				requireStatusCounts(t, gateway, "127.0.0.1", testenv.StatusCounts{200: 2})
				time.Sleep(maxUnsavedAge)
				gateway.Kill()
				gateway.Restart()
			}
			requireStatusCounts(t, gateway, "127.0.0.1", testenv.StatusCounts{200: 1, 429: 5})
		})
	}
}

// startLimitedSiteCluster returns two gateways that share a limit of rate through Redis, once they have discovered each other.
func startLimitedSiteCluster(t *testing.T, rate string) (*cluster, *testenv.Process) {
	f, redis := &cluster{t: t}, testenv.StartRedis(t)
	for range 2 {
		f.gateways = append(f.gateways, testenv.StartGateway(t, formatLimitedSiteConfig(t, rate)+formatRedisSetting(redis)))
	}
	f.waitForMembership()
	return f, redis
}

func TestUsageIsResentToEmptyRedis(t *testing.T) {
	t.Parallel()
	f, redis := startLimitedSiteCluster(t, "5/15min")
	requireStatusCounts(t, f.gateways[0], "127.0.0.1", testenv.StatusCounts{200: 4})
	redis.Kill()
	for _, gateway := range f.gateways {
		gateway.WaitForLog("the shared store is down")
	}
	redis.Restart()
	f.gateways[0].WaitForLog("resending this gateway's usage")
	f.waitForMembership()
	requireStatusCounts(t, f.gateways[1], "127.0.0.1", testenv.StatusCounts{200: 1, 429: 5})
}

func TestRestartAndUnbanWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	f, redis := startLimitedSiteCluster(t, "6/15min")
	gateway := f.gateways[0]
	f.mustRunCommand(gateway, "ban", "127.0.0.2")
	redis.Kill()
	gateway.Stop()
	gateway.Restart()
	requireStatusCounts(t, gateway, "127.0.0.1", testenv.StatusCounts{200: 3, 429: 3})
	requireStatusCounts(t, gateway, "127.0.0.2", testenv.StatusCounts{429: 1})

	if output := f.mustRunCommand(gateway, "unban", "127.0.0.2"); !strings.Contains(output, "Unbanned") || !strings.Contains(output, "when it recovers") {
		t.Errorf("unban printed %q", output)
	}
	redis.Restart()
	testenv.WaitUntil(t, "the unban to replicate", func() bool { return !strings.Contains(f.mustRunCommand(f.gateways[1], "bans"), "127.0.0.2") })
}
