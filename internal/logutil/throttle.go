// Package logutil keeps diagnostic output bounded, and safe to show on a terminal.
package logutil

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// NewThrottledLogger returns a logger that writes each distinct message at most
// burst times in a row, then once per interval. The next line written reports the
// number of dropped lines as "suppressed". Messages must be constants, since one
// limiter is kept for each; variable text belongs in attributes.
func NewThrottledLogger(log *slog.Logger, interval time.Duration, burst int) *slog.Logger {
	return slog.New(throttledHandler{log.Handler(), &throttle{interval: interval, burst: burst, messages: map[string]*messageState{}}})
}

type throttledHandler struct {
	slog.Handler
	throttle *throttle
}

func (h throttledHandler) Handle(ctx context.Context, record slog.Record) error {
	suppressedCount, allowed := h.throttle.allowMessage(record.Message, record.Time)
	if !allowed {
		return nil
	}
	if suppressedCount > 0 {
		record = record.Clone()
		record.AddAttrs(slog.Int("suppressed", suppressedCount))
	}
	return h.Handler.Handle(ctx, record)
}

func (h throttledHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return throttledHandler{h.Handler.WithAttrs(attrs), h.throttle}
}

func (h throttledHandler) WithGroup(name string) slog.Handler {
	return throttledHandler{h.Handler.WithGroup(name), h.throttle}
}

type throttle struct {
	interval time.Duration
	burst    int

	mu       sync.Mutex
	messages map[string]*messageState
}

type messageState struct {
	limiter         *rate.Limiter
	suppressedCount int
}

func (t *throttle) allowMessage(message string, now time.Time) (suppressedCount int, allowed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.messages[message]
	if state == nil {
		state = &messageState{limiter: rate.NewLimiter(rate.Every(t.interval), t.burst)}
		t.messages[message] = state
	}
	if !state.limiter.AllowN(now, 1) {
		state.suppressedCount++
		return 0, false
	}
	suppressedCount, state.suppressedCount = state.suppressedCount, 0
	return suppressedCount, true
}
