package accesslog

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"gateway/internal/config"
	"gateway/internal/syncutil"
)

const (
	// reloadDrainTimeout is how long an output that a reload has replaced may take to accept its buffered lines.
	reloadDrainTimeout = 10 * time.Second
	// closeTimeout is how long Close waits for a blocked output.
	closeTimeout = time.Second
)

// Writer is the access log of one process. It outlives reloads, so a request that
// spans one is logged to the output that is current when the request finishes.
//
// Write, IsEnabled, Reopen and DroppedCount are safe for concurrent use.
// The caller serializes Prepare, its Commit or Abort, and Close.
type Writer struct {
	log          *slog.Logger
	settings     atomic.Pointer[settings] // nil while access_log is off
	formatters   syncutil.Pool[formatter]
	droppedCount atomic.Uint64

	flushLoops sync.WaitGroup
	ctx        context.Context // canceling it interrupts every blocked output
	cancel     context.CancelFunc
}

// settings is the immutable part of a Writer that a reload replaces.
type settings struct {
	buffer *lineBuffer
	asJSON bool
	keys   *keyParams
}

// NewWriter returns a Writer that is off until a Plan is committed.
func NewWriter(log *slog.Logger) *Writer {
	w := &Writer{log: log}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	return w
}

// Plan is a prepared change to a Writer. Call exactly one of Commit and Abort.
type Plan struct {
	writer    *Writer
	settings  *settings   // nil turns the log off
	newBuffer *lineBuffer // nil unless Prepare opened an output
}

// Prepare opens the output that cfg.AccessLog names, unless it is already open, and changes
// nothing in w. It does not wait for a named pipe to have a reader.
func (w *Writer) Prepare(cfg *config.Config) (*Plan, error) {
	plan := &Plan{writer: w}
	if cfg.AccessLog == nil {
		return plan, nil
	}
	plan.settings = &settings{asJSON: cfg.AccessLog.JSON, keys: newKeyParams(cfg)}
	if current := w.settings.Load(); current != nil && current.buffer.output.path == cfg.AccessLog.Path {
		plan.settings.buffer = current.buffer
		return plan, nil
	}
	out, err := openOutput(w.ctx, cfg.AccessLog.Path, w.log)
	if err != nil {
		return nil, err
	}
	plan.newBuffer = newLineBuffer(out, &w.droppedCount)
	plan.settings.buffer = plan.newBuffer
	return plan, nil
}

// Commit applies the plan without blocking. A replaced output receives its buffered lines in the background.
func (p *Plan) Commit() {
	if p.newBuffer != nil {
		p.writer.flushLoops.Go(p.newBuffer.runFlushLoop)
	}
	previous := p.writer.settings.Swap(p.settings)
	if previous != nil && (p.settings == nil || p.newBuffer != nil) {
		previous.buffer.close()
		time.AfterFunc(reloadDrainTimeout, previous.buffer.output.interrupt)
	}
}

// Abort closes the output that Prepare opened, if any.
func (p *Plan) Abort() {
	if p.newBuffer != nil {
		p.newBuffer.output.close()
	}
}

// IsEnabled reports whether access_log is on. A caller checks it to avoid building an Entry.
func (w *Writer) IsEnabled() bool { return w.settings.Load() != nil }

// Write logs a request, if the log is on. It retains nothing of e and never waits for the output.
func (w *Writer) Write(e *Entry) {
	for current := w.settings.Load(); current != nil; {
		f := w.formatters.Get()
		appended := current.buffer.appendLine(f.formatLine(e, current.keys, current.asJSON))
		w.formatters.Put(f)
		if appended {
			return
		}
		// A concurrent Commit may have closed the buffer; the line then belongs to the new output.
		latest := w.settings.Load()
		if latest == current {
			w.droppedCount.Add(1)
			return
		}
		current = latest
	}
}

// Reopen sends all later lines to the file that now has the log's path, for log rotation.
func (w *Writer) Reopen() {
	if current := w.settings.Load(); current != nil {
		current.buffer.requestReopen()
	}
}

// DroppedCount returns the number of lines that no output accepted, since the process started.
func (w *Writer) DroppedCount() uint64 { return w.droppedCount.Load() }

// Close flushes the buffered lines. It returns after closeTimeout if an output is blocked.
func (w *Writer) Close() {
	defer w.cancel()
	if current := w.settings.Load(); current != nil {
		current.buffer.close()
	}
	flushed := make(chan struct{})
	go func() {
		w.flushLoops.Wait()
		close(flushed)
	}()
	select {
	case <-flushed:
	case <-time.After(closeTimeout):
	}
}
