package proxy

import (
	"io"
	"time"

	"gateway/internal/config"
)

// throttleInterval is the time that one write covers. It is also the largest
// lag that a throttle makes up for, since timers fire slightly late.
const throttleInterval = 20 * time.Millisecond

// throttle is a leaky bucket that belongs to one response or connection.
type throttle struct {
	rate   config.Rate
	cancel <-chan struct{} // ends a wait early; may be nil
	nextAt time.Time
}

// waitForUnits sleeps until the rate allows unitCount more bytes or messages.
func (t *throttle) waitForUnits(unitCount int) {
	now := time.Now()
	if now.Sub(t.nextAt) > throttleInterval {
		t.nextAt = now
	}
	if t.nextAt.After(now) {
		select {
		case <-time.After(t.nextAt.Sub(now)):
		case <-t.cancel:
		}
	}
	t.nextAt = t.nextAt.Add(time.Duration(float64(t.rate.Period) * float64(unitCount) / float64(t.rate.Count)))
}

// throttledWriter writes at the rate of its throttle.
type throttledWriter struct {
	destination io.Writer
	flush       func() error
	throttle    throttle
}

func (w *throttledWriter) Write(p []byte) (written int, err error) {
	chunkSize := max(1, int(float64(w.throttle.rate.Count)*float64(throttleInterval)/float64(w.throttle.rate.Period)))
	for written < len(p) && err == nil {
		chunk := p[written:min(written+chunkSize, len(p))]
		w.throttle.waitForUnits(len(chunk))
		if _, err = w.destination.Write(chunk); err == nil {
			written += len(chunk)
			err = w.flush()
		}
	}
	return written, err
}
