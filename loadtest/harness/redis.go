package harness

import (
	"fmt"

	"github.com/redis/go-redis/v9"

	"gateway/internal/testutil/testenv"
)

// CountRedisCalls returns the EVAL and EVALSHA calls in the server's statistics. Every proxy here decides through
// scripts, and the gateway's heartbeats are scripts too.
func (h *Harness) CountRedisCalls(server *testenv.Process) (calls int64) {
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer client.Close()
	stats, err := client.Info(h.Context, "commandstats").Result()
	h.RequireNoError(err)
	for _, command := range []string{"eval", "evalsha"} {
		if line, ok := findField(stats, "cmdstat_"+command); ok {
			var count int64
			_, err := fmt.Sscanf(line, "calls=%d", &count)
			h.RequireNoError(err)
			calls += count
		}
	}
	return calls
}
