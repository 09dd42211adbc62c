package traffic

import (
	"bytes"
	"fmt"
	"strconv"
)

// Pipeline sends batches of pipelined requests at a small fraction of a server's CPU cost. It reads only status
// lines, so no header or body may contain statusLinePrefix.
type Pipeline struct {
	conn        *Conn
	buffer      []byte
	carriedSize int // the bytes at the start of buffer that may begin a status line
}

const (
	statusLinePrefix = "HTTP/1.1 "
	statusCodeEnd    = len(statusLinePrefix) + 3
)

// NewPipeline returns a Pipeline, which becomes the only user of conn.
func NewPipeline(conn *Conn) *Pipeline { return &Pipeline{conn: conn, buffer: make([]byte, 256<<10)} }

// SendBatch writes requests, which must fit in the socket's buffers, and reads requestCount status lines. It returns
// an error for any status other than expectedStatus.
func (p *Pipeline) SendBatch(requests []byte, requestCount, expectedStatus int) error {
	if err := p.conn.Send(requests); err != nil {
		return err
	}
	expected := strconv.Itoa(expectedStatus)
	for requestCount > 0 {
		size, err := p.conn.Read(p.buffer[p.carriedSize:])
		if err != nil {
			return fmt.Errorf("%d pipelined responses are missing: %w", requestCount, err)
		}
		unread := p.buffer[:p.carriedSize+size]
		for {
			start := bytes.Index(unread, []byte(statusLinePrefix))
			if start < 0 || start+statusCodeEnd > len(unread) {
				break
			}
			if status := unread[start+len(statusLinePrefix) : start+statusCodeEnd]; string(status) != expected {
				return fmt.Errorf("got status %s, expected %s", status, expected)
			}
			unread, requestCount = unread[start+statusCodeEnd:], requestCount-1
		}
		p.carriedSize = copy(p.buffer, unread[max(0, len(unread)-statusCodeEnd+1):])
	}
	return nil
}
