package limit_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"gateway/internal/testutil/limittest"
	"gateway/limit"
)

var seeds = flag.Int("seeds", 180, "number of clusters to simulate")

const timeout = 50 * time.Millisecond

// faultScenario is the fault injected while a simulated cluster serves requests.
type faultScenario int

const (
	noFaults        faultScenario = iota
	membershipChurn               // gateways join, leave and reload
	nodeCrash                     // one is killed
	storeOutage                   // some or all lose the store for a while
	storeDataLoss                 // the store is emptied several times
	nodeRestart                   // one is killed several times, and restarted with its state directory
	scenarioCount
)

// simulation runs real Limiters, including their goroutines, in virtual time. The seed
// determines the rule, the cluster, the traffic and the faults.
type simulation struct {
	t           *testing.T
	random      *rand.Rand
	store       *simStore
	newRule     func() *limit.Rule
	model       referenceModel
	scenario    faultScenario
	refundRatio float64 // the fraction of requests that are refunded
	duration    time.Duration
	goroutines  sync.WaitGroup

	mu       sync.Mutex
	serving  []*simGateway
	isPaused bool // requests are not sent
	outcomes map[string][]outcome
}

type simGateway struct {
	*limittest.Gateway
	conn     *simConn
	inFlight sync.WaitGroup
}

// TestSimulation checks clusters of 1 to 8 gateways for over-admission and under-admission.
func TestSimulation(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { newSimulation(t, seed).runSimulation() })
		})
	}
}

