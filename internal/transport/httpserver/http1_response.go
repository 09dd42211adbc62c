package httpserver

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"

	"gateway/internal/syncutil"
	"gateway/internal/transport/httpmsg"
)

// responseState is the write state of an HTTP/1 response.
type responseState struct {
	keepAlive      bool
	omitBody       bool
	chunked        bool
	closeDelimited bool  // the body ends when the connection closes
	remaining      int64 // unwritten body bytes, if the length was declared
	err            error // the first write error, or errAborted

	buffer *outputBuffer // nil while there is no unflushed output
	output []byte
}

// outputBuffer coalesces a header section and a 64 KB body into one write.
type outputBuffer [68 << 10]byte

var outputBufferPool syncutil.Pool[outputBuffer]

// Release implements socket.Buffer.
func (b *outputBuffer) Release() { outputBufferPool.Put(b) }

var errAborted = errors.New("the response was aborted")

// getOutput returns the unflushed output, and acquires a buffer if there is none.
func (r *responseState) getOutput() []byte {
	if r.buffer == nil {
		r.buffer = outputBufferPool.Get()
		r.output = r.buffer[:0]
	}
	return r.output
}

func (h *http1Conn) WriteHeader(status int, header httpmsg.Header, length int64) {
	r := &h.response
	isHTTP10 := string(h.request.Proto) == "HTTP/1.0"
	r.omitBody = !httpmsg.HasBody(h.request.Method, status)
	r.chunked = !r.omitBody && length < 0 && !isHTTP10
	r.closeDelimited = !r.omitBody && length < 0 && isHTTP10
	if !r.omitBody {
		r.remaining = max(length, 0)
	}
	if r.closeDelimited || !h.body.isDiscardable() || h.server.draining.Load() {
		r.keepAlive = false
	}

	out := header.AppendTo(append(r.getOutput(), statusLines[status]...))
	if !header.Has("Date") {
		out = append(out, getDate(h.startTime).line...)
	}
	switch {
	case r.chunked:
		out = append(out, "Transfer-Encoding: chunked\r\n"...)
	case length >= 0 && httpmsg.HasBody(nil, status):
		out = append(strconv.AppendInt(append(out, "Content-Length: "...), length, 10), "\r\n"...)
	}
	switch {
	case status == http.StatusSwitchingProtocols:
		out = append(out, "Connection: Upgrade\r\n"...)
	case !r.keepAlive:
		out = append(out, "Connection: close\r\n"...)
	case isHTTP10:
		out = append(out, "Connection: keep-alive\r\n"...)
	}
	out = append(out, "\r\n"...)
	r.output = out
}

func (h *http1Conn) Write(p []byte) (int, error) {
	r := &h.response
	if r.omitBody || len(p) == 0 {
		return len(p), r.err
	}
	r.remaining -= int64(len(p))
	if r.chunked {
		r.output = append(strconv.AppendInt(r.getOutput(), int64(len(p)), 16), "\r\n"...)
	}
	if len(r.output)+len(p) < len(outputBuffer{}) {
		r.output = append(r.getOutput(), p...)
	} else if h.flushOutput(true) == nil {
		_, r.err = h.stream.Write(p)
	}
	if r.chunked {
		r.output = append(r.getOutput(), "\r\n"...)
	}
	if r.err != nil {
		return 0, r.err
	}
	return len(p), nil
}

func (h *http1Conn) SendFile(file *os.File, offset, length int64) (sent int64, err error) {
	r := &h.response
	switch {
	case r.omitBody:
		return 0, nil
	case h.useTLS:
		return copyFile(h, file, offset, length)
	case h.flushOutput(length > 0) == nil:
		r.remaining -= length
		sent, r.err = h.socket.SendFile(file, offset, length)
	}
	return sent, r.err
}

// copyFile implements SendFile for streams that cannot use sendfile(2).
func copyFile(dst io.Writer, file *os.File, offset, length int64) (int64, error) {
	buffer := outputBufferPool.Get()
	defer outputBufferPool.Put(buffer)
	sent, err := io.CopyBuffer(dst, io.NewSectionReader(file, offset, length), buffer[:64<<10])
	if err == nil && sent < length {
		err = io.ErrUnexpectedEOF
	}
	return sent, err
}

func (h *http1Conn) Flush() error { return h.flushOutput(false) }

// flushOutput writes and releases the buffer. With more set, the output shares a packet with the next write or FIN.
func (h *http1Conn) flushOutput(more bool) error {
	r := &h.response
	if r.buffer == nil {
		return r.err
	}
	switch {
	case r.err != nil:
	case more && !h.useTLS:
		_, r.err = h.socket.WriteMore(r.output)
	default:
		_, r.err = h.stream.Write(r.output)
	}
	outputBufferPool.Put(r.buffer)
	r.buffer, r.output = nil, nil
	return r.err
}

func (h *http1Conn) Abort() {
	if h.flushOutput(false) == nil {
		h.response.err = errAborted
	}
}

// finishResponse flushes the rest of the response, and reports whether all of it was sent.
func (h *http1Conn) finishResponse() (complete bool) {
	r := &h.response
	if r.chunked {
		r.output = append(r.getOutput(), "0\r\n\r\n"...)
	}
	if h.isOnlyFlushLeft() {
		h.setBufferReleaseDeadline()
		output, buffer := r.output, r.buffer
		r.buffer, r.output = nil, nil // otherwise the connection would keep the buffer from collection while it waits
		r.err = h.socket.WriteBeforeRead(output, buffer)
	}
	coalesceFIN := !r.keepAlive && !h.useTLS
	complete = h.flushOutput(coalesceFIN) == nil && r.remaining <= 0
	if !complete && (r.closeDelimited || !errors.Is(r.err, errAborted)) {
		h.socket.Abort() // a FIN could be taken for the end of the body, or leave the kernel sending
	}
	if coalesceFIN {
		_ = h.socket.CloseWrite()
	}
	return complete
}

// isOnlyFlushLeft reports whether the connection has nothing to do between a plaintext flush and the read of the next request.
func (h *http1Conn) isOnlyFlushLeft() bool {
	r := &h.response
	return r.keepAlive && r.buffer != nil && r.err == nil && r.remaining <= 0 && h.stream == net.Conn(h.socket) &&
		h.body.remaining == 0 && h.reader.Buffered() == 0 && len(h.source.prefix) == 0 && h.requestUsage.usage == (Usage{})
}

var statusLines = func() (lines [1000]string) {
	for status := 100; status < len(lines); status++ {
		lines[status] = "HTTP/1.1 " + strconv.Itoa(status) + " " + http.StatusText(status) + "\r\n"
	}
	return lines
}()
