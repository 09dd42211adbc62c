// Package purgelog replicates cache purges between gateways through an ordered log in
// the shared store. A gateway that may have missed a record purges everything, and one
// whose previous process may have left a record unpublished makes all gateways do so.
package purgelog

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"gateway/internal/syncutil"
)

const (
	// MaxRecords is how many records a Log retains, and how many may await publication.
	MaxRecords = 4096
	// maxQueuedBytes bounds the records that await publication. Past either bound they are replaced by one that purges everything.
	maxQueuedBytes = 4 << 20
	// MaxBatch is the most records that one Append or Read transfers.
	MaxBatch = 128
	// maxOptionalRate, per second, and maxOptionalBytes bound the records of TryPublish, which any client can cause.
	maxOptionalRate, maxOptionalBytes = 50, 2 << 10

	retryInterval = 250 * time.Millisecond
	// storeTimeout bounds one Append, and the wait for the store at start.
	storeTimeout = time.Second
	// stopTimeout bounds the retries of Stop. It exceeds the time in which the other gateways detect an outage.
	stopTimeout = 5 * time.Second
	// defaultMinOutage exceeds a single timeout of an overloaded store or gateway, which must not empty the cache.
	defaultMinOutage = time.Second
)

// Log is an append-only list of records in the shared store.
type Log interface {
	// Append adds records. After an error any number of them may have been added.
	Append(ctx context.Context, records []string) error
	// Read returns the records after cursor, waiting up to a few seconds for one.
	// With an empty cursor it returns the end of the log at once.
	Read(ctx context.Context, cursor string) (Batch, error)
	// Close also interrupts Read.
	Close() error
}

// Batch is the result of Log.Read.
type Batch struct {
	Records []string
	Cursor  string // for the next Read; never empty
	// HasGap says that records may have been lost: the cursor was empty, or the log was trimmed or reset.
	HasGap bool
}

// Options configure a Replicator.
type Options struct {
	// Apply is called for each record of another gateway, and with an empty record when
	// everything must be purged. Calls may be concurrent.
	Apply  func(record string)
	Logger *slog.Logger
	// StateDirectory records whether a process has unpublished records. If it is empty, Start assumes that one had.
	StateDirectory string
	// MinOutage is how long Read must fail for everything to be purged when it recovers, since
	// a gateway may have exited with unpublished records meanwhile. Zero selects one second.
	MinOutage time.Duration
}

// Replicator publishes this gateway's purges and applies those of the others. It is safe for concurrent use.
type Replicator struct {
	Options
	log Log
	// origin prefixes this gateway's records, which it has applied already.
	origin       string
	optionalRate *rate.Limiter

	stop    context.CancelFunc
	workers sync.WaitGroup
	wakeup  syncutil.Notifier

	mutex       sync.Mutex
	queue       []string
	queuedBytes int
	// The counts of records that were ever queued, and that were published or superseded.
	queuedCount, publishedCount uint64
	lastError                   error         // of the latest Append
	progress                    chan struct{} // closed and replaced after each Append
	isMarkerFailing             bool
}

// Start replicates until Stop. It waits briefly for the first Read.
func Start(log Log, options Options) *Replicator {
	options.MinOutage = cmp.Or(options.MinOutage, defaultMinOutage)
	r := &Replicator{
		Options: options, log: log, origin: rand.Text()[:12], optionalRate: rate.NewLimiter(maxOptionalRate, maxOptionalRate),
		wakeup: syncutil.NewNotifier(), progress: make(chan struct{}),
	}
	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	if r.StateDirectory == "" {
		r.Publish("")
	} else {
		r.adoptMarkers()
		r.workers.Go(func() { r.scanForMarkers(ctx) })
	}
	firstRead, markFirstRead := context.WithTimeout(ctx, storeTimeout)
	r.workers.Go(func() { r.readRecords(ctx, markFirstRead) })
	<-firstRead.Done() // Read detects a Redis Cluster, which Append requires
	r.workers.Go(func() { r.publishRecords(ctx) })
	return r
}

// Stop waits up to stopTimeout for the queued records to be published, and closes the log.
func (r *Replicator) Stop() {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	err := r.WaitUntilPublished(ctx)
	for err != nil && syncutil.Sleep(ctx, retryInterval) {
		err = r.WaitUntilPublished(ctx)
	}
	if err != nil {
		r.Logger.Warn("cache purges were not published before shutdown; this gateway's next process purges the whole cache on every gateway", "error", err)
	}
	r.stop()
	_ = r.log.Close() // nothing is buffered
	r.workers.Wait()
}

