package httpserver

import (
	"bufio"
	"errors"

	"github.com/valyala/fasthttp"

	"gateway/internal/syncutil"
	"gateway/internal/transport/fairshare"
)

// initialReadBufferSize holds most header sections. A larger one moves to a buffer of maxHeaderSize.
const initialReadBufferSize = 4 << 10

var largeReaderPool syncutil.Pool[bufio.Reader]

// acquireHTTP1Conn returns the buffers for c, and claims them until release.
func acquireHTTP1Conn(c *connection) *http1Conn {
	c.claims.memory.Add(activeHTTP1Memory)
	h := http1ConnPool.Get()
	if h.initialReader == nil {
		h.initialReader = bufio.NewReaderSize(nil, initialReadBufferSize)
		h.parser.Header.DisableNormalizing()
	}
	h.connection, h.reader, h.headerMemory = c, h.initialReader, baseHeaderMemory
	c.socket.SetWriteObserver(h)
	return h
}

func (h *http1Conn) release() {
	h.releaseRequestUsage()
	h.socket.SetWriteObserver(nil)
	claimedMemory := activeHTTP1Memory + h.headerMemory - baseHeaderMemory
	if h.reader != h.initialReader {
		claimedMemory += maxHeaderSize
		largeReaderPool.Put(h.reader)
	}
	h.claims.memory.Add(-claimedMemory)
	h.connection, h.source, h.reader = nil, deadlineReader{}, nil
	if h.headerMemory == baseHeaderMemory { // otherwise the parser would keep its large buffers
		http1ConnPool.Put(h)
	}
}

// readHeader parses the next header section, and enlarges the read buffer if it does not fit.
func (h *http1Conn) readHeader() error {
	err := h.parser.Header.Read(h.reader)
	if err == nil || h.reader != h.initialReader {
		return err
	}
	if _, ok := errors.AsType[*fasthttp.ErrSmallBuffer](err); !ok {
		return err
	}
	h.claims.memory.Add(maxHeaderSize)
	h.source.prefix, _ = h.reader.Peek(h.reader.Buffered())
	if h.reader = largeReaderPool.Get(); h.reader.Size() == 0 {
		h.reader = bufio.NewReaderSize(nil, maxHeaderSize)
	}
	h.reader.Reset(&h.source)
	return h.parser.Header.Read(h.reader)
}

// addHeaderUsage raises the memory claim to that of the largest header section since acquireHTTP1Conn.
func (h *http1Conn) addHeaderUsage() {
	size := len(h.parser.Header.RawHeaders()) + len(h.request.Target)
	if memory := estimateHeaderMemory(size, len(h.request.Header)); memory > h.headerMemory {
		h.claims.memory.Add(memory - h.headerMemory)
		h.headerMemory = memory
	}
}

// SetClient defers the attribution to the first claim, which most requests never make.
func (h *http1Conn) SetClient(address [16]byte) {
	h.forwardedClient, h.hasForwardedClient = address, true
}

func (h *http1Conn) AddUsage(usage Usage) {
	h.addRequestUsage(usage)
	h.server.pools.waitForDescriptors(usage)
}

func (h *http1Conn) AddUpstreamDescriptor() {
	if h.server.CountConnections() > h.server.pools.maxUnclaimedCount {
		h.AddUsage(Usage{Descriptors: 1})
	}
}

func (h *http1Conn) addRequestUsage(usage Usage) {
	if h.hasForwardedClient && h.requestUsage.usage == (Usage{}) {
		h.claims.setClient(fairshare.NewClient(h.forwardedClient))
	}
	h.requestUsage.addUsage(&h.claims, usage)
}

// OnWriteBlocked implements socket.WriteObserver.
func (h *http1Conn) OnWriteBlocked() {
	if !h.requestUsage.includesWriteUsage {
		h.requestUsage.includesWriteUsage = true
		h.addRequestUsage(blockedHTTP1Usage)
	}
}

func (h *http1Conn) releaseRequestUsage() {
	if h.requestUsage.usage != (Usage{}) {
		h.requestUsage.releaseUsage(&h.claims)
		if h.hasForwardedClient {
			h.claims.setClient(h.client)
		}
	}
	h.hasForwardedClient = false
}
