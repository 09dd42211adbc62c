package memcachestore

import (
	"fmt"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/testutil/limittest"
	"gateway/internal/testutil/testenv"
	"gateway/limit"
)

// One of the two servers holds the membership list.
func TestFailedServerAffectsOnlyItsKeys(t *testing.T) {
	t.Parallel()
	for index := range 2 {
		for _, fault := range []string{"killed", "hung"} {
			t.Run(fmt.Sprint(fault, index), func(t *testing.T) {
				t.Parallel()
				servers := []*testenv.Process{testenv.StartMemcached(t), testenv.StartMemcached(t)}
				cfg := config.Memcached{Prefix: "test", Timeout: time.Second, Addresses: []string{servers[0].Addr, servers[1].Addr}}
				open := limittest.StoreFactory(func() limit.Store {
					s, err := Open(cfg)
					if err != nil {
						t.Fatal(err)
					}
					return s
				})
				if failed := servers[index]; fault == "killed" {
					open.AssertShardFailureIsIsolated(t, failed.Addr, failed.Kill, failed.Restart)
				} else {
					open.AssertShardFailureIsIsolated(t, failed.Addr, failed.Pause, failed.Resume)
				}
			})
		}
	}
}
