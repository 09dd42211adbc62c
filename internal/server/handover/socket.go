package handover

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"sync"
	"time"

	"gateway/limit"
)

const (
	socketName = "restart.sock"
	// requestTimeout covers a restart, and so a call that waits for one.
	requestTimeout = 3 * stepTimeout
	// maxConcurrentCalls keeps a replaced process's calls within the socket's backlog. Further calls wait.
	maxConcurrentCalls = 64
	acceptRetryDelay   = 10 * time.Millisecond
)

// errUnsupported is returned by RequestRestart if the running gateway has no restart socket.
var errUnsupported = errors.New("the running gateway's release does not support restart; stop it and start it again")

// A connection to the restart socket carries one request and one response.
type request struct {
	IsRestart bool       `json:"is_restart,omitzero"`
	Call      limit.Call `json:"call,omitzero"`
}

type response struct {
	Error  string     `json:"error,omitzero"`
	Result Result     `json:"result,omitzero"`
	Call   limit.Call `json:"call,omitzero"`
}

// Result describes the process that serves after a restart.
type Result struct {
	PID     int    `json:"pid"`
	Version string `json:"version"`
}

// Handler is the gateway behind a restart socket.
type Handler interface {
	Restart() (Result, error)
	ApplyCall(limit.Call) limit.Call
}

// GetSocketPath returns the path of the restart socket, which shares the private directory of controlSocket. Each
// successor inherits it, so it always leads to the serving process.
func GetSocketPath(controlSocket string) string {
	return filepath.Join(filepath.Dir(controlSocket), socketName)
}

// ServeSocket answers requests until listener is closed, and waits for those in progress.
func ServeSocket(listener net.Listener, handler Handler) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	for {
		switch conn, err := listener.Accept(); {
		case err == nil:
			handlers.Go(func() { serveRequest(conn, handler) })
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(acceptRetryDelay)
		}
	}
}

func serveRequest(conn net.Conn, handler Handler) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(requestTimeout))
	var received request
	var reply response
	err := json.NewDecoder(conn).Decode(&received)
	if err == nil && received.IsRestart {
		reply.Result, err = handler.Restart()
	} else if err == nil {
		reply.Call = handler.ApplyCall(received.Call)
	}
	if err != nil {
		reply.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(reply) // the client reports a missing response
}

func sendRequest(path string, sent request) (reply response, err error) {
	conn, err := net.Dial("unix", path)
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(requestTimeout))
	if err = json.NewEncoder(conn).Encode(sent); err == nil {
		err = json.NewDecoder(conn).Decode(&reply)
	}
	if err != nil {
		return reply, fmt.Errorf("the gateway did not respond: %w", err)
	}
	if reply.Error != "" {
		err = errors.New(reply.Error)
	}
	return reply, err
}

// RequestRestart restarts the gateway that has controlSocket, and returns once its successor serves.
func RequestRestart(controlSocket string) (Result, error) {
	reply, err := sendRequest(GetSocketPath(controlSocket), request{IsRestart: true})
	if errors.Is(err, fs.ErrNotExist) {
		err = errUnsupported
	}
	return reply.Result, err
}

// NewCallSender returns a sender to the serving process behind the restart socket at path.
// Each call first waits for getOutcome, and fails if the restart has.
func NewCallSender(path string, getOutcome func() error) limit.CallSender {
	semaphore := make(chan struct{}, maxConcurrentCalls)
	return func(call limit.Call) (limit.Call, error) {
		if err := getOutcome(); err != nil {
			return call, err
		}
		semaphore <- struct{}{}
		defer func() { <-semaphore }()
		reply, err := sendRequest(path, request{Call: call})
		return reply.Call, err
	}
}
