package compress

import (
	"io"
	"runtime"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"gateway/internal/syncutil"
)

const (
	gzipLevel = 2
	// storedGzipLevel takes three times as long as gzipLevel, and saves about a sixth of the size.
	storedGzipLevel = 8
	// zstdWindow is the maximum match distance. It dominates an encoder's memory use.
	zstdWindow = 256 << 10
	// maxWriters bounds the concurrent streaming compressions. Each holds an encoder of about 1 MB until
	// its client has read the response.
	maxWriters = 128
)

type encoder interface {
	io.WriteCloser
	Flush() error
	Reset(io.Writer)
}

// A Writer compresses one body as a stream.
type Writer struct {
	pool    *syncutil.Pool[Writer]
	encoder encoder
	buffer  appendWriter // the destination during Append
}

var (
	writerPools, storedWriterPools [Zstd + 1]syncutil.Pool[Writer]
	writerSemaphore                = make(chan struct{}, maxWriters)
	// Append is CPU-bound, so concurrency above GOMAXPROCS would only use more memory.
	appendSemaphore = make(chan struct{}, runtime.GOMAXPROCS(0))
)

func (e Encoding) acquireWriter(isStored bool) *Writer {
	pool := &writerPools[e]
	if isStored {
		pool = &storedWriterPools[e]
	}
	w := pool.Get()
	if w.encoder == nil {
		var err error
		if w.encoder, err = e.newEncoder(isStored); err != nil {
			panic(err) // the options are constants
		}
		w.pool = pool
	}
	return w
}

func (e Encoding) newEncoder(isStored bool) (encoder, error) {
	level, zstdLevel := gzipLevel, zstd.SpeedFastest
	if isStored {
		level, zstdLevel = storedGzipLevel, zstd.SpeedBetterCompression
	}
	if e == Gzip {
		return gzip.NewWriterLevel(nil, level)
	}
	return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstdLevel), zstd.WithWindowSize(zstdWindow),
		zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true), zstd.WithEncoderCRC(false))
}

// Append compresses a complete body and appends it to dst. e must be Gzip or Zstd.
func (e Encoding) Append(dst, body []byte) []byte { return e.appendCompressed(dst, body, false) }

// AppendStored is Append at a higher level, for a body that will be sent many times.
func (e Encoding) AppendStored(dst, body []byte) []byte { return e.appendCompressed(dst, body, true) }

func (e Encoding) appendCompressed(dst, body []byte, isStored bool) []byte {
	appendSemaphore <- struct{}{}
	defer func() { <-appendSemaphore }()
	w := e.acquireWriter(isStored)
	w.buffer = dst
	w.encoder.Reset(&w.buffer)
	// An encoder fails only if its destination does, and appendWriter never fails.
	_, _ = w.encoder.Write(body)
	_ = w.encoder.Close()
	dst, w.buffer = w.buffer, nil
	w.pool.Put(w)
	return dst
}

// NewWriter returns a Writer that compresses into dst and must be released. It returns nil if e does
// not compress or maxWriters are in use; the caller then sends the body as Identity. Nothing is
// written to dst before the first Write, so the caller can send the header first.
func (e Encoding) NewWriter(dst io.Writer) *Writer {
	if !e.Compresses() {
		return nil
	}
	select {
	case writerSemaphore <- struct{}{}:
	default:
		return nil
	}
	w := e.acquireWriter(false)
	w.encoder.Reset(dst)
	return w
}

// Write compresses p. The output may lag behind by a block.
func (w *Writer) Write(p []byte) (int, error) { return w.encoder.Write(p) }

// Flush writes all pending output, which lowers the compression ratio.
func (w *Writer) Flush() error { return w.encoder.Flush() }

// Finish terminates a complete body. Skip it for a truncated one, so that the client detects the
// truncation.
func (w *Writer) Finish() error { return w.encoder.Close() }

// Release returns the Writer to its pool. Call it once, with or without Finish.
func (w *Writer) Release() {
	w.encoder.Reset(io.Discard) // drops the reference to dst
	w.pool.Put(w)
	<-writerSemaphore
}

type appendWriter []byte

func (a *appendWriter) Write(p []byte) (int, error) {
	*a = append(*a, p...)
	return len(p), nil
}
