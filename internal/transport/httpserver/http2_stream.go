package httpserver

import (
	"cmp"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"gateway/internal/syncutil"
	"gateway/internal/transport/httpmsg"
)

// http2Stream adapts a net/http request and ResponseWriter to Stream.
type http2Stream struct {
	request     httpmsg.Request
	httpRequest *http.Request
	writer      http.ResponseWriter
	controller  *http.ResponseController
	timeout     time.Duration
	startTime   time.Time
	omitBody    bool
	aborted     bool

	// claims are the connection's. A stream from a trusted proxy uses ownClaims,
	// so that evicting it does not affect the other clients on its connection.
	claims       *resourceClaims
	ownClaims    resourceClaims
	pools        resourcePools
	requestUsage requestUsage
	writtenBytes int64

	headerKeys map[string]string // caches getHeaderKey across streams
}

const maxHeaderKeys = 64

var http2StreamPool syncutil.Pool[http2Stream]

func serveHTTP2Stream(w http.ResponseWriter, r *http.Request) {
	c := r.Context().Value(connectionKey{}).(*http2Conn)
	c.startHandler()
	defer c.finishHandler()
	s := http2StreamPool.Get()
	*s = http2Stream{
		httpRequest: r, writer: w, controller: http.NewResponseController(w), timeout: c.settings.ClientTimeout, headerKeys: s.headerKeys,
		startTime: time.Now(),
		request: httpmsg.Request{
			Method: httpmsg.ViewBytes(r.Method), Target: httpmsg.ViewBytes(r.RequestURI),
			Host: httpmsg.ViewBytes(r.Host), Proto: httpmsg.ViewBytes(r.Proto),
			Header: s.request.Header[:0], ContentLength: r.ContentLength, Peer: c.peer, Local: c.local, TLS: true,
		},
	}
	for name, values := range r.Header {
		for _, value := range values {
			if name != "Host" && name != "Content-Length" {
				s.request.Header = append(s.request.Header, httpmsg.NewField(name, strings.Trim(value, " \t"))) // as in HTTP/1
			}
		}
	}
	s.serveRequest(c.connection)
	aborted := s.aborted
	http2StreamPool.Put(s)
	if aborted {
		panic(http.ErrAbortHandler) // makes net/http reset the stream
	}
}

func (s *http2Stream) serveRequest(c *connection) {
	s.openClaims(c)
	defer s.closeClaims()
	if requestErr := cmp.Or(validateHeaderSize(&s.request), validateRequestLine(&s.request)); requestErr != nil {
		c.server.handler.Reject(&s.request, s, requestErr.status, requestErr.reason)
	} else {
		c.server.handler.Serve(&s.request, s, s.startTime)
	}
}

// measureHeader returns the size of the HTTP/1 serialization of r.
func measureHeader(r *httpmsg.Request) int {
	size := len(r.Method) + len(r.Target) + len(r.Host) + len("  HTTP/1.1\r\nHost: \r\n\r\n")
	for _, field := range r.Header {
		size += len(field.Name) + len(field.Value) + len(": \r\n")
	}
	return size
}

// validateHeaderSize applies the HTTP/1 limits.
func validateHeaderSize(r *httpmsg.Request) *requestError {
	switch {
	case measureHeader(r) > maxHeaderSize:
		return errHeaderTooLarge
	case len(r.Header)+1 > httpmsg.MaxFields: // Host is a field too
		return errTooManyFields
	}
	return nil
}

func (s *http2Stream) Read(p []byte) (int, error) {
	_ = s.controller.SetReadDeadline(time.Now().Add(s.timeout))
	return s.httpRequest.Body.Read(p)
}

func (s *http2Stream) WriteHeader(status int, header httpmsg.Header, length int64) {
	s.omitBody = !httpmsg.HasBody(s.request.Method, status)
	if s.request.ContentLength != 0 {
		_ = s.httpRequest.Body.Close() // net/http would buffer up to 1 MB of an unread body
	}
	fields := s.writer.Header()
	s.copyFields(fields, header)
	if fields["Content-Type"] == nil {
		fields["Content-Type"] = nil // disables content sniffing
	}
	if fields["Date"] == nil {
		fields["Date"] = getDate(s.startTime).values
	}
	if length >= 0 && httpmsg.HasBody(nil, status) {
		fields["Content-Length"] = []string{strconv.FormatInt(length, 10)}
	}
	s.writer.WriteHeader(status)
}

// copyFields makes two allocations for all values together, where Header.Add makes three for each field.
func (s *http2Stream) copyFields(fields http.Header, header httpmsg.Header) {
	var text strings.Builder
	size := 0
	for _, field := range header {
		size += len(field.Value)
	}
	text.Grow(size)
	values := make([]string, len(header))
	for i, field := range header {
		text.Write(field.Value)
		values[i] = text.String()[text.Len()-len(field.Value):]
		if key := s.getHeaderKey(field.Name); fields[key] == nil {
			fields[key] = values[i : i+1 : i+1]
		} else {
			fields[key] = append(fields[key], values[i])
		}
	}
}

// inspectedHeaders are those that net/http looks up by their canonical names.
var inspectedHeaders = []string{"Connection", "Content-Encoding", "Content-Length", "Content-Type", "Date", "Trailer", "Transfer-Encoding"}

// getHeaderKey returns name in lower case where it can, which net/http would otherwise convert it to for each response.
func (s *http2Stream) getHeaderKey(name []byte) string {
	key, isCached := s.headerKeys[string(name)]
	if !isCached {
		if s.headerKeys == nil || len(s.headerKeys) == maxHeaderKeys {
			s.headerKeys = map[string]string{}
		}
		if key = http.CanonicalHeaderKey(string(name)); !slices.Contains(inspectedHeaders, key) {
			key = strings.ToLower(key)
		}
		s.headerKeys[string(name)] = key
	}
	return key
}

// bytesPerWriteDeadline is how much of a body the client must read within each ClientTimeout.
const bytesPerWriteDeadline = 64 << 10

func (s *http2Stream) Write(p []byte) (written int, err error) {
	if s.omitBody {
		return len(p), nil
	}
	s.addWriteUsage(int64(len(p)))
	for written < len(p) && err == nil {
		var n int
		if s.writtenBytes > http2WriteBufferSize { // see http2Conn for a smaller body
			s.setWriteDeadline()
		}
		n, err = s.writer.Write(p[written:min(written+bytesPerWriteDeadline, len(p))])
		written += n
	}
	return written, err
}

func (s *http2Stream) setWriteDeadline() {
	_ = s.controller.SetWriteDeadline(time.Now().Add(s.timeout))
}

func (s *http2Stream) SendFile(file *os.File, offset, length int64) (int64, error) {
	if s.omitBody {
		return 0, nil
	}
	return copyFile(s, file, offset, length)
}

// Flush also clears the write deadline, which would otherwise reset a stream whose upstream is idle.
func (s *http2Stream) Flush() error {
	s.setWriteDeadline()
	err := s.controller.Flush()
	_ = s.controller.SetWriteDeadline(time.Time{})
	return err
}

func (s *http2Stream) Abort()               { s.aborted = true }
func (s *http2Stream) IsDisconnected() bool { return s.httpRequest.Context().Err() != nil }
func (s *http2Stream) Hijack() net.Conn     { return nil }
