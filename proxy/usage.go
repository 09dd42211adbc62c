package proxy

import (
	"gateway/internal/transport/httpserver"
	"gateway/internal/transport/spool"
)

// What a request holds in addition to its connection, in the states that can last as long as its client chooses.
var (
	// The copy buffers and the pages of a spool.Pipe; its temporary file.
	pipedResponseUsage = httpserver.Usage{MemoryBytes: 384 << 10, Descriptors: 1}
	// The copy buffers of an event stream.
	streamedResponseUsage = httpserver.Usage{MemoryBytes: 112 << 10}
	// The body or copy buffer under `bandwidth`; the file.
	throttledResponseUsage = httpserver.Usage{MemoryBytes: spool.MaxBlock, Descriptors: 1}
	compressorUsage        = httpserver.Usage{MemoryBytes: 1 << 20}
	// The tunnel's buffers and second goroutine.
	webSocketUsage = httpserver.Usage{MemoryBytes: 48 << 10}
)

// maxUnclaimedBodySize is the largest request body that the connection's own claim covers.
const maxUnclaimedBodySize = 4 << 10

// addRequestBodyUsage claims the block and the temporary file that x.body can use.
func (x *exchange) addRequestBodyUsage() {
	switch length := x.request.ContentLength; {
	case length < 0 || length >= spool.MaxInMemorySize:
		x.stream.AddUsage(httpserver.Usage{MemoryBytes: spool.MaxInMemorySize, Descriptors: 1})
	case length > maxUnclaimedBodySize:
		x.stream.AddUsage(httpserver.Usage{MemoryBytes: min(2*length, spool.MaxInMemorySize)}) // block sizes are powers of two
	}
}

// addResponseUsage claims the resources of a response that is not sent in one write.
func (w *responseWriter) addResponseUsage(r *response) {
	switch {
	case r.reader != nil && !r.flushHeader:
		w.stream.AddUsage(pipedResponseUsage)
	case r.reader != nil:
		w.stream.AddUsage(streamedResponseUsage)
	case w.rc.Settings.Bandwidth != nil && !r.isLocal:
		w.stream.AddUsage(throttledResponseUsage)
	}
}
