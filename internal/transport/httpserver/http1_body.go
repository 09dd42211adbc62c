package httpserver

import (
	"errors"
	"io"
)

// maxDiscardedBodySize is the largest unread body that is discarded to keep a connection alive.
const maxDiscardedBodySize = 256 << 10

// requestBody is the read state of an HTTP/1 request body. No part of the body is
// read before the handler asks for it, so a refusal does not wait for an upload.
type requestBody struct {
	remaining       int64     // unread bytes; -1 until a chunked body ends
	chunkReader     io.Reader // set by the first read of a chunked body
	expectsContinue bool      // the client is waiting for 100 Continue
	err             error     // returned by every read after the first failure
}

// isDiscardable reports whether the rest of the body can be skipped to reach the next request.
func (b *requestBody) isDiscardable() bool {
	return b.remaining == 0 || b.remaining > 0 && b.remaining <= maxDiscardedBodySize && !b.expectsContinue && b.err == nil
}

func (h *http1Conn) Read(p []byte) (n int, err error) {
	b := &h.body
	switch {
	case b.remaining == 0:
		return 0, io.EOF
	case b.err != nil:
		return 0, b.err
	case b.expectsContinue:
		b.expectsContinue = false
		_, _ = io.WriteString(h.stream, "HTTP/1.1 100 Continue\r\n\r\n") // if this fails, so does the read
	}
	if b.remaining > 0 {
		n, err = h.reader.Read(p[:min(int64(len(p)), b.remaining)])
		b.remaining -= int64(n)
	} else {
		n, err = h.readChunked(p)
	}
	if b.remaining == 0 {
		return n, io.EOF
	}
	if b.err = err; errors.Is(err, io.EOF) {
		b.err = io.ErrUnexpectedEOF
	}
	return n, b.err
}

func (h *http1Conn) readChunked(p []byte) (int, error) {
	b := &h.body
	if b.chunkReader == nil {
		// For a chunked body this reads nothing; it only creates the stream.
		if err := h.parser.ContinueReadBodyStream(h.reader, 1, false); err != nil {
			return 0, err
		}
		b.chunkReader = h.parser.BodyStream()
	}
	n, err := b.chunkReader.Read(p)
	if err == io.EOF { // not errors.Is: a wrapped io.EOF is a truncated body
		b.remaining = 0
	}
	return n, err
}

// discardBody skips the unread part of the body within ClientTimeout, and reports whether it succeeded.
func (h *http1Conn) discardBody() bool {
	if !h.body.isDiscardable() {
		return false
	}
	h.source.mode = setDeadlineOnce
	_, err := h.reader.Discard(int(h.body.remaining))
	return err == nil
}
