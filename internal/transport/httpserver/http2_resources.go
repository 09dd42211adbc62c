package httpserver

import (
	"time"

	"gateway/internal/transport/fairshare"
)

// http2WriteBufferSize is how much of a body net/http accepts before a write can block.
const http2WriteBufferSize = 4 << 10

// expiredDeadline makes net/http fail a stream's reads or writes immediately.
var expiredDeadline = time.Unix(1, 0)

func (s *http2Stream) openClaims(c *connection) {
	s.pools, s.claims = c.server.pools, &c.claims
	if c.client.IsProxy {
		s.claims = &s.ownClaims
		s.claims.open(s.pools, c.client, s, Usage{})
	}
	headerMemory := estimateHeaderMemory(measureHeader(&s.request), len(s.request.Header))
	s.AddUsage(Usage{MemoryBytes: http2StreamMemory + max(0, headerMemory-baseHeaderMemory)})
}

func (s *http2Stream) closeClaims() {
	s.requestUsage.releaseUsage(s.claims)
	s.ownClaims.close()
}

// addWriteUsage claims memory for the response once it can block, since net/http does not report when it does.
func (s *http2Stream) addWriteUsage(size int64) {
	if s.writtenBytes += size; s.writtenBytes > http2WriteBufferSize && !s.requestUsage.includesWriteUsage {
		s.requestUsage.includesWriteUsage = true
		s.AddUsage(blockedHTTP2Usage)
	}
}

func (s *http2Stream) AddUsage(usage Usage) {
	s.requestUsage.addUsage(s.claims, usage)
	s.pools.waitForDescriptors(usage)
}

func (s *http2Stream) AddUpstreamDescriptor() { s.AddUsage(Usage{Descriptors: 1}) }

func (s *http2Stream) SetClient(address [16]byte) {
	s.ownClaims.setClient(fairshare.NewClient(address))
}

func (s *http2Stream) InterruptRead() { _ = s.controller.SetReadDeadline(expiredDeadline) }

// Evict implements fairshare.Owner. It resets the stream.
func (s *http2Stream) Evict() { _ = s.controller.SetWriteDeadline(expiredDeadline) }

// IsExpendable implements fairshare.Owner.
func (s *http2Stream) IsExpendable(time.Time) bool { return false }
