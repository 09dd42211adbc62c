package proxy

import (
	"errors"
	"io"
	"net/http"
	"os"

	"gateway/internal/admission/policy"
	"gateway/internal/syncutil"
	"gateway/internal/transport/compress"
	"gateway/internal/transport/httpmsg"
	"gateway/internal/transport/httpserver"
)

// response is the status and body of a response. Its header is the responseWriter's.
type response struct {
	status int
	// length is the body's length, or -1 if unknown. For HEAD it is that of the omitted body.
	length int64

	// At most one of these is the source of the body.
	body       []byte
	file       *os.File
	fileOffset int64
	reader     io.Reader

	// isLocal marks the gateway's own response. Its header overrides the route's, and it is not throttled.
	isLocal bool
	// mayCompress is false for a body that is already in its final encoding.
	mayCompress bool
	// flushHeader sends the header without waiting for the first bytes of reader.
	flushHeader bool
}

// responseWriter is the pipeline that every response passes through. Callers add the
// response's own header fields, then call send.
type responseWriter struct {
	headerBuilder
	stream  httpserver.Stream
	rc      *policy.RequestContext
	verdict *policy.Verdict

	status      int // 0 until the header is written
	sentBytes   int64
	routeFields httpmsg.Header // scratch space of applyRouteHeaders
}

type copyBuffer [64 << 10]byte

var copyBufferPool syncutil.Pool[copyBuffer]

func (w *responseWriter) reset(stream httpserver.Stream, rc *policy.RequestContext, verdict *policy.Verdict) {
	w.header, w.scratch = w.header[:0], w.scratch[:0]
	w.stream, w.rc, w.verdict, w.status, w.sentBytes = stream, rc, verdict, 0, 0
}

// send compresses the body, completes and writes the header, and writes the
// body. If the body cannot be completed, the client sees a broken transfer.
func (w *responseWriter) send(r *response) {
	w.applyHtaccess(r)
	w.addResponseUsage(r)
	destination := w.selectBodyWriter(r)
	var compressor *compress.Writer
	encoding := w.selectEncoding(r)
	switch {
	case !encoding.Compresses():
	case r.reader == nil:
		buffer := copyBufferPool.Get()
		defer copyBufferPool.Put(buffer)
		r.body = encoding.Append(buffer[:0], r.body)
		r.length = int64(len(r.body))
	default:
		if compressor = encoding.NewWriter(destination); compressor == nil { // all compressors are in use
			encoding = compress.Identity
			break
		}
		defer compressor.Release()
		w.stream.AddUsage(compressorUsage)
		r.length = -1
	}
	w.header = compress.SetEncodingHeaders(w.header, encoding)
	if r.status == http.StatusNotModified && r.mayCompress && w.rc.Settings.Compress {
		w.header = compress.SetNotModifiedHeaders(w.header, w.rc.Request.Header)
	}
	w.writeHeader(r)
	if err := w.writeBody(r, destination, compressor); err != nil {
		w.stream.Abort()
	}
}

// selectBodyWriter returns w, or a wrapper that applies the route's bandwidth.
func (w *responseWriter) selectBodyWriter(r *response) io.Writer {
	if rate := w.rc.Settings.Bandwidth; rate != nil && !r.isLocal && !w.rc.Request.MethodIs("HEAD") {
		return &throttledWriter{destination: w, flush: w.stream.Flush, throttle: throttle{rate: *rate}}
	}
	return w
}

func (w *responseWriter) selectEncoding(r *response) compress.Encoding {
	switch {
	case !r.mayCompress || !w.rc.Settings.Compress || !compress.IsCompressible(r.status, w.header, r.length):
		return compress.Off
	case w.rc.Request.MethodIs("HEAD"), compress.IsCrossSiteWithCredentials(w.rc.Request.Header):
		return compress.Identity
	}
	return w.negotiateEncoding()
}

func (w *responseWriter) negotiateEncoding() compress.Encoding {
	if !w.rc.Settings.Compress {
		return compress.Off
	}
	return compress.NegotiateEncoding(w.rc.Request.Header)
}

func (w *responseWriter) writeHeader(r *response) {
	w.applyRouteHeaders(r)
	w.addRateHeaders(w.rc, w.verdict)
	w.status = r.status
	w.stream.WriteHeader(r.status, w.header, r.length)
	if r.flushHeader {
		_ = w.stream.Flush() // a failure recurs on the next write
	}
}

func (w *responseWriter) writeBody(r *response, destination io.Writer, compressor *compress.Writer) (err error) {
	switch {
	case compressor != nil:
		flush := func() error { return errors.Join(compressor.Flush(), w.stream.Flush()) }
		if err = copyAndFlush(compressor, r.reader, flush); err == nil {
			err = compressor.Finish()
		}
	case r.reader != nil:
		err = copyAndFlush(destination, r.reader, w.stream.Flush)
	case r.file != nil && w.rc.Settings.Bandwidth != nil:
		_, err = io.CopyN(destination, io.NewSectionReader(r.file, r.fileOffset, r.length), r.length)
	case r.file != nil:
		w.sentBytes, err = w.stream.SendFile(r.file, r.fileOffset, r.length)
	case len(r.body) > 0:
		_, err = destination.Write(r.body)
	}
	return err
}

// Write sends encoded body bytes and counts them.
func (w *responseWriter) Write(p []byte) (int, error) {
	n, err := w.stream.Write(p)
	if httpmsg.HasBody(w.rc.Request.Method, w.status) {
		w.sentBytes += int64(n)
	}
	return n, err
}

// copyAndFlush copies until io.EOF, and flushes before each read that may block.
func copyAndFlush(destination io.Writer, source io.Reader, flush func() error) error {
	buffer := copyBufferPool.Get()
	defer copyBufferPool.Put(buffer)
	for {
		n, readErr := source.Read(buffer[:])
		if _, err := destination.Write(buffer[:n]); err != nil {
			return err
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		}
		if err := errors.Join(readErr, flush()); err != nil {
			return err
		}
	}
}
