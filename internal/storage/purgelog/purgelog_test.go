package purgelog_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gateway/internal/config"
	"gateway/internal/storage/memcachestore"
	"gateway/internal/storage/purgelog"
	"gateway/internal/storage/redisstore"
	"gateway/internal/testutil/testenv"
)

// partitionedLog is a Log that fails while isCutOff is set.
type partitionedLog struct {
	purgelog.Log
	isCutOff atomic.Bool
}

var errCutOff = errors.New("the store is unreachable")

func (l *partitionedLog) Append(ctx context.Context, records []string) error {
	if l.isCutOff.Load() {
		return errCutOff
	}
	return l.Log.Append(ctx, records)
}

func (l *partitionedLog) Read(ctx context.Context, cursor string) (purgelog.Batch, error) {
	batch, err := l.Log.Read(ctx, cursor)
	if l.isCutOff.Load() {
		return purgelog.Batch{}, errCutOff
	}
	return batch, err
}

// node is one gateway's Replicator, and the records that it has applied since its first Read.
type node struct {
	*purgelog.Replicator
	log     partitionedLog
	mutex   sync.Mutex
	applied []string
}

func startNode(t *testing.T, log purgelog.Log) *node {
	n := &node{}
	n.log.Log = log
	applyRecord := func(record string) {
		n.mutex.Lock()
		defer n.mutex.Unlock()
		n.applied = append(n.applied, record)
	}
	// MinOutage keeps a partition below the threshold on a slow machine too.
	n.Replicator = purgelog.Start(&n.log, purgelog.Options{
		Apply: applyRecord, Logger: slog.New(slog.DiscardHandler), StateDirectory: t.TempDir(), MinOutage: time.Hour,
	})
	t.Cleanup(n.Stop)
	n.waitForRecords(t, "")
	return n
}

// waitForRecords waits until the node has applied the last of expected, and checks that nothing else preceded it.
func (n *node) waitForRecords(t *testing.T, expected ...string) {
	t.Helper()
	if actual := n.takeRecordsThrough(t, expected[len(expected)-1]); !slices.Equal(actual, expected) {
		t.Errorf("the node applied %q, expected %q", actual, expected)
	}
}

func (n *node) takeRecordsThrough(t *testing.T, last string) (records []string) {
	t.Helper()
	testenv.WaitUntil(t, fmt.Sprintf("the record %q", last), func() bool {
		n.mutex.Lock()
		defer n.mutex.Unlock()
		count := slices.Index(n.applied, last) + 1
		records, n.applied = n.applied[:count], n.applied[count:]
		return count > 0
	})
	return records
}

func forEachStore(t *testing.T, test func(t *testing.T, server *testenv.Process, first, second *node)) {
	for _, name := range []string{"redis", "memcached"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var server *testenv.Process
			openLog := func() (purgelog.Log, error) {
				return redisstore.OpenPurgeLog(config.Redis{URL: "redis://" + server.Addr, Prefix: "test", Timeout: time.Second})
			}
			if name == "redis" {
				server = testenv.StartRedis(t)
			} else {
				server = testenv.StartMemcached(t)
				openLog = func() (purgelog.Log, error) {
					return memcachestore.OpenPurgeLog(config.Memcached{Addresses: []string{server.Addr}, Prefix: "test", Timeout: time.Second})
				}
			}
			var nodes [2]*node
			for i := range nodes {
				log, err := openLog()
				if err != nil {
					t.Fatal(err)
				}
				nodes[i] = startNode(t, log)
			}
			test(t, server, nodes[0], nodes[1])
		})
	}
}

func (n *node) waitUntilPublished(t *testing.T) {
	t.Helper()
	testenv.WaitUntil(t, "the records to be published", func() bool { return n.WaitUntilPublished(t.Context()) == nil })
}

func TestRecordsReachTheOtherNodesAfterAPartition(t *testing.T) {
	forEachStore(t, func(t *testing.T, _ *testenv.Process, first, second *node) {
		first.Publish("a \xff")
		second.waitForRecords(t, "a \xff")

		second.log.isCutOff.Store(true)
		first.Publish("b")
		first.Publish("c")
		first.waitUntilPublished(t)
		second.Publish("d")
		if err := second.WaitUntilPublished(t.Context()); !errors.Is(err, errCutOff) {
			t.Errorf("publishing during the partition gave %v", err)
		}
		second.log.isCutOff.Store(false)
		second.waitForRecords(t, "b", "c")
		first.waitForRecords(t, "d")
	})
}

func TestNodeThatMissedTrimmedRecordsPurgesEverything(t *testing.T) {
	forEachStore(t, func(t *testing.T, _ *testenv.Process, first, second *node) {
		second.log.isCutOff.Store(true)
		for i := range purgelog.MaxRecords + purgelog.MaxBatch {
			if first.Publish(fmt.Sprint(i)); i%purgelog.MaxBatch == purgelog.MaxBatch-1 {
				first.waitUntilPublished(t)
			}
		}
		second.log.isCutOff.Store(false)
		second.takeRecordsThrough(t, "")
	})
}

func TestFullQueueBecomesOnePurgeOfEverything(t *testing.T) {
	forEachStore(t, func(t *testing.T, _ *testenv.Process, first, second *node) {
		first.log.isCutOff.Store(true)
		for range purgelog.MaxRecords + 1 {
			first.Publish("a")
		}
		first.Publish("b")
		first.log.isCutOff.Store(false)
		second.waitForRecords(t, "", "b")
	})
}

func TestRestartOfTheStorePurgesEverything(t *testing.T) {
	forEachStore(t, func(t *testing.T, server *testenv.Process, first, second *node) {
		second.log.isCutOff.Store(true)
		first.Publish("lost")
		first.waitUntilPublished(t)
		server.Restart()
		second.log.isCutOff.Store(false)
		second.takeRecordsThrough(t, "")
		first.Publish("next")
		second.takeRecordsThrough(t, "next")
	})
}
