// Package spool holds request and response bodies, first in memory and then in
// unlinked temporary files, within one budget for the whole gateway.
package spool

import (
	"errors"
	"log/slog"
	"sync"

	"gateway/internal/transport/fairshare"
)

// ErrFull means that the total or the per-client budget is exhausted, or that the body was evicted.
var ErrFull = errors.New("the body buffer budget is exhausted")

// Budget counts buffered bytes, in total and per client. It is safe for concurrent use.
type Budget struct {
	pool *fairshare.Pool

	mu               sync.Mutex // acquired before the pool's
	total, perClient int64
	bytesByClient    map[[16]byte]int64 // has no zero entries
}

// NewBudget returns a budget of total bytes, of which one client may reserve perClient.
func NewBudget(total, perClient int64, log *slog.Logger) *Budget {
	return &Budget{pool: fairshare.NewPool("buffers", total, log), total: total, perClient: perClient, bytesByClient: map[[16]byte]int64{}}
}

// Resize changes the limits. Existing reservations are kept, even if they exceed the new limits.
func (b *Budget) Resize(total, perClient int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total, b.perClient = total, perClient
	b.pool.SetCapacity(total)
}

// GetStats returns the usage and the evictions.
func (b *Budget) GetStats() fairshare.Stats { return b.pool.GetStats() }

// UsedBytes returns the number of reserved bytes.
func (b *Budget) UsedBytes() int64 { return b.GetStats().Used }

// TotalBytes returns the limit on reserved bytes.
func (b *Budget) TotalBytes() int64 { return b.GetStats().Capacity }

// getResponseLimit returns the part of limit that responses may use. They can be streamed
// instead of buffered, so the last quarter is left for uploads, which cannot.
func getResponseLimit(limit int64) int64 { return limit - limit/4 }

// NewReservation returns an empty reservation that is attributed to client, and is never evicted.
func (b *Budget) NewReservation(client [16]byte) Reservation {
	return Reservation{budget: b, client: client}
}

// Reservation is the part of a Budget that one body uses. It is not safe for
// concurrent use, and must not be copied between its first use and Release.
type Reservation struct {
	budget        *Budget
	client        [16]byte
	owner         fairshare.Owner // nil if the body cannot be evicted
	claim         fairshare.Claim
	isOpen        bool
	reservedBytes int64
}

// Reserve adds n bytes for an upload. If they exceed the total, the bodies of the heaviest
// client are evicted. It returns false if that includes this body, or if n exceeds perClient.
func (r *Reservation) Reserve(n int64) bool {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytesByClient[r.client]+n > b.perClient {
		b.pool.RecordRefusal(fairshare.NewClient(r.client))
		return false
	}
	r.openClaim()
	if !r.claim.Add(n) {
		r.claim.Add(-n)
		return false
	}
	r.addClientBytes(n)
	return true
}

// ReserveLowPriority adds n bytes for a response, or returns false if they exceed a limit. It evicts nothing.
func (r *Reservation) ReserveLowPriority(n int64) bool {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	r.openClaim()
	if b.bytesByClient[r.client]+n > getResponseLimit(b.perClient) || !r.claim.TryAdd(n, getResponseLimit(b.total)) {
		r.closeClaimIfUnowned()
		return false
	}
	r.addClientBytes(n)
	return true
}

// reclaimLowPriority evicts the heaviest client's bodies, so that ReserveLowPriority(n) can succeed.
// It returns false if the client's own limit prevents that. It is safe for concurrent use.
func (r *Reservation) reclaimLowPriority(n int64) bool {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytesByClient[r.client]+n > getResponseLimit(b.perClient) {
		return false
	}
	b.pool.Reclaim(getResponseLimit(b.total) - n)
	return true
}

func (r *Reservation) openClaim() {
	if !r.isOpen {
		r.isOpen = true
		r.claim.Open(r.budget.pool, fairshare.NewClient(r.client), r.owner, 0)
	}
}

// closeClaimIfUnowned makes Release optional for a caller that has reserved nothing.
func (r *Reservation) closeClaimIfUnowned() {
	if r.owner == nil && r.reservedBytes == 0 {
		r.claim.Close()
		r.isOpen = false
	}
}

// addClientBytes requires budget.mu.
func (r *Reservation) addClientBytes(delta int64) {
	r.reservedBytes += delta
	if clientBytes := r.budget.bytesByClient[r.client] + delta; clientBytes > 0 {
		r.budget.bytesByClient[r.client] = clientBytes
	} else {
		delete(r.budget.bytesByClient, r.client)
	}
}

// ReleaseBytes returns n reserved bytes to the budget.
func (r *Reservation) ReleaseBytes(n int64) {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	r.claim.Add(-n)
	r.addClientBytes(-n)
}

// Release returns all reserved bytes to the budget. It is idempotent.
func (r *Reservation) Release() {
	if !r.isOpen {
		return
	}
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	r.claim.Close()
	r.addClientBytes(-r.reservedBytes)
	r.isOpen = false
}
