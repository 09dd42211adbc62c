//go:build linux && (amd64 || arm64) && !portable

package socket

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const testTimeout = 30 * time.Second

// newDrainedPair returns a connection that has waited for input and read all of it, so its writes can be deferred.
func newDrainedPair(t *testing.T) (conn *Conn, peer net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if conn, err = NewDialer("tcp", listener.Addr().String()).Dial(testTimeout); err != nil {
		t.Fatal(err)
	}
	if peer, err = listener.Accept(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = conn.Close(), peer.Close() })
	deadline := time.Now().Add(testTimeout)
	_, _ = conn.SetDeadline(deadline), peer.SetDeadline(deadline)
	if _, err := conn.registerWithPoller(false); err != nil {
		t.Fatal(err)
	}
	conn.markDrained()
	return conn, peer
}

// scrambledBuffer overwrites its bytes on release, as the next user of a pooled buffer would.
type scrambledBuffer struct {
	bytes        []byte
	releaseCount atomic.Int32
}

func (b *scrambledBuffer) Release() {
	clear(b.bytes)
	b.releaseCount.Add(1)
}

// deferWrite returns once data is in an open batch. The channel receives the result of WriteBeforeRead.
func deferWrite(t *testing.T, conn *Conn, data []byte) <-chan error {
	t.Helper()
	buffer, result := &scrambledBuffer{bytes: bytes.Clone(data)}, make(chan error, 1)
	t.Cleanup(func() {
		if count := buffer.releaseCount.Load(); count != 1 {
			t.Errorf("the buffer was released %d times", count)
		}
	})
	sharedBatcher.open()
	go func() { result <- conn.WriteBeforeRead(buffer.bytes, buffer) }()
	for length := 0; length == 0 && len(result) == 0; runtime.Gosched() {
		sharedBatcher.mu.Lock()
		length = sharedBatcher.batch.length
		sharedBatcher.mu.Unlock()
	}
	if len(result) > 0 {
		t.Fatal("the write was not deferred")
	}
	return result
}

func assertReceived(t *testing.T, reader io.Reader, expected []byte) {
	t.Helper()
	actual := make([]byte, len(expected))
	if _, err := io.ReadFull(reader, actual); err != nil || !bytes.Equal(actual, expected) {
		t.Errorf("the %d bytes received differ from those sent: %v", len(expected), err)
	}
}

func TestDeferredWriteIsCompletedWhateverItsSize(t *testing.T) {
	for _, size := range []int{1, 16 << 20} {
		conn, peer := newDrainedPair(t)
		data := bytes.Repeat([]byte("0123456"), size)[:size]
		result := deferWrite(t, conn, data)
		sharedBatcher.closeAndFlush()
		assertReceived(t, peer, data)
		_, _ = peer.Write([]byte("next"))
		if err := <-result; err != nil {
			t.Fatalf("%d bytes: %v", size, err)
		}
		assertReceived(t, conn, []byte("next"))
	}
}

func TestCloseWaitsForDeferredWrite(t *testing.T) {
	conn, peer := newDrainedPair(t)
	result := deferWrite(t, conn, []byte("last"))
	go conn.Close()
	for !conn.closed.Load() {
		runtime.Gosched()
	}
	sharedBatcher.closeAndFlush()
	if received, err := io.ReadAll(peer); string(received) != "last" || errors.Join(err, <-result) != nil {
		t.Fatalf("received %q, %v", received, err)
	}
}

func TestDeferredWriteReportsFailure(t *testing.T) {
	conn, _ := newDrainedPair(t)
	conn.SetWriteIdleTimeout(20 * time.Millisecond)
	result := deferWrite(t, conn, make([]byte, 64<<20))
	sharedBatcher.closeAndFlush()
	if err := <-result; !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
}

// With one processor, a poll wakes many of these connections together.
func TestBatchedWritesReachTheirOwnPeers(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var clients sync.WaitGroup
	for i := range 3 * maxBatchSize {
		conn, peer := newDrainedPair(t)
		go func() { _, _ = io.Copy(peer, struct{ io.Reader }{peer}) }()
		clients.Go(func() {
			random := rand.NewChaCha8([32]byte{byte(i)})
			for range 50 {
				data := make([]byte, 1+random.Uint64()%2000)
				_, _ = random.Read(data)
				buffer := &scrambledBuffer{bytes: bytes.Clone(data)}
				conn.markDrained()
				if err := conn.WriteBeforeRead(buffer.bytes, buffer); err != nil {
					t.Error(err)
				}
				assertReceived(t, conn, data)
			}
		})
	}
	clients.Wait()
}
