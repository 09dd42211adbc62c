package spool

import (
	"errors"
	"io"
	"os"
	"time"
)

// ErrTooLarge means that a body exceeds the limit passed to Fill.
var ErrTooLarge = errors.New("the body is too large")

const (
	// MaxInMemorySize is the size at which a Buffer spills to a file.
	MaxInMemorySize = 64 << 10
	// evictionTimeout is how long a write to the file waits for evicted bodies to be released.
	evictionTimeout = time.Second
)

// ReadInterrupter is a source whose body can be evicted from a Buffer.
type ReadInterrupter interface {
	// InterruptRead makes a blocked Read fail. It is called from another goroutine, and must not block.
	InterruptRead()
}

// Buffer holds one request body. The zero value is empty, and a released
// Buffer may be used again. Once filled, any goroutine may read it.
type Buffer struct {
	reservation Reservation
	block       *Block
	file        *os.File // holds the whole body, if it outgrew the block
	size        int64
	source      ReadInterrupter
}

// Open empties the buffer, and attributes its future content to client.
func (b *Buffer) Open(budget *Budget, client [16]byte) {
	b.Release()
	b.reservation = budget.NewReservation(client)
}

// Fill reads r until EOF into a newly opened buffer. It returns ErrTooLarge after limit bytes, an
// error wrapping ErrFull if the budget or the disk is exhausted, or r's error. Only received bytes are
// claimed, so a large Content-Length reserves nothing. If r is a ReadInterrupter, the body may be
// evicted until Release.
func (b *Buffer) Fill(r io.Reader, limit int64) error {
	if source, ok := r.(ReadInterrupter); ok {
		b.source, b.reservation.owner = source, b
	}
	b.block = NewBlock(1)
	for pendingBytes := 0; ; { // bytes in the block that are not yet in the file
		n, readErr := r.Read(b.block.Bytes[pendingBytes:])
		pendingBytes += n
		if b.size += int64(n); b.size > limit {
			return ErrTooLarge
		}
		if n > 0 && !b.reservation.Reserve(int64(n)) {
			return ErrFull
		}
		switch {
		case readErr == io.EOF:
			return b.finishFill(pendingBytes)
		case readErr != nil && b.IsEvicted():
			return ErrFull
		case readErr != nil:
			return readErr
		case pendingBytes == MaxInMemorySize:
			if err := b.spillToFile(pendingBytes); err != nil {
				return err
			}
			pendingBytes = 0
		case pendingBytes == len(b.block.Bytes):
			b.growBlock()
		}
	}
}

// Evict implements fairshare.Owner.
func (b *Buffer) Evict() { b.source.InterruptRead() }

// IsExpendable implements fairshare.Owner.
func (b *Buffer) IsExpendable(time.Time) bool { return false }

// IsEvicted reports whether lighter clients need the body's space. The caller should then abandon the request.
func (b *Buffer) IsEvicted() bool { return b.reservation.claim.IsEvicted() }

func (b *Buffer) growBlock() {
	larger := NewBlock(2 * len(b.block.Bytes))
	copy(larger.Bytes, b.block.Bytes)
	b.block.Free()
	b.block = larger
}

func (b *Buffer) spillToFile(pendingBytes int) (err error) {
	if !b.reservation.budget.pool.WaitForCapacity(evictionTimeout) {
		return ErrFull
	}
	if b.file == nil {
		if b.file, err = createTempFile(); err != nil {
			return err
		}
	}
	if _, err := b.file.Write(b.block.Bytes[:pendingBytes]); err != nil {
		return wrapDiskError(err)
	}
	return nil
}

func (b *Buffer) finishFill(pendingBytes int) error {
	if b.file == nil {
		return nil
	}
	err := b.spillToFile(pendingBytes)
	b.block.Free()
	b.block = nil
	return err
}

// Size returns the body's length. A nil Buffer is empty.
func (b *Buffer) Size() int64 {
	if b == nil {
		return 0
	}
	return b.size
}

// Bytes returns the body without copying it, unless it is in a file.
func (b *Buffer) Bytes() (body []byte, inMemory bool) {
	switch {
	case b.Size() == 0:
		return nil, true
	case b.file != nil:
		return nil, false
	}
	return b.block.Bytes[:b.size], true
}

// ReadAt implements io.ReaderAt.
func (b *Buffer) ReadAt(p []byte, offset int64) (int, error) {
	body, inMemory := b.Bytes()
	if !inMemory {
		return b.file.ReadAt(p, offset)
	}
	n := copy(p, body[min(offset, int64(len(body))):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// Release frees the block, the file and the reservation. It is idempotent.
func (b *Buffer) Release() {
	b.reservation.Release()
	b.block.Free()
	if b.file != nil {
		_ = b.file.Close() // the content is discarded
	}
	b.block, b.file, b.size, b.source = nil, nil, 0, nil
}
