package upstream

import (
	"net"
	"time"

	"gateway/internal/backend/protocol"
	"gateway/internal/transport/spool"
)

// prefetchTimeout is how long the header is delayed to wait for the rest of the body.
const prefetchTimeout = 25 * time.Millisecond

// responseBody holds the body between the upstream and the caller: a prefetched
// part in memory, followed by a pipe that a drain goroutine fills.
type responseBody struct {
	prefetched  []byte
	block       *spool.Block // backs prefetched if the space after the header is too small
	reservation spool.Reservation

	drain  *bodyDrain  // nil if the response was complete after the prefetch
	pipe   *spool.Pipe // nil if prefetched is the whole body
	tunnel net.Conn    // the connection after a 101, until it is hijacked
}

// prefetchBody reads on the caller's goroutine until the response is complete, the
// buffer is full or prefetchTimeout expires.
func (b *responseBody) prefetchBody(lease *workerLease, clientKey [16]byte) error {
	roundTrip, response := &lease.roundTrip, &lease.roundTrip.Response
	if b.prefetched = response.BodyPrefix; response.IsComplete {
		return nil
	}
	roundTrip.SendQuickAck()
	if response.IsStream || response.RemainingBytes > spool.MaxBlock {
		return nil
	}
	deadline := time.Now().Add(prefetchTimeout)
	for !response.IsComplete && (len(b.prefetched) < cap(b.prefetched) || b.growBuffer(lease.upstream.budget, clientKey)) {
		n, err := roundTrip.ReadBodyWithDeadline(b.prefetched[len(b.prefetched):cap(b.prefetched)], deadline)
		if protocol.IsTimeout(err) {
			break
		}
		if err != nil {
			return err
		}
		b.prefetched = b.prefetched[:len(b.prefetched)+n]
	}
	return nil
}

// growBuffer moves prefetched to a larger block, once, if budget allows it.
func (b *responseBody) growBuffer(budget *spool.Budget, clientKey [16]byte) bool {
	if b.block != nil {
		return false
	}
	if b.reservation = budget.NewReservation(clientKey); !b.reservation.ReserveLowPriority(spool.MaxBlock) {
		return false
	}
	b.block = spool.NewBlock(spool.MaxBlock)
	b.prefetched = append(b.block.Bytes[:0], b.prefetched...)
	return true
}

func (b *responseBody) freeBuffer() {
	if b.block != nil {
		b.block.Free()
		b.reservation.Release()
		b.block, b.prefetched = nil, nil
	}
}

// readPrefetched consumes up to len(buffer) prefetched bytes.
func (b *responseBody) readPrefetched(buffer []byte) int {
	n := copy(buffer, b.prefetched)
	if b.prefetched = b.prefetched[n:]; len(b.prefetched) == 0 {
		b.freeBuffer()
	}
	return n
}

// startDrain transfers lease to a goroutine that reads the rest of the response.
func (b *responseBody) startDrain(lease *workerLease, clientKey [16]byte) {
	// With zero bytes remaining, PHP has sent its declared length but is still running.
	if lease.roundTrip.Response.RemainingBytes != 0 {
		b.pipe = spool.NewPipe(lease.upstream.budget, clientKey)
		if queue := lease.slot.queue; queue != nil {
			b.pipe.Workers = queue
		}
	}
	b.drain = startBodyDrain(lease, b.pipe)
}

// openTunnel takes the connection of a 101 response and releases lease.
func (b *responseBody) openTunnel(lease *workerLease) {
	b.prefetched, b.tunnel = lease.roundTrip.Response.BodyPrefix, lease.roundTrip.Hijack()
	lease.releaseAll()
}

// close frees the buffers and makes further writes to the pipe fail.
func (b *responseBody) close() {
	b.freeBuffer()
	if b.pipe != nil {
		b.pipe.Close()
	}
	if b.tunnel != nil {
		_ = b.tunnel.Close() // it was not hijacked
	}
}
