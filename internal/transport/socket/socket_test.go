package socket_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"gateway/internal/testutil/testenv"
	"gateway/internal/transport/socket"
)

func newConnPair(t *testing.T) (client, server *socket.Conn) {
	t.Helper()
	listener, err := socket.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if client, err = socket.NewDialer("tcp", listener.Addr().String()).Dial(testenv.WaitTimeout); err != nil {
		t.Fatal(err)
	}
	if server, err = listener.Accept(); err != nil {
		t.Fatal(err)
	}
	if peer, local := server.AddrPorts(); local != listener.Addr() || !peer.Addr().IsLoopback() {
		t.Fatalf("accepted %v to %v", peer, local)
	}
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

func TestWriteThenReadSendsWholeRequestFirst(t *testing.T) {
	client, server := newConnPair(t)
	sizes := []int{1, 16 << 20, 100}
	go func() {
		for _, size := range sizes {
			_, _ = io.CopyN(io.Discard, server, int64(size))
			_, _ = server.Write([]byte("ok"))
		}
	}()
	for _, size := range sizes {
		response := make([]byte, 10)
		if n, err := client.WriteThenRead(make([]byte, size), response); string(response[:n]) != "ok" {
			t.Fatalf("%d bytes: got %q, %v", size, response[:n], err)
		}
	}
}

func TestDeadlineSetBeforeFirstWaitApplies(t *testing.T) {
	client, _ := newConnPair(t)
	_ = client.SetDeadline(time.Now().Add(10 * time.Millisecond))
	if _, err := client.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
}

func TestWriteTimesOutOnStalledReader(t *testing.T) {
	_, server := newConnPair(t)
	server.SetWriteIdleTimeout(20 * time.Millisecond)
	if _, err := server.Write(make([]byte, 64<<20)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
}

func TestIsDisconnectedAndIsReusable(t *testing.T) {
	client, server := newConnPair(t)
	if server.IsDisconnected() || !server.IsReusable() {
		t.Fatal("a new connection is not reusable")
	}
	_ = client.Close()
	testenv.WaitUntil(t, "the disconnect", server.IsDisconnected)
	if server.IsReusable() {
		t.Fatal("a closed connection is reusable")
	}
}

func TestAbortSendsReset(t *testing.T) {
	client, server := newConnPair(t)
	server.Abort()
	if _, err := client.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("got %v", err)
	}
}

func TestListenSharingPortBindsWhileOldListenerIsOpen(t *testing.T) {
	old, err := socket.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer old.Close()
	address := old.Addr().String()
	if _, err := socket.Listen(address); !errors.Is(err, syscall.EADDRINUSE) {
		t.Fatalf("Listen returned %v, expected EADDRINUSE", err)
	}
	listener, err := socket.ListenSharingPort(address, old)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if _, err := socket.Listen(address); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("Listen on the shared port returned %v, expected EADDRINUSE", err)
	}
	if _ = old.Close(); !testenv.AcceptsConnections(address) {
		t.Error("the port was closed with the old listener")
	}
}

func TestSendFile(t *testing.T) {
	client, server := newConnPair(t)
	content := bytes.Repeat([]byte("0123456789"), 1<<20)
	path := filepath.Join(t.TempDir(), "file")
	testenv.WriteFile(t, path, string(content))
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	sendErr := make(chan error)
	go func() {
		_, err := server.SendFile(file, 3, int64(len(content))) // ends 3 bytes past EOF
		_ = server.Close()
		sendErr <- err
	}()
	if actual, _ := io.ReadAll(client); !bytes.Equal(actual, content[3:]) {
		t.Errorf("got %d bytes", len(actual))
	}
	if err := <-sendErr; !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a short file returned %v", err)
	}
}

func TestDialDistinguishesFullBacklogFromRefusal(t *testing.T) {
	if _, err := socket.NewDialer("tcp", testenv.ReserveAddr(t)).Dial(testenv.WaitTimeout); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a closed port returned %v", err)
	}
	path := filepath.Join(testenv.CreateTempDir(t), "socket")
	fd, _ := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	defer syscall.Close(fd)
	if err := errors.Join(syscall.Bind(fd, &syscall.SockaddrUnix{Name: path}), syscall.Listen(fd, 1)); err != nil {
		t.Fatal(err)
	}
	var err error
	for i := 0; i < 10 && err == nil; i++ {
		var conn net.Conn
		if conn, err = socket.NewDialer("unix", path).Dial(testenv.WaitTimeout); err == nil {
			defer conn.Close()
		}
	}
	if !errors.Is(err, socket.ErrBacklogFull) {
		t.Errorf("a full backlog returned %v", err)
	}
}
