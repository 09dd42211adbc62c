package protocol

import (
	"sync/atomic"
	"time"

	"gateway/internal/transport/spool"
)

// uploadPartSize leaves space in a block for FastCGI record headers.
const uploadPartSize = spool.MaxBlock - 1024

// upload sends a large request from its own goroutine, because a server may
// respond before it has read the body, and may never read it.
type upload struct {
	conn Conn
	body *spool.Buffer

	startedAt       time.Time
	lastWriteOffset atomic.Int64 // nanoseconds since startedAt
	isComplete      atomic.Bool
	done            chan struct{}
}

// startUpload sends header and body. Aborting the socket stops it.
func startUpload(conn Conn, header []byte, body *spool.Buffer) *upload {
	u := &upload{conn: conn, body: body, startedAt: time.Now(), done: make(chan struct{})}
	_ = conn.Socket().SetDeadline(time.Time{}) // the reader enforces the timeout for both directions
	go func() {
		defer close(u.done)
		// A write error is not reported: the reader gets an early response or the same error.
		if _, err := conn.Socket().Write(header); err == nil {
			u.isComplete.Store(u.sendBody())
		}
	}()
	return u
}

func (u *upload) sendBody() (isComplete bool) {
	readBlock, frameBlock := spool.NewBlock(spool.MaxBlock), spool.NewBlock(spool.MaxBlock)
	defer readBlock.Free()
	defer frameBlock.Free()
	socket := u.conn.Socket()
	for offset, size := int64(0), u.body.Size(); offset < size; {
		part := readBlock.Bytes[:min(uploadPartSize, size-offset)]
		if _, err := u.body.ReadAt(part, offset); err != nil {
			socket.Abort() // otherwise the server would wait for the rest
			return false
		}
		offset += int64(len(part))
		if _, err := socket.Write(u.conn.AppendBody(frameBlock.Bytes[:0], part, offset == size)); err != nil {
			return false
		}
		u.lastWriteOffset.Store(int64(time.Since(u.startedAt)))
	}
	return true
}

func (u *upload) getLastWriteTime() time.Time {
	return u.startedAt.Add(time.Duration(u.lastWriteOffset.Load()))
}

// waitUntilDone waits for the goroutine to exit, and aborts the socket after timeout.
func (u *upload) waitUntilDone(timeout time.Duration) {
	defer time.AfterFunc(timeout, u.conn.Socket().Abort).Stop()
	<-u.done
}
