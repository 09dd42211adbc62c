package server

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"gateway/internal/config"
	"gateway/internal/server/handover"
)

const stateLockName = "lock"

var errStateDirLocked = errors.New("another gateway has locked it")

// openStateDirectory locks state_dir and sets s.stateDirectory. If it cannot, it logs a warning, and the gateway
// saves nothing there but ACME's files, which are safe to share.
func (s *Server) openStateDirectory(cfg *config.Config) {
	inherited := s.Process.Inherited.TakeFile(handover.RoleStateLock).Handle
	var err error
	if cfg.StateDir != "" {
		s.stateLock, err = lockDirectory(cfg.StateDir, inherited)
	} else if cfg.IsStateDirDefault {
		err = errors.New("none of STATE_DIRECTORY, XDG_STATE_HOME and HOME is set")
	}
	if inherited != nil && inherited != s.stateLock {
		_ = inherited.Close()
	}
	if err != nil {
		s.Log.Warn("cannot use state_dir, so counters and bans will be lost when the gateway stops; set it to a writable directory of its own, or to off",
			"state_dir", cfg.StateDir, "error", err)
		return
	}
	s.stateDirectory = cfg.StateDir
}

// lockDirectory creates directory and returns its locked lock file, which is held if that is the same file.
// The lock lasts until every process has closed its copy of the descriptor.
func lockDirectory(directory string, held *os.File) (*os.File, error) {
	if err := os.MkdirAll(directory, 0o700); err != nil {
		return nil, err
	}
	if err := unix.Access(directory, unix.W_OK); err != nil {
		return nil, err
	}
	path := filepath.Join(directory, stateLockName)
	heldInfo, _ := held.Stat() // nil if held is nil
	if info, err := os.Stat(path); err == nil && os.SameFile(info, heldInfo) {
		return held, nil
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errStateDirLocked
		}
		return nil, os.NewSyscallError("flock", err)
	}
	return file, nil
}
