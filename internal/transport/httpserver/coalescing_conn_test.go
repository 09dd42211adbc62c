package httpserver

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestCoalescedWritesArriveInOrderBeforeTheClose(t *testing.T) {
	client, server := net.Pipe()
	content := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	go func() {
		conn, random := &coalescingConn{Conn: server}, rand.New(rand.NewPCG(1, 1))
		defer conn.Close()
		for rest := content; len(rest) > 0; {
			size := min(len(rest), 1+random.IntN(1<<random.IntN(18)))
			if _, err := conn.Write(rest[:size]); err != nil {
				return
			}
			rest = rest[size:]
		}
	}()
	if received, err := io.ReadAll(client); err != nil || !bytes.Equal(received, content) {
		t.Errorf("received %d bytes, error %v", len(received), err)
	}
}

func TestAFailedCoalescedWriteClosesTheConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, server := net.Pipe()
		conn := &coalescingConn{Conn: server}
		_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
		_, _ = conn.Write([]byte("never read"))
		_, readErr := conn.Read(make([]byte, 1))
		if _, writeErr := conn.Write([]byte("more")); readErr == nil || writeErr == nil {
			t.Errorf("Read returned %v, and Write %v", readErr, writeErr)
		}
	})
}
