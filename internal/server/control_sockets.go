package server

import (
	"fmt"
	"net"
	"os"
	"sync"

	"gateway/internal/ops/control"
	"gateway/internal/server/handover"
	"gateway/internal/transport/socket"
)

// controlSockets are the unix sockets by which commands and replaced processes reach the gateway.
type controlSockets struct {
	control         control.Listener // the admin server accepts on a duplicate, which it can close
	restart         *net.UnixListener
	restartRequests sync.WaitGroup
}

// openControlSockets adopts the sockets in inherited, or creates them for configPath.
func openControlSockets(configPath string, inherited *handover.Manifest) (sockets *controlSockets, err error) {
	sockets = new(controlSockets)
	if handle := inherited.TakeFile(handover.RoleControl).Handle; handle != nil {
		if sockets.control.UnixListener, err = adoptListener[*net.UnixListener](handle); err == nil {
			sockets.restart, err = adoptListener[*net.UnixListener](inherited.TakeFile(handover.RoleRestart).Handle)
		}
		return sockets, err
	}
	if sockets.control, err = control.DefaultDirectories.Listen(configPath); err != nil {
		return nil, err
	}
	if sockets.restart, err = net.ListenUnix("unix", &net.UnixAddr{Name: handover.GetSocketPath(sockets.control.Addr().String())}); err != nil {
		_ = sockets.control.Close()
		return nil, err
	}
	sockets.restart.SetUnlinkOnClose(false)
	return sockets, nil
}

// startControlSockets serves commands. Without a writable directory it logs a warning.
func (s *Server) startControlSockets(configPath string) {
	sockets, err := openControlSockets(configPath, &s.Process.Inherited)
	if err == nil {
		s.controlSockets = sockets
		sockets.restartRequests.Go(func() { handover.ServeSocket(sockets.restart, s) })
		err = s.serveControlAPI()
	}
	if err != nil {
		s.Log.Warn("commands such as status will not find this gateway", "error", err)
	}
}

func (s *Server) serveControlAPI() error {
	duplicate, err := socket.DuplicateFile(s.controlSockets.control)
	if err != nil {
		return err
	}
	listener, err := adoptListener[net.Listener](duplicate)
	if err == nil {
		s.admin.ServeControl(listener)
	}
	return err
}

// closeSockets waits for the requests in progress. It removes the sockets' files, unless a successor uses them.
func (c *controlSockets) closeSockets(hasSuccessor bool) {
	if c == nil {
		return
	}
	_ = c.restart.Close()
	if hasSuccessor {
		_ = c.control.UnixListener.Close()
	} else {
		_ = c.control.Close()
	}
	c.restartRequests.Wait()
}

// adoptListener converts handle to a listener, and closes it.
func adoptListener[L net.Listener](handle *os.File) (adopted L, err error) {
	defer handle.Close()
	listener, err := net.FileListener(handle)
	if err != nil {
		return adopted, err
	}
	adopted, ok := listener.(L)
	if !ok {
		_ = listener.Close()
		return adopted, fmt.Errorf("%s has the unsupported socket type %s", listener.Addr(), listener.Addr().Network())
	}
	return adopted, nil
}
