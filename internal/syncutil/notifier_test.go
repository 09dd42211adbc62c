package syncutil

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestNotifierCoalescesNotifications(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		notifier, start := NewNotifier(), time.Now()
		notifier.Notify()
		notifier.Notify()
		for _, expected := range []time.Duration{0, time.Minute} {
			if !notifier.WaitWithTimeout(t.Context(), time.Minute) || time.Since(start) != expected {
				t.Errorf("woke after %v, expected %v", time.Since(start), expected)
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if notifier.Wait(ctx) {
			t.Error("Wait returned true for a canceled context")
		}
	})
}
