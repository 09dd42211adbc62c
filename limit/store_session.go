package limit

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"gateway/internal/logutil"
	"gateway/limit/store"
)

// warningInterval is how often a recurring store error is logged.
const warningInterval = time.Minute

// storeSession holds what every component needs to use the shared store. Its
// fields are immutable once the node has started.
type storeSession struct {
	store        Store
	shardedStore store.ShardedStore // the same store, or nil
	nodeID       store.NodeID
	isHandover   bool          // the node took over from a running process
	timeout      time.Duration // Options.Timeout
	now          func() time.Time
	clock        *clock

	log          *slog.Logger
	throttledLog *slog.Logger // for errors of operations that are retried
}

func newStoreSession(options Options, clock *clock) *storeSession {
	log := options.Log
	shardedStore, _ := options.Store.(store.ShardedStore)
	return &storeSession{
		shardedStore: shardedStore,
		store:        options.Store,
		nodeID:       store.NewNodeID(),
		timeout:      cmp.Or(options.Timeout, DefaultTimeout),
		now:          options.Now,
		clock:        clock,
		log:          log,
		throttledLog: logutil.NewThrottledLogger(log, warningInterval, 1),
	}
}

// nowMicros returns the current time on the store's clock.
func (s *storeSession) nowMicros() int64 { return s.clock.toMicros(s.now()) }

// withCommandTimeout bounds one store command. The bound exceeds the request
// timeout, because a canceled command closes its connection.
func (s *storeSession) withCommandTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, max(2*s.timeout, time.Second))
}

func (s *storeSession) newTimeoutError() error {
	return fmt.Errorf("no reply within the timeout of %s", s.timeout)
}
