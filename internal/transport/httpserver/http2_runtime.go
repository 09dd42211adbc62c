package httpserver

import "runtime"

// net/http starts up to three goroutines and allocates for each HTTP/2 request. With the runtime's
// defaults, a small process then spends a fifth of its time on growing stacks and on garbage collection.
const (
	// stackBallastSize, which is split into frames that the compiler keeps on the stack, raises the average stack
	// size. That is what a new goroutine gets. The effect fades with their number, so many connections have small stacks.
	stackBallastSize = 256 << 10
	ballastFrameSize = 64 << 10
	// heapBallastSize makes collections less frequent while the heap is small. Its pages are never touched.
	heapBallastSize = 8 << 20
)

// holdBallast keeps both ballasts until done is closed.
func holdBallast(done <-chan struct{}) {
	heapBallast := make([]byte, heapBallastSize)
	waitWithStackSize(done, stackBallastSize)
	runtime.KeepAlive(heapBallast)
}

func waitWithStackSize(done <-chan struct{}, size int) {
	if size <= 0 {
		<-done
		return
	}
	var frame [ballastFrameSize]byte
	waitWithStackSize(done, size-len(frame))
	runtime.KeepAlive(&frame)
}

// growStack grows the stack of a stream's new goroutine in one step, while there are few frames to copy.
//
//go:noinline
func growStack() {
	var frame [8 << 10]byte
	runtime.KeepAlive(&frame)
}
