package limit_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/testutil/limittest"
	"gateway/limit"
	"gateway/limit/store"
)

// restrictedConn rejects scans, as a Redis ACL without +scan does.
type restrictedConn struct{ *simConn }

var errNoPermission = errors.New("NOPERM")

func (restrictedConn) ScanKeys(context.Context, func([]store.Key) error) error {
	return errNoPermission
}
func (restrictedConn) ListBans(context.Context) ([]store.Ban, error) { return nil, errNoPermission }

func TestRecurringStoreErrorIsLoggedOncePerMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := limit.Options{Store: restrictedConn{newSimStore(1, 0).openConn()}, Timeout: timeout}
		g := limittest.NewGateway(t, options, limittest.NewRuleFactory(limit.FixedWindow)())
		time.Sleep(150 * time.Second)
		for _, message := range []string{"cannot scan", "cannot replicate bans"} {
			if count := g.CountLogMatches(message); count != 3 {
				t.Errorf("%q was logged %d times in 150 s, expected 3", message, count)
			}
		}
	})
}

func TestOutageIsCountedOnceAndLoggedEveryMinute(t *testing.T) {
	withCluster(t, limittest.NewRuleFactory(limit.FixedWindow), func(t *testing.T, cluster simCluster) {
		g := cluster.Cluster[0]
		for outageCount := 1; outageCount <= 2; outageCount++ {
			cluster.setFault(faultRefuse)
			time.Sleep(150 * time.Second)
			cluster.setFault(noFault)
			cluster.WaitUntilConverged(t)
			for message, expected := range map[string]int{"store is down": outageCount, "still down": 2 * outageCount, "store is up": 1 + outageCount} {
				if count := g.CountLogMatches(message); count != expected {
					t.Errorf("%q was logged %d times, expected %d", message, count, expected)
				}
			}
			if failures := g.Stats().StoreFailures; failures != uint64(outageCount) {
				t.Errorf("StoreFailures = %d, expected %d", failures, outageCount)
			}
		}
	})
}
