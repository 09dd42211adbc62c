package fairshare

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

type testOwner struct {
	claim             Claim
	isIdle, isEvicted bool
}

func (o *testOwner) Evict()                      { o.isEvicted = true }
func (o *testOwner) IsExpendable(time.Time) bool { return o.isIdle }

func newTestPool(capacity int64) *Pool {
	return NewPool("test", capacity, slog.New(slog.DiscardHandler))
}

func parseClient(address string) Client { return NewClient(netip.MustParseAddr(address).As16()) }

// claimGroup is count claims of one unit. A %d in address is replaced by the index of the claim.
type claimGroup struct {
	address         string
	count           int
	isIdle, isProxy bool
}

func (g claimGroup) openClaims(pool *Pool) []*testOwner {
	owners := make([]*testOwner, g.count)
	for i := range owners {
		address := g.address
		if _, err := netip.ParseAddr(address); err != nil {
			address = fmt.Sprintf(address, i)
		}
		client := parseClient(address)
		client.IsProxy, owners[i] = g.isProxy, &testOwner{isIdle: g.isIdle}
		owners[i].claim.Open(pool, client, owners[i], 1)
	}
	return owners
}

func TestEvictionOrder(t *testing.T) {
	for name, test := range map[string]struct {
		kept, evicted  claimGroup // 201 claims in total
		expectedClient string
	}{
		"the heaviest address of a network": {claimGroup{address: "10.0.0.1", count: 50}, claimGroup{address: "10.0.0.2", count: 151}, "10.0.0.2"},
		"many addresses in one /24":         {claimGroup{address: "10.0.1.1", count: 50}, claimGroup{address: "10.0.0.%d", count: 151}, "10.0.0.0/24"},
		"many addresses in one /64":         {claimGroup{address: "2001:db8:0:1::1", count: 50}, claimGroup{address: "2001:db8::%d", count: 151}, "2001:db8::/64"},
		"many /64s in one /48":              {claimGroup{address: "2001:db8:1::1", count: 50}, claimGroup{address: "2001:db8:0:%d::1", count: 151}, "2001:db8::/48"},
		"a client before a heavier proxy":   {claimGroup{address: "10.0.1.1", count: 150, isProxy: true}, claimGroup{address: "10.0.0.1", count: 51}, "10.0.0.1"},
		"a proxy that uses nearly all":      {claimGroup{address: "10.0.1.1", count: 3}, claimGroup{address: "10.0.0.1", count: 198, isProxy: true}, "10.0.0.1"},
		"a flood before others' idle claims": {
			claimGroup{address: "10.1.%d.1", count: 50, isIdle: true}, claimGroup{address: "10.0.0.1", count: 151}, "10.0.0.1",
		},
		"idle claims before a moderate client": {
			claimGroup{address: "10.0.0.1", count: 20}, claimGroup{address: "10.1.%d.1", count: 181, isIdle: true}, "10.0.0.1",
		},
		"a client's idle claims before its older ones": {
			claimGroup{address: "10.0.0.1", count: 150}, claimGroup{address: "10.0.0.1", count: 51, isIdle: true}, "10.0.0.1",
		},
	} {
		pool := newTestPool(200)
		kept := test.kept.openClaims(pool)
		test.evicted.openClaims(pool)
		if slices.ContainsFunc(kept, func(o *testOwner) bool { return o.isEvicted }) {
			t.Errorf("%s: a claim of %s was evicted", name, test.kept.address)
		}
		if stats := pool.GetStats(); stats.EvictedCount != 1+200/batchDivisor || stats.HeaviestClient != test.expectedClient {
			t.Errorf("%s: got %+v, expected one batch and the client %s", name, stats, test.expectedClient)
		}
	}
}

func TestOneClientMayUseTheWholeCapacity(t *testing.T) {
	pool := newTestPool(200)
	claimGroup{address: "10.0.0.1", count: 200}.openClaims(pool)
	if stats := pool.GetStats(); stats.Used != 200 || stats.EvictedCount != 0 || !stats.ReachedAt.IsZero() {
		t.Errorf("got %+v", stats)
	}
}

// Every victim must belong to a client that was the heaviest when it was evicted.
func TestRandomOperationsKeepTheBoundAndEvictTheHeaviest(t *testing.T) {
	const capacity, clientCount = 5000, 6
	pool, random := newTestPool(capacity), rand.New(rand.NewPCG(1, 2))
	var owners []*checkedOwner
	usage := make([]int64, clientCount)
	for range 5000 {
		switch amount := 1 + random.Int64N(100); {
		case len(owners) == 0 || random.IntN(3) > 0:
			o := &checkedOwner{t: t, usage: usage, clientIndex: random.IntN(1 + random.IntN(clientCount)), amount: amount}
			owners = append(owners, o)
			usage[o.clientIndex] += amount
			o.claim.Open(pool, parseClient(fmt.Sprintf("10.0.%d.1", o.clientIndex)), o, amount)
		default:
			index := random.IntN(len(owners))
			usage[owners[index].clientIndex] -= owners[index].amount
			owners[index].claim.Close()
			owners = slices.Delete(owners, index, index+1)
		}
		if live := pool.getLiveAmount(); live > capacity {
			t.Fatalf("%d units are in use, expected at most %d", live, capacity)
		}
	}
	for _, o := range owners {
		o.claim.Close()
	}
	if stats := pool.GetStats(); stats.Used != 0 || stats.EvictedCount == 0 || pool.evictedAmount != 0 || pool.newest != nil {
		t.Errorf("after closing all claims: %+v, evictedAmount %d", stats, pool.evictedAmount)
	}
}

// checkedOwner compares each eviction with usage, an independent count by client.
type checkedOwner struct {
	testOwner
	t           *testing.T
	usage       []int64
	clientIndex int
	amount      int64
}

func (o *checkedOwner) Evict() {
	if o.usage[o.clientIndex] != slices.Max(o.usage) {
		o.t.Errorf("client %d was evicted at the usage %v", o.clientIndex, o.usage)
	}
	o.usage[o.clientIndex] -= o.amount
	o.amount = 0
}

func TestWaitForCapacityWaitsForEvictedClaims(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, heavy, light := newTestPool(100), new(testOwner), new(testOwner)
		heavy.claim.Open(pool, parseClient("10.0.0.1"), heavy, 90)
		light.claim.Open(pool, parseClient("10.0.0.2"), light, 0)
		if light.claim.TryAdd(20, 100) || !light.claim.Add(20) || !heavy.claim.IsEvicted() || pool.WaitForCapacity(time.Second) {
			t.Errorf("before the evicted claim is closed: %+v", pool.GetStats())
		}
		time.AfterFunc(time.Second/2, heavy.claim.Close)
		if !pool.WaitForCapacity(time.Second) || heavy.claim.Add(1) || pool.GetStats().Used != 20 {
			t.Errorf("after the evicted claim is closed: %+v", pool.GetStats())
		}
	})
}
