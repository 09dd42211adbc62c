package httpserver

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/valyala/fasthttp"

	"gateway/internal/syncutil"
	"gateway/internal/transport/httpmsg"
)

// bufferReleaseDelay is the time after the start of its last request at which
// an idle HTTP/1 connection releases its http1Conn and its goroutine stack.
const bufferReleaseDelay = 500 * time.Millisecond

// http1Conn owns the buffers of an active HTTP/1 connection, and is the Stream of each
// of its requests. It drives fasthttp's parser directly, because fasthttp.Server waits
// for the body before it calls a handler, and rewrites response headers.
type http1Conn struct {
	*connection
	source    deadlineReader
	reader    *bufio.Reader // buffers source: initialReader, or a larger one
	parser    fasthttp.Request
	uri       fasthttp.URI // validates hosts
	validHost []byte       // the last one that it accepted

	// startTime is when the header of the current request was complete.
	startTime time.Time
	request   httpmsg.Request
	body      requestBody
	response  responseState

	initialReader      *bufio.Reader
	headerMemory       int64 // see addHeaderUsage
	requestUsage       requestUsage
	forwardedClient    [16]byte
	hasForwardedClient bool
}

var http1ConnPool syncutil.Pool[http1Conn]

// serveHTTP1 serves requests until the connection is idle or must be closed.
// prefix is input that the caller has already read.
func (c *connection) serveHTTP1(prefix []byte) connAction {
	h := acquireHTTP1Conn(c)
	h.source, h.startTime = deadlineReader{conn: c, prefix: prefix}, time.Now()
	h.reader.Reset(&h.source)
	action := h.serveRequests()
	h.release()
	return action
}

func (h *http1Conn) serveRequests() connAction {
	for {
		h.source.mode = keepDeadline
		h.setBufferReleaseDeadline()
		if _, err := h.reader.Peek(1); errors.Is(err, os.ErrDeadlineExceeded) {
			return actionWaitIdle
		} else if err != nil {
			return actionClose
		}

		h.source.mode = setDeadlineOnce
		h.request = httpmsg.Request{Header: h.request.Header[:0], Peer: h.peer, Local: h.local, TLS: h.useTLS || h.hasProxiedTLS}
		h.body = requestBody{}
		err := h.readHeader()
		h.updateStartTime()
		if err == io.EOF || errors.Is(err, net.ErrClosed) { //nolint:errorlint // a wrapped io.EOF is a truncated header
			return actionClose
		} else if err != nil {
			return h.rejectRequest(h.classifyParseError(err))
		}
		requestErr := h.populateRequest()
		if h.addHeaderUsage(); requestErr != nil {
			return h.rejectRequest(requestErr)
		}

		h.markServing()
		h.source.mode = renewDeadline
		h.body.remaining = h.request.ContentLength
		h.response = responseState{keepAlive: !h.parser.Header.ConnectionClose()}
		h.server.handler.Serve(&h.request, h, h.startTime)
		if !h.finishResponse() {
			return actionClose
		}
		h.releaseRequestUsage()
		if h.body.remaining != 0 && (!h.response.keepAlive || !h.discardBody()) {
			return actionLingeringClose
		}
		if !h.response.keepAlive {
			return actionClose
		}
		h.idleTimeout = keepAliveTimeout
	}
}

// updateStartTime reads the wall clock once a second, and otherwise only the monotonic clock.
func (h *http1Conn) updateStartTime() {
	previous := h.startTime
	if h.startTime = previous.Add(time.Since(previous)); h.startTime.Unix() != previous.Unix() {
		h.startTime = time.Now()
	}
}

func (h *http1Conn) setBufferReleaseDeadline() {
	_ = h.socket.SetReadDeadline(h.startTime.Add(bufferReleaseDelay))
}

func (h *http1Conn) rejectRequest(requestErr *requestError) connAction {
	h.response = responseState{}
	h.server.handler.Reject(&h.request, h, requestErr.status, requestErr.reason)
	h.finishResponse()
	return actionLingeringClose
}

func (h *http1Conn) IsDisconnected() bool { return h.socket.IsDisconnected() }

func (h *http1Conn) InterruptRead() { h.socket.InterruptRead() }

func (h *http1Conn) Hijack() net.Conn {
	h.socket.SetWriteObserver(nil) // other goroutines may write from now on
	h.response.keepAlive = false
	_ = h.socket.SetReadDeadline(time.Time{})
	return prependBuffered(h.reader, h.stream)
}

// deadlineReader reads from a connection. It sets the read deadline only when a
// read reaches it, so a request that is already buffered pays for no deadline.
type deadlineReader struct {
	conn   *connection
	prefix []byte // returned before any input from conn
	mode   deadlineMode
}

type deadlineMode uint8

const (
	keepDeadline    deadlineMode = iota
	setDeadlineOnce              // all further reads together get ClientTimeout
	renewDeadline                // each read gets ClientTimeout
)

func (r *deadlineReader) Read(p []byte) (int, error) {
	if len(r.prefix) > 0 {
		n := copy(p, r.prefix)
		r.prefix = r.prefix[n:]
		return n, nil
	}
	if r.mode != keepDeadline {
		r.conn.setReadTimeout(r.conn.settings.ClientTimeout)
	}
	if r.mode == setDeadlineOnce {
		r.mode = keepDeadline
		r.conn.markWaiting()
	}
	return r.conn.stream.Read(p)
}
