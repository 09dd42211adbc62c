package syncutil

import (
	"context"
	"time"
)

// Notifier wakes one goroutine. Notifications that arrive before it wakes are
// coalesced into one. Receive from it directly to wait in a select.
type Notifier chan struct{}

// NewNotifier returns a Notifier with no pending notification.
func NewNotifier() Notifier { return make(Notifier, 1) }

// Notify never blocks.
func (n Notifier) Notify() {
	select {
	case n <- struct{}{}:
	default:
	}
}

// Wait blocks until a notification arrives. It returns false once ctx is done.
func (n Notifier) Wait(ctx context.Context) bool {
	select {
	case <-n:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// WaitWithTimeout is Wait, but also returns true after timeout.
func (n Notifier) WaitWithTimeout(ctx context.Context, timeout time.Duration) bool {
	timeoutCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	n.Wait(timeoutCtx)
	return ctx.Err() == nil
}
