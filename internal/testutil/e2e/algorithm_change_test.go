package e2e

import (
	"fmt"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

// The default algorithm depends on whether the rate's count is above 20.
func TestUsageSurvivesDefaultAlgorithmChange(t *testing.T) {
	check := func(t *testing.T, f *cluster) {
		client, count := f.allocateClientAddr(), 3
		for _, step := range []struct{ count, send, expected int }{{3, 6, 3}, {30, 9, 9}, {15, 9, 3}, {24, 30, 9}} {
			for _, gateway := range f.gateways {
				config := testenv.ReadFile(t, gateway.ConfigPath)
				gateway.RewriteConfig(strings.Replace(config, fmt.Sprintf("rate: %d/day}", count), fmt.Sprintf("rate: %d/day}", step.count), 1))
				if !gateway.Reload() {
					t.Fatal(gateway.ReadLog())
				}
			}
			count = step.count
			admitted := 0
			for i := range step.send {
				if f.get(i%len(f.gateways), client, "/three").Status == 200 {
					admitted++
				}
			}
			if admitted != step.expected {
				t.Errorf("at %d/day, %d of %d were admitted, expected %d", count, admitted, step.send, step.expected)
			}
		}
	}
	t.Run("standalone", func(t *testing.T) { check(t, startCluster(t, 1, "")) })
	t.Run("three with Redis", func(t *testing.T) {
		f, _ := startRedisCluster(t, 3)
		check(t, f)
	})
}
