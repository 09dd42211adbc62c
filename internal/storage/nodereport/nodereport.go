// Package nodereport lets the gateways that share a store read each other's latest report.
// Memcached cannot list keys, so each gateway leases one of a fixed set of numbered slots.
package nodereport

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"sync"
	"time"
)

const (
	// maxSlots is the most gateways that can report.
	maxSlots = 128
	// maxGap is the number of consecutive free slots after which ListReports expects no further one.
	maxGap = 8
	// reportTTL is how long the last report of a gateway that was killed stays visible.
	reportTTL = 2 * time.Minute
	noSlot    = -1
)

// Store is Redis or memcached.
type Store interface {
	GetValue(ctx context.Context, name string) ([]byte, error)
	SetValue(ctx context.Context, name string, value []byte, ttl time.Duration) error
	AddValue(ctx context.Context, name string, value []byte, ttl time.Duration) (wasAdded bool, err error)
	DeleteValue(ctx context.Context, name string) error
}

// Registry is one gateway's access to the reports. It is safe for concurrent use.
type Registry struct {
	store Store
	owner []byte // the first line of each value that this Registry writes

	mu        sync.Mutex
	slotIndex int
}

// NewRegistry returns a Registry that has published nothing.
func NewRegistry(store Store) *Registry {
	return &Registry{store: store, owner: []byte(rand.Text() + "\n"), slotIndex: noSlot}
}

func formatSlotName(index int) string { return "report:" + strconv.Itoa(index) }

// PublishReport replaces this gateway's report.
func (r *Registry) PublishReport(ctx context.Context, report []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	value := append(bytes.Clone(r.owner), report...)
	if isOwner, err := r.checkOwnership(ctx); err != nil {
		return err
	} else if isOwner {
		return r.store.SetValue(ctx, formatSlotName(r.slotIndex), value, reportTTL)
	}
	for r.slotIndex = range maxSlots { // after an error, slotIndex is the slot that may have been written
		if wasAdded, err := r.store.AddValue(ctx, formatSlotName(r.slotIndex), value, reportTTL); wasAdded || err != nil {
			return err
		}
	}
	return fmt.Errorf("all %d report slots are in use", maxSlots)
}

// checkOwnership detects that the slot has expired or the store was emptied, after which another gateway may hold it.
func (r *Registry) checkOwnership(ctx context.Context) (bool, error) {
	if r.slotIndex == noSlot {
		return false, nil
	}
	value, err := r.store.GetValue(ctx, formatSlotName(r.slotIndex))
	return bytes.HasPrefix(value, r.owner), err
}

// RemoveReport deletes this gateway's report.
func (r *Registry) RemoveReport(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if isOwner, err := r.checkOwnership(ctx); !isOwner {
		return err
	}
	return r.store.DeleteValue(ctx, formatSlotName(r.slotIndex))
}

// ListReports returns the reports of the other gateways. It reads every slot if it finds
// fewer than expectedCount. After an error it returns those that it has read.
func (r *Registry) ListReports(ctx context.Context, expectedCount int) (reports [][]byte, err error) {
	for index, gap := 0, 0; index < maxSlots && (gap < maxGap || len(reports) < expectedCount); index++ {
		value, err := r.store.GetValue(ctx, formatSlotName(index))
		if err != nil {
			return reports, err
		}
		if gap++; value != nil {
			gap = 0
		}
		if _, report, found := bytes.Cut(value, []byte("\n")); found && !bytes.HasPrefix(value, r.owner) {
			reports = append(reports, report)
		}
	}
	return reports, nil
}
