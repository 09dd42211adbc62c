package syncutil

import (
	"context"
	"time"
)

// Sleep waits for duration. It returns false if ctx is done first.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
