package statefile

import (
	"context"
	"io"
	"time"

	"gateway/internal/syncutil"
)

const (
	// minYieldSize is the size of a write whose encoding took long enough to delay requests.
	minYieldSize = 16 << 10
	// yieldDuration must be a sleep: after runtime.Gosched, the scheduler would not poll the network.
	yieldDuration = 100 * time.Microsecond
)

// yieldingWriter lets requests run between the parts of a background save, until ctx is done.
// On one core, the save would otherwise delay each of them by up to its whole duration.
type yieldingWriter struct {
	ctx    context.Context
	writer io.Writer
}

func (w yieldingWriter) Write(p []byte) (int, error) {
	n, err := w.writer.Write(p)
	if len(p) >= minYieldSize {
		syncutil.Sleep(w.ctx, yieldDuration)
	}
	return n, err
}