// Publish queues a record, which purges everything if it is empty. It is retried until the store accepts it.
func (r *Replicator) Publish(record string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.createMarker()
	r.enqueueRecord(record)
}

// TryPublish is like Publish, but drops the record if it exceeds maxOptionalBytes or maxOptionalRate,
// or if the queue is backlogged. It therefore never turns the queue into a purge of everything.
func (r *Replicator) TryPublish(record string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if len(record) <= maxOptionalBytes && len(r.queue) < MaxBatch && r.queuedBytes < maxQueuedBytes/2 && r.optionalRate.Allow() {
		r.createMarker()
		r.enqueueRecord(record)
	}
}

// enqueueRecord requires r.mutex.
func (r *Replicator) enqueueRecord(record string) {
	if len(r.queue) == MaxRecords || r.queuedBytes+len(record) > maxQueuedBytes {
		r.queue, r.queuedBytes, record = nil, 0, ""
	}
	record = r.origin + " " + record
	r.queue, r.queuedBytes = append(r.queue, record), r.queuedBytes+len(record)
	r.queuedCount++
	r.wakeup.Notify()
}

// WaitUntilPublished waits up to a second for the records queued so far. It fails at once while the store is failing.
func (r *Replicator) WaitUntilPublished(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for target := r.queuedCount; r.publishedCount < target; {
		if r.lastError != nil {
			return fmt.Errorf("cannot write to the shared store: %w", r.lastError)
		}
		if ctx.Err() != nil {
			return fmt.Errorf("the shared store did not respond within %v: %w", storeTimeout, ctx.Err())
		}
		progress := r.progress
		r.mutex.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		r.mutex.Lock()
	}
	return nil
}

func (r *Replicator) publishRecords(ctx context.Context) {
	for ctx.Err() == nil {
		r.mutex.Lock()
		batch := slices.Clone(r.queue[:min(len(r.queue), MaxBatch)])
		countAfterBatch := r.queuedCount - uint64(len(r.queue)-len(batch))
		r.mutex.Unlock()
		if len(batch) == 0 {
			r.wakeup.Wait(ctx)
			continue
		}
		appendContext, cancel := context.WithTimeout(ctx, storeTimeout)
		err := r.log.Append(appendContext, batch)
		cancel()
		if r.recordAppend(countAfterBatch, err); err != nil {
			syncutil.Sleep(ctx, retryInterval)
		}
	}
}

// recordAppend removes the records up to publishedCount from the queue, unless err is set.
func (r *Replicator) recordAppend(publishedCount uint64, err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if err != nil && r.lastError == nil {
		r.Logger.Warn("cannot publish cache purges; they stay queued until the shared store accepts them", "error", err)
	}
	if r.lastError = err; err == nil {
		r.publishedCount = publishedCount
		for uint64(len(r.queue)) > r.queuedCount-publishedCount {
			r.queue, r.queuedBytes = r.queue[1:], r.queuedBytes-len(r.queue[0])
		}
		if len(r.queue) == 0 {
			r.removeMarker()
		}
	}
	close(r.progress)
	r.progress = make(chan struct{})
}

func (r *Replicator) readRecords(ctx context.Context, markFirstRead func()) {
	var outageStart, outageEnd time.Time // of the consecutive failed calls of Read; zero if the latest succeeded
	for cursor := ""; ctx.Err() == nil; markFirstRead() {
		readStart := time.Now()
		batch, err := r.log.Read(ctx, cursor)
		if err != nil {
			if outageEnd = time.Now(); outageStart.IsZero() && ctx.Err() == nil {
				outageStart = readStart
				r.Logger.Warn("cannot read cache purges from the shared store; they are applied when it is reachable", "error", err)
			}
			markFirstRead()
			syncutil.Sleep(ctx, retryInterval)
			continue
		}
		switch outage := outageEnd.Sub(outageStart); {
		case cursor == "":
			r.Apply("")
		case batch.HasGap:
			r.Logger.Warn("the shared purge log was trimmed or reset; purging the whole cache")
			r.Apply("")
		case outage >= r.MinOutage:
			r.Logger.Warn("the shared store is reachable again; purging the whole cache", "outage", outage.Round(time.Millisecond))
			r.Apply("")
		}
		outageStart, outageEnd = time.Time{}, time.Time{}
		for _, text := range batch.Records {
			if origin, record, _ := strings.Cut(text, " "); origin != r.origin {
				r.Apply(record)
			}
		}
		cursor = batch.Cursor
	}
}
