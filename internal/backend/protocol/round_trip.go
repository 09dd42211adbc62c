package protocol

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"gateway/internal/transport/httpmsg"
	"gateway/internal/transport/spool"
)

const (
	// InitialBufferSize holds the header section and body of most responses.
	InitialBufferSize = 16 << 10
	// MaxInlineBodySize is the largest request body that is sent in one write with
	// the header. A socket buffers that much even if the server writes before it reads.
	MaxInlineBodySize = 32 << 10
	// maxHeaderSize bounds Response.HeaderSize.
	maxHeaderSize = 64 << 10
)

// RoundTrip performs the I/O of one request and its response. Set Request and
// IdleTimeout, then call Begin, Send, ReadBody and ReleaseConn. After ReleaseConn
// it can Begin again on another connection. Only Abort may be called concurrently.
type RoundTrip struct {
	Request Request
	// IdleTimeout is how long the server may neither send nor accept any data.
	IdleTimeout time.Duration
	// Response is valid from a successful Send until the next Begin or Reset.
	Response Response

	conn          Conn    // nil once released
	socket        *Socket // outlives conn, for Abort
	upload        *upload // nil if the body was sent with the header
	hasInlineBody bool
	receivedBytes int64
	hasTimedOut   bool
	// isConnClaimed decides the race between Abort and a return to the idle pool.
	isConnClaimed atomic.Bool

	encodeBuffers EncodeBuffers
	headerBlock   *spool.Block // replaces initialBuffer for a large header section
	initialBuffer [InitialBufferSize]byte
}

// Begin takes ownership of conn and encodes the request. It fails only if the
// request cannot be represented in the protocol.
func (t *RoundTrip) Begin(conn Conn) error {
	t.conn, t.socket, t.upload, t.receivedBytes, t.hasTimedOut = conn, conn.Socket(), nil, 0, false
	t.Response = Response{Header: t.Response.Header[:0], RemainingBytes: -1}
	if err := conn.EncodeHeader(&t.Request, &t.encodeBuffers); err != nil {
		return err
	}
	body, isInMemory := t.Request.Body.Bytes()
	if t.hasInlineBody = isInMemory && len(body) <= MaxInlineBodySize; t.hasInlineBody {
		t.encodeBuffers.Output = conn.AppendBody(t.encodeBuffers.Output, body, true)
	}
	return nil
}

// Send writes the request and reads the response header section into t.Response.
func (t *RoundTrip) Send(now time.Time) error {
	data := t.initialBuffer[:0]
	n, err := t.writeRequestAndRead(now)
	for err == nil {
		data, err = t.conn.DecodeHeader(data[:len(data)+n], len(data), &t.Request, &t.Response)
		switch {
		case err == nil && t.Response.HeaderSize > maxHeaderSize:
			return ErrHeaderTooLarge
		case !errors.Is(err, httpmsg.ErrIncomplete):
			return err
		case t.Response.IsComplete:
			return ErrNoResponse
		case len(data) > maxHeaderSize:
			return ErrHeaderTooLarge
		case len(data) == InitialBufferSize && t.headerBlock == nil:
			t.headerBlock = spool.NewBlock(spool.MaxBlock)
			data = append(t.headerBlock.Bytes[:0], data...)
		}
		n, err = t.readWithIdleTimeout(data[len(data):cap(data)])
	}
	if errors.Is(err, io.EOF) {
		return ErrNoResponse
	}
	t.hasTimedOut = IsTimeout(err)
	return err
}

// writeRequestAndRead returns the number of bytes read into initialBuffer.
func (t *RoundTrip) writeRequestAndRead(now time.Time) (int, error) {
	if !t.hasInlineBody {
		t.upload = startUpload(t.conn, t.encodeBuffers.Output, t.Request.Body)
		return t.readWithIdleTimeout(t.initialBuffer[:])
	}
	_ = t.socket.Raw.SetDeadline(now.Add(t.IdleTimeout))
	n, err := t.socket.writeThenRead(t.encodeBuffers.Output, t.initialBuffer[:])
	t.receivedBytes += int64(n)
	return n, err
}

// ReadBody reads the next part of the body, which may be empty. Call it until Response.IsComplete.
func (t *RoundTrip) ReadBody(buffer []byte) (int, error) {
	n, err := t.readWithIdleTimeout(buffer)
	t.hasTimedOut = IsTimeout(err)
	return t.decodeBody(buffer[:n], err)
}

