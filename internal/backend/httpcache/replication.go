package httpcache

import (
	"context"
	"log/slog"
	"net/url"

	"gateway/internal/storage/purgelog"
)

// Purge removes the responses that purge selects, including those still being fetched, and
// queues it for the other gateways. The error says why purge is invalid.
func (c *Cache) Purge(purge Purge) error {
	if err := c.applyAndForward(purge); err != nil {
		return err
	}
	c.purgeCount.Add(1)
	if replicator := c.replicator.Load(); replicator != nil {
		replicator.Publish(encodePurge(purge))
	}
	return nil
}

func (c *Cache) applyAndForward(purge Purge) error {
	err := c.purges.addPurge(purge)
	if forward := c.forwardPurge.Load(); forward != nil && err == nil {
		(*forward)(purge)
	}
	return err
}

// GetPurgeSequence returns a number that each purge and invalidation advances.
func (c *Cache) GetPurgeSequence() uint64 { return c.purges.sequence.Load() }

// StartForwarding makes each later purge and invalidation call forward before it returns.
// If there has been one since GetPurgeSequence returned sequence, it forwards a PurgeAll.
func (c *Cache) StartForwarding(sequence uint64, forward func(Purge)) {
	if c.forwardPurge.Store(&forward); c.GetPurgeSequence() != sequence {
		forward(Purge{Kind: PurgeAll})
	}
}

// WaitUntilPublished returns nil once the shared store, if there is one, has every purge made so far.
// After an error they stay queued.
func (c *Cache) WaitUntilPublished(ctx context.Context) error {
	if replicator := c.replicator.Load(); replicator != nil {
		return replicator.WaitUntilPublished(ctx)
	}
	return nil
}

// IsReplicating reports whether StartReplication is in effect.
func (c *Cache) IsReplicating() bool { return c.replicator.Load() != nil }

// StartReplication exchanges purges with the gateways that share sharedLog, until StopReplication closes it.
// stateDirectory is empty if the gateway has none.
func (c *Cache) StartReplication(sharedLog purgelog.Log, stateDirectory string, logger *slog.Logger) {
	c.replicator.Store(purgelog.Start(sharedLog, purgelog.Options{Apply: c.applyRecord, Logger: logger, StateDirectory: stateDirectory}))
}

// StopReplication makes a last attempt to publish the queued purges.
func (c *Cache) StopReplication() {
	if replicator := c.replicator.Swap(nil); replicator != nil {
		replicator.Stop()
	}
}

// applyRecord applies another gateway's purge. An empty record, or one that this version cannot read, purges everything.
func (c *Cache) applyRecord(record string) {
	if c.purges.addPurge(decodePurge(record)) != nil {
		_ = c.purges.addPurge(Purge{Kind: PurgeAll}) // it is always valid
	}
	if record != "" {
		c.purgeCount.Add(1)
	}
}

// encodePurge uses form encoding, which unlike JSON preserves bytes that are not UTF-8.
func encodePurge(purge Purge) string {
	return url.Values{"kind": {string(purge.Kind)}, "host": {purge.Host}, "value": {purge.Value}}.Encode()
}

// decodePurge returns an invalid Purge for a malformed record.
func decodePurge(record string) Purge {
	values, err := url.ParseQuery(record)
	if err != nil {
		return Purge{}
	}
	return Purge{Kind: PurgeKind(values.Get("kind")), Host: values.Get("host"), Value: values.Get("value")}
}
