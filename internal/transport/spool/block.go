package spool

import (
	"fmt"
	"math/bits"
	"os"
	"sync"
)

// Block sizes are powers of two, with exponents in this range.
const (
	minBlockBits = 12
	maxBlockBits = 17

	// MaxBlock is the largest size that NewBlock accepts.
	MaxBlock = 1 << maxBlockBits
)

var blockPools [maxBlockBits - minBlockBits + 1]sync.Pool

// Block is a pooled byte slice. It is not zeroed between uses.
type Block struct {
	Bytes []byte
	pool  *sync.Pool
}

// NewBlock returns a block of at least size bytes.
func NewBlock(size int) *Block {
	sizeBits := max(bits.Len(uint(size-1)), minBlockBits)
	pool := &blockPools[sizeBits-minBlockBits]
	if block, ok := pool.Get().(*Block); ok {
		return block
	}
	return &Block{Bytes: make([]byte, 1<<sizeBits), pool: pool}
}

// Free returns the block to its pool. It does nothing for a nil block.
func (b *Block) Free() {
	if b != nil {
		b.pool.Put(b)
	}
}

// createTempFile returns an unlinked file, so that a crash leaves nothing on disk.
func createTempFile() (*os.File, error) {
	file, err := os.CreateTemp("", "gateway-body-")
	if err != nil {
		return nil, wrapDiskError(err)
	}
	if err := os.Remove(file.Name()); err != nil {
		_ = file.Close()
		return nil, wrapDiskError(err)
	}
	return file, nil
}

// wrapDiskError wraps cause with ErrFull, so that callers handle a disk failure like an exhausted
// budget.
func wrapDiskError(cause error) error { return fmt.Errorf("%w: %w", ErrFull, cause) }