func pickRandom[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func newSimulation(t *testing.T, seed uint64) *simulation {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{t: t, random: random, scenario: faultScenario(seed / 5 % uint64(scenarioCount)), outcomes: map[string][]outcome{}}
	s.store = newSimStore(seed, pickRandom(random, 200*time.Microsecond, time.Millisecond, 3*time.Millisecond))

	algorithm, cost := limit.Algorithm(seed%5), pickRandom[int64](random, 1, 1, 1, 3)
	count, period := cost*pickRandom[int64](random, 3, 10, 37, 100, 100), pickRandom(random, 2*time.Second, 10*time.Second, 30*time.Second)
	large := seed/5/uint64(scenarioCount)%6 == 5 && s.scenario <= membershipChurn && algorithm != limit.LeakyBucket
	if large {
		count, period = 10_000*cost, 30*time.Second
	} else if algorithm > limit.LeakyBucket {
		s.refundRatio = pickRandom(random, 0, 0, 0.3)
	}
	burst, size := int64(0), count
	if algorithm == limit.LeakyBucket {
		burst, size = 4, 5*cost
	}
	syncAt := pickRandom(random, 0.8, 0.8, 0.8, 0.5, 1, 0)
	s.newRule = func() *limit.Rule {
		return &limit.Rule{Name: "simulated", Algorithm: algorithm, Count: count, Period: period, Burst: burst, Cost: cost, SyncAt: syncAt}
	}
	s.duration = 4 * max(period, 10*time.Second)
	s.model = referenceModel{
		algorithm: algorithm, period: period.Seconds(), timeTolerance: timeout.Seconds(),
		count: float64(count), size: float64(size), cost: float64(cost),
	}

	gateways := 1 + random.IntN(8)
	for range gateways {
		s.addGateway()
	}
	totalLocalQuota := math.Floor(syncAt * float64(size))
	localQuota := math.Floor(totalLocalQuota / float64(gateways))
	switch {
	case algorithm == limit.TokenBucket && s.scenario == noFaults:
		s.model.underAdmitTolerance = float64(gateways-1) * localQuota
	case algorithm == limit.TokenBucket:
		s.model.underAdmitTolerance = totalLocalQuota
	}
	if large {
		s.model.underAdmitTolerance += 0.01 * float64(size)
		s.duration /= 2
	}
	if s.scenario == nodeCrash && algorithm != limit.LeakyBucket {
		s.model.overAdmitTolerance = localQuota
	}
	t.Logf("%s, %d per %s at cost %d, sync_at %g, %d gateways, scenario %d, refunds %g",
		algorithm, count, period, cost, syncAt, gateways, s.scenario, s.refundRatio)
	return s
}

func (s *simulation) runSimulation() {
	time.Sleep(time.Second + time.Duration(s.random.Int64N(int64(30*time.Second))))
	clients := 4
	if s.model.count > 1000 {
		clients = 1
	}
	s.startTraffic("during", clients)
	var outageModel referenceModel
	switch s.scenario {
	case membershipChurn:
		s.runChurn()
	case nodeCrash:
		s.crashGateway()
	case storeOutage:
		outageModel = s.runOutage()
	case storeDataLoss:
		s.runDataLoss()
	case nodeRestart:
		s.runRestarts()
	}
	s.goroutines.Wait()
	if s.scenario == storeOutage {
		s.checkOutcomes(&outageModel)
		s.startTraffic("after", 2)
		s.goroutines.Wait()
	}
	s.checkOutcomes(&s.model)
}

func (s *simulation) checkOutcomes(model *referenceModel) {
	if len(s.outcomes) == 0 {
		s.t.Error("no outcomes were recorded")
	}
	for client, outcomes := range s.outcomes {
		if err := model.checkOutcomes(outcomes); err != nil {
			s.t.Errorf("client %s: %v", client, err)
		}
	}
	clear(s.outcomes)
}

func (s *simulation) addGateway() { s.addGatewayWithState("") }

// addGatewayWithState adds a gateway that loads and saves its state in dir, unless that is empty.
func (s *simulation) addGatewayWithState(dir string) *simGateway {
	skew := time.Duration(s.random.Int64N(int64(20*time.Second))) - 10*time.Second
	g := &simGateway{conn: s.store.openConn()}
	options := limit.Options{Store: g.conn, Timeout: timeout, Now: func() time.Time { return time.Now().Add(skew) }}
	if dir == "" {
		g.Gateway = limittest.NewGateway(s.t, options, s.newRule())
	} else {
		g.Gateway = startWithState(s.t, options, s.newRule(), dir)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serving = append(s.serving, g)
	return g
}

// drainGateway takes a gateway out of service and waits for its requests.
func (s *simulation) drainGateway() *simGateway {
	s.mu.Lock()
	i := s.random.IntN(len(s.serving))
	g := s.serving[i]
	s.serving = slices.Delete(s.serving, i, i+1)
	s.mu.Unlock()
	g.inFlight.Wait()
	return g
}

func (s *simulation) sleepRandom(maxDuration time.Duration) {
	time.Sleep(time.Duration(s.random.Int64N(int64(maxDuration))))
}

func (s *simulation) runChurn() {
	for end := time.Now().Add(s.duration); time.Now().Before(end); s.sleepRandom(pickRandom(s.random, 10*time.Millisecond, s.duration/8)) {
		switch n, choice := len(s.serving), s.random.IntN(5); {
		case choice < 2 && n < 8:
			s.addGateway()
		case choice < 4 && n > 1:
			s.goroutines.Go(s.drainGateway().Close)
		default:
			g := pickRandom(s.random, s.serving...)
			g.SetRules(g.Now(), []*limit.Rule{s.newRule()})
		}
	}
}

func (s *simulation) crashGateway() {
	if s.sleepRandom(s.duration / 2); len(s.serving) > 1 {
		victim := s.drainGateway()
		time.Sleep(timeout) // let it send its last refunds, whose loss would cause under-admission
		victim.conn.setFault(faultRefuse)
	}
}

// pauseTraffic runs action once the requests in flight are decided. No request is sent until it returns.
func (s *simulation) pauseTraffic(action func()) {
	setPaused := func(isPaused bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.isPaused = isPaused
	}
	setPaused(true)
	defer setPaused(false)
	time.Sleep(timeout)
	action()
}

// runDataLoss empties the store. Once the gateways have had one heartbeat to notice, the
// model has no additional tolerance. runOutage covers requests during the recovery.
func (s *simulation) runDataLoss() {
	for range 3 {
		s.sleepRandom(s.duration / 4)
		s.pauseTraffic(func() {
			s.store.deleteData(false)
			time.Sleep(1200 * time.Millisecond)
		})
	}
}

// runRestarts kills a gateway half a second to a second after its last request, while the
// others may be revoking its quota. The model has no additional tolerance.
func (s *simulation) runRestarts() {
	dir := s.t.TempDir()
	victim := s.addGatewayWithState(dir)
	for range 3 {
		s.sleepRandom(s.duration / 4)
		s.mu.Lock()
		s.serving = s.serving[:len(s.serving)-1]
		s.mu.Unlock()
		victim.inFlight.Wait()
		time.Sleep(500*time.Millisecond + timeout)
		s.sleepRandom(400 * time.Millisecond)
		s.pauseTraffic(func() {
			victim.conn.setFault(faultRefuse)
			dir = copyDirectory(s.t, dir)
			victim = s.addGatewayWithState(dir)
		})
	}
}

// runOutage disconnects some gateways, and returns the model for that interval: each
// of them may admit its part of the limit, and requests whose reply was lost may count
// twice.
func (s *simulation) runOutage() referenceModel {
	s.sleepRandom(s.duration / 2)
	disconnected, fault := s.serving[:pickRandom(s.random, 1, len(s.serving))], pickRandom(s.random, faultRefuse, faultHang, faultDropReplies)
	for _, g := range disconnected {
		g.conn.setFault(fault)
	}
	s.sleepRandom(8 * time.Second)
	if fault == faultRefuse && len(disconnected) == len(s.serving) && s.random.IntN(2) == 0 {
		s.store.deleteData(false)
	}
	for _, g := range disconnected {
		g.conn.setFault(noFault)
	}
	model := s.model
	model.underAdmitTolerance = math.Inf(1)
	model.overAdmitTolerance = float64(len(disconnected)) * max(math.Ceil(model.size/float64(len(s.serving))), model.cost)
	if model.algorithm <= limit.LeakyBucket { // a bucket's part refills
		model.overAdmitTolerance += float64(len(disconnected)) / float64(len(s.serving)) * 12 * model.count / model.period
	}
	return model
}

// startTraffic starts clients that alternate between slow traffic, bursts and idle
// periods, with varying gateway affinity.
func (s *simulation) startTraffic(name string, clients int) {
	end := time.Now().Add(s.duration)
	for i := range clients {
		client, random := fmt.Sprint(name, i), rand.New(rand.NewPCG(s.random.Uint64(), 2))
		s.goroutines.Go(func() {
			for time.Now().Before(end) {
				requests := 1 + random.IntN(int(s.model.size/s.model.cost*1.3))
				gap := pickRandom(random, 0, 0.01, 0.5, 2) * s.model.period * s.model.cost / s.model.count
				target, requestsPerTarget := random.IntN(8), pickRandom(random, 1, requests/3+1, requests)
				for n := 0; n < requests && time.Now().Before(end); n++ {
					s.sendRequest(client, target+n/requestsPerTarget, random.Float64() < s.refundRatio)
					time.Sleep(10*time.Microsecond + time.Duration(random.ExpFloat64()*gap*1e9))
				}
				time.Sleep(pickRandom(random, 0, 0, 0, s.duration/40, s.duration/10, s.duration/3))
			}
		})
	}
}

func (s *simulation) sendRequest(client string, target int, refund bool) {
	s.mu.Lock()
	if s.isPaused || len(s.serving) == 0 {
		s.mu.Unlock()
		return
	}
	g := s.serving[target%len(s.serving)]
	g.inFlight.Add(1)
	s.mu.Unlock()
	s.goroutines.Go(func() {
		defer g.inFlight.Done()
		arrivedAt := storeNow()
		charge := g.SendRequest(client)
		if waited := storeNow().Sub(arrivedAt); waited > timeout {
			s.t.Errorf("a request waited %v", waited)
		}
		o := outcome{at: toSeconds(arrivedAt), allowed: charge.Decision.Allowed}
		if charge.Decision.Delay > 0 {
			o.at = toSeconds(storeNow().Add(charge.Decision.Delay))
		}
		if refund && o.allowed {
			time.Sleep(200 * time.Millisecond)
			g.RefundCharge(g.Now(), charge)
			o.refundedAt = toSeconds(storeNow())
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.outcomes[client] = append(s.outcomes[client], o)
	})
}
