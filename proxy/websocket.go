package proxy

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"math"
	"net"
	"net/http"
	"sync"
	"time"

	"gateway/internal/routing/route"
	"gateway/internal/transport/httpmsg"
)

const (
	// tunnelIdleTimeout closes a WebSocket that has carried nothing in either direction.
	tunnelIdleTimeout = time.Hour
	// tunnelBufferSize is held for each direction for the life of a WebSocket.
	tunnelBufferSize = 8 << 10
)

// isWebSocketUpgrade reports whether a request asks for the one upgrade that is
// forwarded. Another, such as h2c, would carry requests past the limits.
func isWebSocketUpgrade(r *httpmsg.Request) bool {
	return httpmsg.EqualFold(r.Header.Get("Upgrade"), "websocket") && r.Header.HasToken("Connection", "upgrade") &&
		r.MethodIs("GET") && string(r.Proto) == "HTTP/1.1"
}

// serveWebSocket sends the 101 response, then tunnels the connection.
func (x *exchange) serveWebSocket() {
	server, buffered := x.call.Hijack()
	defer server.Close()
	x.stream.AddUsage(webSocketUsage)
	x.writer.header = x.writer.header.Without("Upgrade").Without("Connection")
	x.writer.addText("Upgrade", "websocket")
	x.writer.send(&response{status: http.StatusSwitchingProtocols, length: -1})
	if x.stream.Flush() == nil {
		x.writer.sentBytes = runTunnel(x.StreamsCtx, x.stream.Hijack(), server, buffered, x.rc.Settings)
	}
}

// runTunnel copies in both directions until either side closes or ctx is done.
// buffered is what has already been read from server.
func runTunnel(ctx context.Context, client, server net.Conn, buffered []byte, settings *route.Settings) (sentBytes int64) {
	closed := make(chan struct{})
	closeBoth := sync.OnceFunc(func() {
		_, _ = server.Close(), client.Close()
		close(closed)
	})
	idleTimer := time.AfterFunc(tunnelIdleTimeout, closeBoth)
	defer idleTimer.Stop()
	defer context.AfterFunc(ctx, closeBoth)()

	var inbound sync.WaitGroup
	inbound.Go(func() {
		defer closeBoth()
		source := idleTimeoutReader{client, idleTimer}
		if rate := settings.Messages; rate != nil {
			_ = copyFrames(server, source, (&throttle{rate: *rate, cancel: closed}).waitForUnits)
		} else {
			_, _ = io.CopyBuffer(server, source, make([]byte, tunnelBufferSize))
		}
	})
	destination := io.Writer(client)
	if rate := settings.Bandwidth; rate != nil {
		destination = &throttledWriter{destination: client, flush: func() error { return nil }, throttle: throttle{rate: *rate, cancel: closed}}
	}
	source := idleTimeoutReader{io.MultiReader(bytes.NewReader(buffered), server), idleTimer}
	sentBytes, _ = io.CopyBuffer(destination, source, make([]byte, tunnelBufferSize))
	closeBoth()
	inbound.Wait()
	return sentBytes
}

// idleTimeoutReader resets the idle timer on each read.
type idleTimeoutReader struct {
	source    io.Reader
	idleTimer *time.Timer
}

func (r idleTimeoutReader) Read(p []byte) (int, error) {
	r.idleTimer.Reset(tunnelIdleTimeout)
	return r.source.Read(p)
}

// copyFrames copies WebSocket frames (RFC 6455, section 5.2) until an error,
// and calls wait before each one that starts a message, pings included.
func copyFrames(destination io.Writer, source io.Reader, wait func(messageCount int)) error {
	const continuation, closing = 0, 8
	frames, buffer := bufio.NewReader(source), make([]byte, tunnelBufferSize)
	for {
		opcode, size, err := peekFrame(frames)
		if err != nil {
			return err
		}
		if opcode != continuation && opcode != closing {
			wait(1)
		}
		if _, err := io.CopyBuffer(destination, io.LimitReader(frames, size), buffer); err != nil {
			return err
		}
	}
}

// peekFrame returns the next frame's opcode, and its size with its header.
func peekFrame(frames *bufio.Reader) (opcode byte, size int64, err error) {
	header, err := frames.Peek(2)
	if err != nil {
		return 0, 0, err
	}
	opcode, size = header[0]&0x0f, 2+int64(header[1]>>7)*4 // a mask takes four bytes
	payload := uint64(header[1] & 0x7f)
	switch payload {
	case 126:
		if header, err = frames.Peek(4); err == nil {
			size, payload = size+2, uint64(binary.BigEndian.Uint16(header[2:]))
		}
	case 127:
		if header, err = frames.Peek(10); err == nil {
			size, payload = size+8, binary.BigEndian.Uint64(header[2:])
		}
	}
	return opcode, size + int64(min(payload, math.MaxInt64/2)), err
}