// ReadBodyWithDeadline is ReadBody with deadline in place of the idle timeout.
// The body can still be read after that deadline has expired.
func (t *RoundTrip) ReadBodyWithDeadline(buffer []byte, deadline time.Time) (int, error) {
	_ = t.socket.Raw.SetReadDeadline(deadline) // on a closed socket, the read fails too
	n, err := t.readSocket(buffer)
	return t.decodeBody(buffer[:n], err)
}

func (t *RoundTrip) decodeBody(data []byte, readErr error) (int, error) {
	isEOF := errors.Is(readErr, io.EOF)
	if readErr != nil && !isEOF {
		return 0, readErr
	}
	return t.conn.DecodeBody(data, isEOF, &t.Response)
}

func (t *RoundTrip) readWithIdleTimeout(buffer []byte) (int, error) {
	if t.upload == nil {
		_ = t.socket.Raw.SetDeadline(time.Now().Add(t.IdleTimeout))
		return t.readSocket(buffer)
	}
	for lastActivity := time.Now(); ; {
		_ = t.socket.SetReadDeadline(lastActivity.Add(t.IdleTimeout)) // on a closed socket, the read fails too
		n, err := t.readSocket(buffer)
		lastWrite := t.upload.getLastWriteTime()
		if !IsTimeout(err) || !lastWrite.After(lastActivity) {
			return n, err
		}
		lastActivity = lastWrite
	}
}

func (t *RoundTrip) readSocket(buffer []byte) (int, error) {
	n, err := t.socket.readSome(buffer)
	t.receivedBytes += int64(n)
	return n, err
}

// ReceivedBytes returns the number of bytes read since Begin, including framing.
func (t *RoundTrip) ReceivedBytes() int64 { return t.receivedBytes }

// HasTimedOut reports whether IdleTimeout expired in Send or ReadBody.
func (t *RoundTrip) HasTimedOut() bool { return t.hasTimedOut }

// DetachSocket replaces ReleaseConn. It stops the upload, and transfers the open socket to the caller.
func (t *RoundTrip) DetachSocket() *Socket {
	if t.upload != nil {
		_ = t.socket.Raw.SetWriteDeadline(time.Now()) // on a closed socket, the write fails too
		t.upload.waitUntilDone(t.IdleTimeout)
	}
	t.conn = nil
	t.isConnClaimed.Store(true)
	return t.socket
}

// UsesUploadGoroutine reports whether Request.Body may be read until ReleaseConn returns.
func (t *RoundTrip) UsesUploadGoroutine() bool { return t.upload != nil }

// SendQuickAck acknowledges the data received so far, so that Nagle's algorithm
// on the server does not delay the rest.
func (t *RoundTrip) SendQuickAck() { t.socket.Raw.SendQuickAck() }

// Hijack transfers the connection to the caller after a 101.
func (t *RoundTrip) Hijack() net.Conn {
	if t.upload != nil {
		t.upload.waitUntilDone(t.IdleTimeout)
	}
	_ = t.socket.SetDeadline(time.Time{}) // on a closed socket, the next read fails too
	t.conn = nil
	return t.socket.Conn
}

// Abort closes the socket to interrupt a read on another goroutine. It returns
// false, and does nothing, if the connection has gone back to the idle pool.
func (t *RoundTrip) Abort() bool {
	if t.isConnClaimed.Swap(true) {
		return false
	}
	t.socket.Abort()
	return true
}

// ReleaseConn returns the connection to its transport if it is reusable, and
// otherwise closes it. It does nothing if no connection is held.
func (t *RoundTrip) ReleaseConn(now time.Time) {
	if t.conn == nil {
		return
	}
	response := &t.Response
	isReusable := response.KeepAlive && response.IsComplete && !response.HasExcessData &&
		(t.upload == nil || t.upload.isComplete.Load()) && !t.isConnClaimed.Swap(true)
	if !isReusable {
		t.socket.Abort()
	}
	if t.upload != nil {
		t.upload.waitUntilDone(t.IdleTimeout)
	}
	if isReusable {
		t.conn.Release(now)
	}
	t.conn = nil
}

// Reset prepares t for another request and keeps its buffers. It does not close the connection.
func (t *RoundTrip) Reset() {
	t.headerBlock.Free()
	t.Request, t.Response = Request{}, Response{Header: t.Response.Header[:0]}
	t.conn, t.socket, t.upload, t.headerBlock = nil, nil, nil, nil
	t.isConnClaimed.Store(false)
}
